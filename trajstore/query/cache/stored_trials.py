"""Trials fetched from the projection. Their data stays in Arrow buffers until a field is read.

So fetching a million trials creates no Python object per trial, and reading a field only slices a buffer.
"""

from __future__ import annotations

import struct
from array import array
from bisect import bisect_right
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, TypeAlias

from trajstore.identity import DIGEST_SIZE
from trajstore.query.database import Database

# The digests of the action, env_params and other identity components, concatenated.
Key = bytes
# A pseudo-scope that holds all CloudAI trials, keyed by job and with their metrics as a mapping by name. It cannot
# collide with a real scope, because a run's scope is never empty.
JOBS = ""

_COLUMNS = """
    run_id, run, trial, step, status, reward, action, action_digest, observation, env_params, env_digest, extra,
    components, components_digest, exact, cached, elapsed_s, error, measured_at, order_ns, order_within
"""
_NAMES = _COLUMNS.replace(",", " ").split()
_KEYS_ASKED_SINGLY = 8
_KEY_SIZE = 3 * DIGEST_SIZE
_KEY_WORDS = struct.Struct("=I12xI12xI12x")  # The start of each digest.
_NUMBER_FORMATS = {"int64": "q", "int32": "i", "uint64": "Q", "double": "d"}


# A `StoredTrial` from the projection or an `events.TrialRecorded` from the log's tail, with the fields above.
Trial: TypeAlias = Any


class StoredTrial:
    __slots__ = ("_index", "_readers")

    def __init__(self, readers: dict[str, Callable[[int], Any]], index: int) -> None:
        self._readers = readers
        self._index = index


def _column(name: str) -> property:
    return property(lambda trial: trial._readers[name](trial._index))


for _name in _NAMES:  # Several times faster than `__getattr__`.
    setattr(StoredTrial, _name, _column(_name))


def detached(trial: Trial) -> Trial:
    return SimpleNamespace(**{name: getattr(trial, name) for name in _NAMES})


def spelled(text: str) -> str:
    """A text as SQL. A bound value would make DuckDB import pandas, which takes longer than a short job's lookup."""
    return f"decode(unhex('{text.encode().hex()}'))"


def _fetch(database: Database, query: str, *, catch_up: bool) -> tuple[Any, dict[str, Callable[[int], Any]]]:
    table = database.table(query, catch_up=catch_up)
    return table, {name: _reader(table[name]) for name in _NAMES}


def _reader(column: Any) -> Callable[[int], Any]:
    if column.null_count == len(column):
        return lambda index: None
    starts, readers = [0], []
    for chunk in column.chunks:
        if len(chunk):
            readers.append(_chunk_reader(chunk))
            starts.append(starts[-1] + len(chunk))
    if len(readers) == 1:
        return readers[0]

    def read(index: int) -> Any:
        number = bisect_right(starts, index) - 1
        return readers[number](index - starts[number])

    return read


def _chunk_reader(chunk: Any) -> Callable[[int], Any]:
    kind = str(chunk.type)
    if chunk.null_count or chunk.offset or kind not in (*_NUMBER_FORMATS, "string", "binary"):
        return lambda index: chunk[index].as_py()
    first, *rest = (memoryview(buffer).cast("B") for buffer in chunk.buffers()[1:])
    if kind in _NUMBER_FORMATS:
        return first.cast(_NUMBER_FORMATS[kind]).__getitem__  # type: ignore[call-overload,no-any-return]
    offsets, data = first.cast("i"), rest[0]
    if kind == "binary":
        return lambda index: bytes(data[offsets[index] : offsets[index + 1]])
    return lambda index: str(data[offsets[index] : offsets[index + 1]], "utf-8")


def run_trials(database: Database, run_id: str) -> list[Trial]:
    """The recorded trials of a run, in order."""
    chosen = f"run_id = {spelled(run_id)} AND components IS NOT NULL"  # An ingested trial has none.
    return _trials(database, f"SELECT {_COLUMNS} FROM internal.all_trials WHERE {chosen} ORDER BY order_ns, trial")


def failures(database: Database, scope: str, key: Key) -> list[Trial]:
    """The reusable failed trials for a key in a scope, earliest first. They are rarely needed, so are not memoised."""
    query = "SELECT {} FROM internal.servable WHERE {} AND status = 'failed' ORDER BY trial_order"
    return _trials(database, query.format(*_selection(scope, key)))


