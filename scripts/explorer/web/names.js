// The ledger has only ids and hashes. Words for them come from the agents' transcripts, after a view is drawn.

import { fetchJson, saved } from "#data.js";
import { h } from "#dom.js";

const MOST_SESSIONS = 60;
const words = new Map(Object.entries(saved?.names ?? {}));

export const wordsFor = (key) => words.get(key);

/** It shows `otherwise` until there are words for the key. */
export const named = (key, session, otherwise = "") =>
  h("span", { "data-name": key, "data-session": session }, words.get(key) ?? otherwise);

export async function fillInNames() {
  const unnamed = () => [...document.querySelectorAll("[data-name][data-session]")];
  const wanted = unnamed().filter((it) => !words.has(it.dataset.name));
  const sessions = [...new Set(wanted.map((it) => it.dataset.session))].slice(0, MOST_SESSIONS);
  if (saved || !sessions.length) return;
  const asked = sessions.map((id) => ["session", id]);
  const found = await fetchJson("names", asked).catch(() => ({})); // ids then stand in for names
  for (const [key, text] of Object.entries(found)) words.set(key, text);
  for (const element of unnamed()) element.textContent = words.get(element.dataset.name) ?? element.textContent;
}
