"""A trial's result.json or progress.csv, with a record for each iteration, and the params.json beside it."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from trajstore.errors import InvalidValueError
from trajstore.ingest.formats.shared import tables
from trajstore.ingest.formats.shared.tables import Row, Table
from trajstore.text import csv_records, lines, numbers

PARAMS = "params.json"
FILES = ("result.json", "result.json.gz", "progress.csv", "progress.csv.gz")  # The first that has results counts.
ITERATION = "training_iteration"
REWARDS = (
    "env_runners/episode_return_mean",
    "env_runners/episode_reward_mean",
    "episode_reward_mean",
    *("reward", "score", "mean_accuracy", "accuracy", "mean_loss", "val_loss", "loss"),
)
_ONLY_RAYS = frozenset({"time_this_iter_s", "time_total_s", "iterations_since_restore", "time_since_restore"})
BOOKKEEPING = _ONLY_RAYS | (
    {"date", "done", "experiment_id", "experiment_tag", "hostname", "node_ip", "pid", "timestamp", "trial_id"}
    | {"checkpoint_dir_name", "should_checkpoint", ITERATION, "timesteps_since_restore", "warmup_time"}
    | {"_timestamp", "_time_this_iter_s", "_training_iteration"}  # Ray Train once added these.
)
_IDS = ("trial_id", "experiment_id", "hostname")  # The id 1234e567 is no number.
_CONFIG_COLUMNS = ("config/", "config.")
_OTHER_REWARD = re.compile(
    r"(?i)(?<![a-z])(objective|metric|reward|return|score|acc|accuracy|f1|auc|loss|err|error|mse|rmse|mae|perplexity)"
    r"(?![a-z])"
)
_HELD_OUT = re.compile(r"(?i)(?<![a-z])(val|valid|validation|eval|test|dev)(?![a-z])")
_RLLIBS = ("env_runners/", "learners/", "info/learner")


def resembles(path: Path, start: bytes) -> bool:
    if path.name in FILES:  # RLlib's histories can make one result longer than the start of the file.
        return b"\n" not in start or any(mark in start.lower() for mark in (b"iter", b"_restore"))
    return ITERATION.encode() in start.lower()


def find(head: list[bytes], path: Path) -> Table | None:
    """Under one of Ray's own file names, less is needed to be sure."""

    def fits(names: list[str]) -> bool:
        if ITERATION not in names:
            return path.name in FILES and len(_ONLY_RAYS.intersection(names)) > 1
        marks = {*BOOKKEEPING - {ITERATION}, "config"} if path.name in FILES else {"time_total_s", "trial_id", "done"}
        return not marks.isdisjoint(names)

    table = tables.find(head, fits, {*BOOKKEEPING, *REWARDS, "config"}.__contains__)
    if isinstance(table, tables.Csv):
        table.texts, table.numbers = _IDS, (ITERATION, *REWARDS)
    return table


def has_result_json(path: Path) -> bool:
    """Whether this is a progress.csv that only repeats, with fewer columns, the result.json beside it."""
    if path.name != "progress.csv":
        return False
    other = path.with_name("result.json")
    try:
        with lines.open_text(other) as pieces:
            return any(find(chunk.lines[:1], other) for chunk in islice(lines.chunks(pieces), 1))
    except (OSError, InvalidValueError):
        return False


def records(path: Path, encoding: str | None, table: Table) -> Iterator[bytes]:
    return (line for chunk in lines.chunks(_text(path, encoding, table)) for line in chunk.lines)


def _text(path: Path, encoding: str | None, table: Table) -> Iterator[bytes]:
    """In pieces, with one record on each line."""
    if isinstance(table, tables.Csv):
        yield from csv_records.read(path, encoding, table.delimiter, len(table.names))
    else:
        with lines.open_text(path, encoding) as pieces:
            yield from pieces


def rows(table: Table, records: Iterable[bytes]) -> Iterator[Row]:
    """The results among the records. Loading the file reports the others."""
    for record in records:
        try:
            if not table.is_filler(record) and is_aligned(row := table.row(record)):
                yield row
        except InvalidValueError:
            continue


def last_row(path: Path, encoding: str | None, table: Table) -> Row | None:
    """The file is split into lines only if its last ones are long, and parsed whole only if those are bad."""

    def last_of(some: Iterable[bytes]) -> deque[Row]:
        return deque(rows(table, some), 1)

    end = [line for chunk in lines.chunks(iter(deque(_text(path, encoding, table), 3))) for line in chunk.lines]
    found = (
        last_of(end[1:][-2:])  # The first may lack its beginning.
        or last_of(deque(filter(None, records(path, encoding, table)), 2))
        or last_of(records(path, encoding, table))
    )
    return found[0] if found else None


def is_aligned(row: Row) -> bool:
    """A resumed trial may write other columns under the old header."""
    return isinstance(row.get("done"), int | None)


def is_config_column(name: str) -> bool:
    return name.startswith(_CONFIG_COLUMNS)


def config_of(row: Row, params: Row | None) -> Any:
    """A row's own holds even if a scheduler has changed params.json since."""
    if "config" in row or params is not None:
        return row.get("config", params)
    return {name[len("config/") :]: value for name, value in row.items() if is_config_column(name)} or None


def read_params(path: Path) -> Row | None:
    try:
        return tables.json_object(lines.read_document(path.with_name(PARAMS)).encode())
    except FileNotFoundError:
        return None
    except InvalidValueError as error:
        raise InvalidValueError(f"{PARAMS} beside it: {error}") from None


def flat(row: Row, prefix: str = "") -> Row:
    """Nested values under the names that progress.csv gives them."""
    found: Row = {}
    for name, value in row.items():
        found |= flat(value, f"{prefix}{name}/") if isinstance(value, dict) else {f"{prefix}{name}": value}
    return found


def metrics(row: Row) -> Row:
    own = {name: value for name, value in row.items() if name != "config" and not is_config_column(name)}
    return {name: numbers.as_metric(value) for name, value in flat(own).items() if name not in BOOKKEEPING}


def first_metrics(table: Table, head: list[bytes]) -> list[str]:
    """The names of those that have a value by the first result with a usual reward, which RLlib may take long for."""
    names: dict[str, None] = {}
    for row in rows(table, head):
        names |= {name: None for name, value in metrics(row).items() if value is not None}
        if not names.keys().isdisjoint(REWARDS):
            break
    return list(names)


def guess_reward(names: list[str]) -> str | None:
    """One of the usual names, or else the first that sounds like a reward, on held-out data if possible."""
    if usual := next((name for name in REWARDS if name in names), None):
        return usual
    if any(name.startswith(_RLLIBS) for name in names):
        return None  # Its losses are no objective, and its return is still to come.
    return min(filter(_OTHER_REWARD.search, names), key=lambda name: not _HELD_OUT.search(name), default=None)
