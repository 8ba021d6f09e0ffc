import { fetchJson, saved } from "#data.js";
import { card, h, link, prose } from "#dom.js";
import { drawFooter, drawHeader } from "#header.js";
import { fillInNames } from "#names.js";
import { current } from "#route.js";
import { advice } from "#view-advice.js";
import { misses } from "#view-misses.js";
import { overview } from "#view-overview.js";
import { profile } from "#view-profile.js";
import { session } from "#view-session.js";
import { sessions } from "#view-sessions.js";

const VIEWS = new Map(Object.entries({ overview, sessions, session, profile, misses, advice }));
const KEYS = { j: "next", k: "previous" };
const POLL_MS = 2000;
const REST_FACTOR = 10; // after a redraw, so that following a large ledger seldom has it open

const [header, main, footer] = ["header", "main", "footer"].map((tag) => document.querySelector(tag));
const state = h("span", { id: "state" });
let latest = 0;
let shown = {};

async function draw({ isRefresh = false } = {}) {
  const [route, turn] = [current(), ++latest];
  main.ariaBusy = !isRefresh;
  const keepsHeader = isRefresh && header.contains(document.activeElement); // a list of choices may be open
  const [contents, top] = await Promise.all([contentsOf(route), keepsHeader ? null : drawHeader(route)]);
  if (turn !== latest) return; // the user has gone on meanwhile
  const restore = rememberPlace();
  if (top) header.replaceChildren(...top);
  header.firstChild.append(state);
  main.replaceChildren(...h("", contents).childNodes);
  main.ariaBusy = false;
  document.title = `${route.view} · cacheprof`;
  restore();
  if (!isRefresh) reveal(route);
  shown = route;
  fillInNames();
}

async function contentsOf(route) {
  try {
    if (!VIEWS.has(route.view)) throw new Error(`There is no view called ${route.view}.`);
    return await VIEWS.get(route.view)(route);
  } catch (error) {
    return card(
      "Nothing to show",
      h("p", { role: "alert" }, prose(error.message)),
      h("p.links", link("#/overview", "Start again")),
    );
  }
}

/** A view is drawn afresh, which would lose the keyboard's focus and the scroll of its list. */
function rememberPlace() {
  const { id, hash } = document.activeElement;
  const scrolled = main.querySelector(".scroll")?.scrollTop ?? 0;
  return () => {
    const focused = id ? document.getElementById(id) : hash && [...document.links].find((it) => it.hash === hash);
    if (focused) focused.focus({ preventScroll: true });
    main.querySelector(".scroll")?.scrollTo(0, scrolled);
  };
}

function reveal(route) {
  const [list, row, panel] = [".scroll", ".chosen", "#request"].map((selector) => main.querySelector(selector));
  if (route.page !== shown.page) list?.scrollTo(0, 0);
  if (row && Math.abs(row.offsetTop - list.scrollTop - list.clientHeight / 2) > list.clientHeight / 2 - 60) {
    list.scrollTo(0, row.offsetTop - list.clientHeight / 2);
  }
  if (route.view !== shown.view) scrollTo(0, 0);
  const top = panel?.getBoundingClientRect().top;
  if (route.request && route.request !== shown.request && (top < 0 || top > 0.75 * innerHeight)) {
    scrollBy(0, top - 0.4 * innerHeight);
  }
}

async function follow(seen) {
  const started = performance.now();
  const version = document.hidden ? seen : await fetchJson("version").catch(() => null);
  // Not while the user waits for a view, or selects text.
  const isWelcome = main.ariaBusy !== "true" && !String(getSelection());
  const isStale = version !== null && version !== seen && isWelcome;
  if (isStale) await draw({ isRefresh: true });
  state.textContent = version === null ? "stopped" : "live";
  state.classList.toggle("bad", version === null);
  setTimeout(follow, Math.max(POLL_MS, REST_FACTOR * (performance.now() - started)), isStale ? version : seen);
}

addEventListener("hashchange", () => draw());
addEventListener("keydown", (event) => {
  if (!event.target.matches("input, select") && !event.ctrlKey && !event.metaKey)
    document.getElementById(KEYS[event.key])?.click();
});
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => draw({ isRefresh: true }));
footer.append(drawFooter());
const version = saved ? null : await fetchJson("version").catch(() => null);
await draw();
if (!saved) follow(version);
