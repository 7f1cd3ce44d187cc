// The sections of a sweep. Each section function returns a card or null.

const MOST_PARAMETERS = 12;
const MOST_COLUMNS = 60;
const MOST_LINES = 400;

const sampleNote = (run, shown = run.points.length) =>
  run.points.length < run.trials ? ` Sampled: ${count(shown)} of ${count(run.trials)} trials, with the best${failedNote(run)}.` : "";

function failedNote(run) {
  const kept = run.points.filter((point) => point.status === "failed").length;
  return kept ? ` and ${kept < run.counts.failed ? count(kept) + " of " : ""}the ${count(run.counts.failed)} failed` : "";
}

function trialLink(run, trial, ...content) {
  const href = trialAddress(run, trial);
  return href ? element("a", { href }, ...content) : content;
}

// The queries of these names, for a chart that draws the rows of several.
function sweepQueries(run, ...names) {
  const known = names.filter((name) => run.queries[name]);
  return element("div", { className: "queries" }, known.map((name) => {
    const made = queryOf(run.queries[name]);
    if (known.length > 1) made.querySelector("summary").append(`: ${name}`);
    return made;
  }));
}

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
    tile(`Best ${text.metric}`, best ? tellingFigures(run.top.map((trial) => trial.value))(best.value) : "none",
      best ? [best.run && run.runs_are_trials ? "in " : "at ", trialLink(run, best, placeOf(run, best))] : "no trial can be ranked"),
    tile(run.over_time ? "Stages" : "Trials", count(run.trials), text.counts.split(", ").map((part, index) => [index > 0 && ", ", element("span", { className: "unbroken" }, part)])),
    savings.saved_time_sec != null && tile("Time saved", text.saved_time, `against trying all ${count(savings.space_size)} combinations`),
    savings.saved_gpu_hours != null && tile("GPU-hours saved", text.saved_gpu_hours, `on ${savings.nodes} × ${savings.gpus_per_node} GPUs`),
    savings.saved_usd != null && tile("Money saved", text.saved_usd, savings.gpu));
}

function progressSection(run) {
  if (!run.points.length) return null;
  const about = `Trials without a result are marked along the bottom.${isLive ? " Click a point to open its trial." : ""}` + sampleNote(run)
    + (run.ranges.length ? " The range, the mean and the failures cover all trials." : "")
    + (run.improvements > run.best_so_far.length ? ` Best so far shows ${run.best_so_far.length} of ${count(run.improvements)} improvements.` : "");
  return card(`Progress of ${run.text.metric}`, "most", about, progressChart(run), sweepQueries(run, "trials", "best so far", "range"));
}

function bestSection(run) {
  const facts = run.text.savings.flatMap(([name, text]) => [element("dt", {}, name), element("dd", {}, text)]);
  const choices = run.text.choices.map(([title, text]) => {
    const [bar, code] = copyable(title, text);
    const lines = text.split(/(?<=\n)/);
    if (lines.length < 500) code.replaceChildren(...lines.map((line) => element("span", {}, breakable(line))));
    return element("div", { className: "choice", key: title.slice(0, 10) }, bar, code);
  });
  return card(run.over_time ? "Configuration" : "Best configuration", "third", choices.length ? "" : "There is none.", choices, element("dl", {}, facts));
}

function importanceSection(run, report) {
  if (!run.importance?.length) return null;
  return card("Parameter importance", "third", sentence(report.methods.importance) + estimateNote(run),
    importanceChart(run.importance.slice(0, MOST_PARAMETERS)), sweepQueries(run, "parameters"));
}

function estimateNote(run) {
  const samples = run.importance.reduce((most, row) => Math.max(most, row.samples), 0);
  return (run.effects_sampled ? ` Estimated from ${count(samples)} of ${count(run.trials)} trials${isLive ? "" : "; --details uses all"}.` : "")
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
    element("div", { className: levels.length > 4 ? "wide" : "", key: title.split(": best")[0] }, element("h3", { title }, breakable(title)), effectChart(levels, [-reach, reach])));
  return card("Parameter effects", "most", `${sentence(report.methods.effects)} Green is better.${estimateNote(run)}`,
    element("div", { className: "multiples" }, panels), sweepQueries(run, "parameters"));
}

function configurationsSection(run, report) {
  if (!run.has_repeats) return null;
  const columns = [["#", "rank"], ["n", "samples"], ["mean", "mean"], ["stddev", "stddev"], ["low", "ci_low"], ["high", "ci_high"]]
    .map(([name, key]) => ({ name, value: (row) => row[key] }));
  columns.push({ name: "configuration", wraps: true, value: (row) => run.text.configurations[row.rank - 1] });
  return card(`Top ${run.configurations.length} of ${count(run.configuration_count)} configurations`, "",
    sentence(report.methods.configurations), configurationChart(run), sweepQueries(run, "configurations"), table(columns, run.configurations, { id: run.tableId("configurations") }));
}

