// The screen of one rollout: its turns, beside its group or beside another rollout of that group.

const talkText = (text, kind = "") => element("div", { className: `ep-text ${kind}`, tabIndex: text.length > 600 || text.split("\n").length > 12 ? 0 : -1 }, text);

function talkCall(call) {
  return element("div", { className: "ep-tool" },
    element("div", { className: "ep-line" }, element("b", {}, element("code", {}, call.function_name ?? "unnamed tool")), element("span", { className: "muted" }, call.tool_call_id)),
    call.arguments.length > 0 && fieldList(call.arguments),
    call.result == null ? muted("No result is paired with this call.") : talkText(call.result || "(empty result)", "result"));
}

function talkBody(turn) {
  return [
    turn.reasoning && element("details", { className: "ep-thoughts" }, element("summary", { className: "muted" }, "Reasoning"), talkText(turn.reasoning)),
    turn.content && talkText(turn.content, turn.role === "tool" ? "result" : ""),
    turn.calls.map(talkCall),
    turn.more_calls > 0 && muted(`${count(turn.more_calls)} more calls are not shown.`),
  ];
}

function talkTurn(turn, index) {
  const kind = ["system", "user", "assistant", "tool"].includes(turn.role) ? turn.role : "";
  return element("div", { className: `ep-turn ${kind}`, key: `${turn.position} ${index}` },
    element("div", { className: "ep-line" }, element("b", { className: "ep-role" }, turn.role ?? "no role"),
      turn.tool_call_id && element("span", { className: "muted" }, `result of ${turn.tool_call_id}`)),
    talkBody(turn));
}

function talkCard(title, size, found, name, ...top) {
  const first = Number(route().view[name]) || 0;
  const bar = stretchBar(name, { first, end: first + found.page_turns, total: found.turn_count, size: found.page_turns, noun: "Turns" });
  return card(title, size, found.turn_count ? "" : "This rollout has no messages.", top, bar, found.turns.map(talkTurn));
}

function talkGroup(found, other) {
  const [{ total, mean } = { total: 0 }] = found.group;
  const rewards = found.group.map((member) => member.reward).filter(finite);
  const [low, high] = [Math.min(0, ...rewards), Math.max(0, ...rewards)];
  const rewardText = tellingFigures(rewards);
  const page = Number(route().view["group.page"]) || 0;
  function member({ uid, reward, left_out: leftOut, text }, index) {
    const [view, isOwn, isBeside] = [{ id: uid, run: found.run_id }, uid === found.uid, uid === other?.uid];
    const bar = element("span", {});
    bar.style.width = `${finite(reward) ? (100 * (reward - low)) / (high - low || 1) : 0}%`;
    const onclick = () => setView({ with: isBeside ? null : uid, "with.from": null });
    return element("li", { className: `${isOwn ? "chosen" : ""} ${leftOut ? "ep-retracted" : ""}`, key: `${uid} ${index}`, ariaCurrent: isOwn ? "true" : null },
      element("div", { className: "ep-line" }, isOwn ? element("code", {}, uid) : linkIfThere("conversation", view, element("code", {}, uid)),
        element("b", { title: reward ?? "" }, reward == null ? "no reward" : rewardText(reward))),
      element("div", { className: "ep-share" }, bar), leftOut && chip(leftOut, "bad"), element("p", { className: "muted" }, text),
      !isOwn && canAsk("conversation", view) && element("button", { onclick, ariaPressed: String(isBeside) }, isBeside ? "Close" : "Side by side"));
  }
  const turnTo = (to, text, disabled) => element("button", { disabled, onclick: () => setView({ "group.page": to || null }) }, text);
  const about = total === 1
    ? "It is alone in its group."
    : `The ${count(total)} rollouts that an export for DPO compares, highest reward first.${mean == null ? "" : ` Their mean is ${figure(mean)}.`}`;
  return card("Group", "", [about, found.session_id != null && " A step has the reward of its session."],
    element("ol", { className: "ep-group" }, found.group.map(member)),
    (total > LISTING_ROWS || page > 0) && (isLive
      ? element("div", { className: "bar" }, turnTo(page - 1, "Previous", page < 1), turnTo(page + 1, "Next", (page + 1) * LISTING_ROWS >= total))
      : muted(`The first ${LISTING_ROWS} are shown.`)));
}

function talkDetails(found) {
  const facts = [
    ["group", found.instance_id], ["session", found.session_id], ["step", found.step], ["weight version", found.weight_version], ["batch", found.batch],
    ["written", found.written_at && `${found.written_at} UTC`], ["source", found.source], ...found.extra,
  ];
  return card("Details", "", "", fieldList(facts.filter(([, text]) => text != null).map(([name, text]) => [name, String(text)])));
}

screens.conversation = async (view) => {
  const [found, other] = await Promise.all([
    ask("conversation", { id: view.id, run: view.run, twin: view.twin, from: view.from, page: view["group.page"] }),
    view.with && ask("conversation", { id: view.with, run: view.run, from: view["with.from"] }),
  ]);
  const summary = (one) => element("p", {}, element("code", {}, one.uid), " ", chip(`reward ${one.reward == null ? "none" : figure(one.reward)}`, "blue"),
    one.retracted && chip("retracted", "bad"));
  const side = [talkGroup(found, other), talkDetails(found)];
  return {
    title: `Conversation ${found.uid}`,
    content: [
      headingBar(`Conversation ${found.uid}`),
      muted(link("run", { id: found.run_id }, `All rollouts of ${found.run}`)),
      found.retracted && note(`This rollout is retracted${found.retraction_reason ? `: ${found.retraction_reason}` : "."}`),
      found.has_twin && note(["This run has this uid both as a number and as text. ",
        link("conversation", { id: found.uid, run: found.run_id, twin: view.twin ? null : 1 }, "Open the other")]),
      element("div", { className: "tiles" },
        tile("Reward", found.reward == null ? "none" : figure(found.reward), ""), tile("State", found.state, found.reason), tile("Turns", count(found.turn_count), "")),
      element("div", { className: "grid ep-columns" }, other
        ? [talkCard("Turns", "half", found, "from", summary(found)), talkCard("Beside it", "half", other, "with.from", summary(other)), side]
        : [talkCard("Turns", "most", found, "from"), element("div", { className: "ep-side" }, side)]),
    ],
  };
};
