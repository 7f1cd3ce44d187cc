"""Any CSV, JSON Lines or Parquet table with a row per trial, whose columns the user names."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import islice

from trajstore.errors import InvalidValueError
from trajstore.ingest.formats import registry
from trajstore.ingest.formats.protocol import File, Format, Run
from trajstore.ingest.formats.shared import flat_rows, json_tables, tables
from trajstore.ingest.formats.shared.flat_rows import FlatParser, listed, matches
from trajstore.ingest.formats.shared.tables import TableParser
from trajstore.ingest.options import Options
from trajstore.text import kinds
from trajstore.text import lines as text
from trajstore.text.dotted import leaves

Opener = Callable[[], AbstractContextManager[Iterator[bytes]]]
_CURE = "To load a table of trials, name them with --reward COLUMN [--step COLUMN] [--param COLUMN]..."
_READ = "Results are read from CSV, JSON, JSON Lines, Parquet and .xlsx files, and from the files of known tools"


class FlatTable(Format):
    """It is asked last, so it also explains why a file cannot be read."""

    name = "table"
    suffixes = (".csv", ".tsv", ".json", ".jsonl", ".ndjson")
    priority = 100

    def runs(self, file: File) -> list[Run]:
        if kind := kinds.binary(file.path):
            raise InvalidValueError(kind)
        if runs := table_runs(file):
            return runs
        raise InvalidValueError(_refusal(file))

    def is_found_in_folder(self, file: File) -> bool:
        """It must have the --reward column. A file that another format knows and has left out stays out."""
        if not file.options.reward or kinds.binary(file.path) or _is_settings(file):
            return False
        try:
            if not any(map(_has_trial, table_runs(file))):
                return False
        except MissingColumnError:
            pass  # It has the reward, so loading it will say which other column it lacks.
        except InvalidValueError:
            return False
        return all(registry.ask(one, one.runs, file) is None for one in registry.formats() if one is not self)


FORMATS = [FlatTable()]


class MissingColumnError(InvalidValueError):
    """A table has the reward's column, but not another that was named."""


def _is_settings(file: File) -> bool:
    """Such a file may have a key that is named like the reward, but it holds no result."""
    return file.path.name in ("params.json", "config.json", "hparams.json", "args.json")


def _has_trial(run: Run) -> bool:
    """Whether one of the first records is a trial. Any line with the reward's name can pass for a header."""
    with run.source.open() as pieces:
        lines = [line for line in text.head_of(pieces)[: text.HEAD_LINES] if not run.parser.is_filler(line)]
    return len(run.parser.parse(lines).bad) < len(lines)


def table_runs(file: File) -> list[Run]:
    if not file.options.reward:
        return []
    if document := json_tables.read(file, file.options.reward):
        source = file.source._replace(text=document.text)
        head = text.head_of(iter([document.text]))
        if parser := recognise(head, file.options, "json", whole=source.open):
            parser.tags = document.constants or None
            return [Run(source, parser)]
    parser = recognise(file.head, file.options, whole=file.open, folder=file.path.parent.name)
    return tables.runs(file.source, parser, parser.table) if parser else []


def recognise(
    head: list[bytes], options: Options, container: str | None = None, *, whole: Opener | None = None, folder: str = ""
) -> TableParser | None:
    """The parser, if the table has the reward's column. JSON lines may have a key only later in the `whole` text."""
    reward = options.reward
    if reward is None:
        return None
    found = _csv(head, options) or _json_lines(head, options, whole)
    if found is None:
        return None
    # A misspelt parameter would make different trials look the same.
    for pattern in options.params:
        if not any(matches(name, pattern) for name in found.names):
            raise MissingColumnError(f"no column {pattern!r}; its columns are {listed(found.all_names)}")
    if options.step and options.step not in found.names:
        raise MissingColumnError(f"no column {options.step!r}; its columns are {listed(found.all_names)}")
    format = f"table-{container or found.table.container}"
    return FlatParser(format, found.table, options, found.first, found.names, folder)


@dataclass
class _Found:
    table: tables.Table
    first: list[tuple[bytes, tables.Row]]
    names: list[str]

    @property
    def all_names(self) -> list[str]:
        """With the nested keys in place of their mappings."""
        return _with_nested(self.names, [row for _, row in self.first])


def _with_nested(names: list[str], rows: list[tables.Row]) -> list[str]:
    inner = {name: [one for row in rows if name in row for one, _ in leaves({name: row[name]})] for name in names}
    return list(dict.fromkeys(one for name in names for one in inner[name] or [name]))


