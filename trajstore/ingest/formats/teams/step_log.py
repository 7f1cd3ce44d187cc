"""A team environment's step log: one JSON object per call, rejected ones included."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from trajstore import values
from trajstore.errors import InvalidValueError
from trajstore.events import Rows, Trait
from trajstore.ingest.formats.protocol import File, Format, Parser, Run
from trajstore.ingest.formats.shared.step_rows import Call, Record, build_rows, flag
from trajstore.ingest.formats.shared.trial_rows import number, whole_number, wrong
from trajstore.ingest.sources import of_episode
from trajstore.record.outcome import was_cut_off
from trajstore.text import lines as text
from trajstore.text.literals import is_json, parse_json

_REWARDS = ("raw_reward", "credited_reward")


class StepLog(Format):
    name = "step-log"
    priority = 60

    def runs(self, file: File) -> list[Run] | None:
        return [Run(of_episode(file.source), _StepLogParser())] if _is_step_log(file.head) else None

    def is_found_in_folder(self, file: File) -> bool:
        return _resembles(file.start) and _is_step_log(file.head)


class _StepLogParser(Parser):
    format = "step-log"
    kind = "steps"
    traits = (Trait.PREFERRED,)

    def parse(self, lines: list[bytes]) -> Rows:
        return build_rows(lines, _record)


def _fields(line: bytes) -> dict[str, Any]:
    fields = parse_json(text.decode(line))
    if not isinstance(fields, dict):
        raise InvalidValueError(f"expected a JSON object, found {text.printable(line[:40])!r}")
    for name in ("role", "action", "step"):
        if name not in fields:
            raise InvalidValueError(f"the record has no {name!r}")
    if fields.keys().isdisjoint(_REWARDS):
        raise InvalidValueError("the record has neither 'raw_reward' nor 'credited_reward'")
    return fields


def _record(line: bytes) -> Record:
    fields = values.plain(_fields(line), "the record")
    role, index, info = fields.pop("role"), fields.pop("call", None), fields.pop("info", None)
    if not isinstance(role, str):
        raise wrong("role", "a name", role)
    call = Call(
        step=whole_number(fields.pop("step"), "step"),
        call=None if index is None else whole_number(index, "call"),
        agent=role,
        action=fields.pop("action"),
        observation=fields.pop("observation", None),
        reward=number(fields.pop("raw_reward", None), "raw_reward"),
        credited=number(fields.pop("credited_reward", None), "credited_reward"),
    )
    done, terminated, truncated = (flag(fields.pop(name, None), name) for name in ("done", "terminated", "truncated"))
    error = fields.pop("error", None)
    if error and call.observation is None and not call.reward:
        call.rejection = error if isinstance(error, str) else values.to_json(error)
    else:
        fields |= {"error": error} if error else {}  # The environment answered, so the call reached it.
        call.ends = done or terminated or truncated
        call.truncated = truncated or (done and not terminated and was_cut_off(info))
        call.terminated = terminated or (done and not call.truncated)
    if fields:
        info = (info if isinstance(info, dict) else {} if info is None else {"info": info}) | {"_extra": fields}
    call.info = info
    return call.record()


def _resembles(head: bytes) -> bool:
    return b'"action"' in head and (b'"raw_reward"' in head or b'"credited_reward"' in head)


def _is_step_log(head: list[bytes]) -> bool:
    for line in filter(_resembles, head):
        with suppress(InvalidValueError):
            _fields(line)
            return True
    # A first line that is still being written must not be taken for a trial.
    return len(head) == 1 and head[0].startswith(b'{"call"') and not is_json(head[0])
