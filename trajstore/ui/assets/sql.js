// The SQL box. The address holds the query that was last run, and how its result is shown.

const SQL_QUICK_S = 1; // A query that took longer is not run again each time the store changes.
const SQL_SHORT_CELL = 90;
const SQL_MAIN_VIEWS = ["trials", "runs", "experiments", "curves", "episodes", "steps", "rollouts", "messages"];
const SQL_EXAMPLES = [
  ["Experiments", "SELECT experiment, kind, runs, trials, episodes, best_reward\nFROM experiments\nORDER BY trials DESC, episodes DESC"],
  ["Best trial of each run", "SELECT run, step, reward, action\nFROM best_trials\nORDER BY run"],
  ["Why trials failed", "SELECT error, count(*) AS trials, count(DISTINCT run_id) AS runs\nFROM trials\nWHERE status = 'failed' AND NOT retracted\nGROUP BY error\nORDER BY trials DESC"],
  ["A column per parameter", "SELECT run, step, reward, params.*\nFROM trials\nLIMIT 100"],
  ["Trials by status", "SELECT status, count(*) AS trials\nFROM trials\nWHERE NOT retracted\nGROUP BY status\nORDER BY trials DESC", { kind: "bar" }],
];

// The newest run of a query: {query, updates, controller, result, error}. It has a controller while it is running.
let sqlRun = null;
let sqlDownload = null; // The newest download: {query, controller, message}.
let sqlReferenceData = null;

function sqlStart(query, { isUpdate = false } = {}) {
  sqlRun?.controller?.abort();
  const run = (sqlRun = { query, updates: updateCount, controller: new AbortController(), isUpdate, result: isUpdate ? sqlRun.result : null });
  const version = storeVersion;
  fetched("sql", { query }, run.controller.signal)
    .then((result) => ({ result: { ...result, version } }), (error) => ({ error, result: error.isPassing ? run.result : null }))
    .then((outcome) => {
      if (run.controller?.signal.aborted !== false) return;
      Object.assign(run, outcome, { controller: null });
      if (route().screen === "sql") redraw({ isUpdate: true });
    });
}

// Giving up a request makes the server kill its query.
function sqlStop() {
  sqlDownload?.controller?.abort();
  if (!sqlRun?.controller) return;
  sqlRun.controller.abort();
  Object.assign(sqlRun, { controller: null, error: sqlRun.result ? null : new Error("The query was stopped."), updates: -1 });
}

addEventListener("hashchange", () => {
  const { screen, view } = route();
  if (screen === "sql" && view.query === sqlRun?.query) return;
  sqlStop();
  if (!sqlRun?.result) sqlRun = null;
});

// Each new query is an entry in the browser's history.
function sqlSubmit(query, shown) {
  const { view } = route();
  const { kind, x, y, series } = shown ?? view;
  const next = address("sql", { query, kind, x, y, series, "reference.filter": view["reference.filter"] });
  document.getElementById("sql-text").value = query;
  if (query.trim()) sqlStart(query);
  else sqlStop();
  history[query === view.query ? "replaceState" : "pushState"]({ scrolled: scrollY }, "", next);
  redraw();
}

async function sqlSaveCsv(query) {
  const download = (sqlDownload = { query, controller: new AbortController(), message: "Preparing the CSV file…" });
  redraw({ isUpdate: true });
  try {
    const { csv, count: rows, notes } = await fetched("sql", { query, format: "csv" }, download.controller.signal);
    const href = URL.createObjectURL(new Blob([csv], { type: "text/csv" }));
    const name = notes.length ? `query-first-${rows}-rows.csv` : "query.csv";
    element("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    download.message = notes.length ? `${name} is incomplete. ${notes[0]} \`trajstore sql --format csv\` writes all rows.` : "";
  } catch (error) {
    download.message = download.controller.signal.aborted ? "" : `No CSV file was made. ${error.message}`;
  }
  download.controller = null;
  if (route().screen === "sql") redraw({ isUpdate: true });
}

function sqlEditor(query, isRunning) {
  const run = () => sqlSubmit(document.getElementById("sql-text").value);
  const onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.preventDefault(), run();
  };
  const example = ([name, text, shown = {}]) => element("button", { onclick: () => sqlSubmit(text, shown) }, name);
  const rows = Math.min(Math.max(query.split("\n").length + 1, 6), 16);
  return element("section", { className: "card", key: "editor" },
    element("textarea", { id: "sql-text", ariaLabel: "Query", placeholder: "FROM trials LIMIT 10", value: query, rows, spellcheck: false, autocapitalize: "off", onkeydown }),
    element("div", { className: "bar sql-actions" },
      element("button", { className: "sql-run", ariaKeyShortcuts: "Control+Enter", onclick: run }, "Run"),
      element("button", { disabled: !isRunning, onclick: () => (sqlStop(), redraw()) }, "Stop"),
      element("span", { className: "muted" }, "Ctrl-Enter runs the query.")),
    element("div", { className: "bar sql-examples" }, element("span", { className: "muted" }, "Examples"), SQL_EXAMPLES.map(example)));
}

function sqlCell(text) {
  if (text === null) return element("i", { className: "muted" }, "NULL");
  if (text.length <= SQL_SHORT_CELL && !text.includes("\n")) return text;
  const start = [...text.slice(0, SQL_SHORT_CELL)].slice(0, SQL_SHORT_CELL - 20).join("").replace(/\s+/g, " ");
  return element("details", {}, element("summary", {}, `${start}…`), element("pre", { tabIndex: 0 }, text));
}

