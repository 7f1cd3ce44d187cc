// The charts of a sweep.

const SHADES = ["#9aa4b255", "#8ba6d877", "#6f9df0aa", "#5590f5dd", BLUE];

// Only the trials of an experiment name their run.
function placeOf(run, trial) {
  if (trial.run == null) return `step ${trial.step}`;
  return run.runs_are_trials ? trial.run : `step ${trial.step} of ${trial.run}`;
}

// The address of a trial's page, or null if a report's file does not hold that.
function trialAddress(run, trial) {
  const view = { id: trial.trial_id, run: trial.run_id ?? run.run_id };
  return canAsk("trial", view) ? address("trial", view) : null;
}

function hover(run, point) {
  const pairs = [...point.action, ...point.env_params].slice(0, 20).map(([name, text]) => `${name} = ${text}`);
  const head = `${placeOf(run, point)}, ${point.status}: ${run.text.metric} ${run.figure(point.value) || "missing"}`;
  return [head, ...(point.cause ? [point.cause] : []), ...pairs].map((line) => label(line, 120)).join("<br>");
}

function markers(run, name, points, x, y, marker, more) {
  const hovertext = whenDrawn(() => points.map((point) => hover(run, point)));
  const customdata = whenDrawn(() => points.map((point) => trialAddress(run, point)));
  return { name, mode: "markers", x: points.map(x), y: points.map(y), customdata, hovertext, hoverinfo: "text", marker, ...more };
}

// The x axis: step numbers, gaps included, if they always increase. Otherwise each trial's number within the run or the
// experiment, whose runs follow each other.
function horizontal(run) {
  const turns = new Map((run.run_ids ?? []).map((id, turn) => [id, turn]));
  const turn = (trial) => turns.get(trial.run_id) ?? 0;
  if (run.runs_are_trials) return { x: (trial) => turn(trial) + 1, title: "trial", first: 1, last: turns.size };
  const ends = run.ranges.flatMap((range) =>
    ["first", "last"].map((end) => ({ ...range, position: range[`${end}_position`], step: range[`${end}_step`] })));
  const part = (trial) => `${turn(trial)} ${trial.attempt}`;
  const all = [...run.points, ...run.best_so_far, ...ends].sort((a, b) => turn(a) - turn(b) || a.attempt - b.attempt || a.position - b.position);
  const follows = (a, b) => (part(a) === part(b) && a.position === b.position) || a.step < b.step;
  const bySteps = all.every((trial, index) => trial.step != null && (!index || follows(all[index - 1], trial)));
  const offsets = new Map();
  let seen = 0;
  for (const trial of all) {
    if (!offsets.has(part(trial))) offsets.set(part(trial), seen);
    seen = offsets.get(part(trial)) + trial.position + 1;
  }
  const x = (trial) => (bySteps ? trial.step : offsets.get(part(trial)) + trial.position + 1);
  return { x, title: bySteps ? "step" : "trial (step numbers repeat)", first: x(all[0]), last: x(all.at(-1)) };
}

function progressChart(run) {
  const { x, title, first, last } = horizontal(run);
  const value = (point) => point.value;
  const size = run.points.length > 300 ? 4 : 8;
  const ok = run.points.filter((point) => point.status === "ok");
  const drawable = ok.filter((point) => finite(point.value));
  const ranked = drawable.filter((point) => point.ranked);
  const corners = run.best_so_far.filter((corner) => finite(corner.value));
  const middle = (range) => x({ ...range, position: range.first_position, step: range.first_step });
  run.ranges.sort((a, b) => middle(a) - middle(b));
  const band = { mode: "lines", x: run.ranges.map(middle), hoverinfo: "skip", line: { width: 0 } };
  const strip = (name, points, symbol, color) =>
    markers(run, name, points, x, () => 0, { symbol, color, size: size + 1 }, { yaxis: "y2" });
  const failing = run.ranges.filter((range) => range.failed);
  const failed = run.points.filter((point) => point.status === "failed");
  const unranked = [
    run.ranges.length && failed.length < run.counts.failed
      ? {
        ...strip("failed", [], "x", RED), x: failing.map(middle), y: failing.map(() => 0),
        hovertext: failing.map((range) => `${count(range.failed)} of ${count(range.trials)} failed`),
      }
      : strip("failed", failed, "x", RED),
    strip("running", run.points.filter((point) => point.status === "running"), "triangle-right-open", BLUE),
    strip("rejected or pruned", run.points.filter((p) => p.status === "rejected" || p.status === "pruned"), "line-ns-open", GREY),
    strip("no finite value", ok.filter((point) => !finite(point.value)), "diamond-open", AMBER),
  ].filter((trace) => trace.x.length);
  const traces = [
    { ...band, y: run.ranges.map((range) => range.lowest), showlegend: false },
    { ...band, name: "range of all trials", y: run.ranges.map((range) => range.highest), fill: "tonexty", fillcolor: "#3b82f622" },
    markers(run, "not ranked", drawable.filter((point) => !point.ranked), x, value, { color: GREY, size }),
    markers(run, "trial", ranked.filter((point) => !point.cached), x, value, { color: `${BLUE}a6`, size }),
    markers(run, "cached", ranked.filter((point) => point.cached), x, value, { color: BLUE, size, symbol: "circle-open" }),
    { ...band, name: "mean", y: run.ranges.map((range) => range.mean), line: { width: 1.5, color: themed("ink") } },
    {
      name: "best so far", mode: "lines", hoverinfo: "skip", line: { shape: "hv", color: GREEN, width: 2 },
      x: corners.length ? [...corners.map(x), last] : [], y: [...corners, ...corners.slice(-1)].map(value),
    },
    markers(run, "best", ranked.filter((p) => p.trial_id === run.best?.trial_id), x, value, { color: GREEN, size: 15, symbol: "star" }),
    ...unranked,
  ];
  return chart(340, traces.filter((trace) => trace.x.length), {
    showlegend: true,
    xaxis: axis(title, { anchor: unranked.length ? "y2" : "y", ...(last - first < 15 && { dtick: 1 }) }),
    yaxis: axis(run.text.metric, { domain: [unranked.length ? 0.1 : 0, 1] }),
    yaxis2: { domain: [0, 0.07], visible: false, fixedrange: true },
  });
}

