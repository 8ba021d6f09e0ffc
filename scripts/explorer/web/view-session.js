import { timelineChart } from "#charts.js";
import { LeftOut, load, unlessLeftOut } from "#data.js";
import { card, h, link, note, prose } from "#dom.js";
import { descend, flameGraph, flameLegend, keyAt } from "#flame.js";
import { count, dollars, plural, timeOfDay, tokens, when } from "#format.js";
import { named } from "#names.js";
import { headline, verdict } from "#parts.js";
import { requestPanel } from "#request.js";
import { here, PERIOD, pick, toRequest } from "#route.js";
import { column, pagedTable } from "#table.js";

const LEVELS = { prompt: "prompt", agent: "subagent", part: "what it added" };
const NARROWED_BY = {
  prompt: (step) => step.user_prompt_id,
  agent: (step) => step.agent_id,
  kind: (step) => step.kind,
  model: (step) => step.model,
  day: (step) => step.day,
  verdict: (step) => step.verdict,
};
const COLUMNS = [
  column("time", (it) => timeOfDay(it.started_at)),
  column("kind", (it) => it.agent_type ?? it.kind, "wide.brief"),
  column("cache", verdict),
  column("read", (it) => tokens(it.cache_read_tokens), "number.optional"),
  column("written", (it) => tokens(it.cache_write_tokens), "number.optional"),
  column("cost", (it) => dollars(it.cost_usd), "number"),
];

/** A link from a finding names only the request. */
export async function session(route) {
  const loadRequest = (request) => load("request", { request }).catch(unlessLeftOut);
  const linked = route.session === undefined ? await load("request", { request: route.request ?? "" }) : null;
  const asked = route.session ?? linked.request.session_id ?? "";
  const found = await load("session", { ...pick(route, PERIOD), session: asked }).catch(unlessLeftOut);
  if (!found && !linked) throw new LeftOut();
  if (!found) return [requestPanel(linked), note(prose("The rest of its session is in `cacheprof ui`."))];

  const steps = found.steps.filter((step) =>
    Object.entries(NARROWED_BY).every(
      ([name, fieldOf]) => route[name] === undefined || route[name] === (fieldOf(step) ?? ""),
    ),
  );
  const chosenId = linked?.request.id ?? route.request ?? mostNotable(steps)?.id;
  const chosen = steps.findIndex((step) => step.id === chosenId);
  const details = linked ?? (chosenId && (await loadRequest(chosenId)));
  const within = (changes) =>
    here({ session: found.session.id ?? "", request: undefined, page: undefined, ...changes });
  const hrefOf = (step) => step && within({ request: step.id });
  const hrefOfId = (id) => (found.steps.some((step) => step.id === id) ? hrefOf({ id }) : toRequest(id));
  const around = { previous: hrefOf(steps[chosen - 1]), next: hrefOf(steps[chosen + 1]), hrefOfId };
  return [
    title(found.session),
    steps.length < found.steps.length && note("These totals are the whole session's. Its requests below are filtered."),
    headline(found.session, { missesHref: within({ verdict: "MISS" }) }),
    found.tree && profile(found.tree, route, within),
    card(
      [caption(steps, found), route.verdict && link(within({ verdict: undefined }), "Not only misses")],
      steps.length > 0 && timelineChart(steps, chosen, hrefOf),
      found.steps.length < found.session.requests &&
        note(`These are its last ${count(found.steps.length)} calls. Choose a period for earlier ones.`),
    ),
    steps.length > 0 &&
      h(
        ".pair.requests",
        card(
          "",
          h(
            ".scroll",
            pagedTable(COLUMNS, steps, {
              id: "requests",
              hrefOf,
              around: chosen,
              styleOf: (it) => (it.id === chosenId ? "chosen" : ""),
            }),
          ),
        ),
        chosenId && requestPanel(details ?? { request: steps[chosen] ?? { id: chosenId } }, around),
      ),
  ];
}

function mostNotable(steps) {
  const worst = (measure) => steps.reduce((most, step) => (measure(step) > measure(most) ? step : most), steps[0]);
  const missed = worst((step) => (step.verdict === "MISS" ? 1 + (step.wasted_usd ?? 0) : 0));
  return missed?.verdict === "MISS" ? missed : worst((step) => step.cost_usd ?? 0);
}

function title(session) {
  const facts = [session.project, session.harness, `${when(session.started_at)} to ${when(session.last_at)}`];
  return h(
    ".title",
    h("h1", named(session.id, session.id, "Session")),
    note(h("code", { id: "session-id" }, session.id ?? "[no session]"), " ", facts.filter(Boolean).join(" · ")),
  );
}

function profile(tree, route, within) {
  const hrefOf = (path) => within({ prompt: keyAt(path, "prompt"), agent: keyAt(path, "agent") });
  return card(
    "Its prompts and subagents",
    flameGraph(descend(tree, [route.prompt, route.agent]), hrefOf),
    flameLegend(LEVELS),
    note("Choose one to list its requests. Its width includes what later calls paid to carry what it added."),
  );
}

function caption(steps, found) {
  if (steps.length === found.steps.length) return plural(steps.length, "request");
  const priced = steps.filter((step) => step.cost_usd !== undefined);
  const usd = priced.length ? `, ${dollars(priced.reduce((sum, step) => sum + step.cost_usd, 0))}` : "";
  return `${count(steps.length)} of ${plural(found.steps.length, "request")}${usd}`;
}
