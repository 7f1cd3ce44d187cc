"""Recording env steps, with the final flush, beside Minari's collector; and memory as the steps grow tenfold.

Minari's collector needs JAX: pip install 'minari[create,hdf5]' pillow
"""

import os
import shutil
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import minari
import numpy as np
from harness import TRAJSTORE, Usage, duration, report, report_growth, report_speedup, run_process, seconds_each

from trajstore import Store
from trajstore.integrations.gymnasium import RecordEpisodes

ROUNDS = 5
MakeEnv = Callable[[], gymnasium.Env[Any, Any]]
RECORD = """
import sys, numpy, trajstore
observations = list(numpy.random.default_rng(0).random((10_007, 4), dtype="float32"))
with trajstore.Store(sys.argv[1]) as store:
    for number in range(int(sys.argv[2])):
        observation = observations[number % 10_007]
        if number % 100 == 0:
            episode = store.episode("long", observation)
        episode.step(action=number % 2, reward=1.0, observation=observation, terminated=number % 100 == 99)
"""
CHECK = """
import sys, trajstore
assert trajstore.Store(sys.argv[1]).sql("SELECT count(*) FROM steps").fetchall() == [(int(sys.argv[2]),)]
"""


class Screen(gymnasium.Env[Any, Any]):
    """84x84 grey frames: sprites over a tiled background, as in a game, or noise that cannot be compressed."""

    observation_space = gymnasium.spaces.Box(0, 255, (84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, noise: bool) -> None:
        self.noise = noise

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.background = self.np_random.integers(0, 8, (12, 7), np.uint8).repeat(7, 0).repeat(12, 1) * 30
        self.steps = 0
        return self.frame(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.steps += 1
        return self.frame(), 1.0, self.steps == 200, False, {}

    def frame(self) -> Any:
        if self.noise:
            return self.np_random.integers(0, 256, (84, 84), np.uint8)
        frame = self.background.copy()
        for row, column in self.np_random.integers(0, 78, (6, 2)).tolist():
            frame[row : row + 6, column : column + 6] = 255
        return frame


def play(env: gymnasium.Env[Any, Any], steps: int, finish: Callable[[], object] = lambda: None) -> float:
    """Seconds a step."""
    actions = np.random.default_rng(0).integers(0, 2, steps).tolist()
    started = time.perf_counter()
    env.reset(seed=0)
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()
    finish()
    return (time.perf_counter() - started) / steps


def size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def ours(make: MakeEnv, steps: int, folder: Path) -> tuple[float, float]:
    with Store(folder) as store:
        seconds = play(RecordEpisodes(make(), store, "bench"), steps, store.close)
    return seconds, size(folder) / steps


def theirs(make: MakeEnv, steps: int, folder: Path) -> tuple[float, float]:
    """The collector writes at each episode's end and never syncs. Making the dataset is not timed."""
    os.environ["MINARI_DATASETS_PATH"] = str(folder)
    collector = minari.DataCollector(make(), jpeg_encoding=False)
    seconds = play(collector, steps)
    with warnings.catch_warnings(action="ignore"):
        collector.create_dataset("bench-v0")
    collector.close()
    return seconds, size(folder) / steps


def compare(make: MakeEnv, steps: int, folder: Path) -> list[float]:
    """Our overhead and bytes for a step, then Minari's: the medians of rounds that take turns."""
    rounds = []
    for _ in range(ROUNDS):
        bare = play(make(), steps)
        our_seconds, our_bytes = ours(make, steps, folder / "ours")
        their_seconds, their_bytes = theirs(make, max(steps // 5, 400), folder / "theirs")
        rounds.append((our_seconds - bare, our_bytes, their_seconds - bare, their_bytes))
        shutil.rmtree(folder)
    return [statistics.median(figures) for figures in zip(*rounds, strict=True)]


def report_bytes(work: str, our_bytes: float, their_bytes: float) -> None:
    ratio = f"{their_bytes / our_bytes:,.1f}x"
    report(f"{work}: log bytes", f"{our_bytes:,.0f}", f"Minari, lossless: {their_bytes:,.0f}", ratio, "none", True)


def long_run(folder: Path, steps: int) -> tuple[Usage, Usage]:
    recording = run_process(sys.executable, "-c", RECORD, folder, steps)
    projecting = run_process(*TRAJSTORE, "sql", "SELECT 1", "--store", folder)
    run_process(sys.executable, "-c", CHECK, folder, steps)
    shutil.rmtree(folder)
    return recording, projecting


def memory(folder: Path, steps: int) -> None:
    small, large = long_run(folder, steps // 10), long_run(folder, steps)
    for work, less, more in zip(("Record", "Project"), small, large, strict=True):
        ratio, against = more.peak_gb / less.peak_gb, f"a tenth of them: {less.peak_gb:.2f} GB"
        work = f"{work} {steps:,} steps ({duration(more.seconds / steps)} each): peak memory"
        report(work, f"{more.peak_gb:.2f} GB", against, f"{ratio:.2f}x", "≤ 1.25x", ratio <= 1.25)


def logging(folder: Path, count: int) -> None:
    """One call of `log` with a NumPy scalar and a float, beside one bare env step."""
    observation = np.zeros(4, "float32")
    with Store(folder) as store:
        episode = store.episode("played", observation)
        step = seconds_each(lambda _: episode.step(action=1, reward=1.0, observation=observation), count)
        log = seconds_each(lambda at: store.log("trained", {"loss": observation[0], "lr": 0.1}, step=at), count)
    report_growth("Log two values", log, step, "an env step", 1.5)


def run(folder: Path, scale: float) -> None:
    memory(folder / "long", int(10_000_000 * scale))
    logging(folder / "logged", int(500_000 * scale))
    work = "Record a CartPole step"
    figures = compare(lambda: gymnasium.make("CartPole-v1"), int(100_000 * scale), folder / "cartpole")
    report_speedup(f"{work}: overhead", figures[0], figures[2], "Minari's collector", 15)
    report_bytes(work, figures[1], figures[3])
    for kind, noise in {"game-like": False, "noise": True}.items():
        work = f"Record an 84x84 step, {kind}"
        figures = compare(lambda noise=noise: Screen(noise), int(10_000 * scale), folder / "images")
        against, ratio = f"Minari, lossless: {duration(figures[2])}", f"{figures[2] / figures[0]:.1f}x"
        report(f"{work}: overhead", duration(figures[0]), against, ratio, "none", True)
        report_bytes(work, figures[1], figures[3])
