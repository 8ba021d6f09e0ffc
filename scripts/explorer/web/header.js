// The tabs, the filters, and what a saved page says about itself.

import { load, saved } from "#data.js";
import { h, note, prose, switcher } from "#dom.js";
import { fullTime, shortId, when } from "#format.js";
import { go, here, to, toRequest, toTab } from "#route.js";

const TABS = { overview: "Overview", sessions: "Sessions", profile: "Profile", misses: "Misses", advice: "Advice" };
const PERIODS = { "": "All time", today: "Today", "7d": "Last 7 days", "30d": "Last 30 days" };
const NOUNS = { harness: "agent" };
const CHIPS = ["tag", "day", "kind", "model", "cause", "user"];

export async function drawHeader(route) {
  const tabs = switcher(TABS, route.view === "session" ? "sessions" : route.view, (view) => toTab(view, !saved));
  const chips = [...(saved ? ["project", "harness"] : []), ...CHIPS].filter((name) => route[name] !== undefined);
  const filters = saved ? savedFilters() : controls(route, await load("choices").catch(() => ({})));
  return [
    h(".top", h("strong", "cacheprof"), tabs),
    h(
      ".filters",
      filters,
      chips.map((name) => chip(name, route[name])),
    ),
  ];
}

const refilter = (changes) => here({ ...changes, page: undefined, zoom: undefined });

function chip(name, value) {
  const title = "Remove this filter";
  return h("a.chip", { href: refilter({ [name]: undefined }), title }, `${NOUNS[name] ?? name}: ${value || "none"} ×`);
}

function controls(route, choices) {
  const select = (name, options, chosen, changesFor) =>
    h(
      "select",
      {
        id: name,
        "aria-label": NOUNS[name] ?? name,
        change: (event) => go(refilter(changesFor(event.target.selectedIndex))),
      },
      options.map((text, index) => new Option(text, text, false, index === chosen)),
    );
  const named = (name, everything) => {
    const values = [...new Set([undefined, ...(choices[name] ?? []), route[name]])];
    const texts = values.map((value) => (value === undefined ? everything : value || "[none]"));
    return select(name, texts, values.indexOf(route[name]), (index) => ({ [name]: values[index] }));
  };
  const date = (name, title) =>
    h(
      "label",
      title,
      h("input", {
        id: name,
        type: "date",
        value: /^\d{4}-\d\d-\d\d$/.test(route[name]) && route[name],
        change: ({ target }) => !target.value.startsWith("0") && go(refilter({ [name]: target.value || undefined })),
      }),
    );
  const starts = Object.keys(PERIODS);
  const preset = route.until ? -1 : starts.indexOf(route.since ?? "");
  const other = preset < 0 ? [`${route.since ?? "The start"} to ${route.until ?? "now"}`] : [];
  return [
    select("period", [...Object.values(PERIODS), ...other], preset < 0 ? starts.length : preset, (index) => ({
      since: starts[index] || undefined,
      until: undefined,
    })),
    route.view !== "session" && [named("project", "All projects"), named("harness", "All agents")],
    h("span.dates", date("since", "from "), date("until", "to ")),
    h("input", {
      id: "find",
      type: "search",
      placeholder: "Request or session id",
      "aria-label": "Find by id",
      change: find,
    }),
  ];
}

/** The start of an id is enough, as the terminal prints it. */
async function find({ target }) {
  const id = target.value.trim();
  if (!id) return;
  const found = await load("request", { request: id }).catch(() => null);
  go(found ? toRequest(found.request.id) : to("session", { session: id }));
}

function savedFilters() {
  const { since, until, session, ...names } = saved.filters;
  const period =
    since || until ? `${since ? when(since) : "The start"} to ${when(until ?? saved.made_at)}` : "All time";
  const named = Object.entries(names).map(([name, value]) => `${NOUNS[name] ?? name} ${value}`);
  if (session) named.push(`session ${shortId(session)}`);
  const whose = named.join(", ") || "all projects and agents";
  return h("span.note", { id: "selection" }, `${period}, ${whose}. Saved ${fullTime(saved.made_at)}.`);
}

export function drawFooter() {
  if (!saved?.left_out.length) return "";
  return note(
    { id: "left-out" },
    prose(`This page leaves out ${saved.left_out.join("; ")}. \`cacheprof ui\` shows everything.`),
  );
}
