"""Records with OpenAI-style `messages`. slime's items are such records, with a uid, a group and a reward."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from trajstore import values
from trajstore.errors import InvalidValueError
from trajstore.ingest.formats import registry
from trajstore.ingest.formats.dumps import turns
from trajstore.ingest.formats.dumps.common import first_rows, is_wanted_as_table
from trajstore.ingest.formats.protocol import File, Format, Run
from trajstore.ingest.formats.shared.rollout_rows import Rollout, RolloutParser, Row, reward_of
from trajstore.ingest.formats.shared.trial_rows import whole_number
from trajstore.ingest.sources import Source
from trajstore.record.rollouts import rollout_items
from trajstore.text.literals import parse_json

_ITEM = {"uid", "instance_id", "messages", "reward", "extra_info"}
_GROUPS = ("group", "group_id", "prompt_id")
_LOOSE: dict[str, tuple[type, ...]] = {"score": (int, float, bool)} | dict.fromkeys(_GROUPS, (int, str, float))
_ANSWERS = ("response", "completion")


class Chats(Format):
    name = "chat"
    suffixes = (".jsonl", ".json", ".ndjson")
    priority = 96

    def runs(self, file: File) -> list[Run] | None:
        source, rows = _chat_rows(file)
        return [run_of(source, rows)] if rows and not is_wanted_as_table(file) else None

    def is_found_in_folder(self, file: File) -> bool:
        """Prompts without answers are the input of a job, and no result."""
        rows = [] if registry.job_folders().search(str(file.path)) else _chat_rows(file)[1]
        has_answer = any(turn.get("role") == "assistant" for row in rows for turn in _messages(row))
        return has_answer and not is_wanted_as_table(file)


def _chat_rows(file: File) -> tuple[Source, list[Row]]:
    """The source of the lines, and the first conversations. A JSON document over several lines is one of them."""
    if b'"messages"' in file.start and file.head[0].strip() == b"{":
        with suppress(InvalidValueError):
            if rows := chats_among([values.plain(parse_json(file.text()))]):
                return file.source._replace(text=values.JsonWriter().write(rows[0]) + b"\n"), rows
        return file.source, []
    return file.source, chats_among(first_rows(file, "messages"))


def chats_among(rows: Iterable[Row]) -> list[Row]:
    found = []
    for row in rows:
        with suppress(InvalidValueError):
            _messages(row)
            found.append(row)
    return found


def run_of(source: Source, first: list[Row]) -> Run:
    parser = _ChatParser()
    parser.format = "slime" if first[0].keys() >= _ITEM else "chat"
    return Run(source, parser)


class _ChatParser(RolloutParser):
    def rollout(self, row: Row, text: str | None) -> Rollout:
        messages = _messages(row)
        # Data sets use the less telling names for other things too, so those count only with a fitting value.
        fitting = {
            name: row[name] for name, kinds in _LOOSE.items() if type(row.get(name)) in kinds and row[name] != ""
        }
        reward_key = _first_of(row, ("reward",)) or _first_of(fitting, ("score",))
        group_key = _first_of(row, ("instance_id",)) or _first_of(fitting, _GROUPS)
        reward = reward_of(row[reward_key], reward_key) if reward_key else None
        extra = row.get("extra_info")
        item = row | {"messages": messages, "reward": reward}
        if type(extra) is not dict:
            used = ("uid", "messages", "step", reward_key, group_key)
            item["extra_info"] = {name: value for name, value in row.items() if name not in used and value is not None}
        if row.get("uid") is not None:
            rollout_items.identifier(row["uid"], "uid")
        if row.get("step") is not None:
            item["step"] = whole_number(row["step"], "step")
        if group_key:
            item["instance_id"] = rollout_items.identifier(_unfloated(row[group_key]), group_key)
            is_item = row.keys() >= _ITEM and row["uid"] is not None and item == row
            return Rollout(item, text=text if is_item else None)
        asked = max((index for index, turn in enumerate(messages) if turn["role"] == "user"), default=None)
        return Rollout(item, None if reward is None or asked is None else [messages[: asked + 1], row.get("tools")])


def _first_of(row: Row, names: tuple[str, ...]) -> str | None:
    return next((name for name in names if row.get(name) is not None), None)


def _unfloated(value: Any) -> Any:
    """pandas turns a column of whole numbers into floats if one is missing."""
    return int(value) if type(value) is float and value.is_integer() else value


def _messages(row: Row) -> list[Row]:
    """The chat. A log of requests has the last answer beside it."""
    if "messages" not in row:
        raise InvalidValueError("the record has no 'messages'")
    given = row["messages"]
    if type(given) is str and given.startswith("["):
        given, is_strict = rollout_items.parse(given)
        if not is_strict:
            raise InvalidValueError("messages is text that is not strict JSON")
    messages = rollout_items.checked_chat(given)
    if messages[-1]["role"] == "assistant":
        return messages
    answer = row[name] if (name := _first_of(row, _ANSWERS)) else row
    match answer:
        case str():
            return [*messages, turns.turn("assistant", answer)]
        case {"choices": [{"message": {"role": "assistant"} as turn}]} | ({"role": "assistant"} as turn) if (
            turn is not row
        ):
            return [*messages, turn]
    return messages
