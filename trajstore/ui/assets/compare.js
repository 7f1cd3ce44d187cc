// Comparing runs with a baseline: the chooser, the options, and what sweeps and trainings have in common.

const COMPARE_COLORS = [BLUE, AMBER, GREEN, "#8b5cf6", "#0891b2", RED, "#db2777", "#65a30d", "#a16207", GREY];
const compareLetter = (index) => String.fromCharCode(65 + index);
const compareSigned = (value) => (finite(value) && value > 0 ? `+${figure(value)}` : figure(value));
const comparePercent = (share) => (finite(share) ? `${share > 0 ? "+" : ""}${(100 * share).toFixed(1)}%` : figure(share));
const compareVerdict = (verdict, text) => element("span", { className: `compare-${verdict}` }, text);

function compareBadge(index) {
  const badge = element("span", { className: "compare-badge" }, compareLetter(index));
  badge.style.borderColor = COMPARE_COLORS[index];
  return badge;
}

// The first columns of the table of sides. Its rows are the sides, each with its `index`.
function compareSideColumn(sides) {
  const rebased = (side) => JSON.stringify([side, ...sides.filter((other) => other !== side)].map((one) => one.id));
  const { metric, direction, where, by, at } = route().view;
  const show = (side) => [
    compareBadge(side.index), link("run", { id: side.id }, overviewName(side.run)), " ",
    element("span", { className: "muted compare-role" }, side.index === 0 ? "baseline" : isLive && link("compare", { runs: rebased(side), metric, direction, where, by, at }, "make baseline")),
    side.labels.map(([name, text]) => element("div", { className: "muted" }, `${name}: ${text}`)),
  ];
  return { name: "run", value: (side) => side.index, show, wraps: true };
}

// `found` is missing after an error, which one of these fields may mend.
function compareOptions(view, found) {
  const change = (name) => (value) => setView({ [name]: value, "jobs.page": null });
  const field = (title, control) => element("label", { key: title }, element("span", { className: "muted" }, title), control);
  const typed = (name, placeholder, size) => element("input", { value: view[name] ?? "", placeholder, size, onchange: ({ target }) => change(name)(target.value.trim()) });
  const isSweep = found?.kind === "sweep";
  return element("div", { className: "compare-options", key: "options" },
    field("Metric", found
      ? overviewSelect("Metric", found.metric, [...new Set([...found.metrics, found.metric])], (metric) => setView({ metric, direction: null, by: view.by && "steps", "jobs.page": null }))
      : typed("metric", "reward", 14)),
    field("Direction", overviewSelect("Direction", view.direction,
      [["", found && !view.direction ? `${found.direction} (${found.direction_assumed ? "assumed" : "its own"})` : "its own"], "maximize", "minimize"], change("direction"))),
    (isSweep || !found) && field("Where", typed("where", "tp = 8, latency <= 20", 22)),
    (!isSweep || found.over_time) && field("By", overviewSelect("By", view.by,
      [["", isSweep ? "trials" : "default"], "steps", ...(found && found.kind !== "episodes" ? [] : ["episodes"])], change("by"))),
    !isSweep && field("At", typed("at", found ? String(found.at) : "the shortest end", 12)),
    element("a", { href: address("compare", { chosen: view.runs }) }, "Choose other runs"));
}

// What a report's file can compare.
async function compareFiled() {
  const { comparisons, left_out } = await ask("compare");
  const outcome = ({ counts, kind }) => (counts ? `${overviewCounted(counts.gain, "gain")}, ${overviewCounted(counts.regression, "regression")}` : kind === "curve" ? "curves" : "returns");
  const columns = [
    { name: "comparison", wraps: true, value: (one) => one.names.join(" "), show: (one) => link("compare", { runs: one.runs }, overviewName(`${one.names.slice(1).join(", ")} against ${one.names[0]}`)) },
    { name: "shows", value: outcome },
  ];
  return [
    comparisons.length > 0 && card("Comparisons in this file", "", "", table(columns, comparisons)),
    card("Left out", "", "", left_out.map((text) => element("p", { className: "compare-text" }, text)),
      muted("`trajstore ui` compares any runs, and `trajstore report A B --html FILE` files the comparison of A and B.")),
  ];
}

async function compareContent(view) {
  if (!overviewListOf("runs").length) {
    return isLive ? [muted("Sweeps are compared job by job, and trainings by their learning curves."), await overviewList(view)] : compareFiled();
  }
  loadLibrary();
  const { runs, metric, direction, where, by, at, against, verdict } = view;
  const { sort, order, page } = tableView("jobs");
  let found;
  try {
    found = await ask("compared", isLive ? { runs, metric, direction, where, by, at, against, verdict, sort, order, page } : { runs: JSON.stringify(overviewListOf("runs")) });
  } catch (error) {
    if (error.isPassing) throw error;
    return [isLive && compareOptions(view), element("p", { className: "note compare-text", id: "failure", role: "alert" }, error.message)];
  }
  const sides = found.sides.map((side, index) => ({ ...side, index }));
  return [
    isLive ? compareOptions(view, found) : element("p", {}, link("compare", {}, "All comparisons in this file")),
    element("div", { className: "grid", key: found.kind }, (found.kind === "sweep" ? compareSweeps : compareTrainings)(found, sides, view)),
  ];
}

screens.compare = async (view) => ({ title: "Compare", content: [element("h1", {}, "Compare"), await compareContent(view)] });
