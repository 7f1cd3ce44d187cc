// The component graphs of a run, or of the runs of an experiment.

function agentsSection({ agents }) {
  if (!agents?.length) return null;
  return card("Agent", "", "Each component, with its class and the start of its id.",
    agents.flatMap((run) => [agents.length > 1 && element("h3", {}, run.run), element("pre", {}, run.lines.join("\n"))]));
}
