// The sections of an experiment of episodes or curves.

const ROLE_COLORS = [BLUE, AMBER, GREEN, "#7c3aed", "#0e7490", RED];
const roleName = (row) => row.agent ?? "agent";
const roleColor = (found, row) => ROLE_COLORS[found.roles.findIndex((role) => role.agent === row.agent) % ROLE_COLORS.length] ?? GREY;
const omitted = (found, name) => (found.omitted[name] ? ` ${count(found.omitted[name])} more are not shown.` : "");
const span = (first, last) => (first === last ? count(first) : `${count(first)}-${count(last)}`);

function curveSection(found) {
  const points = found.learning_curve;
  if (points.length < 2) return null;
  const of = (key) => points.map((point) => point[key]);
  const x = points.map((point) => (point.first_episode + point.last_episode) / 2);
  const seeds = Math.max(...of("seeds"));
  const edge = { x, mode: "lines", line: { width: 0 }, hoverinfo: "x+y" };
  const band = [
    { ...edge, y: of("lowest"), showlegend: false },
    { ...edge, y: of("highest"), name: "lowest to highest seed", fill: "tonexty", fillcolor: "#2563eb22" },
  ];
  const hovertext = points.map((point) =>
    `episode ${span(point.first_episode, point.last_episode)}: ${figure(point.mean)}<br>${point.seeds} seeds, ${figure(point.mean_steps)} steps`);
  const mean = { x, y: of("mean"), name: "mean", mode: "lines", line: { color: BLUE }, hovertext, hoverinfo: "text" };
  const about = seeds > 1
    ? `Finished episodes, over ${seeds} seeds.`
    : "Finished episodes of one seed. Runs named like ppo/seed1 and ppo/seed2 are drawn together, with a band.";
  return card("Learning curve", "most", about,
    chart(300, [...(seeds > 1 ? band : []), mean], { showlegend: seeds > 1, xaxis: axis("episode"), yaxis: axis("joint reward") }));
}

function lengthsSection(found) {
  if (found.learning_curve.length < 2) return null;
  const bars = (name, color, height) => ({
    type: "bar", name, marker: { color }, hoverinfo: "text",
    x: found.lengths.map((bin) => (bin.from_steps + bin.to_steps) / 2),
    y: found.lengths.map(height),
    width: found.lengths.map((bin) => 0.85 * (bin.to_steps - bin.from_steps + 1)),
    hovertext: found.lengths.map((bin) => `${span(bin.from_steps, bin.to_steps)} steps: ${count(height(bin))} ${name}`),
  });
  const traces = [bars("ended", BLUE, (bin) => bin.episodes - bin.truncated), bars("cut off", AMBER, (bin) => bin.truncated)];
  return card("Episode lengths", "third", "Finished episodes.",
    chart(300, traces, { barmode: "stack", showlegend: true, xaxis: axis("steps"), yaxis: axis("episodes") }));
}

// Rows are positioned by index and not by label, because two roles may have actions with the same name.
function rowChart(title, rows, name, trace) {
  const y = rows.map((_, index) => index);
  const yaxis = axis("", { tickvals: y, ticktext: rows.map((row) => `${label(name(row), 36)} `), autorange: "reversed", showgrid: false });
  return chart(70 + 26 * rows.length, [{ type: "bar", orientation: "h", y, ...trace }], { xaxis: axis(title, { zeroline: true }), yaxis });
}

function rolesSection(found) {
  const roles = found.roles;
  if (!roles.some((role) => role.agent != null)) return null;
  const trace = {
    x: roles.map((role) => role.mean_return), marker: { color: roles.map((role) => roleColor(found, role)) }, hoverinfo: "x",
    error_x: {
      color: "#3b4554", thickness: 1, symmetric: false,
      array: roles.map((role) => role.highest - role.mean_return), arrayminus: roles.map((role) => role.mean_return - role.lowest),
    },
  };
  const columns = [ownColumn("role", "agent"), ownColumn("steps"), ownColumn("rejected", "rejected_calls"), ownColumn("mean", "mean_return"),
    ownColumn("raw mean", "mean_raw_return")];
  return card("Return by role", "half", `The mean credit per episode, with the lowest and the highest.${omitted(found, "roles")}`,
    rowChart("return", roles, roleName, trace), table(columns, roles));
}

function actionsSection(found) {
  if (!found.actions.length) return null;
  const rows = [...found.actions].sort((a, b) => roleName(a).localeCompare(roleName(b)));
  const trace = {
    x: rows.map((row) => row.calls), marker: { color: rows.map((row) => roleColor(found, row)) }, hoverinfo: "text",
    hovertext: rows.map((row) => `${count(row.calls)} calls, ${Math.round(100 * row.share)}%, mean credit ${figure(row.mean_reward)}`),
  };
  return card("Action mix", "half", `Accepted calls.${omitted(found, "actions")}`,
    rowChart("calls", rows, (row) => (row.agent == null ? row.action : `${row.agent}: ${row.action}`), trace));
}

function rejectionsSection(found) {
  if (!found.rejections.length) return null;
  const columns = [ownColumn("role", "agent"), ownColumn("action"), ownColumn("cause"), ownColumn("calls"), { ...ownColumn("example"), wraps: true }];
  return card("Rejected calls", "", `They earn 0 and never reach the environment.${omitted(found, "rejections")}`,
    table(columns, found.rejections));
}

function episodeTiles(found) {
  const endings = ["terminated", "truncated", "unfinished"].map((name) => `${count(found[name])} ${name}`).join(", ");
  return [
    tile("Mean joint reward", figure(found.mean_reward) || "none", found.left_out ? `without ${count(found.left_out)} that are not finite` : "of finished episodes"),
    tile("Best joint reward", figure(found.best_reward) || "none", found.best_episode ? `in episode ${found.best_episode}` : "no finished episode has one"),
    tile("Episodes", count(found.episodes), endings),
    tile("Steps", count(found.steps), found.mean_steps == null ? "" : `${figure(found.mean_steps)} per finished episode`),
  ];
}

function curveTiles({ curves }) {
  const [main] = curves;
  if (!main) return [tile("Curves", "none", "")];
  return [
    tile(`Last ${main.name}`, figure(main.last), main.seeds > 1 ? `mean of ${count(main.seeds)} seeds` : `at step ${count(main.last_step)}`),
    main.best != null && tile(`Best ${main.name}`, figure(main.best), `at step ${count(main.best_step)} (${main.direction}${main.assumed ? ", assumed" : ""})`),
    tile("Curves", count(curves.length), `${count(curves.reduce((sum, curve) => sum + curve.points, 0))} points`),
  ];
}

function trainingContent(found) {
  const hasEpisodes = found.kind === "episodes";
  const sections = [...(hasEpisodes ? [curveSection, lengthsSection, rolesSection, actionsSection, rejectionsSection] : []), curvesSection, agentsSection];
  return [
    element("h1", {}, found.experiment),
    muted(`${hasEpisodes ? "Episodes" : "Curves"} of ${found.runs.slice(0, 20).join(", ")}${found.runs.length > 20 ? ", …" : ""}`),
    labelLines(found.labels),
    element("div", { className: "tiles" }, hasEpisodes ? episodeTiles(found) : curveTiles(found)),
    element("div", { className: "grid" }, sections.map((section) => section(found))),
  ];
}
