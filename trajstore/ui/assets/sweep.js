// The sections of a sweep. Each section function returns a card or null.

const MOST_PARAMETERS = 12;
const MOST_COLUMNS = 60;
const MOST_LINES = 400;

const sampleNote = (run, shown = run.points.length) =>
  run.points.length < run.trials ? ` Sampled: ${count(shown)} of ${count(run.trials)} trials, with the best.` : "";

function columnsOf(points, part) {
  const names = new Set(points.flatMap((point) => point[part].map(([name]) => name)));
  return [...names].slice(0, MOST_COLUMNS).map((name) => ({
    name: parameterName({ parameter: name, part }),
    value: (point) => point[part].find(([key]) => key === name)?.[1],
  }));
}

function tiles(run) {
  const { savings, text, best } = run;
  return element("div", { className: "tiles" },
    tile(`Best ${text.metric}`, best ? figure(best.value) : "none", best ? `${best.run && run.runs_are_trials ? "in" : "at"} ${placeOf(run, best)}` : "no trial can be ranked"),
    tile(run.over_time ? "Stages" : "Trials", count(run.trials), text.counts),
    savings.saved_time_sec != null && tile("Time saved", text.saved_time, `against trying all ${count(savings.space_size)} combinations`),
    savings.saved_gpu_hours != null && tile("GPU-hours saved", text.saved_gpu_hours, `on ${savings.nodes} × ${savings.gpus_per_node} GPUs`),
    savings.saved_usd != null && tile("Money saved", text.saved_usd, savings.gpu));
}

function progressSection(run) {
  if (!run.points.length) return null;
  const about = "Trials without a result are marked along the bottom." + sampleNote(run)
    + (run.ranges.length ? " The range, the mean and the failures cover all trials." : "")
    + (run.improvements > run.best_so_far.length ? ` Best so far shows ${run.best_so_far.length} of ${count(run.improvements)} improvements.` : "");
  return card(`Progress of ${run.text.metric}`, "most", about, progressChart(run));
}

function bestSection(run) {
  const facts = run.text.savings.flatMap(([name, text]) => [element("dt", {}, name), element("dd", {}, text)]);
  const choices = run.text.choices.flatMap(([title, text]) => copyable(title, text));
  return card(run.over_time ? "Configuration" : "Best configuration", "third", choices.length ? "" : "There is none.", choices, element("dl", {}, facts));
}

function importanceSection(run, report) {
  if (!run.importance?.length) return null;
  return card("Parameter importance", "third", sentence(report.methods.importance) + estimateNote(run),
    importanceChart(run.importance.slice(0, MOST_PARAMETERS)));
}

function estimateNote(run) {
  const samples = run.importance.reduce((most, row) => Math.max(most, row.samples), 0);
  return (run.effects_sampled ? ` Estimated from ${count(samples)} of ${count(run.trials)} trials; --details uses all.` : "")
    + (run.importance.length > MOST_PARAMETERS ? ` The first ${MOST_PARAMETERS} of ${run.importance.length} parameters.` : "");
}

function effectsSection(run, report) {
  if (!run.importance?.length) return null;
  const sign = run.direction === "maximize" ? 1 : -1;
  const groups = run.importance.slice(0, MOST_PARAMETERS).map((row) => {
    const all = run.effects.filter((level) => level.part === row.part && level.parameter === row.parameter);
    const kept = all.length > 16 ? [...all].sort((a, b) => sign * (b.effect - a.effect)).slice(0, 16) : all;
    const title = parameterName(row) + (kept.length < all.length ? `: best 16 of ${count(all.length)}` : "");
    return { title, levels: kept.map((level) => ({ ...level, good: sign * level.effect > 0 })) };
  });
  const reach = 1.1 * Math.max(...groups.flatMap((group) => group.levels.map((level) => Math.abs(level.effect)))) || 1;
  const panels = groups.map(({ title, levels }) =>
    element("div", { className: levels.length > 4 ? "wide" : "" }, element("h3", { title }, title), effectChart(levels, [-reach, reach])));
  return card("Parameter effects", "most", `${sentence(report.methods.effects)} Green is better.${estimateNote(run)}`,
    element("div", { className: "multiples" }, panels));
}

function configurationsSection(run, report) {
  if (!run.has_repeats) return null;
  const columns = [["#", "rank"], ["n", "samples"], ["mean", "mean"], ["stddev", "stddev"], ["low", "ci_low"], ["high", "ci_high"]]
    .map(([name, key]) => ({ name, value: (row) => row[key] }));
  columns.push({ name: "configuration", wraps: true, value: (row) => run.text.configurations[row.rank - 1] });
  return card(`Top ${run.configurations.length} of ${count(run.configuration_count)} configurations`, run.pareto?.front.length ? "half" : "",
    sentence(report.methods.configurations), configurationChart(run), table(columns, run.configurations));
}

