// One request: its verdict, its fix, and what it was made of.

import { blockTable, diffs } from "#blocks.js";
import { bar, h, link, note, prose } from "#dom.js";
import { count, dollars, duration, fullTime, tokens, UNKNOWN } from "#format.js";
import { named } from "#names.js";
import { verdict } from "#parts.js";
import { toRequest } from "#route.js";
import { column, table } from "#table.js";

const PIECES_SHOWN = 12;

export function requestPanel(found, { previous, next, hrefOfId = toRequest } = {}) {
  const it = found.request;
  const step = (href, id, text, key) => href && h("a", { href, id, title: `Or press ${key}` }, text);
  return h(
    "section.card",
    { id: "request" },
    h(
      "h2",
      h("span", "Request ", h("code", it.id)),
      h("span.links", step(previous, "previous", "Previous", "k"), step(next, "next", "Next", "j")),
    ),
    h("", { id: "verdict" }, judged(found)),
    usage(it),
    facts(it, found.previous, hrefOfId),
    found.blocks
      ? composition(found)
      : note(prose(`Its details were left out of the saved page. \`cacheprof why ${it.id.slice(0, 8)}\` has them.`)),
  );
}

// A saved page has no judgement for a request whose details it left out.
function judged({ request, judgement, fix }) {
  if (!judgement) return h("p", verdict(request));
  return [
    h("p", h(`b.${judgement.verdict === "MISS" ? "bad" : ""}`, judgement.heading)),
    judgement.sentences.map((sentence) => h("p", sentence)),
    fix && h("p.fix", h("b", "Fix: "), prose(fix)),
  ];
}

function usage(it) {
  const parts = { read: it.cache_read_tokens, written: it.cache_write_tokens, uncached: it.uncached_tokens };
  const entries = Object.entries(parts);
  return [
    h(
      ".stack",
      entries.map(([name, amount]) => h(`span.${name}`, { style: `flex-grow: ${amount ?? 0}` })),
    ),
    h(
      "p.legend",
      entries.map(([name, amount]) => h("span", h(`i.${name}`), `${count(amount)} ${name}`)),
      h("span", `${count(it.output_tokens)} output`),
    ),
  ];
}

function facts(it, previous, hrefOfId) {
  const requestLink = (id) => id && link(hrefOfId(id), h("code", id.slice(0, 8)));
  const all = {
    sent: it.started_at && fullTime(it.started_at),
    cost: dollars(it.cost_usd),
    kind: [it.kind, it.agent_type].filter(Boolean).join(", "),
    model: it.model,
    "idle before": it.idle_seconds && duration(it.idle_seconds),
    took: it.duration_ms >= 100 && duration(it.duration_ms / 1000),
    "compared with": requestLink(previous),
    "started by": requestLink(it.parent_request_id),
    "asked for": it.requested_model !== it.model && it.requested_model,
    levers: it.rewrites,
  };
  return h(
    "dl",
    Object.entries(all).map(([name, value]) => (value ? h("", h("dt", name), h("dd", value)) : null)),
  );
}

function composition(found) {
  const pieces = found.pieces.slice(0, PIECES_SHOWN);
  const describe = (piece) => [
    piece.part,
    piece.tool && `: ${piece.tool}`,
    piece.named && [" ", named(piece.named, found.request.session_id)],
  ];
  const pieceColumns = [
    column("what it added", describe, "wide"),
    column("tokens", (piece) => (piece.tokens ? tokens(piece.tokens) : UNKNOWN), "number"),
    column("calls", (piece) => (piece.calls ? count(piece.calls) : UNKNOWN), "number.optional"),
    column("cost since", (piece) => dollars(piece.cost_usd), "number"),
    column("", (piece) => bar(piece.cost_usd / pieces[0].cost_usd), "optional"),
  ];
  const aliveColumns = [
    column("cache entries alive (estimate)", (entry) => entry.whose, "wide"),
    column("tokens", (entry) => tokens(entry.tokens), "number"),
    column("time left", (entry) => duration(entry.seconds_left), "number"),
  ];
  return [
    diffs(found),
    found.blocks.length
      ? blockTable(found.blocks)
      : note("Its blocks are not in the ledger: it came from a transcript or an export, or was unread."),
    pieces.length > 0 && table(pieceColumns, pieces, { id: "pieces" }),
    found.pieces.length > pieces.length && note(`And ${count(found.pieces.length - pieces.length)} smaller pieces.`),
    found.alive.length
      ? table(aliveColumns, found.alive, { id: "alive" })
      : h("p.note.apart", { id: "alive" }, "No cache entry of this session is known to have been alive."),
  ];
}
