"""CloudAI's trajectory files, which ingest back to the same values and identities.

Such a file has no status, so whatever it holds comes back as an ok trial and a cache hit. A trial that must not is
left out. A row that may not survive is read back with the ingest parser, and every loss is counted.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from trajstore import identity, values
from trajstore.engine import Engine
from trajstore.errors import InvalidValueError
from trajstore.export.destination import run_paths
from trajstore.export.selection import of_runs, rows_of
from trajstore.ingest.formats.cloudai import trajectory_csv, trajectory_jsonl
from trajstore.ingest.formats.cloudai.trajectory_lines import CORE_COLUMNS, csv_line, record_line
from trajstore.ingest.formats.shared.bulk import FIELD_TYPES
from trajstore.query.runs import Run
from trajstore.text import csv_header

_LEFT_OUT = f"""CASE
    WHEN retracted THEN 'retracted'
    WHEN status <> 'ok' THEN status
    WHEN NOT settled THEN 'unsettled'
    WHEN components_digest <> unhex('{identity.EMPTY.hex()}') THEN 'with identity components'
END"""
_BATCH_ROWS = 2048
_PARTS = ("action", "observation", "env_params", "extra")


class TrajectoryExport:
    def __init__(self, engine: Engine, runs: Sequence[Run], file_type: str) -> None:
        self._engine, self._runs, self._file_type = engine, runs, file_type
        self._trials = f"(SELECT *, {_LEFT_OUT} AS left_out FROM internal.all_trials WHERE {of_runs(runs)})"
        self._left_out: Counter[str] = Counter()
        self._changed: Counter[str] = Counter()
        self.count = 0

    def write_file(self, file: BinaryIO) -> None:
        """For one run."""
        for _, header, rows in self._by_run():
            self._write(file, header, rows)

    def write_folder(self, folder: Path) -> None:
        paths = run_paths(self._runs)
        for run_id, header, rows in self._by_run():
            (folder / paths[run_id]).mkdir(parents=True, exist_ok=True)
            with open(folder / paths[run_id] / f"trajectory.{self._file_type}", "xb") as file:
                self._write(file, header, rows)

    def notes(self) -> list[str]:
        notes = ["trajectory files hold no scope, direction, metric names or job facts"]
        if self._left_out:
            counts = ", ".join(f"{count:,} {why}" for why, count in sorted(self._left_out.items()))
            notes.append(f"trials left out, since they would ingest back as false cache hits: {counts}")
        return notes + [f"{what}: {count:,}" for what, count in sorted(self._changed.items())]

    def _by_run(self) -> Iterator[tuple[str, list[str] | None, Iterable[tuple[Any, ...]]]]:
        headers = self._headers() if self._file_type == "csv" else {}
        query = f"""
            SELECT run_id, left_out, cached, attempt, exact, step, reward, {", ".join(_PARTS)}
            FROM {self._trials} ORDER BY run_id, attempt, position
        """
        rows = rows_of(self._engine.batches(query, _BATCH_ROWS))
        for run_id, group in itertools.groupby(rows, key=lambda row: row[0]):
            yield run_id, headers.get(run_id, CORE_COLUMNS) if self._file_type == "csv" else None, group

    def _headers(self) -> dict[str, list[str]]:
        found = self._engine.rows(f"""
            SELECT run_id, bool_or(env_params IS NOT NULL), flatten(list(DISTINCT json_keys(extra)))
            FROM {self._trials} WHERE left_out IS NULL GROUP BY run_id
        """)
        return {
            run_id: [*CORE_COLUMNS, *["env_params"] * has_env, *sorted(filter(_can_head_a_column, set(names or ())))]
            for run_id, has_env, names in found
        }

    def _write(self, file: BinaryIO, header: list[str] | None, rows: Iterable[tuple[Any, ...]]) -> None:
        read = trajectory_jsonl.PARSER.fields
        if header is not None:
            file.write(csv_line(header) + b"\n")
            read = trajectory_csv.CsvParser(csv_header.Header(b"", ",", header, header), []).fields
        has_extra_columns = not FIELD_TYPES.keys() >= set(header or ())
        lacks_env = header is not None and "env_params" not in header
        for _, left_out, cached, attempt, exact, step, reward, *texts in rows:
            if left_out:
                self._left_out[left_out] += 1
                continue
            parts = [text and values.from_json(text) for text in texts]
            if exact is not None:
                parts = list(map(values.unpack(exact).get, _PARTS))
            action, observation, env_params, extra = parts
            record = {"step": step, "action": action, "reward": reward, "observation": observation}
            if env_params:
                record["env_params"] = env_params
            if extra:
                record |= {name: value for name, value in extra.items() if name not in FIELD_TYPES}
            line = record_line(record, header)
            if len(line) > values.MAX_RECORD_BYTES:
                self._changed["trials left out because their line would be too long to ingest"] += 1
                continue
            if exact is not None or extra or has_extra_columns or (env_params and lacks_env):
                try:
                    back = read(line)
                except InvalidValueError:
                    back = {}
                keyed = [back.get("action"), back.get("env_params") or {}]
                if values.canonical(keyed) != values.canonical([action, env_params or {}]):
                    self._left_out["whose identity this format cannot hold"] += 1
                    continue
                rest = [back["observation"], {name: value for name, value in back.items() if name not in FIELD_TYPES}]
                if values.canonical(rest) != values.canonical([observation, extra or {}]):
                    self._changed["trials whose observation or extra fields do not come back exactly"] += 1
            if cached:
                self._changed["cached repeats that come back as measurements"] += 1
            if attempt > 1:
                self._changed["trials of later attempts that come back in attempt 1"] += 1
            file.write(line + b"\n")
            self.count += 1


def _can_head_a_column(name: str) -> bool:
    return (
        name.isprintable()
        and name[:1].isalnum()
        and "{" not in name
        and name.partition(".")[0] not in FIELD_TYPES
        and csv_header.dotted_names([name], FIELD_TYPES) == [name]
    )
