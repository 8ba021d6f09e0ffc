// The profile as a flame graph: a frame is as wide as its cost, and stands above its parts. Each frame is a link.

import { h } from "#dom.js";
import { dollars, percent, shortId, timeOfDay, when } from "#format.js";
import { named, wordsFor } from "#names.js";

const NARROWEST = 0.002; // of the graph's width

export const keyOf = (node) => node.id ?? node.name;

/** The nodes from the root down, as far as the keys lead. */
export function descend(root, keys) {
  const path = [root];
  for (const key of keys) {
    const child = path.at(-1).children.find((it) => keyOf(it) === key);
    if (child) path.push(child);
  }
  return path;
}

export const keyAt = (path, level) => path.find((node) => node.level === level)?.id;

export function label(path) {
  const node = path.at(-1);
  const words = (otherwise) => named(node.id, keyAt(path, "session"), otherwise);
  if (node.level === "session") return [`${shortId(node.id)} `, words(when(node.started_at))];
  if (node.level === "prompt") return words(`${timeOfDay(node.started_at)} prompt`);
  if (node.level === "agent") return [`${node.note ?? "subagent"}: `, words(shortId(node.id))];
  return node.name;
}

export function flameGraph(path, hrefOf) {
  const whole = path.at(-1).cost_usd;

  function frame(here, style = "") {
    const node = here.at(-1);
    const text = label(here);
    const describe = (event) => {
      const split = node.carried_usd ? `, of which ${dollars(node.carried_usd)} carried` : "";
      const name = wordsFor(node.id) ?? h("span", label(here)).textContent;
      event.currentTarget.title = `${name}\n${dollars(node.cost_usd)}${split}\n${percent(node.cost_usd / path[0].cost_usd)} of the whole`;
    };
    return h(
      `a.frame.${node.level}.${style}`,
      { href: hrefOf(here), pointerenter: describe },
      h("span", text),
      h("small", dollars(node.cost_usd)),
    );
  }

  function branch(here) {
    const node = here.at(-1);
    const total = Math.max(
      node.cost_usd,
      node.children.reduce((sum, child) => sum + child.cost_usd, 0),
    );
    const children = node.children
      .filter((child) => child.cost_usd >= NARROWEST * whole)
      .map((child) => h(".branch", { style: `width: ${(100 * child.cost_usd) / total}%` }, branch([...here, child])));
    return [frame(here), h(".children", children)];
  }

  const above = path.slice(0, -1).map((_, depth) => frame(path.slice(0, depth + 1), "above"));
  return h(".flame", above, branch(path));
}

export const flameLegend = (levels) =>
  h(
    "p.legend",
    Object.entries(levels).map(([level, name]) => h("span", h(`i.${level}`), name)),
  );
