// The first screen of the live page. Its list, with the boxes that lead to a comparison, is also Compare's chooser.

const OVERVIEW_KINDS = ["sweep", "episodes", "curve", "rollouts"];
const OVERVIEW_STATES = ["running", "finished", "presumed dead", "retracted"];
const overviewCounted = (number, noun, nouns = `${noun}s`) => `${count(number)} ${number === 1 ? noun : nouns}`;
const overviewListText = (list) => (list.length ? JSON.stringify(list) : null);
const overviewToggled = (list, item) => overviewListText(list.includes(item) ? list.filter((other) => other !== item) : [...list, item]);
const overviewFilter = (changes) => setView({ ...changes, "list.page": null });

// A parameter of the address that holds a JSON list of texts.
function overviewListOf(name) {
  const text = route().view[name] || "[]";
  try {
    const list = JSON.parse(text);
    if (list.every((item) => typeof item === "string")) return list;
  } catch {}
  throw new Error(`In the address, ${name} must be a JSON list of texts, such as ["a", "b"].`);
}

// A long name may break after its separators.
const overviewName = (name) => name.split(/(?<=[/._])(?!\d+$)/).flatMap((part) => [part, element("wbr", {})]);

function overviewSelect(title, value, options, onchoose) {
  const items = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  return element("select", { ariaLabel: title, key: title, value: value ?? "", onchange: ({ target }) => onchoose(target.value || null) },
    items.map(([value, text]) => element("option", { value }, text)));
}

const overviewChip = (text, title, onclick, more) => element("button", { className: "overview-chip", key: text, title, onclick, ...more }, text);

function overviewGoal(row) {
  if (row.failure) return element("span", { className: "stale" }, row.failure);
  if (row.kind === "curve" && row.best == null && row.objectives) return "";
  if (!row.objectives) return row.kind === "curve" ? "no direction" : "its runs disagree on the direction";
  const [{ name, direction, assumed }, ...others] = row.objectives;
  const more = others.map((other) => `${other.direction} ${other.name}`).join(", ");
  return element("span", { title: more && `Also: ${more}` }, `${direction === "minimize" ? "↓ min" : "↑ max"} `, overviewName(name),
    assumed && " (assumed)", more && ` +${others.length}`);
}

function overviewColumns(view, rows, isRuns) {
  const [chosen, tags] = [overviewListOf("chosen"), overviewListOf("tags")];
  const box = (row) => element("input", {
    type: "checkbox", checked: chosen.includes(row.id), ariaLabel: `Select ${row.name}`,
    onchange: () => setView({ chosen: overviewToggled(overviewListOf("chosen"), row.id) }),
  });
  const tag = (text) => overviewChip(text, "Filter by this tag", () => overviewFilter({ tags: overviewToggled(tags, text) }), { ariaPressed: tags.includes(text) });
  const runsOf = (row, text) => link(route().screen, { chosen: view.chosen, experiment: row.experiment }, text);
  const name = (row) => [
    link("run", { id: row.id }, overviewName(row.name)), row.name_is_shared && element("span", { className: "muted" }, ` ${row.id.slice(0, 8)}`),
    row.tags.map(tag), row.tag_count > row.tags.length && element("span", { className: "muted" }, ` +${row.tag_count - row.tags.length}`),
    isRuns && !view.experiment && row.experiment !== row.name && element("div", { className: "muted" }, "in ", runsOf(row, overviewName(row.experiment))),
    row.note && element("div", { className: "muted" }, row.note),
  ];
  const state = (row) => (row.retracted ? "retracted" : row.state);
  const size = (row) => [[row.episodes, "episode"], [row.trials, "trial"], [row.rollouts, "rollout"]].find(([number]) => number);
  return [
    { name: "", sortable: false, value: () => "box", show: box },
    { name: isRuns ? "run" : "experiment", value: (row) => row.name, show: name, wraps: true },
    { ...ownColumn("best"), show: (row) => element("b", { title: row.best ?? "" }, figure(row.best)) },
    { name: "goal", sortable: false, value: () => "text", show: (row) => element("span", { className: "overview-goal" }, overviewGoal(row)) },
    ownColumn("kind"),
    rows.some((row) => state(row) || row.retracted_runs) && {
      name: "state", value: () => "text",
      show: (row) => [state(row) && element("span", { className: `overview-state ${state(row).replace(" ", "-")}` }, state(row)),
        !row.retracted && row.retracted_runs > 0 && element("div", { className: "muted" }, `${count(row.retracted_runs)} retracted`)],
    },
    !isRuns && { ...ownColumn("runs"), show: (row) => runsOf(row, overviewCounted(row.runs, "run")) },
    { name: "size", value: (row) => size(row)?.[0], show: (row) => size(row) && overviewCounted(...size(row)) },
    { ...ownColumn("failed"), show: (row) => row.failed > 0 && element("span", { className: "stale" }, count(row.failed)) },
    { name: "started", value: () => "text", show: (row) => element("span", { className: "muted", title: "UTC" }, row.started_at) },
  ].filter(Boolean);
}

