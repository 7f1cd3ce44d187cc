// The screen of one episode: its calls as a timeline, with their images or messages.

const LONGEST_UNFOLDED = 300;
const episodeSigned = (value) => (value == null ? "" : `${value > 0 ? "+" : ""}${figure(value)}`);

// A role that never acted keeps its colour too, so that the others have theirs from the experiment's charts.
function episodeColor({ roles, declared_roles: declared }, agent) {
  const names = [...new Set([...roles.map((role) => role.agent), ...(declared ?? [])])].sort();
  return ROLE_COLORS[names.indexOf(agent) % ROLE_COLORS.length] ?? GREY;
}

function episodeValues(title, fields) {
  const field = ([name, text]) => element("span", { className: "ep-value" }, name && element("i", {}, `${name}=`), text);
  // The long fields of a mapping are folded, since they would push the next calls off the screen.
  const long = fields.filter(([name, text]) => title !== "action" && name && text?.length > LONGEST_UNFOLDED);
  const folded = long.length > 0 && element("details", {}, element("summary", {}, long.map(([name]) => name).join(", ")), long.map(field));
  return fields.length > 0 && element("div", { className: `ep-values ${title}`, key: title },
    (title !== "action" || !fields[0][0]) && element("span", { className: "muted" }, title),
    element("div", {}, fields.filter((one) => !long.includes(one)).map(field), folded));
}

function episodeImages({ images, step }) {
  return images.length > 0 && element("div", { className: "ep-images", key: "images" }, images.map(({ name, about, frames }) =>
    element("figure", {},
      element("div", {}, frames.map((src, index) => element("img", { src, alt: `${name || "Observation"} at step ${step}, frame ${index + 1}` }))),
      element("figcaption", { className: "muted" }, name ? `${name}: ${about}` : about))));
}

function episodeCall(found, call) {
  const [isStart, isRejected] = [call.position < 0, call.rejection != null];
  if (isStart && ![call.saw, call.info, call.images].some((part) => part.length)) return null;
  const raw = !isRejected && call.raw_reward != null && call.raw_reward !== call.reward;
  const row = element("li", { className: `ep-call ${isRejected ? "rejected" : ""}`, key: call.position },
    element("span", { className: "ep-step muted" }, isStart ? "start" : isRejected ? "–" : count(call.step)),
    element("div", { className: "ep-body" },
      element("div", { className: "ep-line" },
        call.agent != null && element("b", { className: "ep-role" }, call.agent), episodeValues("action", call.action),
        isRejected && chip("rejected", "bad"), call.terminated && endingChip("terminated"), call.truncated && endingChip("truncated")),
      isRejected && element("p", { className: "ep-rejection" }, call.rejection),
      call.turns?.map((turn, index) => (index ? talkTurn(turn) : talkBody(turn))),
      episodeImages(call), episodeValues("saw", call.saw), episodeValues("info", call.info)),
    element("span", { className: `ep-credit ${call.reward > 0 ? "good" : call.reward < 0 ? "bad" : ""}`, title: call.reward ?? "" },
      !isRejected && episodeSigned(call.reward), raw && element("span", { className: "muted" }, `raw ${episodeSigned(call.raw_reward)}`)));
  row.style.setProperty("--role", isStart ? GREY : episodeColor(found, call.agent));
  return row;
}

function episodeReturns(found) {
  const earning = found.roles.filter((role) => role.y.some((value) => value));
  if (!earning.length || found.calls < 2) return null;
  const traces = earning.map((role) => ({
    x: [0, ...role.x], y: [0, ...role.y], name: label(roleName(role)), mode: found.calls > 30 ? "lines" : "lines+markers", marker: { size: 4 },
    line: { color: episodeColor(found, role.agent), shape: found.calls > 200 ? "linear" : "hv" },
  }));
  const layout = { showlegend: traces.length > 1, xaxis: axis("step", wholeTicks([0, found.steps])), yaxis: axis("credit so far") };
  return card("Return", "", "", chart(220, traces, layout), queryOf(found.query));
}

function episodeRoles({ roles, declared_roles: declared }) {
  if (!roles.some((role) => role.agent != null)) return null;
  const isAll = roles.length === roles[0].roles;
  const idle = (isAll ? declared ?? [] : []).filter((agent) => !roles.some((role) => role.agent === agent));
  const columns = [ownColumn("role", "agent"), ownColumn("steps"), ownColumn("rejected"), exactColumn(roles, "credit")];
  return card("Roles", "", isAll ? "" : `The first ${roles.length} of ${count(roles[0].roles)}.`,
    table(columns, [...roles, ...idle.map((agent) => ({ agent, steps: 0, rejected: 0, credit: 0 }))], { id: "roles" }));
}

function episodeTimeline(found, first) {
  if (!found.calls && found.is_summed) return card("Timeline", "most", "The file gives only this episode's length and return, and none of its steps.");
  const end = Math.max(first, (found.rows.at(-1)?.position ?? -1) + 1);
  const bar = () => stretchBar("from", { first, end, total: found.calls, size: found.page_calls, noun: "Calls" });
  const hasMappings = found.rows.some((call) => !call.turns && call.saw.some(([name]) => name));
  const about = found.calls ? `Each call with its credit and what followed.${hasMappings ? " Of a mapping, only the keys that changed are shown." : ""}` : "No call was made yet.";
  return card("Timeline", "most", about, found.problem && note(found.problem), bar(),
    element("ol", { className: "ep-timeline" }, found.rows.map((call) => episodeCall(found, call))), isLive && bar());
}

const EPISODE_ENDINGS = {
  terminated: "it reached a terminal state", truncated: "it was cut off", unfinished: "it is running, or its writer stopped", unknown: "it finished, but nothing says how",
};

screens.episode = async ({ id, from }) => {
  const found = await ask("episode", { id, from });
  const neighbour = (other, text) => other && canAsk("episode", { id: other }) && link("episode", { id: other }, text);
  const facts = [["id", found.episode_id], ["seed", found.seed], ["started", found.started && `${found.started} UTC`], ...found.metadata.filter(([name, text]) => name !== "seed" || text !== String(found.seed))];
  const rejected = found.roles.reduce((sum, role) => sum + role.rejected, 0);
  const isRewarded = found.is_summed || found.roles.some((role) => role.credit != null);
  const title = `Episode ${found.position} of ${found.run}`;
  return {
    title,
    content: [
      headingBar(title, neighbour(found.earlier, "← Previous episode"), neighbour(found.later, "Next episode →")),
      muted(link("run", { id: `experiment:${found.experiment}` }, `All episodes of ${found.experiment}`)),
      found.retracted && note(`This episode is retracted${found.retraction_reason ? `: ${found.retraction_reason}` : "."}`),
      element("div", { className: "tiles" },
        tile("Joint reward", isRewarded ? figure(found.joint_reward) || "none" : "none", !isRewarded ? "no call has a reward" : found.joint_reward === found.total_reward ? "" : `${figure(found.total_reward)} in total`),
        tile("Steps", count(found.steps), rejected ? `and ${count(rejected)} rejected ${rejected === 1 ? "call" : "calls"}` : ""),
        tile("Ending", found.ending, EPISODE_ENDINGS[found.ending])),
      element("div", { className: "grid ep-columns" }, episodeTimeline(found, Number(from) || 0),
        element("div", { className: "ep-side" }, episodeReturns(found), episodeRoles(found),
          card("Details", "", "", fieldList(facts.filter(([, text]) => text != null).map(([name, text]) => [name, String(text)]))))),
    ],
  };
};
