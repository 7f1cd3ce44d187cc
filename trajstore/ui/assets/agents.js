// An agent's graph of components, and the card that leads to it from a run or an experiment.

const AGENT_BOX = { width: 224, height: 84, across: 104, down: 16, margin: 14 };
const AGENT_RUNS_SHOWN = 10;
const AGENT_SMALL = 30;

function agentsSection({ agents }) {
  if (!agents?.length) return null;
  const entry = (run) => element("div", { key: run.run_id },
    element("div", { className: "bar" }, element("b", {}, run.run),
      run.agent_id && canAsk("agent", { id: run.agent_id }) && link("agent", { id: run.agent_id }, `Graph of ${run.agent ?? "the agent"}`)),
    element("pre", { tabIndex: 0 }, run.lines.join("\n")));
  const more = agents.length > AGENT_RUNS_SHOWN ? ` The first ${AGENT_RUNS_SHOWN} of ${count(agents.length)} runs are shown.` : "";
  return card("Agent", "", `Each component, with its class and the start of its id.${more}`, agents.slice(0, AGENT_RUNS_SHOWN).map(entry));
}

function agentShape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  made.handlers = Object.keys(attributes).filter((name) => name.startsWith("on"));
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "key" || made.handlers.includes(name)) made[name] = value;
    else made.setAttribute(name, value);
  }
  made.append(...children.flat(Infinity).filter(Boolean));
  return made;
}

// The edges that point to the right are chosen one by one, those nearest to the root first. One that would close a cycle
// is returned as `cyclic`. A large graph would get too wide, so there only the first edge to each component counts.
// A component stands as level with those that depend on it as there is room for.
function agentLayout({ nodes, edges }) {
  const places = new Map(nodes.map((node) => [node.id, { column: 0, parents: [] }]));
  const cyclic = new Set();
  for (const edge of edges) {
    const [from, to] = [places.get(edge.from), places.get(edge.to)];
    const ancestors = new Set([from]);
    for (const place of ancestors) for (const parent of place.parents) ancestors.add(parent);
    if (ancestors.has(to)) cyclic.add(edge);
    else if (nodes.length <= AGENT_SMALL || !to.parents.length) to.parents.push(from);
  }
  const columnOf = (place) => (place.column ||= Math.max(-1, ...place.parents.map(columnOf)) + 1);
  places.forEach(columnOf);
  const { width, height, across, down, margin } = AGENT_BOX;
  for (let column = 0, own; (own = [...places.values()].filter((place) => place.column === column)).length; column++) {
    for (const place of own) place.row = place.parents.length ? Math.min(...place.parents.map((parent) => parent.row)) : 0;
    let free = 0;
    for (const place of own.sort((a, b) => a.row - b.row)) {
      place.row = Math.max(place.row, free);
      free = place.row + 1;
      Object.assign(place, { x: margin + column * (width + across), y: margin + place.row * (height + down) });
    }
  }
  return { places, cyclic };
}

// An edge that passes other columns runs in the gap below its target's row, so that no box hides it.
function agentPath(from, to) {
  const { width, height, across, down } = AGENT_BOX;
  const bend = (x1, y1, x2, y2) => `C${(x1 + x2) / 2},${y1} ${(x1 + x2) / 2},${y2} ${x2},${y2}`;
  const [x, y, end, gap] = [from.x + width, from.y + height / 2, to.y + height / 2, to.y + height + down / 2];
  if (to.column <= from.column) return `M${x},${y + 16}H${x + 12}V${gap + 3}H${to.x - 12}V${end + 16}H${to.x}`;
  if (to.column === from.column + 1) return `M${x},${y}${bend(x, y, to.x, end)}`;
  return `M${x},${y}${bend(x, y, x + across, gap)}H${to.x - across}${bend(to.x - across, gap, to.x, end)}`;
}

