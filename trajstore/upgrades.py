"""Events of earlier versions, brought up to date as they are read. The log itself is never changed."""

from __future__ import annotations

import re
from typing import Any

import msgspec
from msgspec.structs import replace

from trajstore import credentials, events

_CLOUDAI_SCOPE = re.compile(r".+@.+:[0-9a-f]{20}")
# The traits of the formats that existed before events carried them.
_TRAITS = {
    "cloudai-csv": "jobs",
    "cloudai-jsonl": "jobs preferred",
    "ray-csv": "one-trial over-time",
    "ray-jsonl": "one-trial over-time preferred",
    "reset-observation": "supplement",
    "sb3-progress": "over-time",
    "step-log": "preferred",
}
# For those of them whose runs are pooled, what to take off the end of a file's path to get its experiment.
_WITHIN_EXPERIMENT = {
    "ray-csv": r"/[^/]*/progress\.csv",
    "ray-jsonl": r"/[^/]*/result\.json",
    "sb3-monitor": r"/(\d+\.((0|[1-9]\d*)\.)*)?monitor\.csv",
    "sb3-progress": r"/progress\.(csv|json)",
}
_ENV_ID = re.compile(rb'"env_id":("(?:[^"\\]|\\.)*")')


def upgraded(event: Any) -> Any:
    """The event with its format's traits, without credentials, and without a scope that was too wide to trust."""
    kind = type(event)
    if kind is events.TrialRecorded:
        if event.error is not None:
            event = replace(event, error=credentials.mask_text(event.error))
        return _masked(_rescoped(event), "action", "env_params", "extra")
    if kind is events.LinesRead:
        if event.traits is None:
            event = replace(event, traits=_TRAITS.get(event.format, ""), experiment=_experiment(event))
            event = replace(event, setting=_setting(event))
        if event.kind == "trials" and not event.rows.masked:
            event = replace(event, rows=credentials.mask_rows(event.rows))
    if kind is events.SourceDescribed:
        return _masked(event, "settings", "bad_lines")
    if kind is events.RowAnnotated:
        return _masked(event, "env_params", "extra")
    if kind is events.RunConfigured:
        return _masked(event, "space", "tags")
    return event


def _experiment(event: events.LinesRead) -> str | None:
    ending = _WITHIN_EXPERIMENT.get(event.format)
    found = re.search(rf"{ending}(\.gz)?\Z", event.path) if ending else None
    return event.path[: found.start()] if found else None


def _setting(event: events.LinesRead) -> str | None:
    """Each episode of a monitor file has the file's env_id."""
    found = _ENV_ID.search(event.rows.extra) if event.kind == "episodes" else None
    env_id = msgspec.json.decode(found[1], type=str) if found else None
    return None if env_id == "None" else env_id


def _rescoped(trial: events.TrialRecorded) -> events.TrialRecorded:
    """The CloudAI launcher once left the job's partition, nodes and variables out of the scope.

    Only it gives a trial a node count, and it now gives a path too. Ingesting the folder completes such a trial.
    """
    if trial.nodes is not None and trial.path is None and _CLOUDAI_SCOPE.fullmatch(trial.scope):
        return replace(trial, scope=f"run:{trial.run_id}", outdated=True)
    return trial


def _masked(event: Any, *fields: str) -> Any:
    changes: dict[str, Any] = {
        name: masked
        for name in fields
        if (text := getattr(event, name)) is not None and (masked := credentials.mask_json(text)) is not text
    }
    if changes and getattr(event, "exact", None) is not None:
        changes["exact"] = credentials.mask_packed(event.exact)
    return replace(event, **changes) if changes else event
