"""Logging values over the course of a training. They are buffered like env steps."""

from __future__ import annotations

import operator
import time
from collections.abc import Mapping
from typing import Any

from trajstore import identity, values
from trajstore.engine import Engine
from trajstore.errors import InvalidTypeError, InvalidValueError
from trajstore.events import Event, Logged, RunOpened
from trajstore.log.step_buffer import Counter
from trajstore.query.cache.stored_trials import spelled
from trajstore.record.trial_values import label

_VALUE_BYTES = 80


class Curves:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._opened: dict[str, tuple[str, int]] = {}  # By name: the run's id, and the writer that has opened it.
        # By run id: the step after the highest that is known, and whether the store has been asked for its highest.
        self._next_steps: dict[str, Counter] = {}
        self._names: set[str] = set()  # The value names that have already been validated.

    def log(self, run: str, measured: Mapping[str, Any], step: Any) -> None:
        if type(measured) is not dict and not isinstance(measured, Mapping):
            raise InvalidTypeError(f"the values must be a mapping of names to numbers, got {type(measured).__name__}")
        numbers: dict[str, float] = {}
        if self._collect(numbers, measured, "") > len(numbers):
            raise InvalidValueError("two values have the same name, as {'a/b': 1} and {'a': {'b': 2}} have")
        run_id, writer = self._opened.get(run, ("", 0)) if type(run) is str else ("", 0)
        opening: list[Event] = []
        if writer != self._engine.presence.id:
            name, heartbeat = label(run, "the run's name"), self._engine.presence.begin()
            run_id, writer = identity.named_run_id(name), heartbeat.writer
            facts: dict[str, Any] = {"run_id": run_id, "run": name, "scope": f"run:{run_id}", "writer": writer}
            opening = [heartbeat, RunOpened(time_ns=heartbeat.time_ns, kind="curve", **facts)]
        given = None if step is None else checked_step(step)
        counter = self._next_steps.get(run_id) or self._next_steps.setdefault(run_id, Counter((0, False)))
        while True:  # It repeats only if a signal handler or another thread has logged to the run meanwhile.
            before = following, has_asked = counter.value
            if given is None and not has_asked:
                following, has_asked = max(following, self._stored_next_step(run_id)), True
            step = following if given is None else given
            items = (*opening, Logged(run_id, step, time.time_ns(), numbers))
            after = following if step < following else step + 1, has_asked
            if self._engine.steps.add(items, _VALUE_BYTES * len(numbers), counter, before, after):
                break
        self._opened[run] = run_id, writer

    def _collect(self, numbers: dict[str, float], measured: Mapping[str, Any], prefix: str) -> int:
        """Add the values to `numbers` and count them. Nested ones get names such as train/loss, and None is skipped."""
        count = len(measured)
        for name, value in measured.items():
            if name not in self._names:
                self._names.add(name := label(name, "a value's name"))
            if type(value) is float:
                numbers[prefix + name] = value
            elif hasattr(value, "items") and isinstance(value, Mapping) and prefix.count("/") < values.MAX_DEPTH:
                count += self._collect(numbers, value, f"{prefix}{name}/") - 1
            elif value is None:
                count -= 1
            else:
                numbers[prefix + name] = one_number(value, prefix + name)
        return count

    def _stored_next_step(self, run_id: str) -> int:
        query = f"SELECT coalesce(max(step) + 1, 0) FROM internal.logged_values WHERE run_id = {spelled(run_id)}"
        return int(self._engine.rows(query)[0][0])


def one_number(value: Any, name: str) -> float:
    """Convert a value to a float. NumPy, torch and JAX scalars, and their arrays of one element, all have `item`."""
    try:
        scalar = value.item() if hasattr(value, "item") else value
        if not isinstance(scalar, str | bytes):
            return float(scalar)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        pass
    shape = f" of shape {tuple(value.shape)}" if getattr(value, "shape", None) else ""
    raise InvalidTypeError(f"{name} must be one number, got {type(value).__name__}{shape}")


def checked_step(step: Any) -> int:
    try:
        number = int(step) if isinstance(step, float) and step.is_integer() else operator.index(step)
    except TypeError:
        raise InvalidTypeError(f"step must be a whole number, got {step!r}") from None
    if not 0 <= number < 2**63 - 1:
        raise InvalidValueError(f"step must be from 0 to 2**63 - 2, got {number}")
    return number
