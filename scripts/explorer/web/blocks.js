// A request's blocks beside those of the request before it. Long runs in which nothing happens are folded.

import { h, note, prose } from "#dom.js";
import { count, plural } from "#format.js";

const LEAST_FOLDED = 3;

export function blockTable(pairs) {
  const headings = [h("th.wide", "block"), h("th.number", "bytes"), h("th", "change"), h("th", "cache")];
  return [
    h("table", { id: "blocks" }, h("thead", h("tr", headings)), h("tbody", runsOf(pairs).map(drawRun))),
    pairs.some(endsTheRead) && note("The provider counts tokens, not blocks, so where the read ended is an estimate."),
  ];
}

const isSent = (pair) => pair.change !== "removed";
const cacheOf = (pair) => (isSent(pair) && pair.block.cache) || "";
const endsTheRead = (pair) => isSent(pair) && pair.block.read_ends_here;

function runsOf(pairs) {
  const standsOut = (pair) => pair.change === "edited" || pair.block.marker || endsTheRead(pair);
  const likeness = (pair) => !standsOut(pair) && `${pair.change} ${pair.is_change} ${cacheOf(pair)}`;
  const runs = [];
  for (const pair of pairs) {
    const run = runs.at(-1);
    if (run && likeness(pair) && likeness(pair) === likeness(run[0])) run.push(pair);
    else runs.push([pair]);
  }
  return runs;
}

function drawRun(run) {
  const folded = run.slice(1, -1);
  if (folded.length < LEAST_FOLDED) return run.map(drawPair);
  const unfold = () => fold.replaceWith(...folded.flatMap(drawPair));
  const button = h("button", { click: unfold }, `${plural(folded.length, "block")} more`);
  const fold = h(`tr.fold.${cacheOf(run[0])}`, h("td", { colspan: 4 }, button));
  return [drawPair(run[0]), fold, drawPair(run.at(-1))];
}

function drawPair(pair) {
  const { change, block } = pair;
  const marker = isSent(pair) && block.marker && h("span.breakpoint", `◆ breakpoint ${block.marker}`);
  const row = h(
    `tr.${change}.${cacheOf(pair)}.${pair.is_change ? "changed" : ""}`,
    h("td.wide", h("code", block.path), " ", block.name ?? h("span.note", block.type), " ", marker),
    h("td.number", count(block.bytes)),
    h("td", change === "same" ? "" : change),
    h("td", cacheOf(pair)),
  );
  return endsTheRead(pair) ? [row, h("tr.boundary", h("td", { colspan: 4 }, "the read ended about here"))] : [row];
}

const SIGNS = { "+": "added", "-": "removed", "@": "note" };

export function diffs(found) {
  const line = (text) => h(`span.${SIGNS[text[0]] ?? ""}`, text);
  const more = `And ${plural(found.diffs_left_out, "more change")}, which \`cacheprof why --all\` shows.`;
  return [
    found.diffs.map((diff) => h("pre.diff", h("b", diff.title), diff.lines.map(line))),
    found.diffs_without_text > 0 && note(prose("`cacheprof run --payloads 20` keeps the text, for a diff in `ui`.")),
    found.diffs_left_out > 0 && note(prose(more)),
  ];
}
