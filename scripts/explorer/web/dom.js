// Elements are built from nodes and never from markup, so captured text stays text.

export function h(selector, ...contents) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  for (const content of contents.flat(Infinity)) {
    if (content?.constructor === Object) setAttributes(element, content);
    else if (content || content === 0) element.append(content);
  }
  return element;
}

function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined && value !== null && value !== false) element.setAttribute(name, value);
  }
}

export const card = (title, ...contents) => h("section.card", title && h("h2", title), contents);
export const note = (...contents) => h("p.note", contents);
export const link = (href, ...contents) => h("a", { href }, contents);

/** Our own sentences mark commands with backticks. */
export const prose = (text) => (text ?? "").split("`").map((piece, index) => (index % 2 ? h("code", piece) : piece));

export function switcher(options, chosen, hrefOf) {
  const option = ([value, label]) => h("a", { href: hrefOf(value), "aria-current": value === chosen && "true" }, label);
  return h("nav.switcher", Object.entries(options).map(option));
}

export const figure = (id, value, label, href) =>
  h(href ? "a.figure" : ".figure", { href }, h("b", { id }, value), h("span", label));

export const bar = (share, shade = "read") =>
  h("span.bar", h(`span.${shade}`, { style: `width: ${100 * Math.max(0, share || 0)}%` }));
