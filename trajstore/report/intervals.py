"""95% intervals over seeds. With one seed, or a value that is not finite, there is none."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

from trajstore.report.question import Record

_LARGEST = 1e150  # The square of a larger value would overflow.
_SLICES = 400


def student_t(freedom: float) -> float:
    """The 97.5% quantile of Student's t. Welch's method needs it for fractional degrees of freedom.

    The macro internal.student_t cannot serve, because up to 10 degrees of freedom it is a table of whole numbers.

    With t = sqrt(freedom) * tan(angle), the density is a power of cos(angle). Newton's method finds the angle at which
    its integral, by Simpson's rule, is 0.475.
    """
    scale = math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)) / math.sqrt(math.pi)

    def density(angle: float) -> float:
        return scale * math.pow(math.cos(angle), freedom - 1)

    angle = 0.0
    for _ in range(12):
        width = angle / _SLICES
        inner = sum((4 if index % 2 else 2) * density(index * width) for index in range(1, _SLICES))
        angle += (0.475 - (density(0) + inner + density(angle)) * width / 3) / density(angle)
    return math.sqrt(freedom) * math.tan(angle)


def _squared_error(values: Sequence[float]) -> float | None:
    is_known = len(values) > 1 and all(abs(value) < _LARGEST for value in values)
    return statistics.variance(values) / len(values) if is_known else None


def _around(value: float | None, margin: float | None) -> Record:
    if value is None or margin is None:
        return {"value": value, "ci_low": None, "ci_high": None}
    return {"value": value, "ci_low": value - margin, "ci_high": value + margin}


def _mean(values: Sequence[float]) -> float:
    return statistics.mean(values) if all(map(math.isfinite, values)) else sum(values)


def mean(values: Sequence[float]) -> Record:
    """The mean as `value`, with `ci_low` and `ci_high`."""
    error = _squared_error(values)
    return _around(_mean(values) if values else None, error and student_t(len(values) - 1) * math.sqrt(error))


def difference(first: Sequence[float], second: Sequence[float]) -> Record:
    """The second mean less the first, with Welch's interval, which does not assume equal variances."""
    change = _mean(second) - _mean(first) if first and second else None
    one, other = _squared_error(first), _squared_error(second)
    if one is None or other is None:
        return _around(change, None)
    if not (total := one + other):
        return _around(change, 0.0)
    freedom = 1 / ((one / total) ** 2 / (len(first) - 1) + (other / total) ** 2 / (len(second) - 1))
    return _around(change, student_t(freedom) * math.sqrt(total))
