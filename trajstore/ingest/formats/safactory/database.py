"""Reading `session_steps` from SAfactory's SQLite database, in either layout, without ever writing to it.

Any column of any row may change after insertion, so no cursor will do: whenever the file has changed, every row is
hashed, and those whose hash is new are stored again. A deleted row stays in the store. A row's hash covers its cells,
and its environment and the unwrapping of its response only where they matter. So a store gains no event for a row that
is read as it was when it was stored.
"""

from __future__ import annotations

import contextlib
import json
import os
import sqlite3
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from hashlib import blake2b
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from trajstore import identity, values
from trajstore.errors import InvalidValueError
from trajstore.events import RolloutWritten
from trajstore.ingest.formats.safactory import rows
from trajstore.ingest.formats.safactory.rows import Verdict
from trajstore.ingest.formats.shared import sqlite
from trajstore.log import clock
from trajstore.record.rollouts import rollout_items
from trajstore.record.rollouts.key_index import KeyIndex
from trajstore.text.lines import printable

_NEEDED = ("id", "session_id", "step_id", "messages", "response")
_USED = (
    *_NEEDED,
    *("record_id", "group_id", "job_id", "env_name", "llm_model", "step_reward", "reward", "env_state", "meta_json"),
    *("is_terminal", "is_truncated", "is_session_completed", "is_trainable", "created_at"),
)
_KNOWN = """
    SELECT key, arg_max(digest, time_ns), arg_max(problem IS NOT NULL, time_ns), max(time_ns)
    FROM internal.rollout_writes
    WHERE run_id = ? AND digest IS NOT NULL GROUP BY key ORDER BY key
"""
_UNREADABLE = b"!"  # It follows the digest of an unreadable row in the index.
_PAGE_ROWS = 500
_PAGE_BYTES = 4 << 20
_SHOWN_CHARACTERS = 2000

Query = Callable[[str, Sequence[object]], Iterable[Sequence[Any]]]


def may_have_steps(path: Path) -> bool:
    """A database that is damaged or locked may be any tool's, and loading it says what is wrong."""
    try:
        with contextlib.closing(_connect(path)) as connection:
            return bool(_columns(connection))
    except sqlite3.Error:
        return True


def run_of(path: Path) -> tuple[str, str]:
    """The id and name of the run that a database's rows belong to, whichever command reads them."""
    real = Path(os.path.realpath(path))
    return identity.run_id("rollout database", printable(real)), printable(Path(real.stem))


