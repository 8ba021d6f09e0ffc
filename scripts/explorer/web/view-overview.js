import { daysChart } from "#charts.js";
import { load } from "#data.js";
import { card, h, link, note, switcher } from "#dom.js";
import { plural } from "#format.js";
import { fillInNames } from "#names.js";
import { adviceList, caveats, headline, nothing, totalsColumns } from "#parts.js";
import { FILTERS, here, pick, to } from "#route.js";
import { column, pagedTable } from "#table.js";

const GROUPINGS = { model: "Model", kind: "Kind", project: "Project", harness: "Agent", user: "User" };
const ADVICE_SHOWN = 3;

let lastAdvice = {}; // shown while the next is worked out, so that a live page does not jump

export async function overview(route) {
  const [asked, by] = [pick(route, FILTERS), route.by ?? "model"];
  const [{ totals, caveats: sentences }, { groups }] = await Promise.all([
    load("overview", asked),
    load("breakdown", { ...asked, by }),
  ]);
  if (!totals.requests) return nothing();
  const days = totals.groups.filter((day) => day.key);
  const columns = [
    column(GROUPINGS[by].toLowerCase(), (group) => group.key ?? "[none]", "wide"),
    ...totalsColumns(groups),
  ];
  return [
    headline(totals, { callsHref: to("sessions"), missesHref: to("misses") }),
    h(
      ".pair",
      card(
        "Cost by day",
        totals.cost_usd === null
          ? note("None of these calls has a price.")
          : daysChart(days, (day) => to("sessions", { day })),
        days.length > 0 &&
          note(
            { id: "period-covered" },
            `${days[0].key} to ${days.at(-1).key}: ${plural(days.length, "day")} with calls. Choose one for its sessions.`,
          ),
      ),
      card(
        ["Cost by", switcher(GROUPINGS, by, (value) => here({ by: value, page: undefined }))],
        h(
          ".scroll",
          pagedTable(columns, groups, { id: "groups", hrefOf: (group) => to("sessions", { [by]: group.key ?? "" }) }),
        ),
      ),
    ),
    card(["What to change", link(to("advice"), "All advice")], firstAdvice(asked)),
    caveats(sentences),
  ];
}

/** Advice takes longest, so the rest does not wait for it. */
function firstAdvice(asked) {
  const key = JSON.stringify(asked);
  const place = h("", lastAdvice.key === key ? adviceList(lastAdvice.found, ADVICE_SHOWN) : note("Looking…"));
  load("advice", asked).then(
    (found) => {
      lastAdvice = { key, found };
      place.replaceChildren(h("", adviceList(found, ADVICE_SHOWN)));
      fillInNames();
    },
    (error) => place.replaceChildren(note(error.message)),
  );
  return place;
}
