"""What advantages say about the rewards behind them. In each group they lie on a rising line over the total reward."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import mul
from statistics import fmean
from typing import NamedTuple

_TOLERANCE = 1e-3
_SPARE_POINTS = 3  # Weights count only if they also explain so many points that were not needed to find them.


class Sample(NamedTuple):
    advantage: float
    values: tuple[float, ...]


Group = Sequence[Sample]


def follow_from(weights: Sequence[float], groups: Sequence[Group]) -> bool:
    """Values beyond the last weight are left out. A few groups may miss, as two with one prompt look like one."""
    lines = (sorted((_dot(weights, one.values), one.advantage) for one in group) for group in groups)
    return sum(not _is_rising_line(points) for points in lines) <= len(groups) // 8


def _is_rising_line(points: list[tuple[float, float]]) -> bool:
    (left, low), (right, high) = points[0], points[-1]
    if math.isclose(left, right, rel_tol=1e-6):
        return all(abs(y - low) <= _TOLERANCE for _, y in points)
    slope = (high - low) / (right - left)
    return slope > 0 and all(abs(low + slope * (x - left) - y) <= _TOLERANCE * (high - low) for x, y in points)


def weights_behind(groups: Sequence[Group]) -> list[float] | None:
    """The weights of the values, the largest being 1, or None if the advantages do not settle them.

    A value that varies within no group leaves no trace, and gets 1.
    """
    count = len(groups[0][0].values) if groups else 0
    varying = [index for index in range(count) if any(len({one.values[index] for one in g}) > 1 for g in groups)]
    if sum(max(len({one.values for one in group}) - 2, 0) for group in groups) < len(varying) + _SPARE_POINTS:
        return None
    # Least squares: the totals stray least from each group's advantages, while their covariance with them is 1.
    stray, covariance = [[0.0] * len(varying) for _ in varying], [0.0] * len(varying)
    for group in groups:
        columns = [_centred([one.values[index] for one in group]) for index in varying]
        direction = _centred([one.advantage for one in group])
        along = [_dot(column, direction) / (math.hypot(*direction) or 1) for column in columns]
        for row, column in enumerate(columns):
            covariance[row] += along[row]
            for other in range(len(varying)):
                stray[row][other] += _dot(column, columns[other]) - along[row] * along[other]
    system = [
        [*(cell + b * other for cell, other in zip(row, covariance, strict=True)), b]
        for row, b in zip(stray, covariance, strict=True)
    ]
    found = _solved(system)
    if not found or not (largest := max(map(abs, found))):
        return None
    weights = [1.0] * count
    for index, weight in zip(varying, found, strict=True):
        weights[index] = float(f"{round(weight / largest, 5):.4g}") + 0.0
    return weights if follow_from(weights, groups) else None


def _solved(rows: list[list[float]]) -> list[float] | None:
    """Gauss-Jordan elimination of a positive definite system, since an ingest does not need NumPy."""
    diagonal = [row[index] for index, row in enumerate(rows)]
    for index in range(len(rows)):
        if not (pivot := rows[index][index]) > 1e-10 * diagonal[index]:
            return None
        scaled = [cell / pivot for cell in rows[index]]
        rows = [[cell - row[index] * part for cell, part in zip(row, scaled, strict=True)] for row in rows]
        rows[index] = scaled
    return [row[-1] for row in rows]


def _dot(one: Sequence[float], other: Sequence[float]) -> float:
    return float(sum(map(mul, one, other)))


def _centred(numbers: list[float]) -> list[float]:
    mean = fmean(numbers)
    return [number - mean for number in numbers]
