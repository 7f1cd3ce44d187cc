"""The screen of one trial. A report's file holds it for some trials, and never a job's output."""

from __future__ import annotations

import gzip
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path

from trajstore.engine import Engine
from trajstore.errors import NotFoundError, reason
from trajstore.events import Trait
from trajstore.export.text_formats import inert
from trajstore.query.database import sql_file
from trajstore.query.job_output import output_files
from trajstore.report import curves, wording
from trajstore.report.question import Record
from trajstore.text.dotted import leaves
from trajstore.ui import trial_cells
from trajstore.ui.answers import Asked, Filed, answer
from trajstore.ui.answers.queries import spelled

_PAGES_IN_FILE = 500
_MOST_VALUES = 2000  # Of each part of a trial.
_LONGEST_VALUE = 10_000
_MOST_CURVES = 24
_POINTS_PER_CURVE = 300
_POINTS_PER_FILE = 10_000  # For each name of a curve.
_TAIL = 32 * 1024
_MOST_UNPACKED = 256 * 1024 * 1024
_TRIALS = """
    SELECT
        internal.trial_id(trial) AS trial_id, run_id, t.run, t.experiment, attempt, step, status, reward, error, cached,
        internal.trial_id(copy_of) AS copy_of, copy_of_run, t.retracted, kept_from_cache, settled, interim,
        action, env_params, config, extra, node_info,
        internal.named_observation(observation, t.metric_names) AS metrics,
        job_id, job_state, nodes, gpu, path, elapsed_s, t.scope, job_key,
        strftime(make_timestamp(ended_at // 1000), '%Y-%m-%d %H:%M:%S UTC') AS ended_at, r.traits, r.objectives
    FROM internal.all_trials t JOIN internal.resolved_runs r USING (run_id)
    WHERE trial IN ({keys})
    ORDER BY t.run, run_id
"""
_RETRACTIONS = """
    SELECT
        run_id, internal.trial_id(trial) AS trial_id, reason, cache_only,
        strftime(make_timestamp(made_ns // 1000), '%Y-%m-%d %H:%M UTC') AS made_at
    FROM internal.retracted WHERE list_contains(?::VARCHAR[], run_id) AND (trial IS NULL OR trial IN ({keys}))
    ORDER BY made_ns
"""
_CURVES = """
    WITH points AS (
        SELECT run_id, trial, name, step, arg_max(value, coalesce(time, 'epoch')) AS value FROM curves
        WHERE list_contains($runs, run_id) AND list_contains($trials, concat_ws(' ', run_id, trial))
        GROUP BY ALL
    )
    SELECT run_id, trial, name, avg(step) AS step, avg(value) AS value, count(*) AS points
    FROM (
        SELECT *, ntile($size) OVER (PARTITION BY run_id, trial, name ORDER BY step) AS part
        FROM points WHERE isfinite(value)
    )
    GROUP BY run_id, trial, name, part
    ORDER BY run_id, trial, name, step
"""


@answer
def trial(engine: Engine, asked: Asked) -> Record:
    """`id` is a trial_id, and `run` the id of its run."""
    (found,) = _pages(engine, [_find(engine, asked)])
    return found


@answer
def trial_logs(engine: Engine, asked: Asked) -> Record:
    """The ends of the job's stdout and stderr. For a cache hit, they are those of the job that it repeats."""
    found = _find(engine, asked)
    parameters = {"run": found["run_id"], "step": None, "trial_id": found["trial_id"]}
    job = engine.records(sql_file("output_folder"), parameters)[-1]
    try:
        return {"files": [_log(path) for path in output_files(job, "this trial")]}
    except (NotFoundError, OSError) as error:
        return {"files": [], "problem": str(error)}


def filed(engine: Engine, wanted: Sequence[Sequence[tuple[str, str]]]) -> Iterator[Filed]:
    """The pages that fit in a file. Each sweep lists the run and id of its trials, and the sweeps take turns."""
    chosen = set(islice(filter(None, chain.from_iterable(zip_longest(*wanted))), _PAGES_IN_FILE))
    rows = _rows(engine, [trial_id for _, trial_id in chosen])
    rows = [row for row in rows if (row["run_id"], row["trial_id"]) in chosen]
    for page in _pages(engine, rows):
        yield Filed("trial", {"id": page["trial_id"], "run": page["run_id"]}, page)


def _keys(trial_ids: Sequence[str]) -> str:
    return ", ".join(str(int.from_bytes(bytes.fromhex(trial_id), signed=True)) for trial_id in trial_ids)


def _rows(engine: Engine, trial_ids: Sequence[str]) -> list[Record]:
    return engine.records(_TRIALS.format(keys=_keys(trial_ids)), decoded=True) if trial_ids else []


def _find(engine: Engine, asked: Asked) -> Record:
    rows = _rows(engine, [asked["id"]]) if re.fullmatch("[0-9a-f]{16}", asked["id"]) else []
    for row in rows:
        if asked.get("run") in (None, "", row["run_id"]):
            return row
    raise NotFoundError(f"No trial{' of this run' * bool(rows)} has the id {asked['id']!r}.")


