"""Seeded sweep results. Every action is distinct, so nothing is gained by remembering earlier rows."""

import csv
import json
import math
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


def awkward(trial: dict[str, Any]) -> dict[str, Any]:
    """A trial that is no strict JSON: by turns, a tuple in its action and a NaN in its observation."""
    if trial["step"] % 2:
        return trial | {"action": trial["action"] | {"trainer.pp": (1, 2)}}
    return trial | {"observation": [math.nan, trial["observation"][1]]}


def write_csv(folder: Path, count: int, first: int = 0, awkward_every: int = 0) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "trajectory.csv", "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["step", "action", "reward", "observation"])
        for trial in trials(count, first):
            writer.writerow(
                (awkward(trial) if awkward_every and trial["step"] % awkward_every == 0 else trial).values()
            )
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


def write_tree_with_sidecars(folder: Path, files: int, rows: int) -> Path:
    """Each step has the three TOML files of a Slurm job, after those of the example."""
    example = next(Path(__file__).parents[1].glob("examples/results/*/llama-8b/0/1"))
    sidecars = {path.relative_to(example): path.read_text() for path in example.rglob("*.toml")}
    for number in range(files):
        run = write_csv(folder / "sweep_2026-01-01_00-00-00" / f"case{number}" / "0", rows, number * rows)
        for step in range(1, rows + 1):
            (run / str(step) / "metadata").mkdir(parents=True)
            for name, text in sidecars.items():
                (run / str(step) / name).write_text(f"# Job {number * rows + step}\n{text}")  # No two are equal.
    return folder
