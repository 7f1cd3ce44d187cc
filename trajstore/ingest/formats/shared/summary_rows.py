"""Finding the rows that sum up a table, such as Total or Mean. As trials they would win, and be cache hits.

`mean` and `sum` are also values of parameters such as `pooling`, so those words need more evidence than `Total` does.
"""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from trajstore.text.text_cells import NUMBER, words

_TOTAL = re.compile(r"(?:grand |sub ?|overall )?totals?(?: [0-9]+| all| runs)?|gesamt|summe|合计|总计|合計")
_AVERAGE = re.compile(r"(?:overall |grand )?(?:mean|average|avg|sum|overall|mittelwert|moyenne)(?: of .*| all| std)?")
_OTHER = re.compile(r"median|std|stdev|std ?dev|sd|variance|min|max|minimum|maximum|count|best")
_CHOICES = re.compile(
    r"pool|agg|reduc|strateg|mode\b|norm|imput|fus|merg|combin|\bop\b|readout|threshold|fill|linkage|\bfn\b|func|loss"
)
_NAMES = re.compile(r"|(?:.* )?(?:name|run|id|trial|seed|fold|index|experiment|label|step|epoch)")


class Labelled(NamedTuple):
    """A row's first cell that is not empty, with that cell's column, and the row's reward."""

    column: str
    label: str
    reward: float | None


class SummaryRows:
    """It judges by a table's `first` rows."""

    def __init__(self, first: Sequence[Labelled]) -> None:
        trials = [row for row in first if not is_statistic(row.label)]
        self._numeric = {row.column for row in trials} - {row.column for row in trials if not NUMBER.match(row.label)}
        self._computed: set[Labelled] = set()
        self._followed: set[Labelled] = set()  # By trials, as a baseline named Mean may be.
        above: list[float] = []
        labelled: list[Labelled] = []
        for row in first:
            if is_statistic(row.label):
                labelled.append(row)
                self._computed |= {row} if _follows_from(row, above) else set()
            else:
                self._followed.update(labelled)
                above += [row.reward] if row.reward is not None and math.isfinite(row.reward) else []

    def includes(self, row: Labelled) -> bool:
        if not is_statistic(row.label):
            return False
        label, column = words(row.label), words(row.column)
        if _CHOICES.search(column):
            return bool(_TOTAL.fullmatch(label)) and row in self._computed
        if _TOTAL.fullmatch(label) or row in self._computed or not column:
            return True
        is_average = _AVERAGE.fullmatch(label) is not None
        if row.column in self._numeric and (is_average or _NAMES.fullmatch(column) or not row.label.islower()):
            return True
        if row in self._followed or label == "best":
            return False
        return bool(_NAMES.fullmatch(column)) or (is_average and not row.label.islower())


def is_statistic(label: str) -> bool:
    if label[:1].isdigit() or len(label) > 40 or "_" in label:
        return False
    spaced = words(label)
    return bool(_TOTAL.fullmatch(spaced) or _AVERAGE.fullmatch(spaced) or _OTHER.fullmatch(spaced))


def _follows_from(row: Labelled, above: list[float]) -> bool:
    """Whether its reward is the sum, the mean or the spread of those above it, but for rounding."""
    if row.reward is None or len(set(above)) < 2 or max(map(abs, above)) > 1e150:
        return False
    results = (sum(above), statistics.fmean(above), statistics.stdev(above))
    return any(math.isclose(row.reward, result, rel_tol=1e-3) for result in results)
