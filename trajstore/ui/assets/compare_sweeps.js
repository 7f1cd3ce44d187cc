// Two sweeps, job by job: gains, regressions, and the parameters that they go with.

const compareTitles = (letter) => ({
  gain: "gain", regression: "regression", same: "unchanged", only_first: "only in A", only_second: `only in ${letter}`, no_result: "no result",
});
const compareSum = (counts, verdicts = Object.keys(counts)) => verdicts.reduce((sum, verdict) => sum + counts[verdict], 0);

function compareSweepSides(found, sides, other) {
  const counted = (name, verdict) => ({
    name, value: (side) => side.counts?.[verdict], show: (side) => side.counts && compareVerdict(side.counts[verdict] ? verdict : "none", count(side.counts[verdict])),
  });
  const best = ({ best }) => {
    const trial = best && { id: best.trial_id, run: best.run_id };
    return !best ? "no ranked trial" : isLive ? link("trial", trial, figure(best.value)) : figure(best.value);
  };
  const choose = (side) => side.index > 0 && element("button", {
    ariaPressed: side === other, disabled: side === other, onclick: () => setView({ against: side.index, "jobs.page": null }),
  }, side === other ? "Shown" : "Show");
  const columns = [
    compareSideColumn(sides), { name: "best", value: (side) => side.best?.value, show: best },
    counted("gains", "gain"), counted("regressions", "regression"), counted("unchanged", "same"), counted("only in A", "only_first"),
    counted("not in A", "only_second"), counted("no result", "no_result"), sides.length > 2 && { name: "", value: () => "button", show: choose },
  ].filter(Boolean).map((column) => ({ ...column, sortable: false }));
  const goal = `${found.direction === "minimize" ? "Lower" : "Higher"} ${found.metric_name} is better${found.conditions.map((text) => `, where ${text.trim()}`).join("")}.`;
  return card("Jobs against the baseline", "compare-sides", `${goal} If both ran a job and only one has a result, that is a gain or a regression too.`,
    table(columns, sides, { id: "sides" }), other.notes.map(note));
}

function compareScatter(found, other, size) {
  const { points, counts, index } = other;
  const titles = compareTitles(compareLetter(index));
  const traces = [["gain", GREEN, "triangle-up"], ["regression", RED, "triangle-down"], ["same", GREY, "circle"]].map(([verdict, color, symbol]) => {
    const own = points.filter((point) => point.verdict === verdict);
    const hovertext = own.map((point) =>
      [`A ${figure(point.first)}, ${compareLetter(index)} ${figure(point.second)}`, ...point.settings.map(([name, value]) => `${plain(name)} = ${label(value, 60)}`)].join("<br>"));
    return {
      name: titles[verdict], mode: "markers", x: own.map((point) => point.first), y: own.map((point) => point.second), hovertext, hoverinfo: "text",
      marker: { color, symbol, size: points.length > 200 ? 6 : 9, opacity: 0.8 },
    };
  });
  const values = points.flatMap((point) => [point.first, point.second]);
  const ends = [Math.min(...values), Math.max(...values)];
  const diagonal = { x: ends, y: ends, mode: "lines", line: { color: GREY, width: 1, dash: "dot" }, hoverinfo: "skip", showlegend: false };
  const judged = compareSum(counts, ["gain", "regression", "same"]);
  const about = `On the dotted line nothing changed.${points.length < judged ? ` It shows ${count(points.length)} of ${count(judged)} jobs: those with two finite results, or a sample of them.` : ""}`;
  return card(`${compareLetter(index)} against A`, size, about,
    chart(380, [diagonal, ...traces], { showlegend: true, xaxis: axis(`A: ${found.metric_name}`), yaxis: axis(`${compareLetter(index)}: ${found.metric_name}`) }),
    queryOf(other.queries.points));
}