function paretoSection(run) {
  if (!run.pareto?.front.length) return null;
  const { size, front, objectives } = run.pareto;
  const about = `No other trial is better in every objective: ${count(size)} of ${count(run.trials)}. --pareto chooses the objectives.`
    + (front.length < size ? ` ${front.length} of them are drawn.` : "")
    + (objectives.length > 2 ? ` The first two of ${objectives.length} objectives are drawn.` : "") + sampleNote(run);
  return card("Pareto front", run.has_repeats ? "half" : "", about, paretoChart(run));
}

function parallelSection(run) {
  if (run.over_time || !run.direction) return null;
  const ranked = run.points.filter((point) => point.ranked && finite(point.value));
  const sign = run.direction === "maximize" ? 1 : -1;
  const stride = Math.ceil(ranked.length / MOST_LINES);
  const points = ranked.sort((a, b) => sign * (b.value - a.value)).filter((_, index) => index % stride === 0).reverse();
  const places = new Map((run.importance ?? []).map((row, index) => [parameterName(row), index]));
  const columns = [...columnsOf(points, "action"), ...columnsOf(points, "env_params")]
    .filter((column) => new Set(points.map(column.value)).size > 1)
    .sort((a, b) => (places.get(a.name) ?? places.size) - (places.get(b.name) ?? places.size));
  if (!columns.length) return null;
  const about = "One line per ranked trial. Darker is better, and the best is green."
    + (stride > 1 || run.points.length < run.trials ? ` Sampled: ${count(points.length)} of ${count(run.trials)} trials.` : "")
    + (columns.length > MOST_PARAMETERS ? ` The first ${MOST_PARAMETERS} of ${columns.length} parameters.` : "");
  return card("Parallel coordinates", "", about, parallelChart(run, points, columns.slice(0, MOST_PARAMETERS).reverse()));
}

function failuresSection(run) {
  if (!run.failures.length) return null;
  const rows = run.failures.map((trial, index) => ({ ...trial, tried: run.text.failures[index][0], cause: run.text.failures[index][1] }));
  const whole = (row) => element("details", {}, element("summary", {}, row.cause), element("pre", {}, row.error));
  const columns = [
    { name: "trial", value: (row) => placeOf(run, row), wraps: true },
    { ...ownColumn("configuration", "tried"), wraps: true },
    { ...ownColumn("error", "cause"), wraps: true, show: (row) => ((row.error ?? row.cause).trim() === row.cause ? row.cause : whole(row)) },
  ];
  return card("Failed trials", "", rows.length < run.counts.failed ? `${rows.length} of ${count(run.counts.failed)}; --top lists more.` : "", table(columns, rows));
}

function trialsSection(run) {
  if (!run.points.length) return null;
  const own = (name, key = name) => ({ name, value: (point) => point[key] });
  const status = (point) => [point.status, point.cached && "cached", point.retracted && "retracted"].filter(Boolean).join(", ");
  const rounded = (column) => ({ ...column, show: (point) => {
    const text = column.value(point);
    return /^-?\d+\.\d{6,}/.test(text ?? "") ? figure(Number(text)) : text;
  } });
  const columns = [
    ...(run.points.some((point) => point.attempt > 1) ? [own("attempt")] : []),
    own("step"), { name: "status", value: status }, own(run.metric, "value"),
    ...[
      own("reward"), ...columnsOf(run.points, "action"), ...columnsOf(run.points, "env_params"),
      ...columnsOf(run.points, "metrics").map(rounded), !run.runs_are_trials && own("elapsed_s"), own("run"),
    ].filter((column) => column && column.name !== run.metric && run.points.some((point) => column.value(point) != null)),
  ];
  const rowClass = (point) => (point.trial_id === run.best?.trial_id ? "chosen" : point.status === "failed" ? "failed" : "");
  return card("Trials", "trials", `Click a heading to sort.${sampleNote(run)}`, table(columns, run.points, { rowClass, searchable: true }));
}

const SECTIONS = [
  progressSection, bestSection, importanceSection, effectsSection, configurationsSection, paretoSection, parallelSection, failuresSection,
  curvesSection, trialsSection, agentsSection,
];

function sweepContent(found, report) {
  const run = { ...found, points: JSON.parse(found.points_json), ranges: [...found.ranges] };
  return [
    element("h1", {}, run.run),
    muted([
      run.direction ? `Ranked by ${run.text.metric} (${run.direction}${run.direction_assumed ? ", assumed" : ""})` : "Not ranked",
      ...(run.run_id ? [] : [`an experiment of ${count(run.runs.length)} run${run.runs.length > 1 ? "s" : ""}`]),
      ...report.conditions,
    ].join(" · ")),
    labelLines(run.text.labels),
    tiles(run),
    run.notes.map(note),
    element("div", { className: "grid" }, SECTIONS.map((section) => section(run, report))),
    element("p", {}),
    run.missing.map(note),
  ];
}