const parameterName = (row) => row.parameter + (row.part === "env_params" ? " (env)" : "");

// Plain bars, so that a name of any length is shown in full.
function importanceChart(rows) {
  return element("ol", { className: "shares" }, rows.map((row) => {
    const bar = element("span", {});
    bar.style.width = `${100 * (row.importance ?? 0)}%`;
    return element("li", { key: parameterName(row) },
      element("span", { className: "name" }, breakable(parameterName(row))),
      element("b", {}, row.importance == null ? "n/a" : `${Math.round(100 * row.importance)}%`),
      element("span", { className: "track" }, bar));
  }));
}

function effectChart(levels, range) {
  const places = levels.map((_, index) => index);
  const binned = (level) => level.low != null && level.low !== level.high;
  const isDecimal = (level) => level.low != null && /^-?\d+\.\d{6}/.test(level.level);
  const short = tellingFigures(levels.map((level) => level.low), 3);
  const tick = (level) => (binned(level) ? `≥${short(level.low)}` : isDecimal(level) ? short(level.low) : level.level.replace(/^"(?!true|false|null)([a-z].*)"$/i, "$1"));
  const ticks = levels.map(tick);
  const bars = {
    type: "bar", x: places, y: levels.map((level) => level.effect), width: 0.7, hoverinfo: "text",
    marker: { color: levels.map((level) => (level.good ? GREEN : GREY)) },
    hovertext: levels.map((level) => `${label(level.level, 60)}<br>mean ${figure(level.mean)}, n = ${count(level.samples)}`),
  };
  return chart(175, [bars], {
    xaxis: axis("", { tickvals: places, ticktext: distinctLabels(new Set(ticks).size < ticks.length ? levels.map((level) => level.level) : ticks, levels.every((level) => level.low != null) ? 18 : 12), showgrid: false, fixedrange: true, ticklabeloverflow: "allow" }),
    font: { family: "system-ui, sans-serif", size: 10.5 },
    margin: { l: 2, r: 2, t: 6, b: 6 },
    yaxis: axis("", { range, zeroline: true, zerolinecolor: GREY, fixedrange: true }),
  });
}

// An axis of parallel coordinates: few or non-numeric values are evenly spaced levels, others lie on a linear scale.
function dimension(name, values) {
  const levels = [...new Set(values.map((value) => value ?? "(none)"))].sort(compareCells);
  const numbers = levels.map(asNumber);
  if (levels.length > 8 && numbers.every(Number.isFinite) && numbers[0] < numbers.at(-1)) return scale(name, values.map(asNumber));
  const places = new Map(levels.map((level, index) => [level, levels.length > 1 ? index / (levels.length - 1) : 0.5]));
  const marked = levels.filter((_, index) => index % Math.ceil(levels.length / 10) === 0);
  const ticks = distinctLabels(roundedCells(marked, 4), 18).map((text, index) => [places.get(marked[index]), text]);
  return { name, ticks, places: values.map((value) => places.get(value ?? "(none)")) };
}

function scale(name, numbers) {
  const low = Math.min(...numbers), width = Math.max(...numbers) - low;
  const marks = width ? [0, 0.25, 0.5, 0.75, 1] : [0.5];
  const short = tellingFigures(marks.map((at) => low + at * width), 3);
  const ticks = marks.map((at) => [at, short(low + at * width)]).filter(([, text], index, all) => text !== all[index - 1]?.[1]);
  return { name, ticks, places: numbers.map((number) => (width ? (number - low) / width : 0.5)) };
}

// A name in lines of about `most` characters, broken after a dot, a slash or an underscore where it has one.
function inLines(name, most) {
  const lines = [""];
  for (const part of name.split(/(?<=[./])/)) {
    for (const piece of part.length > most ? part.match(new RegExp(`[^_ -]{1,${most}}[_ -]?|.`, "gsu")) : [part]) {
      if (lines.at(-1) && lines.at(-1).length + piece.length > most) lines.push("");
      lines[lines.length - 1] += piece;
    }
  }
  return (lines.length > 6 ? [...lines.slice(0, 2), "…", ...lines.slice(-3)] : lines).map(plain).join("<br>");
}

