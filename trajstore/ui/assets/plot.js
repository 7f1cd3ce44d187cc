// Drawing charts, all in SVG: WebGL is often missing on remote desktops and in headless browsers.

// These can be told apart on a light and on a dark background.
const BLUE = "#3b82f6", GREEN = "#12a06f", RED = "#dc4c41", GREY = "#9aa4b2", AMBER = "#d99a00";
const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

// Plotly reads a subset of HTML in labels.
const plain = (text) => String(text).replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
const label = (text, most = 28) =>
  plain(text.length > most ? `${text.slice(0, most / 3)}…${text.slice((-2 * most) / 3)}` : text);
const axis = (title, more) => ({
  title: { text: label(title, 60), standoff: 8 }, automargin: true, gridcolor: themed("line"), zeroline: false, ...more,
});

// A part of a trace that is worked out only if its chart is drawn.
const whenDrawn = (toJSON) => ({ toJSON });

// A chart's place. `drawCharts` fills it once it is on the page and has a width.
function chart(height, traces, layout) {
  const common = {
    height,
    // Plotly widens a margin that is too narrow for its labels, but then draws every point again.
    margin: { l: layout.yaxis?.title?.text ? 68 : 10, r: 14, t: layout.showlegend ? 38 : 10, b: layout.xaxis?.title?.text ? 52 : 10 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    hovermode: "closest",
    hoverlabel: { align: "left" },
    showlegend: false,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    modebar: { bgcolor: "transparent", color: GREY, activecolor: BLUE },
    uirevision: "kept", // New data leaves the zoom and the hidden traces as the user set them.
  };
  const font = { family: "system-ui, sans-serif", size: 12, ...layout.font, color: themed("ink") };
  const place = element("div", { className: "chart", figure: { data: traces, layout: { ...common, ...layout, font } } });
  place.style.height = `${height}px`;
  return place;
}

// Like `label` for several texts at once. Different texts get different labels, longer ones if need be.
function distinctLabels(texts, most) {
  const cuts = [
    (text, size) => label(text, size),
    (text, size) => plain(text.length > size ? `${text.slice(0, size - 1)}…` : text),
    (text, size) => plain(text.length > size ? `…${text.slice(1 - size)}` : text),
  ];
  for (let size = most; size < 4 * most; size += 3) {
    const found = cuts.map((cut) => texts.map((text) => cut(text, size))).find((made) => new Set(made).size === new Set(texts).size);
    if (found) return found;
  }
  return texts.map((text, index) => `${index + 1}: ${label(text, most)}`);
}

// Like `figure` for these values, with more digits for those that would look like another. Rounding noise does.
function tellingFigures(values, fewest = 6) {
  const settled = (value) => Number(value.toPrecision(15));
  const known = [...new Set(values.filter(finite).map(settled))].sort((a, b) => a - b);
  const text = (value, digits) => (Math.abs(value) >= 1e5 && Math.abs(value) < 1e15
    ? value.toLocaleString("en-US", { maximumFractionDigits: Math.max(digits - Math.abs(value).toFixed(0).length, 0) })
    : String(Number(value.toPrecision(digits))));
  const places = new Map(known.map((own, place) => [own, place]));
  return (value) => {
    const place = finite(value) ? places.get(settled(value)) : undefined;
    if (place === undefined || Number.isSafeInteger(value)) return figure(value);
    let digits = fewest;
    while (digits < 15 && [known[place - 1], known[place + 1]].some((other) => finite(other) && text(other, digits) === text(known[place], digits))) digits++;
    return text(known[place], digits);
  };
}

// A part of a screen that follows the rest: `drawCharts` puts there what the async function `content` gives. Until
// then it shows `meanwhile`, or what it showed before if its `key` is the same.
async function later(key, content, meanwhile) {
  const isReturning = isNavigating && history.state?.scrolled > 0; // The old scroll position needs the whole page.
  return element("div", { className: "later", key, figure: { content } }, isReturning ? await content().catch(() => meanwhile) : meanwhile);
}

async function fillLater(place) {
  const { figure: own } = place;
  const content = await own.content().catch((error) => {
    if (error.constructor !== Error) console.error(error);
    return error.isPassing ? noteLoss(error.message) : element("p", { className: "note card", role: "alert" }, error.message);
  });
  if (content !== undefined && place.figure === own) patchChildren(place, [...element("div", {}, content).childNodes]);
}

const drawnCharts = new Set();
const isInView = (place) => ((box) => box.bottom > 0 && box.top < innerHeight)(place.getBoundingClientRect());
const outdatedCharts = new IntersectionObserver((entries) => entries.forEach((entry) => entry.isIntersecting && drawChart(entry.target)));

async function drawChart(place) {
  outdatedCharts.unobserve(place);
  const text = JSON.stringify(place.figure);
  if (place.drawn === text || !place.isConnected) return;
  const isNew = !place.drawn;
  place.drawn = text;
  drawnCharts.add(place);
  const { data, layout } = JSON.parse(text); // A copy, because Plotly writes to what it is given.
  const displayModeBar = layout.showlegend ? "hover" : false;
  await Plotly.react(place, data, layout, { responsive: true, displaylogo: false, displayModeBar, modeBarButtons: [["toImage", "resetScale2d"]] });
  if (isNew && place.closest(".sweep")) followClicks(place);
}

// A point whose `customdata` is an address leads there.
function followClicks(place) {
  const target = ({ points }) => points.map((point) => point.customdata).find((data) => String(data).startsWith("#/"));
  place.on("plotly_click", (event) => target(event) && location.assign(target(event)));
  place.on("plotly_hover", (event) => place.classList.toggle("leads", Boolean(target(event))));
  place.on("plotly_unhover", () => place.classList.remove("leads"));
}

// Draw the charts that were out of view and are still blank, one at a time, so that printing the page shows them all.
let blankTimer;
function drawBlankCharts(pause = 300) {
  clearTimeout(blankTimer);
  blankTimer = setTimeout(async () => {
    const place = [...document.querySelectorAll(".sweep .chart")].find((one) => !one.drawn);
    if (place) await drawChart(place).finally(() => drawBlankCharts(30));
  }, pause);
}

// Those in view come first, and the page answers the user between two charts. A sweep's charts are costly, so those out
// of view are not waited for, and get new data only when they come into view.
async function drawPresentCharts() {
  if (!document.querySelector(".chart, .awaited") && !drawnCharts.size) return;
  // Running the library blocks the page for a moment, so what is there is painted first.
  if (!window.Plotly && !document.hidden) await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  await loadLibrary();
  for (const old of drawnCharts) {
    if (old.isConnected) continue;
    drawnCharts.delete(old);
    outdatedCharts.unobserve(old);
    Plotly.purge(old);
  }
  const places = [...document.querySelectorAll(".chart")];
  const seen = new Set(places.filter(isInView));
  let rested = performance.now();
  for (const place of new Set([...seen, ...places])) {
    if (!seen.has(place) && place.closest(".sweep")) outdatedCharts.observe(place);
    else await drawChart(place);
    if (performance.now() - rested < 50 || document.hidden) continue;
    await new Promise((resolve) => setTimeout(resolve));
    rested = performance.now();
  }
  drawBlankCharts();
}

async function drawCharts() {
  const filled = [...document.querySelectorAll(".later")].map((place) => fillLater(place).then(drawPresentCharts));
  await Promise.all([drawPresentCharts(), ...filled]);
}
