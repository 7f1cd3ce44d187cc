"""An output format of the model's logger that adds each number to the run's curves."""

from __future__ import annotations

import warnings
import weakref
from typing import Any

from stable_baselines3.common.logger import KVWriter

from trajstore.errors import InvalidTypeError
from trajstore.record.curves import one_number
from trajstore.store import Store


class LoggedValues(KVWriter):  # type: ignore[misc]
    """It serves one call of `learn`, and the dumps that follow it at its last step.

    Nothing tells a callback that `learn` has raised, so this may be left in a logger that is used again. It knows its
    own call by the model's `start_time`.
    """

    def __init__(self, store: Store, run: str, model: Any, offset: int) -> None:
        self._store, self._run, self._offset = store, run, offset
        self._model, self._start_time = weakref.ref(model), model.start_time
        self._finished = self._closed = False
        self._step = -1
        self._at_step: set[str] = set()  # The names that have a point at that step.
        self._undumped: dict[str, Any] = {}
        self._refused: set[str] = set()
        self._logger = model.logger
        self._logger.output_formats = [
            *(other for other in self._logger.output_formats if not self._replaces(other)),
            self,
        ]

    def _replaces(self, other: Any) -> bool:
        return isinstance(other, LoggedValues) and (
            other._start_time != self._start_time or (other._store.path, other._run) == (self._store.path, self._run)
        )

    def write(self, key_values: dict[str, Any], key_excluded: dict[str, Any], step: int = 0) -> None:
        model = self._model()
        if model is None or model.start_time != self._start_time:
            return
        if self._finished and step not in (0, model.num_timesteps):
            self.close()  # The logger has passed to another model.
        if not self._closed:
            kept, self._undumped = self._undumped, {}
            new = {name: value for name, value in key_values.items() if name not in kept or kept[name] is not value}
            self._log(new, model.num_timesteps)

    def finish(self) -> None:
        """Record what was logged after the last dump, such as the last update's losses, and leave it in the logger.

        An on-policy algorithm dumps an update's values one rollout late, so the last step already has those of the
        update before. A name that has a point there gets this one a step later.
        """
        model, self._finished = self._model(), True
        if model is not None:
            self._undumped, step = dict(self._logger.name_to_value), model.num_timesteps
            taken = set(self._at_step) if step == self._step else set()
            self._log({name: value for name, value in self._undumped.items() if name not in taken}, step)
            self._log({name: value for name, value in self._undumped.items() if name in taken}, step + 1)

    def _log(self, logged: dict[str, Any], step: int) -> None:
        numbers = {}
        for name, value in logged.items():
            try:
                if value is not None:
                    numbers[name] = one_number(value, name)
            except InvalidTypeError:
                if name not in self._refused:
                    self._refused.add(name)
                    warnings.warn(f"the logged value {name!r} is not recorded, as it is not one number", stacklevel=2)
        if numbers:
            self._store.log(self._run, numbers, self._offset + step)
            self._at_step = {*numbers, *(self._at_step if step == self._step else ())}
            self._step = step

    def close(self) -> None:
        self._closed = True