// The points are ordered from worst to best, so that the best lines lie on top.
function parallelChart(run, points, columns) {
  const dimensions = columns.map((column) => dimension(column.name, points.map(column.value)));
  dimensions.push(scale(run.text.metric, points.map((point) => point.value)));
  const lines = (indexes, line, opacity) => ({
    mode: "lines", line, opacity, hoverinfo: "text",
    x: indexes.flatMap(() => [...dimensions.keys(), null]),
    y: indexes.flatMap((index) => [...dimensions.map((one) => one.places[index]), null]),
    hovertext: whenDrawn(() => indexes.flatMap((index) => Array(dimensions.length + 1).fill(hover(run, points[index])))),
    customdata: whenDrawn(() => indexes.flatMap((index) => Array(dimensions.length + 1).fill(trialAddress(run, points[index])))),
  });
  const all = [...points.keys()];
  const many = points.length > 120;
  const traces = SHADES.map((color, shade) =>
    lines(all.filter((index) => Math.floor((index * SHADES.length) / points.length) === shade), { color, width: many ? 0.9 : 1.6 }, many ? 0.5 : 1));
  traces.push(lines(all.slice(-1), { color: GREEN, width: 3.5 }, 1));
  const tick = (x, [y, text]) => ({ x, y, text, showarrow: false, xanchor: "left", xshift: 3, bgcolor: themed("card"), opacity: 0.88, font: { size: 11 } });
  const drawn = chart(350, traces, {
    xaxis: axis("", {
      side: "top", tickangle: 0, tickvals: [...dimensions.keys()], ticktext: dimensions.map((one) => inLines(one.name, dimensions.length > 7 ? 14 : 22)),
      gridcolor: GREY, range: [-0.45, dimensions.length - 0.5], fixedrange: true,
    }),
    yaxis: { visible: false, range: [-0.05, 1.05], fixedrange: true },
    annotations: dimensions.flatMap((one, x) => one.ticks.map((mark) => tick(x, mark))),
  });
  const room = element("div", {}, drawn);
  room.style.minWidth = `${dimensions.length * (dimensions.length > 7 ? 94 : 150)}px`;
  return element("div", { className: "sideways", tabIndex: 0 }, room);
}

// A point's metric or parameter as a number. This must agree with the SQL macro internal.field.
function field(point, name) {
  if (name === "reward" || name === "elapsed_s") return asNumber(point[name]);
  return asNumber([...point.metrics, ...point.action, ...point.env_params, ...point.extra].find(([key]) => key === name)?.[1]);
}

const objectiveName = (run, goal) => (goal.name === run.metric ? run.text.metric : goal.name);

function paretoChart(run) {
  const { objectives, front } = run.pareto;
  const [x, y] = objectives.map((goal) => (point) => field(point, goal.name));
  const ahead = new Set(front.map((trial) => trial.trial_id));
  const others = run.points.filter((point) => point.ranked && !ahead.has(point.trial_id) && finite(x(point)) && finite(y(point)));
  const onFront = {
    name: "on the front", mode: objectives.length === 2 ? "lines+markers" : "markers", hoverinfo: "text",
    x: front.map((trial) => trial.objectives[0]), y: front.map((trial) => trial.objectives[1]),
    hovertext: front.map((trial, index) => `${label(placeOf(run, trial), 90)}<br>${label(run.text.front[index], 120)}`),
    customdata: front.map((trial) => trialAddress(run, trial)),
    marker: { color: GREEN, size: 9 }, line: { color: GREEN, width: 1.5, shape: objectives[0].direction === "minimize" ? "hv" : "vh" },
  };
  const [across, up] = objectives.map((goal) => axis(`${objectiveName(run, goal)} (${goal.direction})`));
  const beaten = markers(run, "other trials", others, x, y, { color: `${GREY}b3`, size: others.length > 300 ? 4 : 7 });
  return chart(320, [beaten, onFront], { showlegend: true, xaxis: across, yaxis: up });
}

function configurationChart(run) {
  const rows = run.configurations.slice(0, 12);
  const places = rows.map((row) => -row.rank);
  const means = {
    mode: "markers", y: places, x: rows.map((row) => row.mean), hoverinfo: "text",
    hovertext: rows.map((_, index) => label(run.text.configurations[index], 120)),
    marker: { size: 10, color: rows.map((row) => (row.rank === 1 ? GREEN : BLUE)) },
    error_x: { array: rows.map((row) => (row.ci_high == null ? null : row.ci_high - row.mean)), color: GREY },
  };
  return chart(60 + 24 * rows.length, [means], {
    xaxis: axis(`mean ${run.text.metric}`),
    yaxis: axis("", { tickvals: places, ticktext: rows.map((row) => `#${row.rank}`) }),
  });
}
