"""The output of `show` for conversations: the list of a run's rollouts, or one conversation turn by turn."""

from __future__ import annotations

from typing import Any

from trajstore.cli.output import (
    Format,
    filled_columns,
    print_record,
    print_result,
    print_rows,
    rounded,
    tell,
    tell_rest,
)
from trajstore.engine import Engine
from trajstore.errors import NotFoundError
from trajstore.export.selection import ORDERS
from trajstore.export.text_formats import as_text, inert, strict_json
from trajstore.query.conversations import Rollout
from trajstore.query.database import sql_file
from trajstore.report import wording

_TURN = "position, role, content, reasoning, calls, tool_call_id"
_WIDEST_ANSWER = 60
_WIDEST_FIELD = 200


def show_run(engine: Engine, facts: dict[str, Any], limit: int | None, form: Format) -> None:
    run_id = facts["run_id"]
    if form is not Format.table:
        query = f"SELECT * EXCLUDE (item) FROM rollouts WHERE run_id = ? ORDER BY {ORDERS['rollouts']} LIMIT ?"
        return print_result(engine.sql(query, [run_id, limit]), form)
    (counts,) = engine.records(sql_file("rollout_counts"), [run_id])
    counts["states"] = ", ".join(f"{count:,} {state}" for state, count in (counts["states"] or {}).items()) or None
    record = {name: facts[name] for name in ("run", "run_id", "kind", "source", "started_at", "experiment", "note")}
    record |= {"tags": None if facts["tags"] == "{}" else facts["tags"], "retracted": facts["retracted"] or None}
    print_record(record | {name.replace("_", " "): rounded(value) for name, value in counts.items()}, form)
    rows = engine.records(sql_file("rollout_list"), {"run_id": run_id, "most": limit})
    for row in rows:
        row["answer"] = wording.shortened(" ".join(row["answer"].split()), _WIDEST_ANSWER)
        row["group"] = row["group"] and wording.shortened(row["group"], _WIDEST_ANSWER)
    if rows:
        columns = filled_columns(rows)
        print()
        print_rows(columns, [[rounded(row[name]) for name in columns] for row in rows], form)
    tell_rest(limit, counts["rollouts"], "rollout")
    if rows:
        tell("`trajstore show UID` prints a conversation; the start of a uid is enough")


def show_rollout(engine: Engine, found: list[Rollout], limit: int | None, form: Format) -> None:
    for number, rollout in enumerate(found):
        key = {"run_id": rollout.run_id, "key": rollout.key}
        (facts,) = engine.records(sql_file("rollout_facts"), key, decoded=True)
        item = facts.pop("item")
        item = item if type(item) is dict else {}
        if form in (Format.json, Format.jsonl):
            print_record(facts | {name: value for name, value in item.items() if name not in facts}, form)
            continue
        if form is Format.table:
            print(end="\n" if number else "")
            print_record(_for_reading(facts, item), form)
        query = f"SELECT {_TURN} FROM internal.rollout_turns WHERE run_id = $run_id AND key = $key ORDER BY position"
        _print_turns(engine.records(query, key), limit, form)


def _for_reading(facts: dict[str, Any], item: dict[str, Any]) -> dict[str, Any]:
    record = {"group" if name == "instance_id" else name: value for name, value in facts.items()}
    reason = record.pop("retraction_reason")
    record["retracted"] = ("yes" if reason is None else f"yes: {reason}") if facts["retracted"] else None
    record["group"] = None if record["group"] is None else strict_json(record["group"])
    record["reward"] = "none" if facts["reward"] is None else facts["reward"]
    extra = item.get("extra_info")
    for name, value in extra.items() if type(extra) is dict else ():
        if name not in (*record, "messages", "prompt") and value not in (None, {}, []):
            record[inert(name)] = wording.shortened(as_text(value), _WIDEST_FIELD)
    return record


def show_episode(engine: Engine, episode_id: str, limit: int | None, form: Format) -> None:
    query = f"SELECT {_TURN} FROM internal.agent_turns WHERE uid = ? ORDER BY position"
    if not (turns := engine.records(query, [episode_id])):
        raise NotFoundError(f"the episode {episode_id} has no messages; without --messages, its steps are shown")
    if form is Format.table:
        columns = "episode_id, run, total_reward, nullif(retracted, false) AS retracted"
        print_record(engine.records(f"SELECT {columns} FROM episodes WHERE episode_id = ?", [episode_id])[0], form)
    _print_turns(turns, limit, form)


def _print_turns(turns: list[dict[str, Any]], limit: int | None, form: Format) -> None:
    """The text is indented, so that it cannot pass for the heading of another turn."""
    if form is not Format.table:
        return print_rows(_TURN.split(", "), [list(turn.values()) for turn in turns[:limit]], form)
    for turn in turns[:limit]:
        answers = f", result of {turn['tool_call_id']}" if turn["tool_call_id"] else ""
        print("\n" + inert(f"[{turn['position']}] {turn['role'] or 'no role'}{answers}"))
        for label, text in (("thinks: ", turn["reasoning"]), ("", turn["content"]), ("calls: ", turn["calls"])):
            lines = text.replace("\r\n", "\n").split("\n") if text else []
            for number, line in enumerate(lines):
                print(f"    {' ' * len(label) if number else label}{inert(line.expandtabs(4))}".rstrip())
    tell_rest(len(turns[:limit]), len(turns), "turn")