async function overviewSelection() {
  const chosen = overviewListOf("chosen");
  const names = chosen.some((id) => !id.startsWith("experiment:")) ? await ask("run_names", { ids: JSON.stringify(chosen) }) : {};
  const name = (id) => (Object.hasOwn(names, id) ? names[id] : id.replace(/^experiment:/, ""));
  const chip = (id, index) => overviewChip(`${index ? "" : "baseline: "}${name(id)} ×`, "Deselect", () => setView({ chosen: overviewToggled(chosen, id) }), { key: id });
  return element("div", { className: `overview-selection ${chosen.length ? "filled" : ""}`, key: "selection" },
    element("span", { className: "muted" }, chosen.length ? chosen.map(chip) : "Tick two or more to compare them. The first is the baseline."),
    chosen.length > 0 && [
      element("button", { onclick: () => setView({ chosen: null }) }, "Clear"),
      element("a", { className: "overview-go", href: address("compare", { runs: JSON.stringify(chosen) }) }, chosen.length > 1 ? `Compare ${chosen.length}` : "Compare its runs"),
    ]);
}

// The best value of a curve takes a pass over its points. So the list shows the last known ones, and is drawn again.
const overviewCurveBests = {};

function overviewWithCurves(rows, isPresent) {
  const wanted = rows.filter((row) => row.kind === "curve" && row.id.startsWith("experiment:") && !row.retracted);
  const keep = (found) => {
    if (!isPresent()) return;
    const before = JSON.stringify(overviewCurveBests);
    for (const { id } of wanted) overviewCurveBests[id] = found[id];
    if (JSON.stringify(overviewCurveBests) !== before) redraw({ isUpdate: true });
  };
  const fail = ({ isPassing, message }) => (isPassing ? noteLoss(message) : keep(Object.fromEntries(wanted.map(({ id }) => [id, { failure: message }]))));
  // The pause lets the screen's other requests go first.
  if (wanted.length) setTimeout(() => ask("overview_curves", { experiments: JSON.stringify(wanted.map((row) => row.name)) }).then(keep, fail), 50);
  return rows.map((row) => (wanted.includes(row) ? { ...row, ...overviewCurveBests[row.id] } : row));
}

