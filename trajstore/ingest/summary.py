"""What an ingest did."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from trajstore.errors import TrajstoreError

BAD_LINES_SHOWN = 10


class Notice(NamedTuple):
    path: str
    message: str

    def __str__(self) -> str:
        return f"{self.path}: {self.message}"


@dataclass
class IngestSummary:
    """`bad_lines` counts all rejected lines of the files, including those an earlier ingest found.

    `problems` are files that could not be read, `warnings` need no action, and `failed` lists the paths named
    by the caller that gave nothing readable.
    """

    files: int = 0
    unchanged_files: int = 0
    new_rows: int = 0
    new_steps: int = 0  # Those of the new rows that belong to episodes.
    bad_lines: int = 0
    configured_runs: int = 0
    new_components: int = 0
    manifests: list[str] = field(default_factory=list)
    first_bad_lines: list[Notice] = field(default_factory=list)
    problems: list[Notice] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    _bad_sidecars: int = field(default=0, repr=False)  # For the ingest itself: runs whose sidecars have bad lines.

    def add(self, other: IngestSummary) -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)

    def raise_if_failed(self) -> None:
        if self.failed:
            causes = [*self.problems, *self.first_bad_lines, *self.warnings][:3]
            raise TrajstoreError(f"nothing readable in {', '.join(self.failed)}: {'; '.join(map(str, causes))}")
