"""Converts a finished command into the trial that `exec` stores, and a stored trial back into a line of output."""

from __future__ import annotations

import json
import re
import signal
from typing import Any, NamedTuple

from trajstore import values
from trajstore.cli.child import LONGEST_LINE, STOP_SIGNALS, Child
from trajstore.errors import InvalidValueError, TrajstoreError, reason
from trajstore.record.entry import Entry
from trajstore.text.literals import parse_json

_INTEGER = re.compile(r"[-+]?[0-9]{1,300}")
_NUMBER = re.compile(r"[-+]?(([0-9]++\.?[0-9]*+|\.[0-9]++)(e[-+]?[0-9]++)?|nan|inf|infinity)", re.IGNORECASE | re.ASCII)
_EXITED = re.compile(r"the command exited with status ([1-9][0-9]{0,2})")
_CANNOT_RUN, _NOT_FOUND = 126, 127
# These exit statuses are not caused by the job's configuration, even when a shell or `srun` passes them on.
_NOT_THE_JOBS_FAULT = {_CANNOT_RUN, _NOT_FOUND, *(128 + number for number in (*STOP_SIGNALS, signal.SIGKILL))}


class Outcome(NamedTuple):
    trial: dict[str, Any]  # The arguments of `append`.
    exit_status: int
    message: str | None = None  # Unlike the trial's error, this may quote the command and its output.


def not_started(program: str, error: OSError) -> Outcome:
    trial = {"status": "failed", "settled": False, "error": f"the command could not be started: {reason(error)}"}
    status = _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
    return Outcome(trial, status, f"error: cannot run {program!r}: {reason(error)}")


def outcome_of(child: Child) -> Outcome:
    result, problem = {}, None
    try:
        result = _parse(child.last_line)
    except TrajstoreError as error:
        problem = error
    failed = {"status": "failed", "settled": False, "elapsed_s": child.elapsed_s}
    if child.stopped_by is not None:
        why = f"the command was interrupted by {signal.Signals(child.stopped_by).name}"
        # The command may have printed a partial result and exited with 0. Store that result, but as a failed trial.
        trial = failed | (result if child.status == 0 else {}) | {"error": why}
        return Outcome(trial, child.status or 128 + child.stopped_by, f"error: {why}")
    if child.status != 0:
        why = f"the command exited with status {child.status}"
        trial = failed | {"error": why, "settled": child.status not in _NOT_THE_JOBS_FAULT}
        return Outcome(trial, child.status, f"error: {why}")
    if problem is not None:
        why = "the command's last line of output is not a number, or a JSON object with a number as its reward"
        return Outcome(failed | {"error": why}, 1, f"error: {why}: {problem}")
    trial = result | {"elapsed_s": child.elapsed_s, "settled": child.output_ended}
    if not child.output_ended:
        return Outcome(
            trial,
            0,
            "warning: the command left a process behind that may print more, so its result is stored but will not "
            "be reused. Wait for that process, or redirect its output",
        )
    return Outcome(trial, 0)


def _parse(line: bytes) -> dict[str, Any]:
    """Parse the command's result line.

    A bare number is also stored as the observation, so that a cache hit can print an integer as an integer.
    """
    if len(line) > LONGEST_LINE:
        raise InvalidValueError(f"it is longer than {LONGEST_LINE >> 20} MiB")
    try:
        text = line.decode().strip()
    except UnicodeDecodeError:
        raise InvalidValueError("it is not UTF-8") from None
    if _NUMBER.fullmatch(text):
        number = int(text) if _INTEGER.fullmatch(text) else float(text)
        return {"reward": float(number), "observation": number}
    if not text.startswith("{"):
        raise InvalidValueError(f"it is {text[:200]!r}" if text else "there was no output")
    metrics = values.plain(parse_json(text), "the result")
    reward = values.number(metrics.pop("reward", None) if type(metrics) is dict else None, "reward")
    if reward is None:
        raise InvalidValueError("it has no reward")
    return {"reward": reward, "observation": metrics}


def line_of(hit: Entry) -> str:
    """Format a stored result as the line that a command would print."""
    reward, observation = hit.reward, hit.observation
    if isinstance(observation, dict):
        metrics = {name: value for name, value in observation.items() if name != "reward"}
        # Re-encode with control and non-ASCII characters escaped, so that stored text cannot control a terminal.
        return json.dumps(values.from_json(values.to_json({"reward": reward, **metrics})))
    if type(observation) is int and observation.bit_length() < 1024 and float(observation) == reward:
        return str(observation)
    return "null" if reward is None else repr(reward)


def exit_status_of(hit: Entry) -> int:
    if hit.status == "ok":
        return 0
    match = _EXITED.fullmatch(hit.error or "")
    return int(match[1]) if match and int(match[1]) < 256 else 1
