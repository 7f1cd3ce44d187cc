"""What a trainer asks for in its requests. An `InvalidValueError` names the field that is wrong."""

from __future__ import annotations

from typing import Any, NamedTuple

from trajstore import values
from trajstore.errors import InvalidValueError
from trajstore.record.rollouts.rollout_items import whole_number

_RECORDED = ("num_repeat_per_sample", "num_process", "num_epoch", "task_type", "max_tokens", "restart_training")
_RECORDED_SAMPLING = ("max_tokens", "temperature", "top_p", "top_k")


class Start(NamedTuple):
    group_size: int | None
    restart: bool
    recorded: str  # The JSON to store. Only known fields are kept, as URLs and unknown fields may hold secrets.


def start(request: dict[str, Any]) -> Start:
    given = request.get("num_repeat_per_sample")
    size = whole_number(given)
    if given is not None and (size is None or size < 1):
        raise InvalidValueError("num_repeat_per_sample must be a whole number of at least 1")
    shown = {name: request[name] for name in _RECORDED if name in request}
    if type(sampling := request.get("sampling_params")) is dict:
        shown["sampling_params"] = {name: sampling[name] for name in _RECORDED_SAMPLING if name in sampling}
    if (job := _job(request)) is not None:
        shown["job_session"] = job
    return Start(size, str(request.get("restart_training")).lower() in ("true", "1"), values.to_json(shown))


def _job(request: dict[str, Any]) -> str | None:
    for name in ("job_session", "job_id"):
        if (job := request.get(name)) not in (None, ""):
            if type(job) not in (str, int):
                raise InvalidValueError(f"{name} must be text")
            return values.storable(str(job))
    return None


def job_of(recorded: str | None) -> str | None:
    """The job that a stored start request names."""
    job: str | None = values.from_json(recorded or "{}").get("job_session")
    return job


def max_groups(request: dict[str, Any]) -> int | None:
    most = whole_number(request.get("max_groups"))
    if most is None and request.get("max_groups") is not None:
        raise InvalidValueError("max_groups must be a whole number")
    return most if most and most > 0 else None
