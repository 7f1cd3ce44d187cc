"""Measuring and reporting. Every figure is a ratio of two measurements from the same run."""

import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

TRAJSTORE = [sys.executable, "-m", "trajstore"]


@dataclass
class Usage:
    seconds: float
    peak_gb: float


def run_process(*command: object) -> Usage:
    """Wall time of a whole process, and the peak memory of it and its children together.

    Memory is sampled, because the system's own figure for a child starts from its parent's size.
    """
    started = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    done, peaks = threading.Event(), [0]

    def sample() -> None:
        while not done.wait(0.05):
            peaks.append(max(resident_kb(process.pid), own_peak_kb(process.pid)))

    threading.Thread(target=sample).start()
    status = process.wait()
    seconds = time.perf_counter() - started
    done.set()
    if status:
        raise SystemExit(f"failed: {command}")
    return Usage(seconds, max(peaks) * 1024 / 1e9)


def own_peak_kb(pid: int) -> int:
    try:
        return sum(map(int, re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())))
    except OSError:
        return 0


def resident_kb(pid: int) -> int:
    try:
        children = [
            int(child)
            for task in Path(f"/proc/{pid}/task").iterdir()
            for child in (task / "children").read_text().split()
        ]
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4 + sum(map(resident_kb, children))
    except OSError:
        return 0


def seconds_each(work: Callable[[int], object], count: int) -> float:
    """The median over five rounds of the mean time of a call. `work` gets a number that never repeats."""
    rounds = []
    for start in range(0, 5 * count, count):
        started = time.perf_counter()
        for index in range(start, start + count):
            work(index)
        rounds.append((time.perf_counter() - started) / count)
    return sorted(rounds)[2]


def duration(seconds: float) -> str:
    return (
        f"{seconds:.2f} s"
        if seconds >= 1
        else f"{seconds * 1e3:.3g} ms"
        if seconds >= 1e-3
        else f"{seconds * 1e6:.3g} µs"
    )


def report(work: str, ours: str, theirs: str, figure: str, target: str, met: bool) -> None:
    print(f"| {work} | {ours} | {theirs} | {figure} | {target} | {'yes' if met else 'NO'} |", flush=True)


def report_speedup(work: str, ours: float, theirs: float, baseline: str, target: float) -> None:
    ratio = theirs / ours
    report(
        work, duration(ours), f"{baseline}: {duration(theirs)}", f"{ratio:,.1f}x", f"≥ {target:,g}x", ratio >= target
    )


def report_growth(work: str, large: float, small: float, baseline: str, limit: float) -> None:
    ratio = large / small
    report(work, duration(large), f"{baseline}: {duration(small)}", f"{ratio:.2f}x", f"≤ {limit:g}x", ratio <= limit)
