// The first screen of a report's file: lists of its sweeps and experiments, each with the largest of them below it.

function sweepList(runs) {
  const columns = [
    { name: "run", value: (run) => run.run, show: (run) => link("run", { id: run.key }, run.run + (run.name_is_shared ? ` (${run.run_id})` : "")) },
    { name: "trials", value: (run) => run.trials },
    { name: "failed", value: (run) => run.counts.failed },
    runs.some((run) => run.counts.running) && { name: "running", value: (run) => run.counts.running },
    { name: `best ${runs[0].metric}`, value: (run) => run.best?.value },
    { name: "goal", value: (run) => run.direction && `${run.direction === "minimize" ? "↓ min" : "↑ max"} ${run.text.metric}${run.direction_assumed ? " (assumed)" : ""}` },
    { name: "at step", value: (run) => run.best?.step },
    runs.some((run) => run.savings.saved_time_sec != null) && { name: "time saved", value: (run) => run.savings.saved_time_sec, show: (run) => run.text.saved_time },
    runs.some((run) => run.savings.saved_usd != null) && { name: "money saved", value: (run) => run.savings.saved_usd, show: (run) => run.text.saved_usd },
  ].filter(Boolean);
  return card(`${count(runs.length)} ${runs.every((run) => run.run_id) ? "runs" : "sweeps"}`, "runs", "",
    table(columns, runs, { id: "sweeps", searchable: runs.length > 8, pageRows: 8 }));
}

function trainingList(experiments) {
  const columns = [
    { ...ownColumn("experiment"), show: (found) => link("run", { id: found.key }, found.experiment) },
    ownColumn("episodes"), ownColumn("unfinished"), ownColumn("steps"), ownColumn("mean reward", "mean_reward"), ownColumn("best reward", "best_reward"),
    { name: "curves", value: (found) => found.curves.length || null },
    { name: "main curve", value: (found) => found.curves[0]?.name },
    { name: "its last value", value: (found) => found.curves[0]?.last },
  ].filter((column) => experiments.some((found) => column.value(found) != null));
  return card(`${count(experiments.length)} experiments with episodes or curves`, "", "",
    table(columns, experiments, { id: "trainings", searchable: experiments.length > 8, pageRows: 8 }));
}

screens.report = async () => {
  const report = await ask("report");
  const { runs, experiments, buffers, retracted_experiments: hidden } = report;
  const largest = (entries, size) => [...entries].sort((a, b) => (b[size] ?? 0) - (a[size] ?? 0)).slice(0, 1);
  const only = (part) => contentOf({ ...report, runs: [], experiments: [], buffers: [], ...part });
  return {
    title: "Report",
    content: [
      runs.length > 1 && sweepList(runs), await only({ runs: largest(runs, "trials") }),
      experiments.length > 1 && trainingList(experiments), await only({ experiments: largest(experiments, "episodes"), buffers }),
      hidden.length > 0 && muted(`Retracted experiments, left out: ${hidden.join(", ")}`),
      ![runs, experiments, buffers, hidden].some((list) => list.length) && muted("The store has no runs yet. Load some with: trajstore ingest PATH"),
    ],
  };
};
