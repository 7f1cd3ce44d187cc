"""Results that a running job adds to. Each function writes `size` records, and returns one that adds another."""

import itertools
import json
import shutil
import sqlite3
import struct
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import data
import google_crc32c

Grow = Callable[[], object]
TIME_S = 1_760_000_000


def _objective(trial: Any) -> float:
    trial.suggest_categorical("optimizer", ["adam", "sgd"])
    return trial.suggest_float("x", 0, 1) * trial.suggest_int("n", 1, 64)


def _study(storage: Any, size: int) -> Grow:
    """Four workers always have a trial running, and the oldest ends next."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.RandomSampler(0)
    study = optuna.create_study(study_name="study", storage=storage, sampler=sampler, load_if_exists=True)
    study.optimize(_objective, size)
    running = [study.ask() for _ in range(4)]

    def grow() -> None:
        study.tell(running[0], _objective(running[0]))
        running[:] = [*running[1:], study.ask()]

    return grow


def optuna_journal(folder: Path, size: int) -> Grow:
    from optuna.storages import JournalStorage, journal

    return _study(JournalStorage(journal.JournalFileBackend(str(folder / "study.journal"))), size)


def optuna_sqlite(folder: Path, size: int) -> Grow:
    return _study(f"sqlite:///{folder}/study.db", size)


def _appending(path: Path, record: Callable[[int], bytes], size: int) -> Grow:
    numbers = itertools.count(1)

    def grow(count: int = 1) -> None:
        with open(path, "ab") as file:
            file.writelines(map(record, itertools.islice(numbers, count)))

    path.parent.mkdir(parents=True, exist_ok=True)
    grow(size)
    return grow


def tensorboard(folder: Path, size: int) -> Grow:
    def checked(part: bytes) -> bytes:
        crc = google_crc32c.value(part)
        return part + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    def record(step: int) -> bytes:
        varint = bytes([step & 127 | 128, step >> 7 & 127 | 128, step >> 14 & 127 | 128, step >> 21])
        loss = b"\x2a\x0d\x0a\x0b\x0a\x04loss\x15" + struct.pack("<f", 1 / step)
        event = b"\x09" + struct.pack("<d", TIME_S + step) + b"\x10" + varint + loss
        return checked(struct.pack("<Q", len(event))) + checked(event)

    return _appending(folder / "training" / f"events.out.tfevents.{TIME_S}.host", record, size)


def mlflow_folder(folder: Path, size: int) -> Grow:
    run = folder / "mlruns" / "1" / ("a" * 32)
    grow = _appending(run / "metrics" / "loss", lambda n: f"{TIME_S * 1000 + n} {1 / n} {n}\n".encode(), size)
    run.with_name("meta.yaml").write_text("experiment_id: '1'\nname: sweep\n")
    (run / "meta.yaml").write_text(f"experiment_id: '1'\nrun_id: {run.name}\nrun_name: training\nstatus: 1\n")
    return grow


def mlflow_sqlite(folder: Path, size: int) -> Grow:
    """A hundred runs share the values, and the last one goes on."""
    steps = itertools.count(size)

    def log(points: list[tuple[int, int]]) -> None:
        rows = [(f"run{run}", step, TIME_S * 1000 + step, 1 / (step + 1)) for run, step in points]
        with closing(sqlite3.connect(folder / "mlflow.db")) as database, database:
            database.executemany("INSERT INTO metrics VALUES (?, 'loss', ?, ?, ?, 0)", rows)

    with closing(sqlite3.connect(folder / "mlflow.db")) as database, database:
        database.executescript("""
            CREATE TABLE experiments AS SELECT 1 AS experiment_id, 'sweep' AS name, 'active' AS lifecycle_stage;
            CREATE TABLE runs (run_uuid, experiment_id, status, lifecycle_stage);
            CREATE TABLE params (run_uuid, key, value);
            CREATE TABLE tags (run_uuid, key, value);
            CREATE TABLE metrics (run_uuid, key, step, timestamp, value, is_nan);
        """)
        database.executemany("INSERT INTO runs VALUES (?, 1, 'RUNNING', 'active')", [[f"run{n}"] for n in range(100)])
    log([(number % 100, number // 100) for number in range(size)])
    return lambda: log([(99, next(steps))])


def ray_results(folder: Path, size: int) -> Grow:
    def record(n: int) -> bytes:
        own = {"training_iteration": n, "trial_id": "abcde_00000", "timestamp": TIME_S + n, "done": False}
        return json.dumps(own | {"loss": 1 / n, "config": data.action(0)}).encode() + b"\n"

    return _appending(folder / "search" / "train_abcde_00000_0" / "result.json", record, size)


def rollout_dump(folder: Path, size: int) -> Grow:
    def record(n: int) -> bytes:
        messages = [{"role": "user", "content": f"Question {n}"}, {"role": "assistant", "content": "word " * 200}]
        return json.dumps({"messages": messages, "reward": n % 2}).encode() + b"\n"

    return _appending(folder / "chats.jsonl", record, size)


def cloudai_folder(folder: Path, size: int) -> Grow:
    (path,) = data.write_tree_with_sidecars(folder, 1, size).rglob("trajectory.csv")
    steps = itertools.count(size + 1)

    def grow() -> None:
        step = next(steps)
        shutil.copytree(path.with_name("1"), path.with_name(str(step)))
        with open(path, "a") as file:
            file.write(f'{step},"{data.action(step)}",0.5,"[2.0, 3.0]"\n')

    return grow