// In the live page, the user can set any metric against the one that ranks.
function frontChoice(run) {
  const { against = "" } = route().view;
  const names = (run.metrics ?? []).filter((name) => name !== run.text.metric);
  const own = run.objectives?.length > 1 ? "its other objectives" : run.pareto && !against ? run.pareto.objectives[0].name : against ? "the default" : "choose…";
  return names.length > 0 && run.isAlone && run.direction && element("label", { className: "ranking", key: "against" },
    element("span", { className: "muted" }, `${run.text.metric} against`),
    element("select", { value: against, onchange: ({ target }) => setView({ against: target.value }) },
      ["", ...names].map((name) => element("option", { value: name, key: name, selected: name === against }, name || own))));
}

function paretoSection(run) {
  const choice = !run.over_time && frontChoice(run);
  if (!run.pareto?.front.length) {
    return choice && card("Pareto front", "front", run.pareto ? "No ranked trial has a number for every objective." : "Choose a second objective.", choice);
  }
  const { size, front, objectives } = run.pareto;
  const about = `No other trial is better in every objective: ${count(size)} of ${count(run.trials)}.${isLive ? "" : " --pareto chooses the objectives."}`
    + (front.length < size ? ` ${front.length} of them are shown.` : "")
    + (objectives.length > 2 ? ` The first two of ${objectives.length} objectives are drawn.` : "") + sampleNote(run);
  const rows = front.map((trial, index) => ({ ...trial, tried: run.text.front[index] }));
  const columns = [
    { name: "trial", value: (row) => (row.run == null ? row.step : placeOf(run, row)), show: (row) => trialLink(run, row, placeOf(run, row)) },
    ...objectives.map((goal, axis) => ({ name: `${objectiveName(run, goal)} (${goal.direction.slice(0, 3)})`, value: (row) => row.objectives[axis] })),
    { ...ownColumn("configuration", "tried"), wraps: true },
  ];
  return card("Pareto front", "front", about, choice, element("div", { className: "beside" },
    element("div", {}, paretoChart(run), sweepQueries(run, "front", "trials")),
    element("div", {}, table(columns, rows, { id: run.tableId("front"), rowKey: (row) => row.trial_id }))));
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
  const about = "One line per ranked trial. Bluer is better, and the best is green."
    + (stride > 1 || run.points.length < run.trials ? ` Sampled: ${count(points.length)} of ${count(run.trials)} trials.` : "")
    + (columns.length > MOST_PARAMETERS ? ` The first ${MOST_PARAMETERS} of ${columns.length} parameters.` : "");
  return card("Parallel coordinates", "", about, parallelChart(run, points, columns.slice(0, MOST_PARAMETERS).reverse()), sweepQueries(run, "trials"));
}

function failuresSection(run) {
  if (!run.reasons.length) return null;
  const whole = (row) => element("details", {}, element("summary", {}, row.cause), element("pre", {}, row.error));
  const columns = [
    ownColumn("trials"),
    { ...ownColumn("reason", "cause"), wraps: true, show: (row) => ((row.error ?? row.cause).trim() === row.cause ? row.cause : whole(row)) },
    { name: "first", value: (row) => placeOf(run, row), show: (row) => trialLink(run, row, placeOf(run, row)) },
    { ...ownColumn("its configuration", "tried"), wraps: true },
  ];
  const covered = run.reasons.reduce((sum, row) => sum + row.trials, 0);
  const about = covered < run.counts.failed ? `The reasons of ${count(covered)} of ${count(run.counts.failed)} failed trials. ` : "By reason. ";
  const id = run.tableId("trials");
  const list = async () => {
    await setView({ [`${id}.filter`]: "status = failed", [`${id}.page`]: null });
    [...document.querySelectorAll(".trials")].find((section) => section.tableId === id)?.querySelector("input").focus();
  };
  return card("Failed trials", "failures", [about, isLive && element("button", { className: "plain", onclick: list }, "List them all")],
    table(columns, run.reasons, { id: run.tableId("failures"), rowKey: (row) => row.cause }));
}

const ANALYSES = [importanceSection, effectsSection, failuresSection, paretoSection, configurationsSection, parallelSection];
const parsedSweeps = new WeakMap();

// What the charts need of an answer that has `points_json`.
function plotted(found) {
  if (!parsedSweeps.has(found)) {
    const points = JSON.parse(found.points_json);
    parsedSweeps.set(found, { ...found, points, ranges: [...found.ranges], figure: tellingFigures(points.map((point) => point.value)) });
  }
  return parsedSweeps.get(found);
}

