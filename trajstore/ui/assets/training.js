// The sections of an experiment of episodes or curves.

const ROLE_COLORS = [BLUE, AMBER, GREEN, "#7c3aed", "#0e7490", RED];
const roleName = (row) => row.agent ?? "agent";
const roleColor = (found, row) => ROLE_COLORS[found.roles.findIndex((role) => role.agent === row.agent) % ROLE_COLORS.length] ?? GREY;
const omitted = (found, name) => (found.omitted[name] ? ` ${count(found.omitted[name])} more are not shown.` : "");
// Ticks for an axis of counts or steps, where Plotly would put some between the whole numbers.
const wholeTicks = (values) => (Math.max(...values) - Math.min(...values) < 8 ? { dtick: 1, tickformat: ",d" } : {});
const span = (first, last) => (first === last ? count(first) : `${count(first)}-${count(last)}`);

function curveSection(found, queries) {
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
    chart(300, [...(seeds > 1 ? band : []), mean], { showlegend: seeds > 1, xaxis: axis("episode", wholeTicks(x)), yaxis: axis("joint reward") }),
    queryOf(queries.learning_curve));
}

function lengthsSection(found, queries) {
  if (found.learning_curve.length < 2) return null;
  const bars = (name, color, height) => ({
    type: "bar", name, marker: { color }, hoverinfo: "text",
    x: found.lengths.map((bin) => (bin.from_steps + bin.to_steps) / 2),
    y: found.lengths.map(height),
    width: found.lengths.map((bin) => 0.85 * (bin.to_steps - bin.from_steps + 1)),
    hovertext: found.lengths.map((bin) => `${span(bin.from_steps, bin.to_steps)} steps: ${count(height(bin))} ${name}`),
  });
  const traces = [
    bars("terminated", BLUE, (bin) => bin.episodes - bin.truncated - bin.unknown_ending),
    bars("truncated", AMBER, (bin) => bin.truncated),
    bars("unknown ending", GREY, (bin) => bin.unknown_ending),
  ].filter((trace) => trace.y.some(Boolean));
  const [xaxis, yaxis] = [axis("steps", wholeTicks(traces[0].x)), axis("episodes", wholeTicks([0, ...found.lengths.map((bin) => bin.episodes)]))];
  return card("Episode lengths", "third", "Finished episodes.",
    chart(300, traces, { barmode: "stack", showlegend: true, xaxis, yaxis }), queryOf(queries.lengths));
}

// Rows are positioned by index and not by label, because two roles may have actions with the same name.
function rowChart(title, rows, name, trace) {
  const y = rows.map((_, index) => index);
  const yaxis = axis("", { tickvals: y, ticktext: distinctLabels(rows.map(name), innerWidth < 600 ? 21 : 36).map((text) => `${text} `), autorange: "reversed", showgrid: false });
  return chart(70 + 26 * rows.length, [{ type: "bar", orientation: "h", y, ...trace }], { xaxis: axis(title, { zeroline: true }), yaxis });
}

function rolesSection(found, queries) {
  const roles = found.roles;
  if (!roles.some((role) => role.agent != null)) return null;
  const trace = {
    x: roles.map((role) => role.mean_return), marker: { color: roles.map((role) => roleColor(found, role)) }, hoverinfo: "x",
    error_x: {
      color: themed("ink"), thickness: 1, symmetric: false,
      array: roles.map((role) => role.highest - role.mean_return), arrayminus: roles.map((role) => role.mean_return - role.lowest),
    },
  };
  const columns = [ownColumn("role", "agent"), ownColumn("steps"), ownColumn("rejected", "rejected_calls"), ownColumn("mean", "mean_return"),
    ownColumn("raw mean", "mean_raw_return")];
  return card("Return by role", "half", `The mean credit per episode, with the lowest and the highest.${omitted(found, "roles")}`,
    rowChart("return", roles, roleName, trace), table(columns, roles, { id: "roles" }), queryOf(queries.roles));
}

function actionsSection(found, queries) {
  if (!found.actions.length) return null;
  const rows = [...found.actions].sort((a, b) => roleName(a).localeCompare(roleName(b)));
  const name = (row) => (row.agent == null ? row.action : `${row.agent}: ${row.action}`);
  const trace = {
    x: rows.map((row) => row.calls), marker: { color: rows.map((row) => roleColor(found, row)) }, hoverinfo: "text",
    hovertext: rows.map((row) => `${plain(name(row))}<br>${count(row.calls)} calls, ${Math.round(100 * row.share)}%, mean credit ${figure(row.mean_reward)}`),
  };
  return card("Action mix", found.roles.some((role) => role.agent != null) ? "half" : "", `Accepted calls.${omitted(found, "actions")}`,
    rowChart("calls", rows, name, trace), queryOf(queries.actions));
}