async function overviewList(view) {
  const { of, experiment, kind, state } = view;
  const [tags, isPresent] = [overviewListOf("tags"), presentTurn()];
  const [found, selection] = await Promise.all([ask("overview_list", { of, experiment, kind, state, tags: view.tags, ...tableView("list") }), overviewSelection()]);
  const rows = overviewWithCurves(found.rows, isPresent);
  const isRuns = of === "runs" || Boolean(experiment);
  const chosen = overviewListOf("chosen");
  const tab = (text, wanted) => element("button", {
    ariaPressed: isRuns === Boolean(wanted), onclick: () => overviewFilter({ of: wanted, experiment: null, "list.sort": null, "list.order": null }),
  }, text);
  const unfilter = () => overviewFilter({ kind: null, state: null, tags: null, "list.filter": null });
  return element("section", { className: "card overview-list", key: "list" },
    element("div", { className: "bar overview-tools", key: "tools" },
      element("span", { className: "overview-tabs" }, tab("Experiments", null), tab("Runs", "runs")),
      filterBox("list", "Search names, tags and notes"),
      overviewSelect("Kind", kind, [["", "Any kind"], ...OVERVIEW_KINDS], (kind) => overviewFilter({ kind })),
      overviewSelect("State", state, [["", "Any state"], ...OVERVIEW_STATES], (state) => overviewFilter({ state })),
      element("span", { className: "muted", id: "matches", role: "status" }, overviewCounted(found.total, isRuns ? "run" : "experiment"))),
    (experiment || tags.length > 0) && element("p", { key: "filters" },
      experiment && overviewChip(`experiment: ${experiment} ×`, "Remove this filter", () => overviewFilter({ experiment: null }), { ariaPressed: true }),
      tags.map((tag) => overviewChip(`${tag} ×`, "Remove this filter", () => overviewFilter({ tags: overviewToggled(tags, tag) }), { ariaPressed: true }))),
    found.total
      ? pagedTable("list", overviewColumns(view, rows, isRuns), rows, found.total,
        { page: found.page, pageRows: found.page_rows, rowKey: (row) => row.id, rowClass: (row) => (chosen.includes(row.id) ? "chosen" : "") })
      : element("p", { className: "overview-none", key: "none" }, "Nothing matches. ", element("button", { onclick: unfilter }, "Clear the filters")),
    selection);
}

function overviewTiles(totals, working, bad) {
  const { cache } = totals;
  const parts = (...texts) => texts.filter(Boolean).join(", ");
  const some = (number, noun) => number > 0 && overviewCounted(number, noun);
  const [[most, noun], ...rest] = [[totals.trials, "trial"], [totals.episodes, "episode"], [totals.rollouts, "rollout"]]
    .filter(([number], index, all) => number || (!index && !all.some(([other]) => other)));
  const others = parts(...rest.map((other) => some(...other)));
  const jump = () => document.getElementById("bad-lines").focus();
  return element("div", { className: "tiles", key: "tiles" },
    tile("Experiments", count(totals.experiments), parts(overviewCounted(totals.runs, "run"), totals.retracted_runs && `${count(totals.retracted_runs)} retracted`)),
    tile(`${noun[0].toUpperCase()}${noun.slice(1)}s`, count(most), [totals.failed && `${count(totals.failed)} failed`, others && `also ${others}`].filter(Boolean).join("; ")),
    tile("Running now", overviewCounted(working.runs, "run"), parts(`${overviewCounted(working.claims, "job")} claimed`, some(totals.running_trials, "unfinished trial"))),
    tile("Cache saved", cache.seconds == null ? overviewCounted(cache.hits, "job") : cache.time,
      cache.seconds == null ? (cache.hits ? "of unknown duration" : "no result was reused yet")
        : parts(overviewCounted(cache.hits, "job"), cache.timed < cache.hits && `${count(cache.timed)} of them timed`, finite(cache.gpu_hours) && `${cache.gpu_hours.toFixed(2)} GPU-hours`)),
    tile("Bad lines", count(bad.total),
      bad.total ? element("button", { className: "overview-jump", onclick: jump }, `in ${overviewCounted(bad.rows[0].files, "file")}`) : "none was rejected"));
}

