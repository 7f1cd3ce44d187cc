"""The columns of `study.trials_dataframe()`, under the names that any version of Optuna gave them."""

from __future__ import annotations

import csv
import io
import re

from trajstore.ingest.formats.shared.tables import Row
from trajstore.text import csv_header

KNOWN = ("number", "value", "state", "duration", "datetime_start", "datetime_complete")
GROUPS = ("params", "user_attrs", "system_attrs")
_OTHERS = re.compile(rf"|trial_id|(?:{'|'.join(GROUPS)}|values?|intermediate_values|distributions)_.+", re.I | re.S)
_PAIR = re.compile(r"""\('(\w+)', (?:'(.*)'|"(.*)"|(-?\d+))\)""")  # As pandas names a MultiIndex's column in JSON.
_UNNAMED = re.compile(r"Unnamed: \d+_level_\d")


def flat(name: str) -> str:
    pair = _PAIR.fullmatch(name)
    return "_".join(filter(None, pair.groups())) if pair else name


def usual(row: Row) -> Row:
    """The row under today's names, without its empty cells. Before trials had numbers, the id was the number."""
    row = {flat(name): value for name, value in row.items() if value is not None}
    if "number" not in row and "trial_id" in row:
        row["number"] = row.pop("trial_id")
    return row


def group(row: Row, prefix: str) -> Row:
    return {name[len(prefix) + 1 :]: value for name, value in row.items() if name.lower().startswith(f"{prefix}_")}


def objectives(names: list[str]) -> list[str]:
    """With `set_metric_names`, a single objective is `value_<name>`."""
    named = [name for name in names if name.lower().startswith("value_")]
    return [name for name in names if name == "value" or name.lower().startswith("values_")] or named[:1]


def is_complete(names: list[str]) -> bool:
    """Whether these are the columns that every table has by default."""
    return _has_results(names) and {"number", "state"} <= set(names)


def fit(written: list[str]) -> bool:
    """The more columns a table has of its own, the more it needs of those that only Optuna writes together."""
    names = list(map(flat, written))
    marks = sum(name in names for name in ("number", "trial_id", "state", "datetime_start", "datetime_complete"))
    is_plain = not {"value", "values_0"}.isdisjoint(names)
    is_pure = all(map(is_optunas, names))
    return _has_results(names) and (marks > 1 or marks + is_plain + is_pure > 1)


def is_optunas(name: str) -> bool:
    return name in KNOWN or _OTHERS.fullmatch(name) is not None


def _has_results(names: list[str]) -> bool:
    return any(name.lower().startswith("params_") for name in names) and bool(objectives(names))


def with_one_header(head: list[bytes]) -> tuple[list[bytes], list[bytes]]:
    """The lines with a header of two rows joined into one, and those two rows.

    Optuna wrote such a header before version 1.0, and still does with `multi_index=True`.
    """
    for index, line in enumerate(head[:-1]):
        upper = csv_header.read([line], _cells, lambda cells: "params" in cells) if b"params" in line.lower() else None
        if upper is None:
            continue
        lower = csv_header.read([head[index + 1]], _cells, lambda cells: len(cells) > 1)
        if lower is None or lower.delimiter != upper.delimiter:
            continue
        # A spreadsheet leaves out empty cells at the end of a row.
        below = [cell.strip() if name else "" for cell, name in zip(lower.written, lower.names, strict=True)]
        pairs = list(zip(upper.names, below + [""] * len(upper.names), strict=False))
        if all(
            second if first == "params" else first not in ("number", "state") or not second for first, second in pairs
        ):
            text = io.StringIO()
            names = (" " * upper.is_padded + "_".join(filter(None, pair)) for pair in pairs)
            csv.writer(text, delimiter=upper.delimiter).writerow(names)
            return [*head[:index], text.getvalue().rstrip().encode(), *head[index + 2 :]], head[index : index + 2]
    return head, []


def _cells(written: list[str]) -> list[str]:
    return ["" if _UNNAMED.fullmatch(cell.strip()) else cell.strip().lower() for cell in written]
