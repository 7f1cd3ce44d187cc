// The screen of one trial.

const trialTitle = (trial) => (trial.is_run || trial.step == null ? trial.run : `Step ${trial.step} of ${trial.run}`);
const trialPairs = (pairs) =>
  element("dl", { className: "pairs" }, pairs.filter(([, value]) => value != null).map(([name, value]) =>
    element("div", { key: name }, element("dt", {}, breakable(name)), element("dd", {}, value))));

function trialNotes(trial) {
  const { original } = trial;
  const view = original && { id: original.trial_id, run: original.run_id };
  const retraction = (one) => [
    `${one.of_original ? (one.trial_id ? "Its original" : "The run of its original") : one.trial_id ? "This trial" : "Its run"} was`,
    one.cache_only ? " withdrawn from the cache, but stays in the rankings" : " retracted, so it is neither ranked nor reused",
    ` (${one.made_at})${one.reason ? `: ${one.reason}` : "."}`,
  ];
  return [
    ...trial.retractions.filter((one) => !one.cache_only || trial.kept_from_cache).map(retraction),
    trial.cached && (original
      ? ["A cache hit: no job ran. The result is that of ", canAsk("trial", view) ? link("trial", view, trialTitle(original)) : trialTitle(original),
        original.job_id != null && `, job ${original.job_id}`, original.elapsed && `, which took ${original.elapsed}`, "."]
      : "A cache hit: no job ran. The trial that it repeats is not in this store."),
    trial.interim && "This is a stage of a training, and not its final result.",
    !trial.settled && trial.status !== "running" && "This trial is not settled: its line, env_params or job state have not all arrived.",
  ].filter(Boolean).map(note);
}

function trialCurves(trial) {
  if (!trial.curves.length) return null;
  const only = trial.curves.length === 1;
  const panels = trial.curves.map(({ name, x, y }) => element("div", { key: name }, element("h3", { title: name }, breakable(name)),
    chart(only ? 280 : 190, [{ x, y, mode: x.length < 30 ? "lines+markers" : "lines", line: { color: BLUE, width: 2 }, hovertemplate: "step %{x:,}: %{y}<extra></extra>" }],
      { xaxis: axis("step"), yaxis: axis(""), font: { size: 11 } })));
  const about = [
    trial.curves.some((line) => line.is_averaged) && "Long curves are drawn as means over ranges of steps.",
    trial.curve_count > trial.curves.length && `The first ${trial.curves.length} of ${count(trial.curve_count)} curves.`,
  ];
  return card(only ? "Curve" : "Curves", "", about.filter(Boolean).join(" "), element("div", { className: "multiples" }, panels), queryOf(trial.curve_query));
}

function trialLogs({ files, problem }, trial) {
  const file = (one) => element("div", { key: one.name },
    element("div", { className: "bar" }, element("b", { title: one.path }, one.name),
      one.is_cut && element("span", { className: "muted" }, `The end of ${count(one.size)} bytes`)),
    one.problem ? note(one.problem) : one.text ? element("div", { className: "log", tabIndex: 0 }, element("pre", {}, one.text)) : muted("It is empty."));
  const about = problem ? problem.replace(/^the /, "The ").replace(/\.?$/, ".")
    : [trial.cached && "These are of the original's job. ", "To print all of it: ", element("code", {}, `trajstore logs ${trial.run_id} --trial ${trial.trial_id}`)];
  return card("Logs", "logs", about, files.map(file));
}

screens.trial = async ({ id, run }) => {
  const [trial, logs] = await Promise.all([ask("trial", { id, run }), isLive && ask("trial_logs", { id, run })]);
  const list = (title, size, pairs, about = "") => pairs.length > 0 && card(title, size, about, trialPairs(pairs));
  const runLink = (key, text) => (isLive || sweepsInFile.has(key) ? link("run", { id: key }, text) : text);
  const sweepsInFile = new Set(isLive ? [] : (await ask("report")).runs.map((sweep) => sweep.key));
  const job = [
    ["job", trial.job_id], ["state", trial.job_state], ["nodes", trial.nodes], ["GPU", trial.gpu], ["ended", trial.ended_at], ["folder", trial.path],
    ["attempt", trial.attempt > 1 ? trial.attempt : null], ["scope", trial.scope], ["job key", trial.job_key], ["trial id", trial.trial_id],
  ];
  const [bar, code] = copyable("As JSON", trial.copy);
  const content = element("div", { className: "trial" },
    element("h1", {}, trialTitle(trial)),
    muted(["A trial of ", runLink(trial.run_id, trial.run), trial.experiment !== trial.run && [", in the experiment ", runLink(`experiment:${trial.experiment}`, trial.experiment)]]),
    element("div", { className: "tiles" },
      tile("Status", element("span", { className: `is-${trial.status}` }, trialState(trial)), trial.job_state && `job state ${trial.job_state}`),
      tile(trial.objective, element("span", { title: trial.reward ?? "" }, trial.reward == null ? "none" : figure(trial.reward)), trial.objective === "reward" ? "" : "the reward"),
      trial.elapsed && tile("Time", trial.elapsed, trial.ended_at && `until ${trial.ended_at}`),
      trial.nodes != null && tile("Nodes", count(trial.nodes), trial.gpu)),
    trialNotes(trial),
    element("div", { className: "grid" },
      (trial.cause || trial.error) && card(trial.cause ? "Why it failed" : "Error", "error", "",
        trial.cause && element("p", { className: "is-failed" }, trial.cause), trial.error.trim() !== (trial.cause ?? "") && trial.error && element("pre", { tabIndex: 0 }, trial.error)),
      card("Configuration", "half", trial.action.length ? "" : "It has no parameters.",
        trialPairs([...trial.action, ...trial.env_params.map(([name, text]) => [`${name} (env)`, text])]),
        element("details", { className: "query" }, element("summary", {}, "Copy the parameters"), bar, code)),
      card("Metrics", "half", trial.reward == null && !trial.metrics.length ? "It has none." : "",
        trialPairs([...(trial.metrics.some(([name]) => name === "reward") ? [] : [["reward", trial.reward]]), ...trial.metrics])),
      trialCurves(trial),
      logs && (logs.files.length > 0 || trial.path != null || trial.job_id != null || trial.original?.job_id != null) && trialLogs(logs, trial),
      list("Job", "half", job), list("Node", "half", trial.node_info, "What the job found on its first node."), list("Extra fields", "half", trial.extra),
      list("All settings", "settings", trial.config, "Those in effect, swept or not.")),
    !isLive && trial.path != null && muted("A report's file holds no logs. `trajstore ui` and `trajstore logs` show them."));
  return { title: trialTitle(trial), content };
};
