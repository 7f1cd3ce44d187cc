"""The output of `show` for episodes: the list of a run's episodes, or one episode as a timeline."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from trajstore import values
from trajstore.cli.output import Format, print_record, print_result, print_rows, rounded, tell, tell_rest
from trajstore.engine import Engine
from trajstore.export.text_formats import inert
from trajstore.query.database import sql_file
from trajstore.query.episodes import changes
from trajstore.report import wording

_WIDEST = 100


def show_run(engine: Engine, facts: dict[str, Any], limit: int | None, form: Format) -> None:
    key = [facts["run_id"]]
    if form is not Format.table:
        print_result(engine.sql("FROM episodes WHERE run_id = ? ORDER BY position LIMIT ?", [*key, limit]), form)
    else:
        ((count,),) = engine.rows("SELECT count(*) FROM episodes WHERE run_id = ?", key)
        print_record(
            {name: facts[name] for name in ("run", "run_id", "source", "started_at")} | {"episodes": count}, form
        )
        columns = ["position", "episode_id", "seed", "steps", "total_reward", "joint_reward", "ending"]
        episodes = engine.records(sql_file("episode_list").format("run_id"), [*key, limit])
        if any(episode["retracted"] for episode in episodes):
            columns.append("retracted")
            episodes = [episode | {"retracted": bool(episode["retracted"])} for episode in episodes]
        print()
        print_rows(columns, [[rounded(episode[name]) for name in columns] for episode in episodes], form)
        tell_rest(limit, count, "episode")
        tell("`trajstore show EPISODE_ID` prints one as a timeline")


def show_episode(engine: Engine, episode_id: str, limit: int | None, form: Format) -> None:
    calls = "FROM steps WHERE episode_id = ? ORDER BY position LIMIT ?"
    if form is not Format.table:
        print_result(engine.sql(calls, [episode_id, limit]), form)
        return
    (facts,) = engine.records(sql_file("episode_list").format("episode_id"), [episode_id, 1])
    del facts["position"]
    facts |= {name: _brief(facts[name]) or None for name in ("metadata", "first_observation")}
    print_record({name: rounded(value) for name, value in facts.items()}, form)
    steps = engine.records(f"SELECT *, count(*) OVER () AS total {calls}", [episode_id, limit])
    print()
    for line in _timeline(steps):
        print(inert(line.rstrip()))
    columns = ["agent", "steps", "rejected_calls", "raw_return", "credited_return"]
    returns = engine.rows(
        f"SELECT {', '.join(columns)} FROM agent_returns WHERE episode_id = ? AND agent IS NOT NULL ORDER BY agent",
        [episode_id],
    )
    if returns:
        print()
        print_rows(columns, [list(map(rounded, row)) for row in returns], form)
    tell_rest(limit, steps[0]["total"] if steps else 0, "call")


def _timeline(steps: list[dict[str, Any]]) -> Iterator[str]:
    """Yield a line for each call, followed by its results. A dict observation shows only the keys that changed."""
    width = max((len(step["agent"] or "") for step in steps), default=0)
    for step, seen in zip(steps, changes(step["observation"] for step in steps), strict=True):
        number, credit = ("-", "") if step["rejected"] else (step["step"], _signed(step["reward"]))
        notes = [name for name in ("terminated", "truncated") if step[name]]
        if step["raw_reward"] is not None and not step["rejected"] and _signed(step["raw_reward"]) != credit:
            notes.insert(0, f"raw {_signed(step['raw_reward'])}")
        head = f"{number:>4}  {step['agent'] or '':<{width}}  {credit:>9}  "
        yield head + _brief(step["action"]) + (f"  [{', '.join(notes)}]" if notes else "")
        rejection = wording.shortened(step["rejection"] or "", _WIDEST)
        details = {"rejected": rejection, "saw": _describe(seen), "info": _brief(step["info"])}
        yield from (f"{' ' * len(head)}  {label}: {text}" for label, text in details.items() if text)


def _brief(text: str | None) -> str:
    return _describe(values.from_json(text or "null"))


def _describe(value: Any) -> str:
    if isinstance(value, dict) and value:
        flat_first = dict(sorted(value.items(), key=lambda item: isinstance(item[1], dict | list)))
        return wording.shortened(wording.settings(flat_first), _WIDEST)
    if isinstance(value, list):
        value = list(map(rounded, value[:_WIDEST]))
    return "" if value is None or value == {} else wording.shortened(wording.setting(value), _WIDEST)


def _signed(reward: float | None) -> str:
    return "" if reward is None else ("+" if reward > 0 else "") + wording.number(reward)