class StepReader:
    """Gives the rows that the run lacks in their present form. One thread at a time may use it.

    `verdicts` counts all rows of the last complete scan, by job and verdict.
    """

    def __init__(self, path: Path, run_id: str, query: Query) -> None:
        self._path = Path(os.path.realpath(path))
        self._run_id = run_id
        self.verdicts: Counter[tuple[str | None, Verdict]] = Counter()
        self._digests = KeyIndex()
        self._last_ns = 0
        self._digests.update(self._known(query))
        self.is_new = not self._last_ns

    def _known(self, query: Query) -> Iterator[tuple[str, bytes]]:
        for key, digest, is_unreadable, time_ns in query(_KNOWN, [self._run_id]):
            self._last_ns = max(self._last_ns, time_ns)
            yield key, digest + _UNREADABLE * is_unreadable

    def changes(self) -> Generator[list[RolloutWritten], None, None]:
        """Pages of events from one snapshot. A page counts as stored once the next is asked for."""
        self._last_ns = clock.after(self._last_ns)
        page: list[RolloutWritten] = []
        size = 0
        verdicts: Counter[tuple[str | None, Verdict]] = Counter()
        for row, context in self._rows():
            uid = str(row.get("record_id") or f"{row['session_id']}/{row['id']}/{row.get('created_at')}")
            key = rollout_items.key_of(uid)
            verdict, cells = rows.judged(row, context)
            hashed = [*row.values(), *cells.values(), *["list"] * bool(rows.listed_answer(row["response"]))]
            digest = blake2b(values.pack(hashed), digest_size=16).digest()
            row |= cells
            if (known := self._digests.get(key)) not in (digest, digest + _UNREADABLE):
                self._last_ns += 1
                page.append(replace(self._event(row, verdict, uid, key), source=printable(self._path), digest=digest))
                size += len(page[-1].item)
                known = _indexed(page[-1])
            job = row.get("job_id") if verdict.is_trainable else context.job_id or row.get("job_id")
            verdicts[rows.job_name(job), verdict if known == digest else Verdict.UNREADABLE] += 1
            if len(page) >= _PAGE_ROWS or size >= _PAGE_BYTES:
                yield from self._hand_over(page)
                page, size = [], 0
        if page:
            yield from self._hand_over(page)
        self.verdicts = verdicts

    def _hand_over(self, page: list[RolloutWritten]) -> Iterator[list[RolloutWritten]]:
        yield page
        self._digests.update((event.key, _indexed(event)) for event in page)

    def _rows(self) -> Iterator[tuple[dict[str, Any], rows.Context]]:
        try:
            with contextlib.closing(_connect(self._path)) as connection:
                present = _columns(connection)
                if not present:
                    raise InvalidValueError("it is an SQLite database without SAfactory's table session_steps")
                if missing := [name for name in _NEEDED if name not in present]:
                    raise InvalidValueError(f"its table session_steps lacks {', '.join(missing)}")
                names = [name for name in _USED if name in present]
                is_later = not present.isdisjoint(rows.LATER_COLUMNS)
                for row in connection.execute(_query(names, _columns(connection, "job_environments"))):
                    step, environment = row[: len(names)], row[len(names) :]
                    yield dict(zip(names, step, strict=True)), rows.Context(is_later, *environment)
        except sqlite3.Error as error:
            raise InvalidValueError(f"SQLite cannot read it: {error}") from error

    def _event(self, row: dict[str, Any], verdict: Verdict, uid: str, key: str) -> RolloutWritten:
        try:
            text = json.dumps(rows.item_of(row, uid))
            if len(text) > values.MAX_RECORD_BYTES:
                raise InvalidValueError(values.TOO_LARGE)
            event = rollout_items.written(text, self._run_id, self._last_ns)
        except InvalidValueError as error:
            shown = {
                name: cell[:_SHOWN_CHARACTERS] if type(cell) in (str, bytes) else cell for name, cell in row.items()
            }
            return RolloutWritten(
                time_ns=self._last_ns,
                run_id=self._run_id,
                key=key,
                uid=uid.encode(errors="backslashreplace").decode(),
                trainable=False,
                item=values.to_json(shown),
                problem=f"row {row['id']!r}: {error}",
            )
        evaluated = row.get("reward", 0) is not None and row.get("step_reward", 0) is not None
        return replace(event, trainable=verdict.is_trainable, reward=event.reward if evaluated else None)

    def close(self) -> None:
        self._digests.close()


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite.connect(path)
    connection.text_factory = lambda data: data.decode(errors="surrogateescape")
    return connection


def _columns(connection: sqlite3.Connection, table: str = "session_steps") -> set[str]:
    return {name for (name,) in connection.execute("SELECT name FROM pragma_table_info(?)", [table])}


def _query(names: list[str], known: set[str]) -> str:
    """Each step's cells, then its environment's for a `Context`. `known` are the columns of `job_environments`.

    Without that table, a terminal row is the only sign that its environment has finished.
    """
    cells = ", ".join(f"s.{name}" for name in names)
    if not {"env_id", "finished"} <= known:
        return f"SELECT {cells}, 1, NULL, NULL FROM session_steps s ORDER BY s.id"
    job, group, deleted = (name if name in known else "NULL" for name in ("job_id", "group_id", "is_deleted"))
    return f"""
        SELECT {cells}, e.done, e.job, e.prompt FROM session_steps s
        LEFT JOIN (
            SELECT env_id, max(finished AND NOT coalesce({deleted}, 0)) AS done, {job} AS job, {group} AS prompt
            FROM job_environments GROUP BY env_id
        ) e ON e.env_id = s.session_id
        ORDER BY s.id
    """


def _indexed(event: RolloutWritten) -> bytes:
    return (event.digest or b"") + _UNREADABLE * (event.problem is not None)