function rejectionsSection(found, queries) {
  if (!found.rejections.length) return null;
  const columns = [ownColumn("role", "agent"), ownColumn("action"), ownColumn("cause"), ownColumn("calls"), { ...ownColumn("example"), wraps: true }];
  return card("Rejected calls", "", `They earn 0 and never reach the environment.${omitted(found, "rejections")}`,
    table(columns, found.rejections, { id: "rejections" }), queryOf(queries.rejections));
}

function episodeTiles(found) {
  const endings = [
    ...["terminated", "truncated", "unfinished"].filter((name) => found[name] || !found.unknown_ending).map((name) => `${count(found[name])} ${name}`),
    ...(found.unknown_ending ? [`${count(found.unknown_ending)} of unknown ending`] : []),
  ].join(", ");
  return [
    tile("Mean joint reward", figure(found.mean_reward) || "none", found.left_out ? `without ${count(found.left_out)} that are not finite` : "of finished episodes"),
    tile("Best joint reward", figure(found.best_reward) || "none", found.best_episode ? ["in episode ", linkIfThere("episode", { id: found.best_episode }, found.best_episode)] : "no finished episode has one"),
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

// The id of just these runs: the screen of one seed has an entry under its experiment's name, too.
const trainingId = (found) => (found.runs.length === 1 ? found.run_ids[0] : found.key);

async function episodesSection(found) {
  const listed = await listingOf("episode_table", "episodes", trainingId(found));
  if (!listed) return card("Episodes", "", "This file holds episodes only of its largest experiments. `trajstore ui` shows all.");
  const columns = [
    { ...ownColumn("id", "episode_id"), show: (row) => linkIfThere("episode", { id: row.episode_id }, element("code", {}, row.episode_id)) },
    found.runs.length > 1 && { ...ownColumn("run"), show: (row) => (isLive ? link("run", { id: row.run_id }, row.run) : row.run) },
    ownColumn("episode", "position"), ownColumn("steps"),
    exactColumn(listed.rows, "joint reward", "joint_reward"), exactColumn(listed.rows, "total reward", "total_reward"),
    { ...ownColumn("ending"), show: (row) => [endingChip(row.ending), row.retracted && chip("retracted", "bad")] },
    (tableView("episodes").sort === "seed" || listed.rows.some((row) => row.seed != null)) && { ...ownColumn("seed"), show: (row) => String(row.seed ?? "") },
  ];
  const about = isLive ? `All ${count(listed.total)}${found.retracted_episodes ? ", with the retracted ones" : ""}. Open one to see it step by step.` : sampleText(listed, "episode", "joint reward", (row) => ({ id: row.episode_id }));
  return card("Episodes", "", about, listingTable("episodes", columns, listed, (row) => row.episode_id));
}

async function savedFilesSection(id) {
  const listed = await listingOf("saved_files", "files", id);
  if (!listed?.total) return null;
  const columns = [
    ownColumn("run"), { ...ownColumn("name"), show: (row) => [row.name, row.is_folder && "/", row.retracted && chip("retracted", "bad")] },
    ownColumn("step"), { ...ownColumn("size"), show: (row) => `${count(row.size)} bytes` },
    { ...ownColumn("hash"), show: (row) => element("code", { title: row.hash }, row.hash.slice(0, 12)) }, ownColumn("saved (UTC)", "saved"),
  ];
  const part = !isLive && listed.total > listed.rows.length ? `The newest ${listed.rows.length} of ${count(listed.total)}. ` : "";
  return card("Saved files", "", `${part}To get one: trajstore artifacts get RUN NAME --step N -o FILE`,
    listingTable("files", columns, listed, (row) => `${row.run_id} ${row.name} ${row.step} ${row.hash}`));
}

async function trainingContent(found, report) {
  const [hasEpisodes, id] = [found.kind === "episodes", trainingId(found)];
  const whole = isLive ? report.asked.id : id; // An experiment can have runs of curves beside those of episodes.
  const [queries, episodes, files] = await Promise.all([
    hasEpisodes && ask("training", { id }), hasEpisodes && episodesSection(found),
    found.kind !== "rollouts" && savedFilesSection(whole),
  ]);
  const charts = hasEpisodes ? [curveSection, lengthsSection, rolesSection, actionsSection, rejectionsSection] : [];
  const isPart = isLive && whole !== found.key && found.runs.length === 1 && found.runs[0] !== found.experiment;
  const runs = `${found.runs.slice(0, 20).join(", ")}${found.runs.length > 20 ? `, and ${count(found.runs.length - 20)} more` : ""}`;
  return [
    headingBar(isPart ? found.runs[0] : found.experiment, isLive && link("compare", { runs: JSON.stringify([whole]) }, "Compare with others")),
    muted(isPart ? ["A run of the experiment ", link("run", { id: found.key }, found.experiment)] : `${hasEpisodes ? "Episodes" : "Curves"} of ${runs}`),
    labelLines(found.labels),
    element("div", { className: "tiles" }, hasEpisodes ? episodeTiles(found) : curveTiles(found)),
    element("div", { className: "grid" }, charts.map((section) => section(found, queries)), curvesSection(found), episodes, files, agentsSection(found)),
  ];
}
