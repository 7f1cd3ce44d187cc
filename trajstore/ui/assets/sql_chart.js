// A chart of the SQL box's result. The address holds its kind, and the columns for x, y and the series.

const SQL_KINDS = { line: "Lines", scatter: "Points", bar: "Bars" };
const SQL_COLOURS = [BLUE, AMBER, GREEN, RED, "#9467e0", "#14a8b8", "#e0609f", "#9a7150", "#86a325", GREY];
const SQL_NAMED_TICKS = 40;

function sqlChoice(title, parameter, value, options) {
  return element("label", { key: parameter }, element("span", { className: "muted" }, title),
    element("select", { name: parameter, value, onchange: ({ target }) => setView({ [parameter]: target.value }) },
      options.map(([choice, text]) => element("option", { value: choice }, text))));
}

// Integers that a double cannot tell apart are categories, like texts.
function sqlAxisType(column, texts) {
  if (column.is_number) return texts.some((text) => /^-?\d+$/.test(text) && !Number.isSafeInteger(Number(text))) ? "category" : "linear";
  return /^(DATE|TIMESTAMP(_\w+| WITH TIME ZONE)?)$/.test(column.type) ? "date" : "category";
}

function sqlChart(result, kind, view, query) {
  const columns = result.columns.map((column, index, all) => (
    { ...column, index, id: all.findIndex(({ name }) => name === column.name) === index ? column.name : `${column.name} (${index + 1})` }));
  const numbers = columns.filter((column) => column.is_number);
  if (!numbers.length) return element("div", { key: "no chart" }, muted("A chart needs a column of numbers."));
  const named = (among, id) => among.find((column) => column.id === id);
  const y = named(numbers, view.y) ?? numbers.at(-1);
  const x = named(columns, view.x) ?? (kind === "bar" ? columns : [...numbers, ...columns]).find((column) => column !== y) ?? y;
  const series = named(columns, view.series);
  const type = sqlAxisType(x, result.rows.map((row) => row[x.index]));
  const text = (row, column) => row[column.index] ?? "NULL";
  const hasPlace = (row) => finite(asNumber(row[y.index])) && (type === "category" || (type === "date" ? /^\d/.test(text(row, x)) : finite(asNumber(row[x.index]))));
  const rows = result.rows.filter(hasPlace);
  const groups = new Map();
  for (const row of rows) {
    const name = series ? row[series.index] : y.id;
    (groups.get(name) ?? groups.set(name, []).get(name)).push(row);
  }
  const drawn = [...groups].sort(([a], [b]) => compareCells(a, b)).slice(0, SQL_COLOURS.length);
  const categories = [...new Set(rows.map((row) => text(row, x)))];
  const place = (row) => (type === "linear" ? Number(row[x.index]) : plain(text(row, x)));
  const names = distinctLabels(drawn.map(([name]) => name ?? "NULL"), 48);
  const traces = drawn.map(([, members], index) => {
    if (kind === "line" && type !== "category") members.sort((a, b) => (place(a) > place(b)) - (place(a) < place(b)));
    return {
      ...(kind === "bar" ? { type: "bar" } : { type: "scatter", mode: kind === "scatter" ? "markers" : members.length > 60 ? "lines" : "lines+markers" }),
      name: names[index],
      x: members.map(place),
      y: members.map((row) => Number(row[y.index])),
      hovertext: members.map((row) => [series, x, y].filter(Boolean).map((column) => `${plain(column.id)}: ${plain(text(row, column).slice(0, 200))}`).join("<br>")),
      hoverinfo: "text",
      marker: { color: SQL_COLOURS[index] },
    };
  });
  const ticked = categories.filter((_, index) => index % Math.ceil(categories.length / SQL_NAMED_TICKS) === 0);
  const ticks = type === "category" &&
    { categoryarray: categories.map(plain), tickvals: ticked.map(plain), ticktext: distinctLabels(ticked, 42), showgrid: false };
  const room = (ticks && ticked.length > 4 ? 5 * Math.min(Math.max(...ticked.map((name) => name.length)), 42) : 0) + (series ? 12 * drawn.length : 0);
  const options = (among) => among.map(({ id }) => [id, id]);
  return element("div", { key: "chart" },
    element("div", { className: "sql-choices" },
      sqlChoice("x", "x", x.id, options(columns)), sqlChoice("y", "y", y.id, options(numbers)),
      sqlChoice("Series", "series", series?.id ?? "", [["", "None"], ...options(columns)])),
    rows.length < result.rows.length && note(`Rows not drawn, because x or y is NULL, NaN or infinite: ${count(result.rows.length - rows.length)}.`),
    groups.size > drawn.length && note(`Only the first ${drawn.length} of ${count(groups.size)} series are drawn.`),
    kind === "bar" && traces.some((trace) => new Set(trace.x).size < trace.x.length) && note("Rows with the same x hide each other. Use GROUP BY, or choose a series."),
    // Another query or other columns get a new chart, without the old one's zoom.
    element("div", { key: JSON.stringify([query, kind, x.id, y.id, series?.id]) },
      chart(380 + room, traces, { xaxis: axis(x.id, { type, ...ticks }), yaxis: axis(y.id), showlegend: Boolean(series), barmode: "group" })));
}