def _csv(head: list[bytes], options: Options) -> _Found | None:
    """A cell may hold a mapping with the reward in it, as in W&B's export by its API."""
    reward, known = options.reward or "", set(flat_rows.named(options)).__contains__
    outer = {reward[: match.start()] for match in re.finditer("[./]", reward)} - {""}
    # In MLflow's download, a parameter comes before the metric of the same name.
    single = (reward, options.step).__contains__ if head and b"Run ID" in head[0] else known
    for fitting in filter(None, ({reward}, outer)):
        table = tables.find(head, _has_one_of(fitting), known, single=single)
        if isinstance(table, tables.Csv):
            table.numbers = (reward,)
            first = list(flat_rows.rows(table, table.sample, options))
            names = _names([name for name in table.names if name], first)
            if reward in names:
                return _Found(table, first, names)
        elif table is not None:
            break
    return None


def _has_one_of(wanted: set[str]) -> Callable[[list[str]], bool]:
    return lambda names: not wanted.isdisjoint(names)


def _names(written: list[str], rows: list[tuple[bytes, tables.Row]]) -> list[str]:
    return list(dict.fromkeys([*written, *(str(name) for _, row in rows for name in row)]))


def _json_lines(head: list[bytes], options: Options, whole: Opener | None) -> _Found | None:
    table = tables.JsonLines()
    first = list(flat_rows.rows(table, head[: text.HEAD_LINES], options))
    names = _names([], first)
    for pattern in flat_rows.named(options) if first else ():
        if not any(matches(name, pattern) for name in names):
            later = flat_rows.rows(table, _mentioning(pattern, head, whole), options)
            having = (one for one in later if any(matches(name, pattern) for name in one[1]))
            names = _names(names, list(islice(having, 1)))
            if options.reward not in names:
                return None
    table.names = names
    return _Found(table, first, names) if first else None


def _mentioning(pattern: str, head: list[bytes], whole: Opener | None) -> Iterator[bytes]:
    """The lines that may have such a key. Searching their bytes is far quicker than parsing them all."""
    needle = max(re.findall(r"[A-Za-z0-9_ -]+", re.sub(r"\[.*\]", "*", pattern)), key=len, default="").encode()
    if whole is None:
        yield from (line for line in head if needle in line)
        return
    with whole() as pieces:
        yield from (line for chunk in text.chunks(pieces) for line in chunk.lines if needle in line)


def unknown_format(head: list[bytes]) -> str:
    """Why a file that is named as CloudAI names its trajectories is none."""
    if kind := kinds.of_bytes(b"\n".join(head)):
        return kind
    number, first = next((number, line) for number, line in enumerate(head, 1) if line.strip())
    return (
        f"line {number}: expected the CSV header step,action,reward,observation or a JSON object with those keys, "
        f"or a step log or state dump; found {text.printable(first[:80])!r}"
    )


def _refusal(file: File) -> str:
    head, options = file.head, file.options
    if refusal := json_tables.refusal(file, options.reward):
        return refusal
    kind = kinds.of_text(file.path.name, head)
    if kind is None and (cure := advice(head, options)):
        # A table that has most of CloudAI's columns was probably meant as a trajectory.
        is_near = not options.reward and sum(word in head[0].lower() for word in (b"step", b"action", b"reward")) > 1
        return f"{unknown_format(head)}. {cure}" if is_near else cure
    return f"it is {kind or 'plain text, with no table in it'}. {_READ}"


def advice(head: list[bytes], options: Options) -> str | None:
    """How to have the file read, if it looks like a table."""
    table = tables.find(head[:10], _may_be_header, single=lambda name: False)
    if table is None and any(tables.objects(head[:10])):
        table = tables.JsonLines()
    if table is None:
        return None
    lines: Iterable[bytes] = table.sample if isinstance(table, tables.Csv) else head[: text.HEAD_LINES]
    first = list(flat_rows.rows(table, lines, Options()))
    if isinstance(table, tables.Csv) and table.sample and not first and not options.reward:
        return None  # These are lines of text that happen to have commas.
    names = _Found(table, first, _names(table.names, first)).all_names
    missing = f"it has no column {options.reward!r}" if options.reward else "it is no known tool's file"
    return f"{missing}. As a table, its columns are {listed(names)}. {_CURE}"


def _may_be_header(names: list[str]) -> bool:
    return len(names) > 1 and all(name.isprintable() and name.count(" ") < 8 for name in names)
