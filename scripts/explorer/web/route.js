// All that is on the screen follows from the URL's fragment, so Back and reload need no code of their own.

export const PERIOD = ["since", "until"];
export const FILTERS = [...PERIOD, "project", "harness", "tag"]; // they stay from one view to the next
export const FACETS = ["day", "kind", "model", "cause", "user"]; // they come from the total that was clicked

export function current() {
  const [view, query] = location.hash.replace(/^#\/?/, "").split("?");
  return { ...Object.fromEntries(new URLSearchParams(query)), view: view || "overview" };
}

export const pick = (route, names) =>
  Object.fromEntries(names.filter((name) => route[name] !== undefined).map((name) => [name, route[name]]));

function address({ view, ...parameters }) {
  const query = String(new URLSearchParams(pick(parameters, Object.keys(parameters))));
  return `#/${view}${query && "?"}${query}`;
}

/** This view, with some parameters changed. `undefined` removes one. */
export const here = (changes) => address({ ...current(), ...changes });

export const to = (view, parameters = {}) => address({ ...pick(current(), FILTERS), ...parameters, view });

export const toTab = (view, keepsFilters) => (keepsFilters ? to(view) : address({ view }));

export const toRequest = (request) => to("session", { request });

export function go(href) {
  location.hash = href;
}
