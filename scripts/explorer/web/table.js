import { h, link, note } from "#dom.js";
import { count } from "#format.js";
import { current, go, here } from "#route.js";

const PAGE_ROWS = 50;

/** A column's `style` holds classes: `number`, `wide` to take the spare room, `brief` to be cut at one line,
 * and `optional` to go when there is none. */
export const column = (title, cell, style = "") => ({ title, cell, style });

export function table(columns, rows, { id, hrefOf, styleOf = () => "" } = {}) {
  function drawRow(row) {
    const href = hrefOf?.(row);
    const cells = columns.map(({ cell, style }, index) =>
      h(`td.${style}`, href && index === 0 ? link(href, cell(row)) : cell(row)),
    );
    const click = (event) => href && !event.target.closest("a") && !String(getSelection()) && go(href);
    return h(`tr.${href ? "linked" : ""}.${styleOf(row)}`, { click }, cells);
  }
  const headings = columns.map(({ title, style }) => h(`th.${style}`, title));
  return h("table", { id }, h("thead", h("tr", headings)), h("tbody", rows.map(drawRow)));
}

/** Unless the URL names a page, it opens at the one that holds the row `around`. */
export function pagedTable(columns, rows, { around = 0, ...options } = {}) {
  const pages = Math.ceil(rows.length / PAGE_ROWS);
  const asked = Number.parseInt(current().page, 10) || Math.floor(around / PAGE_ROWS) + 1;
  const page = Math.max(1, Math.min(pages, asked));
  const [start, end] = [(page - 1) * PAGE_ROWS, Math.min(page * PAGE_ROWS, rows.length)];
  const turn = (label, target) =>
    target >= 1 && target <= pages ? link(here({ page: target }), label) : h("span", label);
  const place = `${count(start + 1)}–${count(end)} of ${count(rows.length)}`;
  return [
    table(columns, rows.slice(start, end), options),
    pages > 1 && h("nav.pager", turn("Previous", page - 1), h("span", place), turn("Next", page + 1)),
  ];
}

/** Says that a list is cut short, and offers more of it where there is a server to ask. */
export function cutShort(shown, total, canAskForMore) {
  if (shown >= total) return null;
  const more = canAskForMore ? link(here({ limit: Math.min(4 * shown, 100_000) }), "List more.") : "";
  return note(`These are the first ${count(shown)} of ${count(total)}. `, more);
}
