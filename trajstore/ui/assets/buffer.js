// The sections of a run of rollouts.

// The mean reward, within a band of one standard deviation. A point is {x, mean, deviation, text}.
function bufferCurve(title, points) {
  const x = points.map((point) => point.x);
  const edge = (sign) => ({ x, y: points.map((point) => point.mean + sign * point.deviation), mode: "lines", line: { width: 0 }, hoverinfo: "skip" });
  const mean = {
    x, y: points.map((point) => point.mean), mode: points.length > 40 ? "lines" : "lines+markers", line: { color: BLUE }, hoverinfo: "text",
    hovertext: points.map((point) => `${title} ${point.text}<br>mean ${point.mean}`),
  };
  return chart(280, [edge(-1), { ...edge(1), fill: "tonexty", fillcolor: "#2563eb22" }, mean], { xaxis: axis(title, wholeTicks(x)), yaxis: axis("mean reward") });
}

function bufferCharts(buffer, { steps, rewards, queries }) {
  const byStep = steps.map((row) => ({ ...row, x: (row.first_step + row.last_step) / 2, text: `${span(row.first_step, row.last_step)}: ${count(row.rollouts)} rollouts` }));
  const byVersion = buffer.versions.filter((row) => row.weight_version != null && row.mean_reward != null).map((row) =>
    ({ x: row.weight_version, mean: row.mean_reward, deviation: row.reward_stddev, text: `${row.weight_version}: ${count(row.items)} rollouts` }));
  const curves = [["step", byStep, queries.steps], ["weight version", byVersion, queries.versions]].filter(([, points]) => points.length > 1);
  const bars = {
    type: "bar", x: rewards.map((bin) => bin.from + bin.width / 2), y: rewards.map((bin) => bin.rollouts), width: 0.9 * rewards[0]?.width || undefined,
    marker: { color: BLUE }, hoverinfo: "text", hovertext: rewards.map((bin) => `${figure(bin.lowest)} to ${figure(bin.highest)}: ${count(bin.rollouts)} rollouts`),
  };
  const range = rewards.length > 1 ? [rewards[0].from - rewards[0].width, rewards.at(-1).from + 2 * rewards[0].width] : undefined;
  return [
    curves.map(([name, points, query]) => card(`Reward by ${name}`, curves.length > 1 ? "third" : "most",
      `The mean, and one standard deviation to each side.${buffer.dropped ? " Dropped items are included." : ""}`, bufferCurve(name, points), queryOf(query))),
    rewards.length > 0 && card("Rewards", curves.length ? "third" : "", "Finite rewards.",
      chart(curves.length ? 280 : 180, [bars], { xaxis: axis("reward", { range }), yaxis: axis("rollouts", wholeTicks([0, ...bars.y])) }), queryOf(queries.rewards)),
  ];
}

async function bufferRollouts(buffer) {
  const listed = await listingOf("rollout_table", "rollouts", buffer.run_id);
  if (!listed) return card("Rollouts", "", "This file holds conversations only of its largest runs. `trajstore ui` shows all.");
  const viewOf = (row) => ({ id: row.uid, run: row.run_id });
  const { filter, sort } = isLive ? tableView("rollouts") : {};
  const ifAny = (column) => (sort === column.name || listed.rows.some((row) => column.value(row) != null)) && column;
  const columns = [
    { ...ownColumn("uid"), show: (row) => linkIfThere("conversation", viewOf(row), element("code", {}, row.uid)) },
    ifAny(ownColumn("group", "instance")), ifAny(ownColumn("session")), ifAny(ownColumn("step")), ifAny(ownColumn("version", "weight_version")), exactColumn(listed.rows, "reward"),
    { ...ownColumn("state"), show: (row) => [chip(row.reason ? `${row.state}: ${row.reason}` : row.state, { served: "blue", dropped: "amber" }[row.state]), row.retracted && chip("retracted", "bad")] },
    { ...ownColumn("turns"), sortable: false },
    { ...ownColumn(filter ? "match" : "last answer", "text"), sortable: false, wraps: true, show: (row) => element("span", { className: "ep-excerpt" }, row.text) },
  ];
  const matches = `${count(listed.total)} ${listed.total === 1 ? "rollout" : "rollouts"}${filter ? " found" : ""}`;
  return card("Rollouts", "", isLive ? "" : sampleText(listed, "conversation", "reward", viewOf),
    isLive && element("div", { className: "bar ep-search" }, filterBox("rollouts", "Search text, tool calls or uids"), element("span", { className: "muted", role: "status" }, matches)),
    listingTable("rollouts", columns, listed, (row) => row.key));
}

async function bufferContent(buffer) {
  const id = buffer.run_id;
  const [charts, rollouts, files] = await Promise.all([canAsk("rollout_charts", { id }) && ask("rollout_charts", { id }), bufferRollouts(buffer), savedFilesSection(id)]);
  const listed = (name, rows) => table(Object.keys(rows[0]).map((key) => ownColumn(key.replaceAll("_", " "), key)), rows, { id: name });
  const bins = charts ? charts.rewards : [];
  const rewarded = bins.reduce((sum, bin) => sum + bin.rollouts, 0);
  const mean = bins.reduce((sum, bin) => sum + (bin.mean * bin.rollouts) / rewarded, 0);
  const isBuffer = buffer.served + buffer.dropped + buffer.backlog > 0; // Rollouts from dumps are none of these.
  return [
    headingBar(buffer.run),
    element("div", { className: "tiles" },
      tile("Rollouts", count(buffer.items), "that can be trained on"),
      charts && tile("Mean reward", rewarded ? figure(mean) : "none", `of ${count(rewarded)} finite rewards`),
      isBuffer && [
        tile("Served", count(buffer.served), "reached the trainer"), tile("Dropped", count(buffer.dropped), "kept with their reason"),
        tile("Backlog", count(buffer.backlog), "pending or unacknowledged"),
      ],
      buffer.retracted_rollouts > 0
        && tile("Retracted", count(buffer.retracted_rollouts), `left out; ${count(buffer.retracted_served)} had been served`)),
    element("div", { className: "grid" }, charts && bufferCharts(buffer, charts), rollouts,
      buffer.outcomes.length > 0 && card("Groups by outcome", "", "A group without variance teaches nothing.", listed("outcomes", buffer.outcomes)),
      buffer.versions.some((row) => row.weight_version != null) && card("Weight versions", "", "", listed("versions", buffer.versions)), files),
  ];
}
