"""Trials fetched from the projection, left in Arrow's buffers until a field of one is asked for.

A million of them cost no Python objects, and a field costs a slice.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from hashlib import md5
from types import SimpleNamespace
from typing import Any, TypeAlias

from trajstore.query.engine import Engine

# The digests of the action, env_params and other identity components, concatenated.
Key = bytes

_COLUMNS = """
    run_id, run, trial, step, status, reward, action, action_digest, observation, env_params, env_digest, extra,
    components, components_digest, exact, cached, elapsed_s, error, measured_at, order_ns, order_within
"""
_NUMBER_FORMATS = {"int64": "q", "int32": "i", "uint64": "Q", "double": "d"}


# A `StoredTrial` from the projection or an `events.TrialRecorded` from the log's tail, with the fields above.
Trial: TypeAlias = Any


class StoredTrial:
    __slots__ = ("_index", "_readers")

    def __init__(self, readers: dict[str, Callable[[int], Any]], index: int) -> None:
        self._readers = readers
        self._index = index

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._readers:
            raise AttributeError(name)
        return self._readers[name](self._index)


def detached(trial: Trial) -> Trial:
    return SimpleNamespace(**{name: getattr(trial, name) for name in _COLUMNS.replace(",", " ").split()})


def _fetch(engine: Engine, query: str, parameter: str) -> tuple[Any, dict[str, Callable[[int], Any]]]:
    table = engine.sql(query, [parameter]).arrow()
    return table, {name: _reader(table[name]) for name in table.column_names}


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
        number = bisect_left(starts, index + 1) - 1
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


def run_trials(engine: Engine, run_id: str) -> list[Trial]:
    """The recorded trials of a run, in order."""
    query = f"SELECT {_COLUMNS} FROM internal.recorded_trials WHERE run_id = ? ORDER BY order_ns, trial"
    table, readers = _fetch(engine, query, run_id)
    return [StoredTrial(readers, index) for index in range(len(table))]


class ScopeMemo:
    """The reusable trials of one scope, fetched by one query and found by bisection on half their identity."""

    def __init__(self, engine: Engine, scope: str) -> None:
        import pyarrow.compute as pc

        query = f"""
            SELECT {_COLUMNS}, key, md5_number_lower(key) AS half
            FROM (
                SELECT *, internal.digests(action_digest, env_digest, components_digest) AS key FROM internal.reusable
            )
            WHERE scope = ?
        """
        table, self._readers = _fetch(engine, query, scope)
        self._halves = self._order = memoryview(b"").cast("Q")
        if len(table):
            halves = table["half"].combine_chunks()
            order = pc.array_sort_indices(halves)
            self._halves, self._order = (
                memoryview(array.buffers()[1]).cast("B").cast("Q")[: len(table)]
                for array in (halves.take(order), order)
            )
        self._repeated: dict[Key, list[Trial]] = {}

    def get(self, key: Key) -> list[Trial]:
        """Earliest first. The list must not be changed."""
        if key in self._repeated:
            return self._repeated[key]
        half = int.from_bytes(md5(key, usedforsecurity=False).digest()[8:], "little")
        halves, readers = self._halves, self._readers
        place = bisect_left(halves, half)
        found: list[Trial] = []
        while place < len(halves) and halves[place] == half:
            if readers["key"](self._order[place]) == key:
                found.append(StoredTrial(readers, self._order[place]))
            place += 1
        if len(found) > 1:
            found.sort(key=seniority)
            self._repeated[key] = found
        return found


def seniority(trial: Trial) -> tuple[int, str, int, int]:
    """The Python twin of the column in the view internal.reusable."""
    return trial.order_ns, trial.run_id, trial.order_within, trial.trial