function agentGraph(graph, chosen) {
  const { places, cyclic } = agentLayout(graph);
  const { width, height, margin } = AGENT_BOX;
  const fit = (text, most) => (text.length > most ? `${text.slice(0, most / 3)}…${text.slice(1 - (2 * most) / 3)}` : text);
  const names = new Map(graph.nodes.map((node) => [node.id, node.name]));
  function line(edge) {
    const [from, to] = [places.get(edge.from), places.get(edge.to)];
    const isNear = chosen && [edge.from, edge.to].includes(chosen);
    const isLabelled = !cyclic.has(edge) && to.parents.length === 1 && to.parents[0] === from && edge.attribute.split(".").at(-1) !== names.get(edge.to);
    return agentShape("g", { class: `ep-edge ${cyclic.has(edge) ? "cyclic" : ""} ${isNear ? "near" : ""}` },
      agentShape("title", {}, `${names.get(edge.from)}.${edge.attribute} = ${names.get(edge.to)}`),
      agentShape("path", { d: agentPath(from, to), "marker-end": "url(#ep-arrow)" }),
      isLabelled && agentShape("text", { x: to.x - 8, y: to.y + height / 2 - 7 }, fit(edge.attribute.split(".").at(-1), 15)));
  }
  function box(node) {
    const { x, y } = places.get(node.id);
    const onclick = () => setView({ node: node.id });
    const onkeydown = (event) => void (["Enter", " "].includes(event.key) && (event.preventDefault(), onclick()));
    const settings = node.parameters.filter(([, text]) => !text?.startsWith("spec:")).map(([name, text]) => `${name.split(".").at(-1)}=${text}`);
    const lines = settings.length > 2 ? [settings[0], `and ${settings.length - 1} more`] : settings;
    const text = (row, kind, content, most) => agentShape("text", { x: 12, y: 21 + 17.5 * row, class: kind }, fit(content, most));
    return agentShape("g", {
      key: node.id, class: `ep-node ${node.package ? "published" : ""}`, transform: `translate(${x},${y})`,
      tabindex: 0, role: "button", "aria-pressed": node.id === chosen, "aria-label": `${node.name}, ${node.class}`, onclick, onkeydown,
    }, agentShape("title", {}, node.name), agentShape("rect", { width, height, rx: 8 }), text(0, "name", node.name, 24),
    text(1, "class", `${node.class} · ${/^[0-9a-f]{40}$/.test(node.version) ? node.version.slice(0, 8) : node.version || node.id.slice(0, 8)}`, 30), lines.map((setting, row) => text(row + 2, "setting", setting, 30)));
  }
  const most = (key) => Math.max(...[...places.values()].map((place) => place[key]));
  const wide = most("x") + width + margin; // It shrinks to fit for as long as its text can be read, and then scrolls.
  const arrow = agentShape("marker", { id: "ep-arrow", viewBox: "0 0 8 8", refX: 8, refY: 4, markerWidth: 8, markerHeight: 8, markerUnits: "userSpaceOnUse", orient: "auto" },
    agentShape("path", { d: "M0,0L8,4L0,8Z", fill: GREY }));
  const about = [
    "An arrow points to a dependency. Choose a component to read it in full below.",
    graph.nodes.some((node) => node.package) && "Dashed boxes come from packages.",
    cyclic.size > 0 && "Amber arrows close a cycle.",
    graph.edges.length < graph.dependencies && `The ${count(graph.nodes.length)} nearest of ${count(graph.components)} components are drawn, with `
      + `${count(graph.edges.length)} of ${count(graph.dependencies)} dependencies.${isLive ? " Open a component's own graph to go on." : ""}`,
  ];
  return card("Components", "", about.filter(Boolean).join(" "), element("div", { className: "ep-graph", tabIndex: 0 },
    agentShape("svg", { viewBox: `0 0 ${wide} ${most("y") + height + margin}`, style: `min-width: ${0.7 * wide}px; max-width: ${wide}px`, role: "group", "aria-label": "Component graph" },
      agentShape("defs", {}, arrow), graph.edges.map(line), graph.nodes.map(box))));
}

function agentComponent(graph, node) {
  async function onclick(id) {
    await setView({ node: id });
    document.querySelector(".ep-node[aria-pressed=true]")?.focus();
  }
  const nameOf = (id) => element("button", { onclick: () => onclick(id) }, graph.nodes.find((other) => other.id === id).name);
  const facts = [
    ["name", node.name], ["class", node.class], ["version", node.version], ["id", node.id], ["source", node.source],
    ["package", node.package && `${node.package}${node.unresolved ? " (in no registered registry)" : ""}`],
  ];
  const part = (title, fields) => fields.length > 0 && [element("h3", {}, title), fieldList(fields)];
  return card("Component", "third ep-component", "", fieldList(facts.filter(([, text]) => text)), part("Parameters", node.parameters.filter(([name]) => !graph.edges.some((edge) => edge.from === node.id && edge.attribute === name))),
    part("Depends on", graph.edges.filter((edge) => edge.from === node.id).map((edge) => [edge.attribute, nameOf(edge.to)])),
    part("Used by", graph.edges.filter((edge) => edge.to === node.id).map((edge) => [`as ${edge.attribute}`, nameOf(edge.from)])),
    node !== graph.nodes[0] && canAsk("agent", { id: node.id }) && element("div", { className: "bar" }, link("agent", { id: node.id }, "Its own graph and runs")));
}

screens.agent = async ({ id, node }) => {
  const graph = await ask("agent", { id });
  const [root] = graph.nodes;
  const users = await listingOf("agent_users", "runs", root.id);
  const versions = graph.other_versions.filter((other) => canAsk("agent", { id: other }));
  const columns = [
    { ...ownColumn("run"), show: (row) => (isLive ? link("run", { id: row.run_id }, row.run) : row.run) }, ownColumn("purpose"),
    ownColumn("episodes"), ownColumn("steps"), exactColumn(users.rows, "mean reward", "mean_reward"),
    { ...ownColumn("parent", "parent_run"), sortable: false }, { ...ownColumn("hyperparameters"), sortable: false, wraps: true },
  ];
  const about = isLive ? "Retracted runs are left out." : `${count(users.rows.length)} of the ${count(users.total)} in this report.`;
  return {
    title: root.name,
    content: [
      headingBar(root.name),
      element("p", { className: "muted ep-versions" }, `Version ${root.id.slice(0, 12)}`, versions.length > 0 && ". Other versions, newest first:",
        versions.map((other) => [" ", link("agent", { id: other }, other.slice(0, 12))])),
      element("div", { className: "grid ep-columns" }, agentGraph(graph, node), agentComponent(graph, graph.nodes.find((one) => one.id === node) ?? root),
        card("Runs that used it", "most", users.total ? about : "No run names this version.", users.total > 0 && listingTable("runs", columns, users, (row) => row.run_id))),
    ],
  };
};
