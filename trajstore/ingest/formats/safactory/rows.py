"""A row of SAfactory's `session_steps` as a rollout item."""

from __future__ import annotations

import contextlib
from datetime import UTC, datetime
from typing import Any

from trajstore.errors import InvalidValueError
from trajstore.record.rollouts import rollout_items


def item_of(row: dict[str, Any], uid: str) -> dict[str, Any]:
    if blobs := [name for name, cell in row.items() if type(cell) is bytes]:
        raise InvalidValueError(f"{blobs[0]} is binary")
    messages = _json(row, "messages") or []
    if type(messages) is not list:
        raise InvalidValueError("messages must be a list of objects")
    state = _json(row, "meta_json") or _json(row, "env_state")
    state = state if type(state) is dict else {}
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


def _json(row: dict[str, Any], name: str) -> Any:
    cell = row.get(name)
    try:
        return rollout_items.parse(cell)[0] if cell and type(cell) is str else cell
    except InvalidValueError as error:
        raise InvalidValueError(f"{name}: {error}") from None


def _answer(response: Any) -> Any:
    """The assistant's turn, from plain text, a message or a whole chat completion. Other JSON is the model's text."""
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
