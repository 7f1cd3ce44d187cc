// Trainings: their learning curves overlaid, and their results at a point that every seed has reached.

const COMPARE_BANDS = { interval: ["95% interval", "ci_low", "ci_high"], range: ["lowest to highest seed", "lowest", "highest"] };
const compareUnit = ({ by, kind }) => (by === "steps" && kind === "episodes" ? "env steps" : by);
const compareInterval = ({ ci_low, ci_high }) => (ci_low == null ? "" : `${figure(ci_low)} to ${figure(ci_high)}`);

// The stretches of points that have a band. A filled shape must not bridge the gaps between them.
function compareStretches(points) {
  const stretches = [[]];
  for (const point of points) point.seeds > 1 ? stretches.at(-1).push(point) : stretches.push([]);
  return stretches.filter((stretch) => stretch.length > 1);
}

function compareOverlay(found, sides, view) {
  // The interval of two seeds is so wide that it would flatten every curve.
  const band = Object.hasOwn(COMPARE_BANDS, view.band) ? view.band : sides.some((side) => side.seed_count === 2) ? "range" : "interval";
  const [title, low, high] = COMPARE_BANDS[band];
  const shades = found.bands.flatMap((points, index) => compareStretches(points).map((own) => ({
    x: [...own, ...own.toReversed()].map((point) => point.x), y: [...own.map((point) => point[high]), ...own.toReversed().map((point) => point[low])],
    mode: "lines", fill: "toself", fillcolor: `${COMPARE_COLORS[index]}2e`, line: { width: 0 }, hoverinfo: "skip", showlegend: false, legendgroup: String(index),
  })));
  const lines = found.bands.map((points, index) => ({
    x: points.map((point) => point.x), y: points.map((point) => point.mean), name: `${compareLetter(index)} ${label(sides[index].run, 36)}`, legendgroup: String(index),
    mode: points.length > 12 ? "lines" : "lines+markers", line: { color: COMPARE_COLORS[index], width: 2 }, hoverinfo: "text",
    hovertext: points.map((point) => [
      plain(sides[index].run), `${figure(point.mean)} at ${figure(point.x)}`,
      point.seeds > 1 ? `${point.seeds} seeds, ${title}: ${figure(point[low])} to ${figure(point[high])}` : "1 seed",
    ].join("<br>")),
  }));
  const mark = { type: "line", x0: found.at, x1: found.at, yref: "paper", y0: 0, y1: 1, line: { color: GREY, width: 1, dash: "dot" } };
  const uirevision = `${found.metric} ${found.by}`;
  return card("Learning curves", "compare-curves", `The mean over each side's seeds, in up to 100 ranges of ${compareUnit(found)}. The dotted line is where they are compared.`,
    shades.length > 0 && element("label", { className: "muted", key: "band" }, "Band ",
      overviewSelect("Band", band, Object.entries(COMPARE_BANDS).map(([name, [text]]) => [name, text]), (band) => setView({ band }))),
    chart(400, [...shades, ...lines], { showlegend: true, shapes: [mark], uirevision, xaxis: axis(compareUnit(found)), yaxis: axis(found.metric) }),
    queryOf(found.query));
}

function compareFinals(found, sides) {
  const verdicts = { gain: "better than A", regression: "worse than A", undecided: "undecided", no_result: "no result" };
  const columns = [
    compareSideColumn(sides), ownColumn("seeds"), { name: "mean", value: (side) => side.final.value },
    { name: "95% interval", value: (side) => side.final.ci_low, show: (side) => compareInterval(side.final) },
    { name: "against A", value: (side) => side.difference?.value, show: (side) => compareSigned(side.difference?.value) },
    { name: "its 95% interval", value: (side) => side.difference?.ci_low, show: (side) => side.difference && compareInterval(side.difference) },
    { name: "verdict", value: (side) => side.verdict, show: (side) => side.verdict && compareVerdict(side.verdict, verdicts[side.verdict]) },
  ].map((column) => ({ ...column, sortable: false }));
  const about = [
    `${found.direction === "minimize" ? "Lower" : "Higher"} is better. A verdict needs two seeds on each side, and an interval of the difference that excludes 0.`,
    found.kind === "episodes" && `A seed's return is its mean over the episodes in the last tenth of its ${compareUnit(found)} so far.`,
  ];
  return card(`Final ${found.metric} after ${count(found.at)} ${compareUnit(found)}`, "compare-sides", about.filter(Boolean).join(" "),
    table(columns, sides, { id: "sides" }), [...new Set(sides.flatMap((side) => side.notes))].map(note));
}

function compareWay(found, sides) {
  const rows = [
    ...sides[0].on_the_way.map(({ at }, place) => ({ at: count(at), values: sides.map((side) => side.on_the_way[place].value) })),
    { at: "own end", values: sides.map((side) => side.at_own_end.value) },
  ];
  const columns = [ownColumn(compareUnit(found), "at"), ...sides.map(({ index }) => ({ name: compareLetter(index), value: (row) => row.values[index] }))];
  return card("On the way", "half", "The mean over the seeds that got that far.", table(columns.map((column) => ({ ...column, sortable: false })), rows, { id: "way" }));
}

function compareSeeds(found, sides) {
  const rows = sides.flatMap(({ ends, index }) => ends.map((end) => ({ ...end, index })));
  const total = sides.reduce((sum, side) => sum + side.seed_count, 0);
  const columns = [
    { ...ownColumn("run"), wraps: true, show: (row) => [compareBadge(row.index), overviewName(row.run)] }, rows.some((row) => row.seed != null) && ownColumn("seed"),
    ownColumn(compareUnit(found), "length"), ownColumn("value"),
  ];
  return card("Seeds", "half", `Each at its own end.${total > rows.length ? ` ${count(rows.length)} of ${count(total)} are listed.` : ""}`,
    table(columns.filter(Boolean), rows, { id: "seeds", pageRows: 8 }));
}

const compareTrainings = (found, sides, view) => [compareOverlay(found, sides, view), compareFinals(found, sides), compareWay(found, sides), compareSeeds(found, sides)];
