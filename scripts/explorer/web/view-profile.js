import { load, saved, unlessLeftOut } from "#data.js";
import { bar, card, h, link, note, switcher } from "#dom.js";
import { descend, flameGraph, flameLegend, keyAt, keyOf, label } from "#flame.js";
import { count, dollars, shortId, tokens, UNKNOWN, when } from "#format.js";
import { named } from "#names.js";
import { lastCallsOnly } from "#parts.js";
import { FILTERS, here, PERIOD, pick, to, toRequest } from "#route.js";
import { column, cutShort, pagedTable } from "#table.js";

const LEVELS = { project: "project", session: "session", prompt: "prompt", agent: "subagent", part: "what it added" };
const PARTS = { tool: "Tool", file: "File", server: "MCP server", skill: "Skill", part: "Part of the prompt" };
const SPLIT = "Added is what it cost to produce and send once; carried, on every later call. The split is an estimate.";

const SPLIT_COLUMNS = [
  column("added", (it) => (it.added_usd ? dollars(it.added_usd) : UNKNOWN), "number.optional"),
  column("carried", (it) => (it.carried_usd ? dollars(it.carried_usd) : UNKNOWN), "number.optional"),
];
const moneyColumns = (rows) => [
  ...(rows.every((it) => it.level === "project" || it.level === "session") ? [] : SPLIT_COLUMNS),
  column("cost", (it) => dollars(it.cost_usd), "number"),
  column("", (it) => bar(it.cost_usd / rows[0].cost_usd), "optional"),
];

export async function profile(route) {
  const part = route.part;
  const modes = switcher({ "": "Flame graph", ...PARTS }, part ?? "", (value) =>
    here({ part: value || undefined, share: undefined, page: undefined }),
  );
  const content = !part ? flame : route.share ? origins : shares;
  return card(["Where the money went", modes], await content(route, part));
}

async function flame(route) {
  const { projects } = await load("flame", pick(route, FILTERS));
  if (!projects.length) return note("None of these calls has a cost, so there is nothing to charge.");
  const root = {
    level: "all",
    name: "everything",
    cost_usd: projects.reduce((sum, it) => sum + it.cost_usd, 0),
    children: projects,
  };
  const keys = route.zoom ? route.zoom.split("/").map(decodeURIComponent) : [];
  const session = descend(root, keys).find((node) => node.level === "session");
  if (session && !session.children.length) {
    const opened = await load("session", { ...pick(route, PERIOD), session: sessionOf(session.id) }).catch(
      unlessLeftOut,
    );
    session.children = opened?.tree?.children ?? [];
  }
  const path = descend(root, keys);
  const hrefOf = (nodes) =>
    here({
      zoom:
        nodes
          .slice(1)
          .map((node) => encodeURIComponent(keyOf(node)))
          .join("/") || undefined,
      page: undefined,
    });
  const children = path.at(-1).children;
  return [
    flameGraph(path, hrefOf),
    flameLegend(LEVELS),
    h("p.links", link(callsOf(path), session ? "Open its requests" : "List its sessions")),
    children.length > 0 &&
      pagedTable(
        [column("within it", (node) => label([...path, node]), "wide.brief"), ...moneyColumns(children)],
        children,
        {
          id: "within",
          hrefOf: (node) => hrefOf([...path, node]),
        },
      ),
    note(`Choose a frame to zoom in, or one above it to zoom out. ${SPLIT}`),
  ];
}

const sessionOf = (key) => (key === "[no session]" ? "" : key);

function callsOf(path) {
  const session = keyAt(path, "session");
  if (session)
    return to("session", { session: sessionOf(session), prompt: keyAt(path, "prompt"), agent: keyAt(path, "agent") });
  return to("sessions", path.length > 1 ? { project: path[1].id ?? "" } : {});
}

async function shares(route, part) {
  const found = await load("shares", { ...pick(route, [...FILTERS, "limit"]), part });
  if (!found.shares.length) return note("None of these calls has a cost, so there is nothing to charge.");
  const isHashed = part === "file" || part === "skill";
  const columns = [
    column(
      PARTS[part].toLowerCase(),
      (it) => (isHashed && it.id ? named(it.id, it.session_id, `${part} ${it.id.slice(0, 8)}`) : it.name),
      "wide",
    ),
    column("used", (it) => (it.id && it.uses ? count(it.uses) : UNKNOWN), "number.optional"),
    column(
      "costliest in",
      (it) => it.session_id && link(to("session", { session: it.session_id }), h("code", shortId(it.session_id))),
      "optional",
    ),
    ...moneyColumns(found.shares),
  ];
  return [
    lastCallsOnly(found, `profile --by ${part}`),
    pagedTable(columns, found.shares, {
      id: "shares",
      hrefOf: (it) => !saved && here({ share: it.name, page: undefined }),
    }),
    cutShort(found.shares.length, found.count, !saved),
    note(SPLIT),
  ];
}

async function origins(route, part) {
  const { origins } = await load("origins", { ...pick(route, FILTERS), part, share: route.share });
  if (!origins.length) return note("No call in this selection added to that.");
  const columns = [
    column("request", (it) => h("code", shortId(it.request_id))),
    column(
      "session",
      (it) => [h("code", shortId(it.session_id)), " ", named(it.session_id, it.session_id)],
      "wide.brief",
    ),
    column("when", (it) => when(it.started_at), "optional"),
    column("tokens", (it) => tokens(it.tokens), "number"),
    column("cost since", (it) => dollars(it.cost_usd), "number"),
  ];
  return [
    h("h3", "The costliest requests behind ", named(route.share, origins[0].session_id, route.share)),
    pagedTable(columns, origins, { id: "origins", hrefOf: (it) => toRequest(it.request_id) }),
  ];
}
