// The sections of a run of rollouts.

function bufferContent(buffer) {
  const listed = (rows) => table(Object.keys(rows[0]).map((key) => ownColumn(key.replaceAll("_", " "), key)), rows);
  const points = buffer.versions.filter((row) => row.weight_version != null);
  const trace = { x: points.map((row) => row.weight_version), y: points.map((row) => row.mean_reward), mode: "lines+markers", line: { color: BLUE } };
  return [
    element("h1", {}, buffer.run),
    element("div", { className: "tiles" },
      tile("Rollouts", count(buffer.items), "items written"), tile("Served", count(buffer.served), "reached the trainer"),
      tile("Dropped", count(buffer.dropped), "kept with their reason"), tile("Backlog", count(buffer.backlog), "pending or unacknowledged"),
      buffer.retracted_rollouts > 0
        && tile("Retracted", count(buffer.retracted_rollouts), `left out; ${count(buffer.retracted_served)} had been served`)),
    element("div", { className: "grid" },
      points.length > 1 && card("Reward by weight version", "", "Dropped items included.",
        chart(300, [trace], { xaxis: axis("weight version"), yaxis: axis("mean reward") })),
      buffer.outcomes.length > 0 && card("Groups by outcome", "", "A group without variance teaches nothing.", listed(buffer.outcomes)),
      buffer.versions.length > 0 && card("Weight versions", "", "", listed(buffer.versions))),
  ];
}
