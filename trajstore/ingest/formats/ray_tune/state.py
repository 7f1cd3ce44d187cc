"""experiment_state-<date>.json, in which Ray saves the experiment's metric and the status of each trial."""

from __future__ import annotations

import json
import re
from functools import cached_property
from pathlib import Path
from typing import Any

from trajstore.errors import InvalidValueError
from trajstore.ingest.formats.ray_tune.failures import end_of
from trajstore.ingest.formats.ray_tune.results import ITERATION
from trajstore.ingest.formats.shared.tables import Row
from trajstore.text import lines

NAME = re.compile(r"experiment_state.*\.json")
_SETTING = re.compile(rb'"_(metric|mode)":\s*("(?:[^"\\]|\\.)*")')
_DIRECTIONS = {"min": "minimize", "max": "maximize"}
_DAMAGE = (OSError, InvalidValueError, ValueError, LookupError, TypeError, AttributeError, RecursionError)


class State:
    """The file can be huge, so only its end is read until a trial's status is needed.

    Ray keeps the mode in its pickles, so there is seldom a `direction`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            end = end_of(path)
            settings = {name: json.loads(value) for name, value in _SETTING.findall(end)}
        except _DAMAGE:
            end, settings = b"", {}
        self.is_readable = b'"runner_data"' in end and end.rstrip().endswith(b"}")
        self.metric: str | None = settings.get(b"metric")
        self.direction = _DIRECTIONS.get(settings.get(b"mode", ""))

    def status_after(self, last: Row) -> str | None:
        """The trial's status, such as ERROR or TERMINATED, if the file was saved after this result and no later one."""
        return self._statuses.get(_moment(last.get("trial_id"), last))

    @cached_property
    def _statuses(self) -> dict[str, str]:
        try:
            saved = json.loads(lines.read_document(self.path))
            trials = map(_trial, saved.get("trial_data") or saved["checkpoints"])
            return {_moment(trial["trial_id"], trial["last_result"]): trial["status"] for trial in trials}
        except _DAMAGE:
            return {}  # The trial's own files then decide.


def _trial(entry: Any) -> Row:
    """Depending on Ray's version, an entry is an object, its JSON text, or two such texts."""
    trial: Row = {}
    for part in entry if isinstance(entry, list) else [entry]:
        trial |= json.loads(part) if isinstance(part, str) else part
    return {"last_result": trial.get("_last_result", {})} | trial


def _moment(trial_id: object, result: Row) -> str:
    return repr((trial_id, result.get(ITERATION), result.get("timestamp")))
