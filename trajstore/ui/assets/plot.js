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

// A chart's place. `drawCharts` fills it once it is on the page and has a width.
function chart(height, traces, layout) {
  const common = {
    height,
    margin: { l: 10, r: 14, t: 10, b: 10 },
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

const drawnCharts = new Set();

async function drawCharts() {
  if (!document.querySelector(".chart") && !drawnCharts.size) return;
  await loadLibrary();
  for (const old of drawnCharts) if (!old.isConnected && drawnCharts.delete(old)) Plotly.purge(old);
  await Promise.all([...document.querySelectorAll(".chart")].map((place) => {
    const text = JSON.stringify(place.figure);
    if (place.drawn === text) return null;
    place.drawn = text;
    drawnCharts.add(place);
    const { data, layout } = JSON.parse(text); // A copy, because Plotly writes to what it is given.
    const displayModeBar = layout.showlegend ? "hover" : false;
    return Plotly.react(place, data, layout, { responsive: true, displaylogo: false, displayModeBar, modeBarButtons: [["toImage", "resetScale2d"]] });
  }));
}
