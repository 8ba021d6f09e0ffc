import { load, saved } from "#data.js";
import { card, h, note } from "#dom.js";
import { count, dollars, plural, shortId, tokens, when } from "#format.js";
import { caveats, finding, nothing, verdict, waste } from "#parts.js";
import { FACETS, FILTERS, here, pick, toRequest } from "#route.js";
import { column, cutShort, pagedTable, table } from "#table.js";

const FINDINGS_SHOWN = 4;

export async function misses(route) {
  const found = await load("misses", pick(route, [...FILTERS, ...FACETS, "limit"]));
  const { totals } = found;
  if (!totals.requests) return nothing();
  if (totals.uncached_tokens === null)
    return card("Misses", note("No usage was reported, so the cache cannot be judged."));
  if (!totals.misses) return [card("Misses", h("p", "No cache miss was found.")), caveats(found.caveats)];
  const wasted = totals.wasted_usd === null ? "An unknown amount" : dollars(totals.wasted_usd);
  return [
    h(
      ".pair.wide-first",
      card(`${wasted} wasted on ${plural(totals.misses, "cache miss")}`, findings(found.findings, route)),
      card("By cause", causes(found.causes)),
    ),
    card(
      "Each miss",
      pagedTable(MISS_COLUMNS, found.misses, { id: "misses", hrefOf: (it) => toRequest(it.id) }),
      cutShort(found.misses.length, totals.misses, !saved),
    ),
    caveats(found.caveats),
  ];
}

function findings(all, route) {
  const shown = route.findings ? all : all.slice(0, FINDINGS_SHOWN);
  const hasSeveralAgents = new Set(all.map((it) => it.harness)).size > 1;
  const items = shown.map((it) =>
    finding({
      amount: dollars(it.wasted_usd),
      title: [
        it.title ?? "",
        hasSeveralAgents ? ` (${it.harness}) ` : " ",
        verdict({ verdict: "MISS", miss_cause: it.cause }),
      ],
      evidence: `${plural(it.requests, "request")}, ${tokens(it.lost_tokens)} tokens paid for again. The worst: ${it.detail}`,
      fix: it.fix,
      requestId: it.id,
    }),
  );
  return [
    items,
    shown.length < all.length &&
      h("p.links", h("a", { href: here({ findings: "all" }) }, `All ${count(all.length)} findings`)),
  ];
}

function causes(rows) {
  const columns = [
    column("cause", (it) => it.cause, "wide"),
    column("requests", (it) => count(it.requests), "number"),
    column("wasted", (it) => (it.expected ? "expected" : waste(it.wasted_usd)), "number"),
  ];
  const hrefOf = (it) => !it.expected && here({ cause: it.cause, page: undefined });
  return table(columns, rows, { id: "causes", hrefOf, styleOf: (it) => (it.expected ? "faint" : "") });
}

const MISS_COLUMNS = [
  column("when", (it) => when(it.started_at)),
  column("cause", verdict),
  column("what happened", (it) => it.miss_detail, "wide.brief.optional"),
  column("session", (it) => h("code", shortId(it.session_id)), "optional"),
  column("kind", (it) => it.kind, "optional"),
  column("model", (it) => it.model, "optional"),
  column("wasted", (it) => waste(it.wasted_usd), "number"),
];
