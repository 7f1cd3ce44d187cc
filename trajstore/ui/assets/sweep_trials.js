// The table of a sweep's trials: all of them in the live page, and the sample in a report's file.

const trialState = (trial) => [trial.status, trial.cached && "cached", trial.retracted && "retracted"].filter(Boolean).join(", ");
const trialClass = (run) => (trial) =>
  (trial.trial_id === run.best?.trial_id ? "chosen" : trial.retracted ? "retracted" : trial.status === "failed" ? "failed" : "");

// Cells are exact text. This shortens the long decimals among them, as far as they stay distinct.
function roundedCells(texts, fewest = 6) {
  const short = tellingFigures(texts.map(asNumber), fewest);
  return texts.map((text) => (/^-?\d+\.\d{6,}(e[-+]\d+)?$/.test(text ?? "") ? short(Number(text)) : text));
}

// A column of exact text that shows it short, and in full as a tooltip.
function roundedColumn(column, rows) {
  const shown = new Map(roundedCells(rows.map(column.value)).map((text, index) => [rows[index], text]));
  return { ...column, show: (row) => element("span", { className: "cell", title: column.value(row) ?? "" }, shown.get(row)) };
}

function sampledTrialsSection(run) {
  if (!run.points.length) return null;
  const texts = [...columnsOf(run.points, "action"), ...columnsOf(run.points, "env_params"), ...columnsOf(run.points, "metrics")];
  const columns = [
    ...(run.points.some((point) => point.attempt > 1) ? [ownColumn("attempt")] : []),
    { ...ownColumn("step"), show: (point) => trialLink(run, point, String(point.step ?? "open")) },
    { name: "status", value: trialState }, ownColumn(run.metric, "value"),
    ...[
      ownColumn("reward"), ...texts.map((column) => roundedColumn(column, run.points)), !run.runs_are_trials && ownColumn("elapsed_s"),
      roundedColumn(ownColumn("error", "cause"), run.points), ownColumn("run"),
    ].filter((column) => column && column.name !== run.metric && run.points.some((point) => column.value(point) != null)),
  ];
  const about = `Click a heading to sort. The best trials, those of the front and failed ones link to their pages.${sampleNote(run)}`;
  return card("Trials", "trials", about, table(columns, run.points, { id: run.tableId("trials"), rowClass: trialClass(run), searchable: true }));
}

// A page of trials. If the filter or the order is wrong, it is one without them, and has the `problem`.
async function askTrials(run, asked) {
  const { filter, sort, order, page } = tableView(run.tableId("trials"));
  let problem;
  for (const view of [{ filter, sort, order, page }, { sort, order }, {}]) {
    try {
      return { ...(await ask("sweep_trials", { ...asked, sweep: run.key, ...view })), problem };
    } catch (error) {
      if (error.isPassing || !Object.keys(view).length) throw error;
      problem ??= error.message;
    }
  }
}

function allTrialsSection(run, { columns: names, rows, total, page, conditions, problem, left_out: leftOut }) {
  if (!run.trials) return null;
  const id = run.tableId("trials");
  const columns = names.map((name, index) => {
    const column = { name, value: (row) => row.cells[index] };
    if (name === "status") return { name, value: trialState };
    if (name === "step" || name === "run") return { ...column, show: (row) => trialLink(run, row, row.cells[index] ?? "open") };
    return roundedColumn(column, rows);
  });
  const isRanked = run.direction && !run.over_time;
  const about = [
    tableView(id).sort ? element("button", { className: "plain", onclick: () => setView({ [`${id}.sort`]: null, [`${id}.order`]: null, [`${id}.page`]: null }) },
      isRanked ? "Put the best first" : "Put them in order") : `${isRanked ? "The best come first. " : ""}Click a heading to sort.`,
    leftOut > 0 && ` ${count(leftOut)} more columns are not shown, but can be filtered by.`,
  ];
  const matches = conditions.length ? `${count(total)} of ${count(run.trials)} match ${conditions.join(" and ")}` : `${count(total)} trial${total === 1 ? "" : "s"}`;
  const section = card("Trials", "trials", about,
    element("div", { className: "bar", key: "filter" }, filterBox(id, "Filter, as in: tp = 8, status = ok"),
      element("span", { className: "muted matches", role: "status" }, problem ? `Not filtered: all ${matches}` : matches)),
    problem && element("p", { className: "note", key: "problem", role: "alert" }, problem),
    pagedTable(id, columns, rows, total, { page, rowClass: trialClass(run), rowKey: (row) => `${row.run_id} ${row.trial_id}` }));
  return Object.assign(section, { tableId: id });
}
