// A view's data comes from the server or, in a saved page, from the page itself.

export const saved = JSON.parse(document.getElementById("saved").textContent);

const token = new URLSearchParams(location.search).get("token");
const keyOf = (view, asked) => JSON.stringify([view, Object.entries(asked).sort()]);
const answers = new Map(saved?.answers.map(([view, asked, data]) => [keyOf(view, asked), data]));

export class LeftOut extends Error {
  message = "This was left out of the saved page, to keep it small. `cacheprof ui` has all of it.";
}

export async function load(view, asked = {}) {
  if (!saved) return fetchJson(view, Object.entries(asked));
  if (!answers.has(keyOf(view, asked))) throw new LeftOut();
  return answers.get(keyOf(view, asked));
}

export function unlessLeftOut(error) {
  if (!(error instanceof LeftOut)) throw error;
}

export async function fetchJson(path, parameters = []) {
  const response = await fetch(`/api/${path}?${new URLSearchParams([...parameters, ["token", token]])}`).catch(() => {
    throw new Error("The explorer has stopped. Run `cacheprof ui` again, and open the address that it prints.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}
