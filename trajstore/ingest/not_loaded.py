"""The files of a folder that look like results but were not loaded, and what would load them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

from trajstore.errors import InvalidValueError, reason
from trajstore.ingest import sources
from trajstore.ingest.formats import flat_table, registry
from trajstore.ingest.formats.protocol import LFS_POINTER, File
from trajstore.ingest.formats.shared import sqlite, tables
from trajstore.ingest.options import Request
from trajstore.ingest.summary import IngestSummary, Notice
from trajstore.text.lines import printable
from trajstore.text.literals import is_json

_WORDS = "result|metric|eval|score|trial|summar|histor|progress|monitor|sweep|stud(y|ies)|trajector|reward|runs"
# Settings and packages have names such as eval.yaml and torchmetrics.zip, so for their kinds only whole words count.
_PLAINLY = r"(.*[^a-z])?(results?|scores|metrics|trials|(ml)?runs)([^a-z].*)?"
_OTHER_KIND = re.compile(
    r".*\.(xls|xlsb|ods|wandb|(csv|tsv|jsonl?)\.(zip|bz2|xz|zst))"
    rf"|.*({_WORDS}).*\.(pkl|pickle|np[yz]|h5|hdf5|feather|arrow)|{_PLAINLY}\.(zip|7z|tgz|tar(\.\w+)?|ya?ml)"
)
_TEXT = re.compile(rf".*({_WORDS}).*\.(txt|dat)")
_NAMED_ONLY = re.compile(r".*\.(parquet|xls[xm])")
# The last suffixes that those three allow. They spare most files of a large tree the slower patterns.
_NOTABLE_SUFFIX = re.compile(
    r"xls[bxm]?|ods|wandb|zip|7z|t?gz|tar|bz2|xz|zst|pkl|pickle|np[yz]|h(df)?5|feather|arrow|ya?ml|txt|dat|parquet"
)
_TABLE = re.compile(rf".*\.(csv|tsv|jsonl|ndjson)|.*({_WORDS}).*\.json")
_NUMBER = re.compile(rb"(?:^|[,;|:\s\[])\"?[-+]?\.?\d")
_MEASURED = re.compile(rb"[:,\[-] *-?\d*\.\d+(?![.\d])")


def is_notable(name: str) -> bool:
    """Whether a file that no format looks at is worth a mention, by its name."""
    name = name.lower()
    if name[0] in ".~" or not _NOTABLE_SUFFIX.fullmatch(name.rpartition(".")[2]):
        return False
    return bool(_TEXT.fullmatch(name) or _OTHER_KIND.fullmatch(name) or _NAMED_ONLY.fullmatch(name))


def explain(paths: Iterable[str], loaded: Iterable[Path], request: Request, summary: IngestSummary) -> None:
    """Add the `paths` that look like results to the summary: damaged ones as problems, others as not loaded."""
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
    name = name.lower().removesuffix(".gz")
    return name.endswith(sqlite.SUFFIXES) or _TABLE.fullmatch(name) is not None or registry.is_telltale(name)


def _cure(file: File) -> str | None:
    """What would load the file, or None if it does not look like results after all. Raises if it is damaged."""
    name, reward = file.path.name.lower().removesuffix(".gz"), file.options.reward
    if (cure := registry.why_not_loaded(file)) is not None:
        return cure or None
    if name.endswith((".yaml", ".yml")) and not _MEASURED.search(file.start):
        return None
    if _OTHER_KIND.fullmatch(file.path.name.lower()) or _OTHER_KIND.fullmatch(name):
        return "of a kind that cannot be read; unpack it, or save it as CSV or JSON Lines"
    if _TEXT.fullmatch(name):
        return _text_cure(file)
    if file.start.startswith(LFS_POINTER):
        raise InvalidValueError("it is a Git LFS pointer, which `git lfs pull` replaces by the file")
    if not file.start.strip():
        return "empty so far"
    is_database, is_named_only = name.endswith(sqlite.SUFFIXES), _NAMED_ONLY.fullmatch(name)
    is_stub = is_database and sqlite.MAGIC.startswith(file.start.rstrip(b"\0"))
    if is_stub or (is_named_only and not file.start.startswith((b"PAR1", b"PK"))):
        raise InvalidValueError("it does not begin as files with such a name do; it may be damaged")
    if is_database or (not is_named_only and registry.is_left_out(file)):
        return None
    if not is_named_only:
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


def _text_cure(file: File) -> str | None:
    """Most such files are prose or logs, so only a table with numbers counts."""
    reward, head = file.options.reward, file.head[:10]
    table = tables.find(head, lambda names: reward in names if reward else len(names) > 1, single=lambda name: False)
    if table and any(map(_NUMBER.search, head)) and flat_table.advice(head, file.options):
        return "a table with such a name is loaded only if you name the file and its --reward column"
    return None
