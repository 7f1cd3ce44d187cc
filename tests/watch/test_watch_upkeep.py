"""What lets a watcher run for weeks: it forgets what has gone, keeps what has not, and takes work in turns."""

import os
import shutil
from collections.abc import Sized
from pathlib import Path

import pytest
from helpers import HEADER, write
from watching import until

from trajstore.ingest.summary import IngestSummary, Notice
from trajstore.watch import backlog, scanner


def scanning(*roots):
    said = []
    return scanner.Scanner(map(Path, roots), Path("store"), said.append, said.append), said


def changes(scan):
    """The folders of the sources that changed, after a whole round in which nothing is left too fresh to trust."""
    scan.look(60)
    until(lambda: scan.look(60) or not scan.is_due)
    return sorted(Path(path).parent.name for path in scan.take_changed() if scan.holds(path))


def test_a_missing_root_is_named_once_and_is_no_file():
    scan, said = scanning("results")
    assert changes(scan) == changes(scan) == []
    assert (scan.source_count, scan.folder_count, len(said)) == (0, 0, 1)
    write("results/a/trajectory.csv", HEADER)
    assert changes(scan) == ["a"]
    assert (scan.source_count, scan.folder_count, len(said)) == (1, 2, 2)


def test_nothing_is_remembered_of_deleted_runs():
    def sizes():
        return {name: len(value) for name, value in vars(scan).items() if isinstance(value, Sized)}

    os.mkdir("results")
    scan, _ = scanning("results")
    changes(scan)
    before = sizes()
    for name in "abc":
        write(f"results/{name}/trajectory.csv", HEADER)
        write(f"results/{name}/1/metadata/node-1.toml", "")
        os.symlink("nowhere", f"results/{name}/dangling")
        os.symlink("..", f"results/{name}/1/loop")
        assert changes(scan) == [name]
        shutil.rmtree(f"results/{name}")
        assert changes(scan) == []
    assert sizes() == before


def test_quiet_files_and_what_links_lead_to_are_still_checked(monkeypatch):
    monkeypatch.setattr(scanner, "ACTIVE_ITEMS", 1)
    paths = [write(f"results/runs/{name}/trajectory.csv", HEADER) for name in "abcde"]
    os.symlink("runs/a", "results/latest")
    os.symlink("../mount/far", "results/away")
    scan, _ = scanning("results")
    assert changes(scan) == list("abcde")
    os.remove("results/latest")
    assert changes(scan) == []
    for path in [*paths, "mount/far/trajectory.csv"]:
        write(path, "\n", "a")
    assert changes(scan) == [*"abcde", "far"]


def test_a_live_file_and_the_longest_waiting_one_both_go_first():
    waiting = backlog.Backlog()
    waiting.add({f"old{number}": number for number in range(1000)})
    waiting.add({"live": 5000})
    assert waiting.first(2) == ["live", "old0"]


def test_lasting_trouble_is_told_once_and_tried_ever_more_rarely(monkeypatch):
    waiting, notice, told, tries = backlog.Backlog(), Notice("a", "Permission denied"), [], 0
    waiting.add({"a": 0})
    with monkeypatch.context() as patch:
        for now in range(3600):
            patch.setattr(backlog.time, "monotonic", lambda now=now: now)
            waiting.add({})
            if waiting:
                told += waiting.done("a", IngestSummary(problems=[notice]))
                tries += 1
    assert (told, waiting.unreadable) == ([notice], 1)
    assert 10 < tries < 20


def test_slow_files_and_quick_ones_share_the_time_although_all_keep_changing(monkeypatch):
    waiting, costs, order, now = backlog.Backlog(), {"journal": 3, "database": 3, "table": 0}, [], 0
    with monkeypatch.context() as patch:
        patch.setattr(backlog.time, "monotonic", lambda: now)
        for _ in range(11):
            waiting.add({"table": now, "database": now + 1, "journal": now + 2})
            path = waiting.first(10)[0]
            now += costs[path] + 1  # Publishing takes a second.
            waiting.done(path, IngestSummary(), costs[path])
            order.append(path[0])
    assert "".join(order) == "jdtttjtttdt"


@pytest.mark.parametrize("script", ["env_vars.sh", "pre_test/nccl/env_vars.sh", "post_test/nccl/env_vars.sh"])
def test_a_script_of_a_whole_batch_job_speaks_for_every_case(script):
    write("results/run/case/0/trajectory.csv", HEADER)
    write("results/run/cloudai_sbatch_script.sh", "")
    write(f"results/run/{script}", "")
    scan, _ = scanning("results")
    assert (changes(scan), changes(scan)) == (["0"], [])
    write(f"results/run/{script}", "export A=1")
    assert changes(scan) == ["0"]
