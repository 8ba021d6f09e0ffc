import { h } from "#dom.js";
import { dollars, duration, when } from "#format.js";
import { go } from "#route.js";

const MOST_BARS = 400; // more are drawn as areas, which is far quicker
const ROOM_FOR_A_LABEL = 110; // pixels
const PAUSE_SECONDS = 300;

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
// Plotly reads a few HTML tags in its labels.
const literal = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

/** Its height is the style sheet's, and it is drawn again at each width. Nothing drags, so a finger scrolls the page. */
function chart(id, describe, hrefAt) {
  const element = h(".chart", { id });
  const watcher = new ResizeObserver(() => {
    if (!element.isConnected) return element.hasChildNodes() && dispose();
    const { traces, xaxis, yaxis, ...layout } = describe(element.clientWidth);
    const axis = { gridcolor: colour("rule"), zerolinecolor: colour("rule"), automargin: true, fixedrange: true };
    Plotly.newPlot(
      element,
      traces,
      {
        width: element.clientWidth,
        height: element.clientHeight,
        paper_bgcolor: "transparent",
        plot_bgcolor: "transparent",
        font: { color: colour("soft"), family: "system-ui, sans-serif" },
        hoverlabel: { bgcolor: colour("card"), bordercolor: colour("rule"), font: { color: colour("ink") } },
        margin: { t: 8, r: 8, b: 8, l: 8 },
        legend: { orientation: "h", traceorder: "normal", x: 0, y: 1, yanchor: "bottom" },
        barmode: "stack",
        hovermode: "x unified",
        dragmode: false,
        xaxis: { ...axis, showgrid: false, ...xaxis },
        yaxis: { ...axis, ...yaxis },
        ...layout,
      },
      { displayModeBar: false, doubleClick: false },
    );
    element.on("plotly_click", ({ points }) => go(hrefAt(points[0].x)));
  });
  function dispose() {
    watcher.disconnect();
    Plotly.purge(element);
  }
  watcher.observe(element);
  return element;
}

export function daysChart(days, hrefOfDay) {
  const series = (name, shade, amount) => ({
    type: "bar",
    name,
    x: days.map((day) => day.key),
    y: days.map(amount),
    marker: { color: colour(shade) },
    hovertemplate: "%{y:$,.2f}",
  });
  return chart(
    "days",
    () => ({
      traces: [
        series("needed", "read", (day) => day.cost_usd - day.wasted_usd),
        series("wasted", "bad", (day) => day.wasted_usd),
      ],
      bargap: days.length < 3 ? 0.8 : 0.15,
      xaxis: { type: days.length < 8 ? "category" : "date" },
      yaxis: { tickprefix: "$" },
    }),
    hrefOfDay,
  );
}

const PARTS = { read: "cache_read_tokens", written: "cache_write_tokens", uncached: "uncached_tokens" };
const promptOf = (step) => Object.values(PARTS).reduce((sum, part) => sum + (step[part] ?? 0), 0);

export function timelineChart(steps, chosenIndex, hrefOfStep) {
  const numbers = steps.map((_, index) => index + 1);
  const top = steps.reduce((most, step) => Math.max(most, promptOf(step)), 1);
  const misses = numbers.filter((number) => steps[number - 1].verdict === "MISS");
  const idle = (number) => steps[number - 1].idle_seconds;
  const pauses = numbers.slice(1).filter((number) => idle(number) >= PAUSE_SECONDS);

  function describe(width) {
    const upright = (x0, x1, style) => ({ yref: "paper", y0: 0, y1: 1, x0, x1, ...style });
    const spaced = (places) => spreadOut(places, (ROOM_FOR_A_LABEL * steps.length) / width);
    const anchor = (number) =>
      number < 0.1 * steps.length ? "left" : number > 0.9 * steps.length ? "right" : "center";
    const label = (number, text, shade, place) => ({
      x: number,
      text,
      showarrow: false,
      xanchor: anchor(number),
      font: { color: colour(shade), size: 11 },
      ...place,
    });
    return {
      traces: [...Object.keys(PARTS).map((part) => layer(part, steps, numbers)), flags(steps, misses)],
      bargap: steps.length > width / 6 ? 0 : 0.15,
      xaxis: { range: [0.5, steps.length + 0.5], tickformat: "d", dtick: steps.length < 10 ? 1 : undefined },
      yaxis: { range: [0, 1.25 * top], title: { text: "prompt tokens" } },
      annotations: [
        ...spaced(misses).map((number) => {
          const step = steps[number - 1];
          return label(number, literal(step.miss_cause), "bad", {
            y: top, // above every bar, so that it hides none
            yshift: 16,
            bgcolor: colour("card"),
          });
        }),
        ...spaced(pauses).map((number) =>
          label(number, `idle ${duration(idle(number))}`, "soft", { y: 1, yref: "paper", bgcolor: colour("card") }),
        ),
      ],
      shapes: [
        ...spaced(pauses).map((number) =>
          upright(number - 0.5, number - 0.5, { type: "line", line: { color: colour("soft"), width: 1, dash: "dot" } }),
        ),
        upright(chosenIndex + 0.5, chosenIndex + 1.5, {
          type: "rect",
          layer: "below",
          fillcolor: colour("rule"),
          visible: chosenIndex >= 0,
          line: { color: colour("rule"), width: 4 },
        }),
      ],
    };
  }
  return chart("timeline", describe, (number) => hrefOfStep(steps[number - 1]));
}

function layer(part, steps, numbers) {
  const values = { name: part, x: numbers, y: steps.map((step) => step[PARTS[part]] ?? 0), hovertemplate: "%{y:,}" };
  if (steps.length <= MOST_BARS) return { ...values, type: "bar", marker: { color: colour(part) } };
  return { ...values, mode: "lines", stackgroup: "prompt", line: { shape: "hvh", width: 0 }, fillcolor: colour(part) };
}

function flags(steps, numbers) {
  const missed = numbers.map((number) => steps[number - 1]);
  return {
    mode: "markers",
    name: "miss",
    x: numbers,
    y: missed.map(promptOf),
    text: missed.map((step) => `${literal(step.miss_cause)}, ${dollars(step.wasted_usd)}, ${when(step.started_at)}`),
    hovertemplate: "%{text}",
    marker: { symbol: "triangle-down", size: 10, color: colour("bad"), line: { width: 1, color: colour("card") } },
  };
}

function spreadOut(places, gap) {
  const kept = [];
  for (const place of places) if (!kept.length || place - kept.at(-1) >= gap) kept.push(place);
  return kept;
}