// It cannot be sorted here: the top of a result that was cut would pass for the top of all rows.
function sqlTable({ columns, rows }) {
  const shown = columns.map(({ name, is_number: isNumber }, index) => (
    { name, sortable: false, value: () => (isNumber ? 0 : "text"), show: (row) => sqlCell(row[index]) }));
  const page = Math.max(Math.min(Math.floor(tableView("rows").page) || 0, Math.ceil(rows.length / PAGE_ROWS) - 1), 0);
  return element("div", { key: "table" }, pagedTable("rows", shown, rows.slice(page * PAGE_ROWS, (page + 1) * PAGE_ROWS), rows.length, { page }));
}

function sqlResult(run, view) {
  const { query, result, error } = run;
  const section = (...content) => element("section", { className: "card sql-result", key: "result" }, content);
  if (!result && error) return section(element("pre", { id: "sql-error", role: "alert", tabIndex: 0 }, error.message));
  if (!result) return section(element("p", { className: "muted", role: "status" }, "Running…"));
  const download = sqlDownload?.query === query ? sqlDownload : {};
  const kind = Object.hasOwn(SQL_KINDS, view.kind) ? view.kind : null;
  const isStale = !run.controller && result.version !== storeVersion;
  const notes = [...result.notes, download.message, isStale && "The store has changed since this query ran. Press Run to include the new rows."];
  return section(
    element("div", { className: "bar" },
      element("span", { id: "sql-count" }, element("b", {}, `${count(result.rows.length)} ${result.rows.length === 1 ? "row" : "rows"}`),
        element("span", { className: "muted" }, ` in ${result.seconds.toFixed(2)} s`)),
      element("span", { className: "sql-choices" },
        sqlChoice("Show as", "kind", kind ?? "", [["", "Table"], ...Object.entries(SQL_KINDS)]),
        element("button", { onclick: () => download.controller || sqlSaveCsv(query) }, "Download CSV"))),
    element("div", { key: "notes", role: "status" }, notes.filter(Boolean).map(note)),
    kind ? sqlChart(result, kind, view, query) : sqlTable(result));
}

const sqlProse = (text) => text.split("`").map((part, index) => (index % 2 ? element("code", {}, part) : part));

function sqlReference(entries) {
  const words = (tableView("reference").filter ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  const has = (...texts) => words.every((word) => texts.join(" ").toLowerCase().includes(word));
  const rank = ({ name, columns }) => (has(name) ? 0 : columns.some(([column]) => has(name, column)) ? 1 : 2);
  const place = ({ name }) => [...SQL_MAIN_VIEWS, name].indexOf(name);
  const found = entries.filter((entry) => has(entry.name, entry.parameters, entry.about) || entry.columns.some((column) => has(entry.name, ...column)));
  function shown({ name, parameters, about, columns }) {
    const matching = has(name) ? [] : columns.filter((column) => has(name, ...column));
    const query = `FROM ${name}\nLIMIT 100`;
    return element("details", { key: name, open: words.length > 0 && (found.length < 4 || matching.length > 0) },
      element("summary", {}, element("code", {}, name)),
      parameters && element("p", {}, element("code", {}, name + parameters)), muted(sqlProse(about)),
      !parameters && element("button", { onclick: () => (scrollTo(0, 0), sqlSubmit(query, {})) }, "Show its rows"),
      element("dl", {}, (matching.length ? matching : columns).map(([column, text]) => [element("dt", {}, element("code", {}, column)), element("dd", {}, sqlProse(text))])));
  }
  const group = (title, members, about) => members.length > 0 &&
    element("div", { key: title }, element("h3", {}, title), about && muted(about), members.sort((a, b) => rank(a) - rank(b) || place(a) - place(b)).map(shown));
  return element("aside", { className: "card sql-reference", ariaLabel: "Reference" },
    element("h2", {}, "Reference"), filterBox("reference", "Search the reference"),
    element("div", { className: "sql-entries" },
      group("Views", found.filter((entry) => !entry.parameters)),
      group("Macros", found.filter((entry) => entry.parameters), "A pattern is a run's name, a glob over names, or run ids with commas between them."),
      !found.length && muted("Nothing matches.")));
}

screens.sql = async (view) => {
  const isPresent = presentTurn();
  const entries = (sqlReferenceData ??= await ask("sql_reference"));
  if (!isPresent()) return {}; // The user has left, so the query must not start.
  const query = view.query ?? "";
  const hasQuery = query.trim() !== "";
  if (hasQuery && sqlRun?.query !== query) sqlStart(query);
  else if (hasQuery && !sqlRun.controller && sqlRun.updates !== updateCount) {
    if (sqlRun.result ? sqlRun.result.seconds < SQL_QUICK_S : sqlRun.error.isPassing) sqlStart(query, { isUpdate: true });
  }
  const isPending = hasQuery && Boolean(sqlRun.controller);
  const canStop = (isPending && !(sqlRun.isUpdate && sqlRun.result)) || Boolean(sqlDownload?.controller);
  return {
    title: "SQL",
    isPending,
    content: [
      element("h1", {}, "SQL"), muted("DuckDB's SQL over the store's views. It only reads."),
      element("div", { className: "sql" }, element("div", { className: "sql-work" }, sqlEditor(query, canStop), hasQuery && sqlResult(sqlRun, view)), sqlReference(entries)),
    ],
  };
};
