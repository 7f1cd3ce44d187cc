"""Finding the rows that sum up a table, such as Total or Mean. As trials they would win, and be cache hits.

`mean` and `sum` are also values of parameters such as `pooling`, so those words need more evidence than `Total` does.
"""

from __future__ import annotations

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from trajstore.text.text_cells import NUMBER, words

_OF = r"(?: (?:of|over|across) .*| all| runs| trials)?(?: n)?(?: [0-9]+(?: runs| trials| seeds| folds)?)?"
_TOTAL = re.compile(rf"(?:(?:grand |sub ?|overall )?totals?|gesamt|summe|合计|总计|合計){_OF}")
_AVERAGE = re.compile(rf"(?:overall |grand )?(?:mean|average|avg|sum|overall|mittelwert|moyenne)(?: std| sd)?{_OF}")
_SPREAD = re.compile(rf"(?:(?:standard|std?) ?(?:deviation|dev|error|err)|std|sd|sem|variance){_OF}|count")
_OTHER = re.compile(r"median|min|max|minimum|maximum|best")
_MARGINS = ("All", "ALL")  # As pandas labels the margins of a pivot table.
_CHOICES = re.compile(
    r"pool|agg|reduc|strateg|mode\b|norm|imput|fus|merg|combin|\bop\b|readout|threshold|fill|linkage|\bfn\b|func|loss"
)
_NAMES = re.compile(r"|(?:.* )?(?:name|run|id|trial|seed|fold|index|experiment|label|step|epoch)")


class Labelled(NamedTuple):
    """The cell that may say what a row is, with its column, and the row's reward and number of empty cells.

    It is the first cell that names a statistic, or else the first that is not empty. The label is empty if the row has
    no text, and lacks the table's first column and another parameter, if there is one.
    """

    column: str
    label: str
    reward: float | None
    gaps: int = 0
    is_first: bool = True


class SummaryRows:
    """It judges by a table's `first` rows, each with its cells."""

    def __init__(self, first: Sequence[tuple[Labelled, dict[str, object]]]) -> None:
        cells: dict[str, set[str]] = defaultdict(set)
        for name, cell in (pair for _, row in first for pair in row.items() if pair[1] is not None):
            if not is_statistic(text := cell.strip() if isinstance(cell, str) else "0"):
                cells[name].add(text)
        self._numeric = {name for name, texts in cells.items() if all(map(NUMBER.match, texts))}
        self._gaps = max((row.gaps for row, _ in first if row.label and not is_statistic(row.label)), default=0)
        self._computed: set[Labelled] = set()
        self._followed: set[Labelled] = set()  # By trials, as a baseline named Mean may be.
        self._impossible: set[Labelled] = set()  # As statistics, and written like the other values of their column.
        above: list[float] = []
        labelled: list[Labelled] = []
        start, has_ended = 0, False  # Of the group of trials that a subtotal is about.
        for row, _ in first:
            is_labelled = is_statistic(row.label)
            if (is_labelled or not row.label) and (_follows_from(row, above) or _follows_from(row, above[start:])):
                self._computed.add(row)
            elif is_labelled:
                is_alike = any(text.islower() == row.label.islower() for text in cells[row.column])
                self._impossible |= {row} if is_alike and row.gaps <= self._gaps and _is_beyond(row, above) else set()
            else:
                self._followed.update(labelled)
                start, has_ended = len(above) if has_ended else start, False
                above += [row.reward] if row.reward is not None and math.isfinite(row.reward) else []
                continue
            labelled.append(row)
            has_ended = True
        self._least_total = sum(above) if len(above) > 50 and min(above) > 0 else math.inf

    def includes(self, row: Labelled) -> bool:
        if not row.label:
            is_sum = row in self._computed or (row.reward or 0) > self._least_total
            return is_sum and row.gaps > self._gaps and row not in self._followed
        if not is_statistic(row.label):
            return False
        label, column = _words(row.label), words(row.column)
        if _CHOICES.search(column):
            return bool(_TOTAL.fullmatch(label)) and row in self._computed
        if row.label in _MARGINS:
            return row in self._computed or not column or (row.gaps > self._gaps and row not in self._followed)
        is_marked = bool(_NAMES.fullmatch(column)) or not row.label.islower()
        if not row.is_first:
            is_odd = row.column in self._numeric and not _OTHER.fullmatch(label)
            return (is_marked and (is_odd or row in self._computed)) or (is_odd and row in self._computed)
        if _TOTAL.fullmatch(label) or row in self._computed or not column:
            return True
        is_average = _AVERAGE.fullmatch(label) is not None
        if row.column in self._numeric and (is_average or is_marked):
            return True
        if row in self._followed or row in self._impossible or label == "best":
            return False
        return bool(_NAMES.fullmatch(column)) or (is_marked and not _OTHER.fullmatch(label))


@lru_cache(4096)
def is_statistic(label: str) -> bool:
    if label[:1].isdigit() or len(label) > 40 or "_" in label:
        return False
    spaced = _words(label)
    return label in _MARGINS or any(pattern.fullmatch(spaced) for pattern in (_TOTAL, _AVERAGE, _SPREAD, _OTHER))


def _words(label: str) -> str:
    """Without a remark such as (3 runs)."""
    return words(re.sub(r"(?<=\S) [(\[].*", "", label))


def _follows_from(row: Labelled, above: list[float]) -> bool:
    """Whether its reward is the sum, the mean or the spread of those above it, but for rounding."""
    if row.reward is None or len(set(above)) < 2 or max(map(abs, above)) > 1e150:
        return False
    mean = statistics.fmean(above)
    spreads = [math.dist(above, [mean] * len(above)) / math.sqrt(len(above) - lost) for lost in (0, 1)]
    # A trial that leaves one parameter empty may well be average.
    results = [sum(above), *spreads, *[mean] * (bool(row.label) or row.gaps > 1)]
    return any(math.isclose(row.reward, result, rel_tol=1e-3) for result in results)


def _is_beyond(row: Labelled, above: list[float]) -> bool:
    """Whether its reward can be neither the sum of those above it, nor an average or an extreme of them."""
    if row.reward is None or not above or _SPREAD.fullmatch(_words(row.label)):
        return False
    return not min(above) <= row.reward <= max(above) and not math.isclose(row.reward, sum(above), rel_tol=0.05)
