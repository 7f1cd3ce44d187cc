"""How long short commands take as whole processes, beside the imports that they cannot avoid."""

import statistics
import sys
from pathlib import Path

from harness import TRAJSTORE, duration, run_process

from trajstore import Store


def median_seconds(*command: object) -> float:
    return statistics.median(run_process(*command).seconds for _ in range(5))


def run(folder: Path, scale: float) -> None:
    with Store(folder / "store") as store:
        store.trajectory("one", scope="s").append(action={"tp": 4}, reward=1.0, observation=[])
    lookup = ["lookup", "--action", '{"tp": 4}', "--scope", "s", "--store", folder / "store"]
    for work, arguments, imports in [("--help", ["--help"], "typer"), ("lookup of one row", lookup, "typer, duckdb")]:
        ours, floor = median_seconds(*TRAJSTORE, *arguments), median_seconds(sys.executable, "-c", f"import {imports}")
        print(
            f"| Start-up: {work} | {duration(ours)} | import {imports}: {duration(floor)} | {ours / floor:.1f}x | | |"
        )
