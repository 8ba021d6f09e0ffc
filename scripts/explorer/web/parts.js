// What several views show in the same way.

import { saved } from "#data.js";
import { bar, card, figure, h, link, note, prose } from "#dom.js";
import { count, dollars, percent, plural, UNKNOWN } from "#format.js";
import { named } from "#names.js";
import { toRequest } from "#route.js";
import { column } from "#table.js";

export function nothing() {
  const how = "Record some with `cacheprof run -- claude`, or read past sessions with `cacheprof import`.";
  return card(
    "No calls to show",
    note(prose(saved ? how : `Nothing matches these filters, or the ledger is empty. ${how}`)),
  );
}

const cost = (totals) => `${dollars(totals.cost_usd)}${totals.unpriced_requests && totals.cost_usd ? "+" : ""}`;
export const waste = (usd) => (usd ? h("span.bad", dollars(usd)) : UNKNOWN);
export const caveats = (sentences) => sentences.map((sentence) => note(prose(sentence)));

export function headline(totals, { callsHref, missesHref }) {
  const calls = plural(totals.requests, "call");
  const missed = plural(totals.misses, "cache miss");
  const wasted = totals.wasted_usd === null ? "Unknown" : dollars(totals.wasted_usd);
  return h(
    "section.card.figures",
    totals.cost_usd === null
      ? figure("spent", "No price", `is known for ${calls}`, callsHref)
      : figure("spent", cost(totals), `spent on ${calls}`, callsHref),
    totals.uncached_tokens === null
      ? figure("wasted", "No usage", "was reported, so the cache cannot be judged")
      : figure(
          "wasted",
          totals.misses ? h("span.bad", wasted) : wasted,
          `wasted on ${missed}`,
          (totals.misses && missesHref) || null,
        ),
    totals.hit_rate !== null && figure("hit-rate", percent(totals.hit_rate), "of prompt tokens read from the cache"),
    totals.unasked_share !== null &&
      figure("unasked", percent(totals.unasked_share), "of the bill on calls you never asked for"),
  );
}

export function totalsColumns(rows) {
  const most = rows.reduce((usd, row) => Math.max(usd, row.cost_usd), 0);
  return [
    column("calls", (row) => count(row.requests), "number.optional"),
    column("hit rate", (row) => percent(row.hit_rate), "number.optional"),
    column("wasted", (row) => waste(row.wasted_usd), "number"),
    column("cost", cost, "number"),
    column("", (row) => bar(row.cost_usd / most), "optional"),
  ];
}

export const verdict = ({ verdict, miss_cause, outcome }) =>
  outcome && outcome !== "ok" && !miss_cause
    ? h("span.verdict", outcome)
    : h(`span.verdict.${verdict?.toLowerCase() ?? ""}`, miss_cause ?? verdict?.toLowerCase() ?? "");

export function finding({ amount, title, evidence, fix, requestId }) {
  return h(
    "article",
    h("b.bad", amount),
    h(
      "",
      h("h3", title),
      note(evidence),
      fix && h("p", prose(fix)),
      h("p.links", requestId && link(toRequest(requestId), "See the request")),
    ),
  );
}

export function adviceList(found, most) {
  if (!found.has_usage) return note("No usage was reported, so the cache cannot be judged.");
  const advice = found.advice.slice(0, most);
  const items = advice.map((it) =>
    finding({
      ...it,
      amount: `${it.estimated ? "~" : ""}${dollars(it.usd)}`,
      evidence: withNames(it.evidence, found.hashes),
      requestId: it.example_id,
    }),
  );
  return [
    lastCallsOnly(found, "advise"),
    items.length ? items : h("p", "Nothing was found to change."),
    advice.some((it) => it.estimated) && note("~ marks an estimate. Savings overlap, so they do not add up."),
  ];
}

function withNames(sentence, hashes) {
  return sentence.split(/\b([0-9a-f]{8,})\b/).map((piece) => {
    const hash = hashes.find((it) => it.key === piece);
    return hash ? named(hash.key, hash.session, piece.slice(0, 8)) : piece;
  });
}

export function lastCallsOnly({ requests, all_requests }, command) {
  const extent = `This covers the last ${count(requests)} of ${count(all_requests)} calls.`;
  return (
    requests < all_requests && note(prose(`${extent} Choose a period for others, or run \`cacheprof ${command}\`.`))
  );
}