function rankingBar(run, report, metrics) {
  const choice = (name, ariaLabel, value, options) =>
    element("select", { ariaLabel, value, onchange: ({ target }) => setView({ direction: null, against: null, [name]: target.value }) },
      options.map(([own, text]) => element("option", { value: own, key: own, selected: own === value }, text)));
  const first = run.objectives?.[0].name ?? "reward";
  const names = new Set([...metrics.filter((name) => name !== first), ...(run.savings.observed_runtime_sec == null ? [] : ["elapsed_s"]), run.metric]);
  names.delete("reward");
  const given = report.asked.direction ?? "";
  const own = given ? "own direction" : run.direction ? run.direction + (run.direction_assumed ? " (assumed)" : "") : "no direction";
  return element("span", { className: "ranking" }, element("span", { className: "muted" }, "Rank by"),
    choice("metric", "Ranking metric", run.metric === "reward" ? "" : run.metric, [["", first], ...[...names].map((name) => [name, name])]),
    choice("direction", "Direction", given, [["", own], ...["maximize", "minimize"].filter((way) => given || way !== run.direction).map((way) => [way, way])]));
}

function sweepHead(run, report, metrics) {
  const about = [
    !isLive && (run.direction ? `Ranked by ${run.text.metric} (${run.direction}${run.direction_assumed ? ", assumed" : ""})` : "Not ranked"),
    !run.run_id && `an experiment of ${count(run.runs.length)} run${run.runs.length > 1 ? "s" : ""}`,
    isLive && run.run_id && run.experiment !== run.run && ["in ", link("run", { id: `experiment:${run.experiment}` }, run.experiment)],
    ...report.conditions,
    isLive && link("compare", { runs: JSON.stringify([run.key]) }, "Compare with others"),
  ].filter(Boolean);
  return [
    element("h1", {}, run.run),
    element("div", { className: "bar" }, element("span", { className: "muted" }, about.map((part, index) => [index > 0 && " · ", part])),
      isLive && rankingBar(run, report, metrics)),
    labelLines(run.text.labels),
    tiles(run),
  ];
}

function fileSweep(run, report) {
  const sections = [progressSection, bestSection, sampledTrialsSection, ...ANALYSES, curvesSection, agentsSection];
  return [sweepHead(run, report), run.notes.map(note), element("div", { className: "grid" }, sections.map((section) => section(run, report)))];
}

// The notes are worded for the command, and name its options.
const forLivePage = (text) => text.replace(/; --direction( \w+imize)?/, "; the direction above").replace(/(;|, and) --metric/, "$1 the metric above")
  .replace(/need --details\.$/, "need `trajstore report --details`.");

// The head and the table come first. The charts follow, since they read more and need the library.
async function liveSweep(head, report) {
  const asked = { ...report.asked, stamp: report.stamp };
  const { against } = route().view;
  const [askPoints, askAnalysis] = [() => ask("sweep_points", asked), () => ask("sweep_analysis", { ...asked, against })];
  const firstPage = askTrials(head, asked);
  Promise.allSettled([askPoints(), askAnalysis()]); // The server starts on them now. The parts below show any error.
  const trials = await firstPage;
  const points = async () => ({ ...plotted((await askPoints())[head.key]), tableId: head.tableId });
  const whole = async () => {
    const [first, { [head.key]: found }] = await Promise.all([points(), askAnalysis()]);
    return { ...first, ...found, metrics: trials.metrics, isAlone: report.runs.length === 1, queries: { ...first.queries, ...found.queries } };
  };
  const part = (name, source, sections, meanwhile) => later(`${name} ${asked.metric} ${asked.direction}`,
    () => source().then((run) => sections.map((section) => section(run, report))), meanwhile);
  const notes = (run) => run.notes.map((text) => note(forLivePage(text)));
  return [
    sweepHead(head, report, trials.metrics),
    await part("notes", whole, [notes], notes(head)),
    element("div", { className: "grid" },
      await part("progress", points, [progressSection], head.trials > 0 && card(`Progress of ${head.text.metric}`, "most awaited", "Loading…")),
      await part("best", whole, [bestSection], bestSection(head)),
      allTrialsSection(head, trials),
      await part("analyses", whole, ANALYSES),
      await part("curves", points, [curvesSection]),
      agentsSection(head)),
  ];
}

async function sweepContent(found, report) {
  const tableId = (name) => (report.runs.length > 1 ? `${name}-${found.run_id ?? "all"}` : name);
  const content = isLive ? await liveSweep({ ...found, tableId }, report) : fileSweep({ ...plotted(found), tableId }, report);
  return element("div", { className: "sweep" }, content, element("p", {}), found.missing.map(note));
}
