import { load, saved } from "#data.js";
import { card, h, switcher } from "#dom.js";
import { dollars, instant, plural, shortId, when } from "#format.js";
import { named } from "#names.js";
import { nothing, totalsColumns } from "#parts.js";
import { FACETS, FILTERS, here, pick, to } from "#route.js";
import { column, cutShort, pagedTable } from "#table.js";

const ORDERS = { cost: "Costliest", waste: "Most waste", time: "Latest" };
const MEASURES = {
  cost: (it) => it.cost_usd,
  waste: (it) => it.wasted_usd,
  time: (it) => it.last_at && instant(it.last_at),
};

export async function sessions(route) {
  const { extent, sessions, limit } = await load("sessions", pick(route, [...FILTERS, ...FACETS, "limit"]));
  if (!extent.requests) return nothing();
  const order = Object.hasOwn(ORDERS, route.order) ? route.order : "cost";
  const rows = sessions.toSorted((a, b) => MEASURES[order](b) - MEASURES[order](a)).slice(0, limit);
  const columns = [
    column("session", (it) => [h("code", shortId(it.id)), " ", named(it.id, it.id, when(it.started_at))], "wide.brief"),
    column("project", (it) => it.project, "optional"),
    column("agent", (it) => it.harness, "optional"),
    column("last call", (it) => when(it.last_at), "optional"),
    ...totalsColumns(rows),
  ];
  const hrefOf = (it) => to("session", { ...pick(route, FACETS), session: it.id ?? "" });
  const total = Math.max(extent.sessions, sessions.length);
  return card(
    [
      `${plural(total, "session")}, ${extent.cost_usd === null ? "no price known" : dollars(extent.cost_usd)}`,
      switcher(ORDERS, order, (value) => here({ order: value, page: undefined })),
    ],
    pagedTable(columns, rows, { id: "sessions", hrefOf }),
    cutShort(rows.length, total, !saved),
  );
}
