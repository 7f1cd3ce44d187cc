"""Whether a trial crashed. Ray appends each failure to error.txt, and leaves it there when a retry succeeds."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from trajstore import credentials
from trajstore.ingest.formats.ray_tune.results import PARAMS
from trajstore.ingest.formats.shared.endings import last_bytes
from trajstore.ingest.formats.shared.tables import Row
from trajstore.text.lines import printable

ERROR_FILE = "error.txt"
_HEADING = re.compile(r"^Failure # \d+ \(occurred at ([^)\n]*)\)", re.MULTILINE)
_DATE = re.compile(r"\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d")
_OLD_NAME = re.compile(rf"error_{_DATE.pattern}\.txt")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_FRAME = re.compile(r'^ +File ".*\n(?:[ \t].*\n|\n)*', re.MULTILINE)
_MOST_BYTES = 1 << 20
_MOST_CHARACTERS = 2000


class Failure(NamedTuple):
    """The latest of so many failures. Its `date` is local time, as that of a result is."""

    number: int
    date: str | None
    message: str

    def was_overcome(self, last: Row, rows: Iterable[Row]) -> bool:
        """Whether the trial has reported again since, judging by its results alone. Usually the `last` one tells."""
        date = _date(str(last.get("date")))
        if date and self.date and date != self.date:
            return date > self.date
        restarts = (
            row.get("iterations_since_restore") == 1 or row.get("pid") != before.get("pid")
            for before, row in pairwise(rows)
        )
        return last.get("done") is True or sum(restarts) >= self.number


def error_files(folder: Path) -> list[Path]:
    """Early versions wrote a file for each failure."""
    try:
        names = os.listdir(folder)
    except OSError:
        names = [ERROR_FILE] if os.path.exists(folder / ERROR_FILE) else []
    return [folder / name for name in sorted(names) if name == ERROR_FILE or _OLD_NAME.fullmatch(name)]


def is_rays(path: Path) -> bool:
    """Whether Ray wrote this error.txt. Other programs use the name too."""
    return path.exists() and (path.with_name(PARAMS).exists() or bool(_HEADING.search(printable(end_of(path)))))


def read_failure(folder: Path) -> Failure | None:
    paths = error_files(folder)
    if not paths:
        return None
    path = paths[-1]
    text = _COLOUR.sub("", printable(end_of(path))).replace("\r\n", "\n")
    *earlier, latest = _HEADING.split(text)
    cause = _FRAME.split(latest)[-1].strip() or latest.strip() or f"{path.name} does not give the cause"
    date = _date(earlier[-1] if earlier else path.name)
    return Failure(max(len(earlier) // 2, len(paths)), date, credentials.mask_text(cause)[:_MOST_CHARACTERS])


def end_of(path: Path) -> bytes:
    """The last mebibyte of a file. A named pipe has none, and is not waited for."""
    return last_bytes(path, _MOST_BYTES) if path.is_file() else b""


def _date(text: str) -> str | None:
    found = _DATE.search(text)
    return found[0] if found else None
