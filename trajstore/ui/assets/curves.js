// The curves of a run or an experiment: the most telling one large, the others as small multiples, and a table of all.

const SEED_COLORS = [BLUE, AMBER, GREEN, "#7c3aed", "#0e7490", RED, "#be185d", "#4d7c0f"];

function curveChart(curve, lines, large) {
  const names = distinctLabels(lines.map((line) => (line.trial == null ? line.run : `step ${line.trial}`)), 48);
  const traces = lines.map((line, index) => {
    const name = names[index];
    const color = line.is_best == null ? SEED_COLORS[index % SEED_COLORS.length] : line.is_best ? GREEN : GREY;
    return {
      x: line.x, y: line.y, name, mode: line.x.length > 1 ? "lines" : "markers", marker: { color },
      line: { color, width: line.is_best ? 2.6 : line.is_best == null ? 1.5 : 1 },
      text: name, hovertemplate: "%{text}<br>step %{x:,}: %{y:.12~g}<extra></extra>", zorder: line.is_best ? 1 : 0,
    };
  });
  if (large) {
    const showlegend = curve.run_id == null && lines.length > 1 && lines.length <= SEED_COLORS.length;
    return chart(320, traces, { showlegend, xaxis: axis("step"), yaxis: axis(curve.name) });
  }
  return chart(160, traces, {
    font: { size: 10.5 },
    margin: { l: 2, r: 6, t: 6, b: 6 },
    xaxis: axis("", { nticks: 5 }),
    yaxis: axis("", { nticks: 5 }),
  });
}

function curvesSection({ curves, charts, kind }) {
  if (!charts) return null;
  const { id, metric } = route().view;
  const canChoose = isLive && kind !== "sweep"; // A sweep's screen chooses its metric at the top.
  const [main, ...others] = charts.lines.map((lines, index) => curveChart(curves[index], lines, index === 0));
  const panels = others.map((drawn, index) => element("div", { key: curves[index + 1].name }, element("h3", { title: curves[index + 1].name }, curves[index + 1].name), drawn));
  const first = charts.lines[0];
  const about = [
    first.some((line) => line.is_best === false) && `It is green, and ${first.length - 1} other trials are grey.`,
    curves[0].seeds > first.length && `${first.length} of ${count(curves[0].seeds)} seeds are drawn.`,
    charts.lines.flat().some((line) => line.is_averaged) && "Long curves are drawn as means over ranges of steps.",
    curves.length > charts.lines.length && `The first ${charts.lines.length} of ${count(curves.length)} curves are drawn; ${canChoose ? "choose a name in the table to draw" : isLive ? "`trajstore report --metric NAME --html FILE` draws" : "--metric NAME draws"} any.`,
    ...charts.notes.map((text) => (isLive ? text.replace(/; --metric .*/, ".") : text)),
  ];
  const overSeeds = curves.some((curve) => curve.seeds > 1);
  const columns = [
    { ...ownColumn("name"), show: canChoose && curves.length > 1 && ((curve) => link("run", { id, metric: curve.name }, curve.name)) },
    overSeeds && ownColumn("seeds"), ownColumn("points"), ownColumn("last step", "last_step"), ownColumn("last"),
    overSeeds && ownColumn("95% low", "ci_low"), overSeeds && ownColumn("95% high", "ci_high"), ownColumn("best"), ownColumn("at step", "best_step"),
    { name: "goal", value: (curve) => (curve.direction ?? "").slice(0, 3) + (curve.assumed ? "?" : "") },
  ];
  return card(charts.title, "curves", about.filter(Boolean).join(" "),
    canChoose && metric && muted(link("run", { id }, "All curves")), main, element("div", { className: "multiples" }, panels), queryOf(charts.query),
    table(columns.filter(Boolean), curves, { id: "curves", searchable: curves.length > 12 }));
}
