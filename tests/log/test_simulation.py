"""No acknowledged event is lost or doubled, whatever the disk does. `simulation.py` says what a schedule checks.

TRAJSTORE_SCHEDULES sets the number of random schedules.
"""

import os

import pytest
from simulated_disk import ProcessDisk
from simulation import FAULTS, Schedule, run_seeds

from trajstore.log.position import Position

SCHEDULES = int(os.environ.get("TRAJSTORE_SCHEDULES", "60"))
SWEPT = 19  # A short schedule that has a merge and a compaction.


def test_random_schedules_lose_and_double_nothing(tmp_path):
    totals = run_seeds(tmp_path, range(SCHEDULES))
    assert totals["acknowledged events"] > totals["reboots"] >= SCHEDULES


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.slow
def test_each_disk_operation_may_fail_in_turn(tmp_path, fault):
    sound = Schedule(tmp_path / "sound", SWEPT, only=(0, fault)).run()
    assert sound["segments packed"]
    assert sound["events merged"]
    failed = set()
    for number in range(1, sound["operations"] + 1):
        counts = Schedule(tmp_path / str(number), SWEPT, only=(number, fault)).run()
        failed |= {name.removeprefix(f"{fault} at ") for name in counts if name.startswith(fault)}
    assert failed == {"mkdir", "create", "write", "sync", "rename", "remove"}


class SkipsFileSync(ProcessDisk):
    def sync(self, fd):
        pass


class SkipsFolderSync(ProcessDisk):
    def sync_path(self, path):
        if path.name != "log":
            super().sync_path(path)


class SkipsPackSync(ProcessDisk):
    def sync_path(self, path):
        if path.suffix != ".draft":
            super().sync_path(path)


class IgnoresShortWrites(ProcessDisk):
    def write(self, fd, data):
        self.write_some(fd, data)


@pytest.mark.parametrize("disk", [SkipsFileSync, SkipsFolderSync, SkipsPackSync, IgnoresShortWrites])
def test_the_simulation_catches_a_careless_writer(tmp_path, disk):
    with pytest.raises(AssertionError, match=r"lost|sound disk"):
        run_seeds(tmp_path, range(1000), "log", disk=disk)


def test_the_simulation_catches_a_reader_that_keeps_repeats(tmp_path, monkeypatch):
    monkeypatch.setattr(Position, "add_frame", lambda *_: True)
    with pytest.raises(AssertionError, match="doubled"):
        run_seeds(tmp_path, range(1000), "log")


@pytest.mark.slow
def test_the_simulation_catches_slots_that_forget_their_position(tmp_path, monkeypatch):
    monkeypatch.setattr(Position, "restore", lambda *_: None)
    with pytest.raises(AssertionError, match="slots differ"):
        run_seeds(tmp_path, range(50), "slots")