def _trials(database: Database, query: str) -> list[Trial]:
    table, readers = _fetch(database, query, catch_up=True)
    return [StoredTrial(readers, index) for index in range(len(table))]


def key_of_job(job_key: str) -> Key:
    """The key of a job in the pseudo-scope `JOBS`."""
    return bytes.fromhex(job_key).ljust(_KEY_SIZE, b"\0")


def _selection(scope: str, key: Key | None = None) -> tuple[str, str]:
    """The select list, which ends in `key`, and the WHERE condition for the trials of a scope, or of one key in it."""
    if scope != JOBS:
        columns = f"{_COLUMNS}, internal.digests(action_digest, env_digest, components_digest) AS key"
        where, narrowed = f"scope = {spelled(scope)}", f"action_digest = unhex('{(key or b'')[:DIGEST_SIZE].hex()}')"
    else:
        named = _COLUMNS.replace("observation", "metrics AS observation")
        columns = f"{named}, unhex(rpad(cloudai_key, {2 * _KEY_SIZE}, '0')) AS key"
        where, narrowed = "cloudai_key IS NOT NULL", f"cloudai_key = '{(key or b'')[:DIGEST_SIZE].hex()}'"
    return columns, where if key is None else f"{where} AND {narrowed} AND key = unhex('{key.hex()}')"


class ScopeMemo:
    """The reusable trials of one scope. The first few keys are asked for one by one, and then all are loaded."""

    def __init__(self, database: Database, scope: str) -> None:
        self._database = database
        self._scope = scope
        self._asked: dict[Key, list[Trial]] = {}
        self.get: Callable[[Key], list[Trial]] = self._ask  # The trials with a key, earliest first. Do not modify them.

    def _ask(self, key: Key) -> list[Trial]:
        if key not in self._asked:
            if len(self._asked) >= _KEYS_ASKED_SINGLY:
                self.get = _WholeScope(self._database, self._scope).get
                return self.get(key)
            query = "SELECT {} FROM internal.reusable WHERE {} ORDER BY trial_order".format(
                *_selection(self._scope, key)
            )
            rows = self._database.projected(query)
            self._asked[key] = [SimpleNamespace(**dict(zip(_NAMES, row, strict=False))) for row in rows]
        return self._asked[key]


class _WholeScope:
    """The trials are fetched by one query, and kept in buckets by a hash of their key."""

    def __init__(self, database: Database, scope: str) -> None:
        query = "SELECT {} FROM internal.reusable WHERE {}".format(*_selection(scope))
        table, self._readers = _fetch(database, query, catch_up=False)
        self._mask = (1 << len(table).bit_length()) - 1
        self._keys = b"".join(
            chunk.buffers()[2][: _KEY_SIZE * len(chunk)] for chunk in table["key"].chunks if len(chunk)
        )
        self._last, self._before = _buckets(self._keys, self._mask)
        self._repeated: dict[Key, list[Trial]] = {}

    def get(self, key: Key) -> list[Trial]:
        if key in self._repeated:
            return self._repeated[key]
        found: list[Trial] = []
        row = self._last[sum(_KEY_WORDS.unpack(key)) & self._mask]
        while row >= 0:
            if self._keys.startswith(key, row * _KEY_SIZE):
                found.append(StoredTrial(self._readers, row))
            row = self._before[row]
        if len(found) > 1:
            found.sort(key=trial_order)
            self._repeated[key] = found
        return found


def _buckets(keys: bytes, mask: int) -> tuple[Sequence[int], Sequence[int]]:
    """Build a chained hash table: the last row of each bucket, and for each row the previous row in its bucket.

    -1 means that there is no such row. Arrow's compute functions would be no faster, because they import pandas where
    it is installed.
    """
    last, before = array("i", [-1]) * (mask + 1), array("i")
    for row, (action, env_params, components) in enumerate(_KEY_WORDS.iter_unpack(keys)):
        bucket = (action + env_params + components) & mask
        before.append(last[bucket])
        last[bucket] = row
    return last, before


def trial_order(trial: Trial) -> tuple[int, str, int, int]:
    """The sort key that puts the earliest trial first. It must match the column of this name in internal.servable."""
    return trial.order_ns, trial.run_id, trial.order_within, trial.trial
