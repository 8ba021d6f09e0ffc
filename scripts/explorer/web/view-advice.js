import { load } from "#data.js";
import { bar, card, h, note, prose } from "#dom.js";
import { dollars, plural } from "#format.js";
import { adviceList, nothing } from "#parts.js";
import { FILTERS, pick } from "#route.js";
import { column, table } from "#table.js";

const PARTS_SHOWN = 9;

export async function advice(route) {
  const found = await load("advice", pick(route, FILTERS));
  if (!found.requests) return nothing();
  return [
    card("What to change", adviceList(found)),
    h(
      ".pair",
      card("Under other cache policies", policies(found.replay, found.policy_labels)),
      card("What fills the context", context(found)),
    ),
  ];
}

function costTable(id, title, rows) {
  const most = Math.max(...rows.map((row) => row.cost_usd));
  const columns = [
    column(title, (row) => [row.label, row.mark && [" ", h("span.verdict.hit", row.mark)]], "wide"),
    column("cost", (row) => dollars(row.cost_usd), "number"),
    column("", (row) => bar(row.cost_usd / most, row.mark ? "good" : "read")),
  ];
  return table(columns, rows, { id });
}

function policies(replay, labels) {
  if (!replay.requests || !replay.actual_usd)
    return note("None of these calls has a cost, so there is nothing to replay.");
  const best = replay.recommendation;
  const rows = [
    { label: "what you paid", cost_usd: replay.actual_usd, mark: !best && "keep it" },
    ...Object.entries(replay.policies).map(([name, cost_usd]) => ({
      label: labels[name],
      cost_usd,
      mark: name === best?.policy && "best",
    })),
  ];
  return [
    costTable("policies", "policy", rows),
    h("p", best ? prose(best.setting) : "These calls do not show that another policy is better."),
    note(`Estimates. Replaying your own policy comes within ${(100 * replay.replay_error).toFixed(1)}% of the bill.`),
  ];
}

function context(found) {
  const parts = found.context.filter((part) => part.cost_usd).slice(0, PARTS_SHOWN);
  if (!parts.length) return note("These calls came without their prompts, or have no cost.");
  return [
    costTable("context", "part", parts),
    note(`What it cost to send each, estimated over ${plural(found.requests, "call")}.`),
  ];
}
