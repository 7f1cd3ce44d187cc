"""CloudAI's flat rows (`step`, `action.<key>`, `reward`, `observation.<metric>`, ...) and its metadata.csv."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trajstore import identity, values
from trajstore.errors import InvalidTypeError, InvalidValueError
from trajstore.ingest.formats.cloudai.mirror import append_lines
from trajstore.record.entry import Entry

Row = dict[str, Any]


def flat(domains: Mapping[str, Any], prefix: str = "") -> Row:
    row: Row = {}
    for key, value in domains.items():
        if not isinstance(key, str):
            raise InvalidTypeError(f"the keys in {prefix.removesuffix('.')} must be text, got {key!r}")
        part = flat(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
        if repeated := row.keys() & part.keys():
            raise InvalidValueError(f"two values would share the column {min(repeated)}")
        row |= part
    return row


def row_of(entry: Entry, metric_names: Sequence[str] | None = None) -> Row:
    """An ingested observation is a bare list, so it takes `metric_names` if they fit it."""
    observation = entry.observation
    if isinstance(observation, list) and metric_names and len(metric_names) == len(observation):
        observation = dict(zip(metric_names, observation, strict=True))
    reward = math.nan if entry.reward is None else entry.reward  # CloudAI writes NaN as an empty cell.
    core = {"step": entry.step, "action": entry.action, "reward": reward, "observation": observation}
    return flat({**core, "env_params": entry.env_params}) | entry.extra


def columns(row: Row, *domains: str) -> Row:
    return {name: value for name, value in row.items() if name.partition(".")[0] in domains}


def same(left: object, right: object) -> bool:
    return identity.digest(values.plain(left)) == identity.digest(values.plain(right))


class MetadataFile:
    """The columns beyond CloudAI's four, by step. There is no file for a sweep that has none."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def header(self, row: Row) -> list[str] | None:
        """The columns of the existing file, or None if there is none yet. Raises if `row` has others."""
        try:
            with open(self.path, newline="", encoding="utf-8-sig", errors="replace") as file:
                found = next(csv.reader(file), None)
        except FileNotFoundError:
            return None
        if found is not None and sorted(found) != sorted(row):
            raise InvalidValueError(
                f"{self.path}: line 1: expected the header {','.join(row)}, found {','.join(found)[:200]!r}"
            )
        return found

    def append(self, row: Row) -> None:
        header, text = self.header(row), io.StringIO()
        writer = csv.DictWriter(text, header or list(row), lineterminator="\n")
        if header is None:
            writer.writeheader()
        writer.writerow(row)
        append_lines(self.path, text.getvalue().encode(errors="backslashreplace"))
