"""Which columns of TRL's completions are rewards, and how they add up.

TRL writes a column for each reward function, then those that the functions logged, and then the advantage. It writes
neither where the rewards end, nor their weights or total. The trainer's log and the advantages tell.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable, Sequence
from itertools import groupby, takewhile
from operator import itemgetter
from typing import NamedTuple

from trajstore.ingest.formats.dumps import advantages
from trajstore.ingest.formats.shared.rollout_rows import Row

Weights = dict[str, float]
_LARGEST = 1e38  # Of float32, roughly.


class Rewards(NamedTuple):
    weights: Weights
    note: str | None


def choose(columns: dict[str, type], files: Sequence[Sequence[Row]], log: Sequence[Row]) -> Rewards:
    """`files` are the rows of some files that have these columns, and `log` is the trainer's `log_history`."""
    between = [name for name in columns if name not in ("step", "prompt", "completion", "advantage")]
    numeric = [name for name in between if columns[name] is not object]
    if not numeric:
        return Rewards({}, None)
    rows = [row for rows in files for row in rows]
    names = [name for name in numeric if any(f"rewards/{name}/mean" in entry for entry in log)]
    if not (are_named := bool(names)):
        floats = takewhile(lambda name: columns[name] is float, between[between.index(numeric[0]) + 1 :])
        names = [numeric[0], *_in_single_precision(floats, rows)]
    weights, how = _weights(names, list(_groups(files, names)), are_named=are_named)
    if (factor := _factor(weights, log)) is not None:
        weights, how = {name: weight * factor for name, weight in weights.items()}, None
    formula = " + ".join(name if weight == 1 else f"{weight:g} * {name}" for name, weight in weights.items())
    notes = [f"the reward is {formula}; TRL does not write the weights, {how}"] if how else []
    if not are_named and (others := [name for name in numeric if name not in weights]):
        notes.append(f"taken for logged values, and not for rewards: {', '.join(others)}")
    return Rewards(weights, "; ".join(notes) or None)


def _weights(names: list[str], groups: list[advantages.Group], *, are_named: bool) -> tuple[Weights, str | None]:
    """The weights, and how sure they are."""
    for count in (len(names),) if are_named else range(len(names), 0, -1):
        if count == len(names) == 1 or advantages.follow_from([1] * count, groups):
            return dict.fromkeys(names[:count], 1.0), "so they are taken to be 1" if count > 1 else None
    if found := advantages.weights_behind(groups):
        weights = {name: weight for name, weight in zip(names, found, strict=True) if weight}
        return weights, "so they are worked out from the advantages, which leave a common factor open"
    return dict.fromkeys(names, 1.0), "and the advantages show that the trainer combined these columns otherwise"


def _factor(weights: Weights, log: Sequence[Row]) -> float | None:
    """What the weights must be multiplied by to give every mean reward in the log, if one number does that."""
    means = {f"rewards/{name}/mean": weight for name, weight in weights.items()}
    pairs = [(total(entry, means), entry["reward"]) for entry in log if _is_number(entry.get("reward"))]
    ratios = [logged / summed for summed, logged in pairs if summed]
    is_constant = len(set(pairs)) > 1 and ratios and all(math.isclose(r, ratios[0], rel_tol=1e-3) for r in ratios)
    return float(f"{ratios[0]:.4g}") if is_constant and ratios[0] > 0 else None


def total(row: Row, weights: Weights) -> float | None:
    """As in TRL, a function that gave no reward is left out. None if no function gave one."""
    given = [row[name] * weight for name, weight in weights.items() if _is_number(row.get(name))]
    return float(sum(given)) if given else None


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and value == value


def _groups(files: Sequence[Sequence[Row]], names: list[str]) -> Iterable[advantages.Group]:
    """A row for which no function gave a reward has the advantage 0, whatever the others have. It is left out."""
    for rows in files:
        for _, group in groupby(rows, itemgetter("prompt")):
            samples = [
                advantages.Sample(row["advantage"], tuple(row[name] if _is_number(row[name]) else 0 for name in names))
                for row in group
                if _is_number(row.get("advantage")) and (row["advantage"] or _is_number(row[names[0]]))
            ]
            if len(samples) > 1 and all(abs(x) < _LARGEST for one in samples for x in (one.advantage, *one.values)):
                yield samples


def _is_single(value: object) -> bool:
    if not isinstance(value, float) or not abs(value) < _LARGEST:
        return True
    return bool(struct.unpack("f", struct.pack("f", value))[0] == value)


def _in_single_precision(names: Iterable[str], rows: list[Row]) -> Iterable[str]:
    """Rewards pass through the same float32 tensors as the advantages, and logged values do not."""
    given = [row["advantage"] for row in rows if _is_number(row.get("advantage"))]
    if not (all(map(_is_single, given)) and any(value * 1024 % 1 for value in given)):
        return names
    return takewhile(lambda name: all(_is_single(row[name]) for row in rows), names)
