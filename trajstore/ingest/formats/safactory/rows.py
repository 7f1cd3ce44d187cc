"""A row of SAfactory's `session_steps` as a rollout item, and whether it may be served.

The earlier writer marks the rows to train on with `is_trainable`. The later one leaves that at 0, and its server takes
the terminal row of each finished environment, which holds the whole conversation and the session's reward.
"""

from __future__ import annotations

import contextlib
from datetime import UTC, datetime
from enum import Enum
from typing import Any, NamedTuple

import msgspec

from trajstore.errors import InvalidValueError
from trajstore.record.rollouts import rollout_items

LATER_COLUMNS = ("record_id", "meta_json", "request")
_BOOKKEEPING = ("gateway_session_close", "episode_summary", "evaluation_summary")


class Verdict(Enum):
    """Whether a row may be served. The values describe rows in a message."""

    COMPLETES = "completing a session"
    STEP = "not completing a session"
    UNEVALUATED = "awaiting a reward"
    UNTRAINABLE = "with is_trainable = 0"
    NOT_TERMINAL = "not terminal"
    UNFINISHED = "of an environment that is not finished"
    NO_ANSWER = "holding no answer of the model"
    UNREADABLE = "unreadable"

    @property
    def is_trainable(self) -> bool:
        return self in (Verdict.COMPLETES, Verdict.STEP, Verdict.UNEVALUATED)


class Context(NamedTuple):
    """Whether a row's table has one of the `LATER_COLUMNS`, and what `job_environments` says of its session."""

    is_later_layout: bool
    finished: Any
    job_id: Any
    group_id: Any


def judged(row: dict[str, Any], context: Context) -> tuple[Verdict, dict[str, Any]]:
    """The verdict, and the cells that are to be read in place of the row's own."""
    if row.get("is_trainable", 1):
        if row.get("reward", 0) is None or row.get("step_reward", 0) is None:
            return Verdict.UNEVALUATED, {}
        return Verdict.COMPLETES if row.get("is_session_completed") else Verdict.STEP, {}
    # The later writer came before the later columns, and is then known by the event that it notes.
    if not (context.is_later_layout or '"gateway_inference"' in str(row.get("env_state"))):
        return Verdict.UNTRAINABLE, {}
    if not row.get("is_terminal"):
        return Verdict.NOT_TERMINAL, {}
    if not context.finished:
        return Verdict.UNFINISHED, {}
    if not _holds_answer(row):
        return Verdict.NO_ANSWER, {}
    cells = {  # The writer may have stored the step before it knew the job and the group.
        "job_id": context.job_id or row.get("job_id"),
        "group_id": context.group_id if row.get("group_id") in (None, "") else row["group_id"],
        "step_reward": row.get("reward", row.get("step_reward")),
        "is_session_completed": True,
    }
    return Verdict.UNEVALUATED if cells["step_reward"] is None else Verdict.COMPLETES, cells


def _holds_answer(row: dict[str, Any]) -> bool:
    """False for the rows that the later writer adds for a summary, a forced stop or a failed call of the model."""
    with contextlib.suppress(InvalidValueError):  # `item_of` reports it.
        state = _state(row)
        has_failed = (rollout_items.whole_number(state.get("status_code")) or 200) >= 400
        if has_failed or state.get("event_type") in _BOOKKEEPING or state.get("synthetic_stop"):
            return False
    return bool(row["response"]) or row["messages"] not in (None, "", "[]", "null")


class _Extra(msgspec.Struct):
    job_id: Any = None


class _Item(msgspec.Struct):
    extra_info: _Extra


_decode_item = msgspec.json.Decoder(_Item).decode


def job_of(item: str) -> str | None:
    """The job of the row that an item was made from."""
    try:
        job = _decode_item(item).extra_info.job_id
    except msgspec.DecodeError:  # The item has a NaN or half a surrogate pair, or the row was unreadable.
        job = rollout_items.parse(item)[0].get("extra_info", {}).get("job_id")
    return job_name(job)


def job_name(cell: Any) -> str | None:
    return None if cell is None else str(cell)


def item_of(row: dict[str, Any], uid: str) -> dict[str, Any]:
    if blobs := [name for name, cell in row.items() if type(cell) is bytes]:
        raise InvalidValueError(f"{blobs[0]} is binary")
    messages = _json(row, "messages") or []
    if type(messages) is not list:
        raise InvalidValueError("messages must be a list of objects")
    state = _state(row)
    group = row.get("group_id")
    extra = {
        "timestamp": _seconds(row.get("created_at")),
        "steps": row["step_id"],
        "step_pk": row["id"],
        "finish_reason": "length" if row.get("is_truncated") else "stop",
        "truncated": bool(row.get("is_truncated")),
        "is_terminal": bool(row.get("is_terminal")),
        "is_session_completed": bool(row.get("is_session_completed")),
        "session_id": row["session_id"],
        "env_id": row["session_id"],
        "cumulative_reward": row.get("reward"),
        **{name: row.get(name) for name in ("group_id", "job_id", "env_name", "llm_model")},
    }
    if (version := rollout_items.whole_number(state.get("weight_version"))) is not None:
        extra["weight_version"] = version
    return {
        "uid": uid,
        "instance_id": str(row["session_id"] if group in (None, "") else group),
        "messages": [*messages, _answer(row["response"])],
        "reward": row.get("step_reward", row.get("reward")) or 0.0,
        "extra_info": extra,
    }


def _state(row: dict[str, Any]) -> dict[str, Any]:
    state = _json(row, "meta_json") or _json(row, "env_state")
    return state if type(state) is dict else {}


def _json(row: dict[str, Any], name: str) -> Any:
    cell = row.get(name)
    try:
        return rollout_items.parse(cell)[0] if cell and type(cell) is str else cell
    except InvalidValueError as error:
        raise InvalidValueError(f"{name}: {error}") from None


def listed_answer(response: Any) -> dict[str, Any] | None:
    """The assistant's first message, if the response is a JSON list of messages. Further ones are other choices."""
    if type(response) is str and response.lstrip().startswith("["):
        with contextlib.suppress(InvalidValueError):
            listed = rollout_items.parse(response)[0]
            return next((entry for entry in listed if type(entry) is dict and entry.get("role") == "assistant"), None)
    return None


def _answer(response: Any) -> Any:
    """The assistant's turn, from text, a message, a list of them or a chat completion. Other JSON is text."""
    if listed := listed_answer(response):
        return listed
    if type(response) is str and response.lstrip().startswith("{"):
        with contextlib.suppress(InvalidValueError):
            match rollout_items.parse(response)[0]:
                case {"choices": [{"message": dict() as message}, *_]}:
                    return {"role": "assistant", **message}
                case {"role": "assistant"} as message:
                    return message
    return {"role": "assistant", "content": "" if response is None else str(response)}


def _seconds(created_at: Any) -> float:
    try:
        moment = datetime.fromisoformat(created_at)
    except (TypeError, ValueError):
        return float(created_at) if type(created_at) in (int, float) else 0.0
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