def _pages(engine: Engine, rows: Sequence[Record]) -> Iterator[Record]:
    if not rows:
        return
    originals = _rows(engine, [row["copy_of"] for row in rows if row["cached"] and row["copy_of"]])
    related = [*rows, *originals]
    retractions = []
    if any(row["retracted"] or row["kept_from_cache"] for row in rows):
        query = _RETRACTIONS.format(keys=_keys([row["trial_id"] for row in related]))
        retractions = engine.records(query, [[row["run_id"] for row in related]])
    size = max(min(_POINTS_PER_CURVE, _POINTS_PER_FILE // len(rows)), 20)
    points: defaultdict[str, defaultdict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for point in engine.records(_CURVES, _curve_parameters(rows, size)):
        points[_owner(point["run_id"], point["trial"])][point["name"]].append(point)
    for row in rows:
        source = (row["copy_of_run"] or row["run_id"], row["copy_of"])
        original = next((one for one in originals if (one["run_id"], one["trial_id"]) == source), None)
        objective = row["objectives"][0]["name"] if row["objectives"] else "reward"
        own = points[_curve_owner(row)]
        yield _facts(row) | {
            "objective": objective,
            "original": original and _facts(original, whole=False),
            "retractions": [
                one | {"of_original": subject is original}
                for subject in filter(None, (row, original))
                for one in retractions
                if one["run_id"] == subject["run_id"] and one["trial_id"] in (None, subject["trial_id"])
                if subject is row or not (one["cache_only"] or _is_about_run_of(one, row))
            ],
            "curves": [_line(name, own[name]) for name in curves.in_order(own, objective)[:_MOST_CURVES]],
            "curve_count": len(own),
            "curve_query": spelled(_CURVES, _curve_parameters([row], size)) if own else None,
        }


def _is_about_run_of(retraction: Record, row: Record) -> bool:
    return retraction["trial_id"] is None and bool(retraction["run_id"] == row["run_id"])


def _owner(run_id: str, step: int | None) -> str:
    return run_id if step is None else f"{run_id} {step}"


def _curve_owner(row: Record) -> str:
    """The curves of a run are those of its trial only if the run is one training."""
    is_training = Trait.ONE_TRIAL in row["traits"] or Trait.OVER_TIME in row["traits"]
    return str(row["run_id"]) if is_training else f"{row['run_id']} {row['step']}"


def _curve_parameters(rows: Sequence[Record], size: int) -> Record:
    return {"runs": [row["run_id"] for row in rows], "trials": list(map(_curve_owner, rows)), "size": size}


def _line(name: str, points: Sequence[Record]) -> Record:
    return {
        "name": name,
        "x": [point["step"] for point in points],
        "y": [point["value"] for point in points],
        "is_averaged": any(point["points"] > 1 for point in points),
    }


def _facts(row: Record, *, whole: bool = True) -> Record:
    facts = {name: row[name] for name in ("trial_id", "run_id", "run", "job_id", "job_state", "ended_at")}
    facts |= {"step": None if row["step"] is None else str(row["step"]), "is_run": Trait.ONE_TRIAL in row["traits"]}
    facts["elapsed"] = None if row["elapsed_s"] is None else wording.duration(row["elapsed_s"])
    if not whole:
        return facts
    plain = ("experiment", "attempt", "status", "cached", "retracted", "kept_from_cache", "settled", "interim")
    facts |= {name: row[name] for name in (*plain, "nodes", "gpu", "path", "scope", "job_key", "reward")}
    facts["cause"] = trial_cells.cause(row["error"], row["job_state"]) if row["status"] == "failed" else None
    error = row["error"] or ""
    facts["error"] = _text(error if len(error) <= 2 * _TAIL else f"{error[:_TAIL]}\n…\n{error[-_TAIL:]}")
    facts["copy"] = trial_cells.copyable(row["action"])
    if row["config"] == row["action"]:
        row = row | {"config": None}
    for part in ("action", "env_params", "config", "metrics", "extra", "node_info"):
        values = row[part] or {}
        values = list(leaves(values) if part in ("config", "node_info") else values.items())
        facts[part] = [(inert(name), trial_cells.cell(value, _LONGEST_VALUE)) for name, value in values[:_MOST_VALUES]]
        if part == "node_info":  # These are all text, so a version needs no quotes.
            facts[part] = [(name, text.strip('"')) for name, text in facts[part] if text != "{}"]
        if len(values) > _MOST_VALUES:
            facts[part].append(("…", f"and {len(values) - _MOST_VALUES:,} more"))
    return facts


def _text(text: str) -> str:
    """Lines without colour codes, and with other control characters escaped, except for tabs."""
    lines = re.split("\r\n|[\r\n]", re.sub(r"\x1b\[[\d;]*m", "", text))
    return inert("\n".join(lines), keep="\n\t")


def _log(path: Path) -> Record:
    about = {"name": path.name, "path": str(path)}
    if path.resolve().parent != path.parent.resolve():
        return about | {"problem": "It is a link to a file outside the job's folder, so it is not shown."}
    try:
        tail, size = _tail(path)
    except (OSError, EOFError, zlib.error) as error:
        return about | {"problem": f"It cannot be read: {reason(error)}."}
    if size > _MOST_UNPACKED and path.suffix == ".gz":
        return about | {"problem": "It is too large to unpack here. `trajstore logs` prints it."}
    is_cut = size > len(tail)
    if is_cut and b"\n" in tail[: _TAIL // 2]:
        tail = tail.partition(b"\n")[2]
    return about | {"size": size, "is_cut": is_cut, "text": _text(tail.decode(errors="backslashreplace"))}


def _tail(path: Path) -> tuple[bytes, int]:
    """The end of a file's content, and the content's size."""
    if path.suffix != ".gz":
        with path.open("rb") as file:
            start = file.seek(max(file.seek(0, os.SEEK_END) - _TAIL, 0))
            tail = file.read(_TAIL)
            return tail, start + len(tail)
    tail, size = b"", 0
    with gzip.open(path) as packed:
        while size <= _MOST_UNPACKED and (block := packed.read(1 << 20)):
            tail, size = (tail + block)[-_TAIL:], size + len(block)
    return tail, size
