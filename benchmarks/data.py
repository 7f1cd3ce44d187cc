"""Seeded sweep results. Every action is distinct, so nothing is gained by remembering earlier rows."""

import csv
import json
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def action(number: int) -> dict[str, Any]:
    return {
        "trainer.tp": 1 << number % 4,
        "trainer.pp": 1 << number // 4 % 3,
        "data.micro_batch": 1 + number // 12 % 64,
        "optim.lr": round(1e-5 * (1 + number * 7919 % 9973), 8),
        "precision": ("bf16", "fp8", "fp16")[number % 3],
        "fused": number % 5 < 2,
        "extra_env_vars.NCCL_ALGO": ("Ring", "Tree")[number % 2],
        "seed": number,
    }


def trials(count: int, first: int = 0) -> Iterator[dict[str, Any]]:
    numbers = random.Random(first)
    for index in range(count):
        latency = 1 + 99 * numbers.random()
        observation = [latency, round(1000 * numbers.random(), 3)]
        yield {"step": index + 1, "action": action(first + index), "reward": 1 / latency, "observation": observation}


def write_csv(folder: Path, count: int, first: int = 0) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "trajectory.csv", "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["step", "action", "reward", "observation"])
        writer.writerows(trial.values() for trial in trials(count, first))
    return folder


def write_jsonl(folder: Path, count: int) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "trajectory.jsonl", "w") as file:
        file.writelines(json.dumps(trial) + "\n" for trial in trials(count))
    return folder


def write_tree(folder: Path, files: int, rows: int) -> Path:
    for number in range(files):
        write_csv(folder / "sweep_2026-01-01_00-00-00" / f"case{number}" / "0", rows, number * rows)
    return folder
