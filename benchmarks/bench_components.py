"""Registering takes time linear in the size of the graph, for a chain and for one big cycle."""

import time
from pathlib import Path

from harness import report_growth

from trajstore import Store


def seconds(folder: Path, count: int, *, closed: bool) -> float:
    """The best of three, each into a new store and up to the edges being visible."""
    folder.mkdir()
    sections = []
    for index in range(count):
        (folder / f"c{index}.py").write_text(f"class C{index}: ...\n")
        targets = [f"c{(index + 1) % count}"] if closed or index + 1 < count else []
        sections.append(f"[c{index}]\nfile_path = c{index}.py\nclass_name = C{index}\ndependencies = {targets}\n")
    (folder / "agentos.ini").write_text("".join(sections))
    rounds = []
    for number in range(3):
        with Store(folder / f"store{number}") as store:
            store.sql("FROM component_edges")  # A new store's fixed cost would hide the growth.
            started = time.perf_counter()
            store.components.register(folder / "agentos.ini")
            assert store.sql("SELECT count(*) FROM component_edges").fetchone() == (count - 1 + closed,)
            rounds.append(time.perf_counter() - started)
    return min(rounds)


def run(folder: Path, scale: float) -> None:
    count = max(int(1000 * scale), 2)
    for shape, closed in (("a chain", False), ("one cycle", True)):
        small, large = (seconds(folder / f"{closed}{size}", size, closed=closed) for size in (count, 10 * count))
        report_growth(f"Register {10 * count:,} components as {shape}", large, small, f"{count:,}", 12)
