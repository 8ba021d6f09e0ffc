"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
// Plotly reads a few HTML tags in its labels.
const literal = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const turns = () => data.conversations[byId("conversation").selectedIndex];
const LABELLED_MISSES = 12;

function draw(id, traces, { xaxis, yaxis, ...layout }) {
  const axis = { gridcolor: colour("rule"), zerolinecolor: colour("rule"), automargin: true };
  Plotly.react(id, traces, {
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { color: colour("ink"), family: "system-ui, sans-serif" },
    margin: { t: 8, r: 8, b: 8, l: 8 },
    legend: { orientation: "h", traceorder: "normal", x: 0, y: 1, yanchor: "bottom" },
    barmode: "stack",
    xaxis: { ...axis, ...xaxis },
    yaxis: { ...axis, fixedrange: true, ...yaxis },
    ...layout,
  }, { displayModeBar: false, responsive: true });
}

function drawBars(id, bars, highlighted = -1) {
  if (!bars.length) return;
  const places = bars.map((_, index) => index);
  draw(id, [{
    type: "bar",
    orientation: "h",
    x: bars.map((bar) => bar.usd),
    y: places,
    text: bars.map((bar) => bar.text),
    textposition: "outside",
    cliponaxis: false,
    hoverinfo: "skip",
    marker: { color: places.map((place) => colour(place === highlighted ? "written" : "read")) },
  }], {
    height: 30 * bars.length + 24,
    margin: { t: 4, r: 72, b: 4, l: 8 },
    xaxis: { visible: false, fixedrange: true },
    yaxis: {
      autorange: "reversed",
      showgrid: false,
      zeroline: false,
      tickvals: places,
      ticktext: bars.map((bar) => `${literal(bar.label.slice(0, 32))} `),
    },
  });
}

function drawDays() {
  const series = (name, shade, amount) => ({
    type: "bar",
    name,
    x: data.days.map((it) => it.day),
    y: data.days.map(amount),
    marker: { color: colour(shade) },
    hovertemplate: "%{y:$,.2f}",
  });
  const few = data.days.length < 8;
  draw("days", [series("needed", "read", (it) => it.cost - it.wasted), series("wasted", "bad", (it) => it.wasted)], {
    height: 220,
    hovermode: "x unified",
    bargap: data.days.length < 3 ? 0.7 : 0.2,
    xaxis: { type: few ? "category" : "date", fixedrange: true, showgrid: false },
    yaxis: { tickformat: "$,.2f" },
  });
}

function drawTimeline() {
  const shown = turns();
  const top = (turn) => turn.read + turn.written + turn.uncached;
  const numbers = shown.map((_, index) => index + 1);
  const stack = ["read", "written", "uncached"].map((name) => ({
    type: "bar", name, x: numbers, y: shown.map((turn) => turn[name]), marker: { color: colour(name) },
  }));
  const where = (test) => numbers.filter((number) => test(shown[number - 1]));
  const misses = where((turn) => turn.verdict === "MISS");
  const pauses = where((turn) => turn.idle);
  const flags = {
    type: "scatter",
    mode: "markers",
    name: "miss",
    x: misses,
    y: misses.map((number) => top(shown[number - 1])),
    text: misses.map((number) => literal(shown[number - 1].cause)),
    hovertemplate: "%{text}",
    marker: { symbol: "triangle-down", size: 11, color: colour("bad"), line: { width: 1, color: colour("card") } },
  };
  const missLabels = misses.length > LABELLED_MISSES ? [] : misses.map((number, index) => ({
    x: number, y: flags.y[index], text: flags.text[index], ax: 0, ay: -24 - 16 * (index % 3),
    arrowhead: 0, arrowwidth: 1, arrowcolor: colour("bad"), font: { color: colour("bad") }, bgcolor: colour("card"),
  }));
  const pauseLabels = pauses.length > LABELLED_MISSES ? [] : pauses.map((number, index) => ({
    x: number - 0.5, y: 1, yref: "paper", yshift: -14 * (index % 2), text: `idle ${shown[number - 1].idle}`,
    showarrow: false, xanchor: "right", font: { color: colour("soft"), size: 11 },
  }));
  const column = (x0, x1, style) => ({ yref: "paper", y0: 0, y1: 1, x0, x1, layer: "below", ...style });
  const chosen = byId("request").selectedIndex + 1;
  draw("timeline", [...stack, flags], {
    height: 360,
    hovermode: "x unified",
    uirevision: byId("conversation").selectedIndex,
    xaxis: { title: { text: "request" }, showgrid: false, dtick: Math.ceil(shown.length / 25) },
    yaxis: { title: { text: "prompt tokens" }, range: [0, 1.35 * Math.max(...shown.map(top), 1)] },
    annotations: [...missLabels, ...pauseLabels],
    shapes: [
      column(chosen - 0.5, chosen + 0.5, { type: "rect", fillcolor: colour("rule"), line: { width: 0 } }),
      ...pauses.map((number) => column(number - 0.5, number - 0.5, {
        type: "line", line: { color: colour("soft"), width: 1, dash: "dot" },
      })),
    ],
  });
}