function compareParameter({ name, explained, levels }) {
  const bar = (verdict, number, jobs) => {
    const filled = element("i", {});
    filled.style.width = `${(100 * number) / jobs}%`;
    return element("td", { className: `compare-bar compare-${verdict}` }, element("div", {}, element("b", {}, number ? count(number) : ""), element("span", {}, filled)));
  };
  const row = (level) => element("tr", { title: overviewCounted(level.jobs, "job") }, element("th", { scope: "row" }, level.value),
    bar("regression", level.regressions, level.jobs), bar("gain", level.gains, level.jobs), element("td", { className: "number" }, comparePercent(level.median_change)));
  const heads = ["value", "regressions", "gains", "median"].map((text) => element("th", { scope: "col" }, text));
  return element("table", { className: "compare-levels", key: name },
    element("caption", {}, element("b", {}, overviewName(name)),
      finite(explained) && element("span", { className: "muted" }, ` explains ${Math.round(100 * Math.max(explained, 0))}%`)),
    element("thead", {}, element("tr", {}, heads)), element("tbody", {}, levels.map(row)));
}

function compareParameters({ parameters, varied, counts, most_judged, queries }, size) {
  const judged = compareSum(counts, ["gain", "regression", "same"]);
  const about = [
    "For each value, the share of its jobs that got worse or better, and their median change. The parameter that best tells them apart comes first.",
    judged > most_judged && `From a sample of ${count(most_judged)} of the ${count(judged)} jobs.`,
    judged < 20 && `With ${overviewCounted(judged, "job")}, a pattern may be chance.`,
    varied > parameters.length && `${parameters.length} of ${count(varied)} parameters are shown.`,
  ];
  return card("What gains and regressions go with", size, about.filter(Boolean).join(" "),
    element("div", { className: "compare-parameters", tabIndex: 0 }, parameters.map(compareParameter)), queryOf(queries.levels));
}

function compareJobs({ jobs, counts, index, page_rows, queries }, view) {
  const letter = compareLetter(index);
  const titles = compareTitles(letter);
  const total = view.verdict ? counts[view.verdict] ?? 0 : compareSum(counts);
  const rows = jobs.filter((job) => !view.verdict || job.verdict === view.verdict);
  const result = (name, side) => ({
    name, value: (job) => job[side],
    show: (job) => (!job[`${side}_trials`] ? "" : job[side] == null ? element("span", { className: "muted" }, "no result")
      : [figure(job[side]), job[`${side}_trials`] > 1 && element("span", { className: "muted", title: "The mean of its ranked trials" }, ` ×${count(job[`${side}_trials`])}`)]),
  });
  const names = [...new Set(rows.flatMap((job) => job.settings.map(([name]) => name)))];
  const columns = [
    { name: "verdict", value: (job) => titles[job.verdict], show: (job) => compareVerdict(job.verdict, titles[job.verdict]) },
    result("A", "first"), result(letter, "second"),
    { ...ownColumn("change"), show: (job) => compareSigned(job.change) },
    { ...ownColumn("%", "relative_change"), show: (job) => compareVerdict(job.verdict, comparePercent(job.relative_change)) },
    ...names.map((name) => {
      const value = (job) => job.settings.find(([own]) => own === name)?.[1];
      return { name, value, sortable: false };
    }),
    ...(isLive ? [{ name: "", sortable: false, value: () => "link", show: (job) => link("trial", { id: job.trial_id, run: job.run_id }, `trial in ${job.first_trials ? "A" : letter}`) }] : []),
  ];
  const tab = (verdict, text, number) => overviewChip(`${text} ${count(number)}`, "", () => setView({ verdict, "jobs.page": null }), { key: text, ariaPressed: (view.verdict ?? null) === verdict });
  const options = { id: "jobs", pageRows: page_rows, rowKey: (job) => job.trial_id };
  return card("Jobs", "compare-jobs", `${tableView("jobs").sort ? "" : "By verdict, and then the largest changes first."}${!isLive && rows.length < total ? ` The file holds ${count(rows.length)} of these ${count(total)}.` : ""}`,
    element("p", {}, tab(null, "all", compareSum(counts)), Object.keys(titles).filter((verdict) => counts[verdict]).map((verdict) => tab(verdict, titles[verdict], counts[verdict]))),
    isLive ? pagedTable("jobs", columns, rows, total, options) : table(columns, rows, options), queryOf(queries.jobs));
}

function compareSweeps(found, sides, view) {
  const other = sides[found.against];
  const [hasPoints, hasParameters] = [other.points.length > 0, other.parameters.length > 0 && other.counts.gain + other.counts.regression > 0];
  const size = hasPoints && hasParameters ? "half" : "";
  return [compareSweepSides(found, sides, other), hasPoints && compareScatter(found, other, size), hasParameters && compareParameters(other, size), compareJobs(other, view)];
}
