"""Optuna's distributions for stored actions.

Optuna can resume a study only with the same kind of distribution, the same `log` and the same choices in the same
order. So a parameter gets the distribution that Optuna gave it, or else its known candidates. A guess comes last.
"""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, lru_cache
from statistics import median
from typing import Any

from trajstore import values
from trajstore.text.dotted import leaves

MOST_CHOICES = 1000  # Every trial of a journal repeats all choices.
_FEWEST_FOR_LOG = 8
_CATEGORICAL, _INT, _FLOAT = "CategoricalDistribution", "IntDistribution", "FloatDistribution"


def flattened(action: dict[str, Any]) -> dict[str, Any]:
    """Nested parameters under dotted names, unless two of them would get the same one."""
    found = list(leaves(action))
    return dict(found) if len(dict(found)) == len(found) else action


class Distribution:
    """One distribution, from Optuna's JSON text."""

    def __init__(self, text: str) -> None:
        spec = json.loads(text)
        self.text, self._kind, self._attributes = text, spec["name"], spec["attributes"]

    @classmethod
    def of(cls, kind: str, **attributes: Any) -> Distribution:
        return cls(json.dumps({"name": kind, "attributes": attributes}))

    @cached_property
    def signature(self) -> str:
        """What must be the same in all trials of a study."""
        return repr((self._kind, self._attributes.get("log"), self._attributes.get("choices")))

    @cached_property
    def _places(self) -> dict[bytes, int]:
        return {values.canonical(choice): place for place, choice in enumerate(self._attributes["choices"])}

    def internal(self, value: Any) -> float | None:
        """The number that a journal has for the value. None if the value is of another kind."""
        if self._kind == _CATEGORICAL:
            return self._places.get(values.canonical(value))
        return float(value) if _is_number(value) else None

    def external(self, internal: float) -> Any:
        if self._kind == _CATEGORICAL:
            return self._attributes["choices"][int(internal)]
        return int(internal) if self._kind.startswith("Int") else internal

    def call(self, name: str) -> str:
        """The `suggest_*` call that gives this distribution, as text."""
        if self._kind == _CATEGORICAL:
            return f"suggest_categorical({name!r}, {self._attributes['choices']!r})"
        low, high, log = (self._attributes[key] for key in ("low", "high", "log"))
        return f"suggest_{'int' if self._kind == _INT else 'float'}({name!r}, {low}, {high}{', log=True' * log})"


_stored = lru_cache(4096)(Distribution)


class Space:
    """The distributions of one study. Each trial is given as its parameters and the distributions stored with it.

    `guessed` has those that were not stored. The parameters in `left_out` have too many values to be choices.
    """

    def __init__(
        self, trials: Sequence[tuple[dict[str, Any], dict[str, str]]], candidates: dict[str, list[Any]]
    ) -> None:
        uses: dict[str, list[tuple[Any, str | None]]] = defaultdict(list)
        for params, stored in trials:
            for name, value in params.items():
                uses[name].append((value, stored.get(name)))
        self.guessed: dict[str, Distribution] = {}
        self.left_out: list[str] = []
        for name, found in uses.items():
            if _are_known(found):
                continue
            guess = _guess([value for value, _ in found], candidates.get(name), has_gaps=len(found) < len(trials))
            if guess is None:
                self.left_out.append(name)
            else:
                self.guessed[name] = guess

    def of(self, params: dict[str, Any], stored: dict[str, str]) -> dict[str, Distribution]:
        return {name: self.guessed.get(name) or _stored(stored[name]) for name in params if name not in self.left_out}


def _are_known(uses: list[tuple[Any, str | None]]) -> bool:
    signatures = set()
    for value, text in uses:
        if text is None or _stored(text).internal(value) is None:
            return False
        signatures.add(_stored(text).signature)
    return len(signatures) == 1


def _is_number(value: Any) -> bool:
    """Whether the value is a finite number that a double holds exactly, which is how a journal stores it."""
    return (type(value) is int and abs(value) <= 2**53) or (type(value) is float and math.isfinite(value))


def _guess(seen: list[Any], candidates: list[Any] | None, *, has_gaps: bool) -> Distribution | None:
    if candidates is None and all(map(_is_number, seen)):
        low, high = min(seen), max(seen)
        # pandas writes the integers of a column with gaps as 3.0.
        if all(type(value) is int or (has_gaps and value.is_integer() and abs(value) <= 2**53) for value in seen):
            return Distribution.of(_INT, log=False, step=1, low=int(low), high=int(high))
        return Distribution.of(_FLOAT, step=None, low=float(low), high=float(high), log=_is_logarithmic(set(seen)))
    choices = list({values.canonical(value): value for value in (*(candidates or ()), *seen)}.values())
    return Distribution.of(_CATEGORICAL, choices=choices) if len(choices) <= MOST_CHOICES else None


def _is_logarithmic(numbers: set[float]) -> bool:
    """Whether many values span two powers of ten, and half of them lie in the lowest tenth of their range."""
    low, high = min(numbers), max(numbers)
    return len(numbers) >= _FEWEST_FOR_LOG and 0 < 100 * low <= high and median(numbers) < high / 10