function overviewWorkers({ workers, total }) {
  const claims = (worker) => Object.entries(worker.claims).map(([state, number]) => (state === "held" ? overviewCounted(number, "job") : `${count(number)} abandoned (${state})`)).join(", ");
  const since = (worker) => worker.since && new Date(worker.since).toISOString().slice(0, 19).replace("T", " ");
  const columns = [
    {
      name: "runs", wraps: true, value: (worker) => worker.runs[0]?.name,
      show: ({ runs, run_count }) => [runs.map((run, index) => [index > 0 && ", ", link("run", { id: run.id }, overviewName(run.name))]), run_count > runs.length && ` and ${count(run_count - runs.length)} more`],
    },
    { name: "claimed", value: (worker) => claims(worker) }, ownColumn("host"), { name: "process", value: (worker) => worker.pid, show: (worker) => String(worker.pid) },
    { name: "since (UTC)", value: since },
  ];
  const about = `Processes that have a run open or have claimed a job.${total > workers.length ? ` These are the newest ${count(workers.length)} of ${count(total)}.` : ""}`;
  return total > 0 && card("At work now", "overview-workers", about, table(columns, workers, { id: "workers", pageRows: 10, rowKey: (worker) => `${worker.host} ${worker.pid}` }));
}

function overviewBadLines({ rows, total, page, page_rows }) {
  const columns = [
    { ...ownColumn("file", "path"), wraps: true, show: (row) => overviewName(row.path ?? "") }, ownColumn("line"), { ...ownColumn("cause", "reason"), wraps: true },
    { ...ownColumn("text"), wraps: true, show: (row) => element("code", { tabIndex: 0 }, row.text) },
  ].map((column) => ({ ...column, sortable: false }));
  return total > 0 && Object.assign(card("Bad lines", "overview-bad", "They could not be read. The other lines of their files were loaded.",
    pagedTable("bad", columns, rows, total, { page, pageRows: page_rows, rowKey: (row) => `${row.path} ${row.line}` })), { id: "bad-lines", tabIndex: -1 });
}

function overviewComponents({ rows, total, page, page_rows }) {
  const columns = [
    { ...ownColumn("name"), wraps: true, show: (row) => link("agent", { id: row.name }, overviewName(row.name)) },
    { ...ownColumn("class", "class_name"), wraps: true }, ownColumn("versions"), ownColumn("runs"),
  ].map((column) => ({ ...column, sortable: false }));
  return total > 0 && card("Agents and their parts", "overview-components", "Those that nothing depends on come first. A name leads to its newest version.",
    pagedTable("components", columns, rows, total, { page, pageRows: page_rows, rowKey: (row) => row.name }));
}

function overviewEmpty(store) {
  const quoted = /^[\w./-]+$/.test(store) ? store : `'${store.replaceAll("'", "'\\''")}'`;
  const python = `from trajstore import Store\n\nrun = Store(${JSON.stringify(store)}).trajectory("first")\nrun.append(action={"lr": 0.01}, reward=0.9, observation=[])`;
  return card("This store has no runs yet", "overview-empty", "They appear here as soon as they arrive.",
    copyable("Load results: CloudAI, Optuna, Ray, MLflow, TensorBoard, CSV and more", `trajstore --store ${quoted} ingest PATH`),
    copyable("Follow a folder while its jobs run", `trajstore --store ${quoted} watch PATH`),
    copyable("Record from Python", python));
}

screens.overview = async (view) => {
  const [list, totals, working, bad] = await Promise.all([
    overviewList(view), ask("overview_totals"), ask("overview_activity"), ask("overview_bad_lines", { page: tableView("bad").page }),
  ]);
  const components = totals.has_components && overviewComponents(await ask("overview_components", { page: tableView("components").page }));
  const main = totals.runs ? [overviewTiles(totals, working, bad), list] : overviewEmpty(totals.store);
  return {
    title: "Overview",
    content: [element("h1", {}, "Overview"), element("p", { className: "muted" }, overviewName(totals.store)), main, overviewWorkers(working), components, overviewBadLines(bad)],
  };
};