// A prompt is stored as ranges kept from the one before, plus its new blocks.
function blocksOf(turn) {
  if (!turn?.prompt) return [];
  const base = blocksOf(turns().find((other) => other.id === turn.prompt.base_id));
  const blocks = turn.prompt.kept.flatMap(([start, stop]) => base.slice(start, stop));
  for (const [position, ...block] of turn.prompt.blocks) blocks.splice(position, 0, block);
  return blocks;
}

function fillTable(id, rows, whenEmpty) {
  const body = byId(id).tBodies[0];
  body.replaceChildren();
  for (const { cells, style } of rows.length ? rows : [{ cells: [whenEmpty] }]) {
    const row = body.appendChild(document.createElement("tr"));
    row.className = style ?? "";
    for (const cell of cells) row.insertCell().textContent = cell;
  }
}

function showRequest() {
  const turn = turns()[byId("request").selectedIndex];
  const verdict = document.createElement("b");
  verdict.className = turn.verdict === "MISS" ? "bad" : "";
  verdict.textContent = `${turn.verdict} ${turn.cause ?? ""} `;
  byId("verdict").replaceChildren(verdict, turn.title, document.createElement("br"), turn.detail ?? "");
  fillTable("blocks", blocksOf(turn).map(([path, type, name, size], index) => {
    const marker = turn.prompt.marked.find((it) => it.block === index);
    const state = index < turn.prompt.blocks_read ? "read" : "fresh";
    return {
      cells: [path, type, name, size.toLocaleString("en"), marker ? `${state}, breakpoint ${marker.ttl}` : state],
      style: `${state} ${marker ? "marked" : ""}`,
    };
  }), "Its blocks are not in the ledger.");
  byId("blocks").parentElement.scrollTop = (byId("blocks").querySelector(".fresh")?.offsetTop ?? 0) - 100;
  fillTable("alive", turn.alive.map((cells) => ({ cells })), "None");
  drawTimeline();
}

function showConversation() {
  byId("request").replaceChildren(...turns().map((turn, index) => {
    const time = new Date(turn.at).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
    return new Option(`${index + 1}. ${time} ${turn.verdict}`);
  }));
  byId("request").selectedIndex = Math.max(0, turns().findIndex((turn) => turn.verdict === "MISS"));
  showRequest();
}

function drawAll() {
  drawBars("kinds", data.kinds);
  drawBars("context", data.context);
  drawBars("policies", data.policies, 0);
  drawDays();
  if (data.conversations.length) showConversation();
}

drawAll();
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);
if (data.conversations.length) {
  byId("conversation").addEventListener("change", showConversation);
  byId("request").addEventListener("change", showRequest);
  byId("timeline").on("plotly_click", ({ points }) => {
    byId("request").selectedIndex = points[0].x - 1;
    showRequest();
  });
}
