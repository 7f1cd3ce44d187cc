"""The files of a folder that look like results but were not loaded, and what would load them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

from trajstore.errors import InvalidValueError, reason
from trajstore.ingest import sources
from trajstore.ingest.formats import registry
from trajstore.ingest.formats.protocol import File
from trajstore.ingest.formats.shared import tables
from trajstore.ingest.options import Request
from trajstore.ingest.summary import IngestSummary, Notice
from trajstore.text.lines import printable
from trajstore.text.literals import is_json

_WORDS = "result|metric|eval|score|trial|summar|histor|progress|monitor|sweep|stud(y|ies)|trajector|reward|runs"
_OTHER_KIND = re.compile(
    rf".*\.(xls|xlsb|ods|wandb|(csv|tsv|jsonl?)\.(zip|bz2|xz|zst))|.*({_WORDS}).*\.(pkl|pickle|np[yz]|h5|hdf5|feather|arrow)"
)
_NAMED_ONLY = re.compile(r".*\.(parquet|xls[xm])")
_TABLE = re.compile(rf".*\.(csv|tsv|jsonl|ndjson)|.*({_WORDS}).*\.json")
_ONLY_A_TOOLS = re.compile(r".*monitor\.csv|trainer_state\.json")  # No table of a user's has such a name.
_NUMBER = re.compile(rb"(?:^|[,;|:\s\[])\"?[-+]?\.?\d")


def is_notable(name: str) -> bool:
    """Whether a file that no format looks at is worth a mention, by its name."""
    return name[0] not in ".~" and bool(_OTHER_KIND.fullmatch(name := name.lower()) or _NAMED_ONLY.fullmatch(name))


def explain(paths: Iterable[str], loaded: Iterable[Path], request: Request, summary: IngestSummary) -> None:
    """Name those that look like results in the summary: the damaged ones as problems, the others as not loaded."""
    suspects = [Path(path) for path in paths if is_notable(name := os.path.basename(path)) or _is_table_name(name)]
    used = {other for path in loaded for other in (path, *registry.companions(path))} if suspects else set()
    for path in (path for path in suspects if path not in used):
        file = File(sources.identify(path)._replace(encoding=request.encoding, options=request.options))
        try:
            if cure := _cure(file):
                summary.not_loaded.append(Notice(printable(path), cure))
        except (OSError, InvalidValueError) as error:
            summary.problems.append(Notice(printable(path), reason(error)))


def _is_table_name(name: str) -> bool:
    return _TABLE.fullmatch(name.lower().removesuffix(".gz")) is not None


def _cure(file: File) -> str | None:
    """None if the file does not look like results after all. Raises if it is damaged."""
    name, reward = file.path.name.lower().removesuffix(".gz"), file.options.reward
    if _OTHER_KIND.fullmatch(name):
        return "of a kind that cannot be read; unpack it, or save it as CSV or JSON Lines"
    if not file.start.strip() or (not _NAMED_ONLY.fullmatch(name) and registry.is_left_out(file)):
        return None
    if _ONLY_A_TOOLS.fullmatch(name):
        raise InvalidValueError("it has the name of a tool's log, but not its header or keys; it may be damaged")
    if not _NAMED_ONLY.fullmatch(name):
        if b"\0" in file.start:
            raise InvalidValueError("it holds zero bytes where text was expected; it may be damaged")
        if name.endswith(".json"):
            if not any(map(is_json, file.head[:1])) and len(file.start) < 60_000 and not is_json(file.start):
                raise InvalidValueError("it is not JSON; it may be damaged or unfinished")
        elif tables.find(file.head[:10], lambda names: len(names) > 1) is None:
            return None
        if not any(map(_NUMBER.search, file.head)):
            return None
    if reward:
        return f"no column {reward!r} was found; name the file to see its columns"
    return "no known tool's results; --reward COLUMN loads a table of trials"
