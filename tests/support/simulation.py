"""Seeded schedules of writers, compactions, merges, a follower and two projectors on a failing disk.

Any of them may run in the middle of another's disk operations, and no lock works. Each schedule ends with a power cut.

    log     Every acknowledged event is in the log once, no other event more than once, and nothing is invented.
            A follower that was open throughout has the same, whenever it looks.
    slots   Projectors run too, and the slots' rows equal the log's events.
    views   The catalog is written too, and the views equal those of a store rebuilt from the log alone.

`python tests/support/simulation.py COUNT [FIRST_SEED]` runs many, with progress.
"""

import contextlib
import errno
import itertools
import shutil
import sys
import tempfile
import uuid
import zlib
from collections import Counter
from pathlib import Path
from random import Random
from types import SimpleNamespace

import msgspec
import pytest
from helpers import snapshot
from simulated_disk import Killed, Machine, ProcessDisk

from trajstore.engine import Engine
from trajstore.errors import StorageError
from trajstore.events import (
    EpisodeStarted,
    GroupMoved,
    Retracted,
    RolloutWritten,
    RunOpened,
    Step,
    StepsRecorded,
    TrialRecorded,
)
from trajstore.log import frames, packs, silence
from trajstore.log.layout import Layout
from trajstore.log.position import Position
from trajstore.log.reader import LogReader
from trajstore.projection import database, migrations
from trajstore.projection.projector import Projector
from trajstore.projection.scans import scan

FAULTS = ("error", "full disk", "kill", "power cut")
VIEWS = ("runs", "trials", "best_trials", "episodes", "steps", "rollouts")
_TABLES = ("openings", "withdrawals", "episode_starts", "rollout_writes", "rollout_moves")
_NUMBERS = " UNION ALL ".join(f"SELECT time_ns FROM {{{name}}}" for name in _TABLES)
_NUMBERS += " UNION ALL SELECT order_ns FROM {records} UNION ALL SELECT batch FROM {env_steps}"


def kind_of(seed):
    """A publish costs as much as several whole schedules on the log alone, and a view more."""
    return "views" if seed % 100 == 0 else "slots" if seed % 20 == 0 else "log"


def numbers_in(found):
    """Each event's `time_ns` is its unique number."""
    return Counter(event.time_ns for frame in found for event in frame.events())


class Schedule:
    """With `only`, a pair of an operation's number and a fault, that is the one fault. Else they come at random."""

    def __init__(self, folder, seed, kind="log", only=None, disk=ProcessDisk):
        self.folder, self.kind, self.only, self.new_disk = folder, kind, only, disk
        self.random = Random(seed)
        self.machine = Machine(folder / "disk", self.random, self._before)
        self.layout, self.other = Layout(folder / "disk/project/store"), Layout(folder / "other")
        self.rate = 0 if only else self.random.choice([0.01, 0.04, 0.12])
        self.numbers = itertools.count(1)
        self.attempted, self.acknowledged, self.theirs = set(), set(), set()
        self.processes, self.busy = {}, []
        self.counts = Counter()
        self.now, self.episodes = 0, []
        self.actors = {"writer 1": self._write, "writer 2": self._write, "writer 3": self._write}
        self.actors |= {"compact 1": self._compact, "compact 2": self._compact, "merge": self._merge}
        self.weights = [4, 4, 4, 1, 1, 1]
        if kind != "log":
            self.actors |= {"projector 1": self._project, "projector 2": self._project}
            self.weights += [2, 2]
        self._restart_follower()

    def run(self):
        self.machine.root.mkdir(parents=True)
        self.other.log.mkdir(parents=True)
        names, clock = Random(self.random.random()), itertools.count(0, 1_000_000)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(uuid, "uuid4", lambda: uuid.UUID(int=names.getrandbits(128)))
            patch.setattr("trajstore.log.writer.time", SimpleNamespace(time_ns=clock.__next__))
            patch.setattr("fcntl.flock", _no_locks)
            patch.setattr("trajstore.projection.draft.MAX_ROWS", 8)
            patch.setattr(silence, "stopwatch", lambda: self.now)
            patch.setattr(packs, "silence", SimpleNamespace(**vars(silence) | {"long_silent": lambda *_: True}))
            patch.setattr(packs, "PACK_BYTES", self.random.choice([700, 1 << 20]))
            try:
                for _ in range(14):
                    self._step()
                    self.machine.full &= self.random.random() < 0.6
                    if self.machine.off:
                        self._reboot()
                self._follow()
                self._reboot()
                self._check_tables()
            finally:
                self._stop_all()
        shutil.rmtree(self.folder)
        return self.counts

    def _before(self, operation):
        if len(self.busy) < 3 and self.random.random() < 0.06:
            self.counts["interleavings"] += 1
            self._step()
        self.counts["operations"] += 1
        if self.only and self.only[0] == self.counts["operations"]:
            fault = self.only[1]
        elif self.random.random() < self.rate:
            fault = self.random.choice(FAULTS)
        else:
            return None
        self.counts[f"{fault} at {operation}"] += 1
        return fault

    def _step(self):
        if self.random.random() < 0.1:  # Every writer was suspended.
            self._follow()
            self.now += silence.WATCHED_NS
            self._follow()
        if self.random.random() < 0.25:
            self._follow()
        (name,) = self.random.choices(list(self.actors), self.weights)
        if name in self.busy or self.machine.off:
            return
        self.busy.append(name)
        faults = self.machine.faults
        try:
            if name not in self.processes:
                engine = Engine(self.layout.root, self.new_disk(self.machine))
                self.processes[name] = engine, Projector(self.layout, self.layout.tables, engine.disk)
            self.actors[name](*self.processes[name])
        except Killed:
            self._stop(name)
        except StorageError as error:
            assert self.machine.faults > faults, f"{name} failed on a sound disk: {error}"
        finally:
            self.busy.pop()

    def _trials(self):
        events = [RunOpened(time_ns=next(self.numbers), run_id="r", run="r", scope="s")]
        for number in itertools.islice(self.numbers, self.random.randint(1, 2)):
            trial = {"trial": number, "step": number, "reward": float(number), "action": f'{{"x":{number}}}'}
            digest = number.to_bytes(16)
            events.append(TrialRecorded(time_ns=number, run_id="r", run="r", scope="s", action_digest=digest, **trial))
        return events + self.random.choice([list, self._episode, self._rollout])()

    def _episode(self):
        """A new episode, and a step of this or an earlier one, whose start may have been lost."""
        opened, started, number = itertools.islice(self.numbers, 3)
        self.episodes.append(started)
        value, episode = msgspec.Raw(b"\x01"), self.random.choice(self.episodes)
        steps = msgspec.msgpack.encode(
            [Step(episode, number, number, None, value, value, 1.0, False, False, False, None, value)]
        )
        return [
            RunOpened(time_ns=opened, run_id="e", run="e", scope="e", kind="episodes"),
            StepsRecorded(time_ns=number, batch=number, count=1, steps=zlib.compress(steps), size=len(steps)),
            EpisodeStarted(time_ns=started, episode=started, run_id="e"),
        ]

    def _rollout(self):
        written, moved = itertools.islice(self.numbers, 2)
        key, other = (str(self.random.randint(1, 3)) for _ in range(2))
        return [
            RolloutWritten(time_ns=written, run_id="b", key=key, uid=key, item="{}"),
            GroupMoved(time_ns=moved, run_id="b", batch=str(moved), state="served", keys=other),
        ]

    def _write(self, engine, _):
        if self.random.random() < 0.15:
            number = next(self.numbers)
            write, events = engine.writer.announce, [Retracted(time_ns=number, run_id="r", trial=number - 1)]
        else:
            write, events = engine.writer.append, self._trials()
        self.attempted.update(event.time_ns for event in events)
        write(events)
        self.acknowledged.update(event.time_ns for event in events)
        if self.random.random() < 0.5:
            engine.writer.close()

    def _compact(self, engine, _):
        self.counts["segments packed"] += packs.compact(self.layout, engine.disk).packed

    def _merge(self, engine, _):
        """The other store grows between merges, and has copies of some of this one's segments."""
        events, writer = self._trials(), uuid.uuid4()
        (self.other.log / f"{writer.hex}.seg").write_bytes(frames.encode(events, writer.bytes, 0))
        for path in sorted(self.layout.log.glob("*.seg"))[:2]:
            shutil.copy(path, self.other.log)
        self.theirs.update(event.time_ns for event in events)
        self.attempted |= self.theirs
        self.counts["events merged"] += packs.merge(self.layout, [self.other], engine.disk).events
        self.acknowledged |= self.theirs

    def _project(self, engine, projector):
        if self.kind == "views":
            engine.projection.publish()
        else:
            projector.refresh(0)
        self.counts["publishes"] += 1

    def _restart_follower(self):
        self.follower, self.followed = LogReader(self.layout.log, Position()), Counter()
        self.following = False

    def _follow(self):
        if self.following:
            return
        self.following, due = True, set(self.acknowledged)
        for frame in self.follower.frames():
            self.followed += numbers_in([frame])
            if len(self.busy) < 2 and self.random.random() < 0.1:
                self._step()
        self.following = False
        self._check(self.followed, due)

    def _check(self, found, due):
        assert not due - set(found), f"lost: {sorted(due - set(found))}"
        assert set(found.values()) <= {1}, f"doubled: {found.most_common(3)}"
        assert set(found) <= self.attempted, f"invented: {set(found) - self.attempted}"

    def _logged(self):
        return numbers_in(LogReader(self.layout.log, Position()).frames())

    def _stop(self, name):
        if name in self.processes:
            engine, projector = self.processes.pop(name)
            engine.disk.die()
            projector.close()
            with contextlib.suppress(Killed):
                engine.close()

    def _stop_all(self):
        self.machine.cut_power()
        for name in list(self.processes):
            self._stop(name)

    def _reboot(self):
        self._stop_all()
        self.machine.reboot()
        self._restart_follower()
        self._check(self._logged(), self.acknowledged)
        self.counts["reboots"] += 1

    def _check_tables(self):
        self.counts["acknowledged events"] = len(self.acknowledged)
        if self.kind == "log":
            return
        with contextlib.closing(Engine(self.layout.root)) as engine:
            with contextlib.closing(Projector(self.layout, self.layout.tables, engine.disk)) as projector:
                projector.refresh(0)
                scans = {name: scan(self.layout.tables, name) for name in migrations.tables()}
                rows = database.connect().execute(_NUMBERS.format(**scans)).fetchall()
            assert Counter(number for (number,) in rows) == self._logged(), "the slots differ from the log"
            if self.kind == "views":
                shutil.copytree(self.layout.log, self.folder / "rebuilt/log")
                with contextlib.closing(Engine(self.folder / "rebuilt")) as rebuilt:
                    assert snapshot(engine, VIEWS) == snapshot(rebuilt, VIEWS), "the views differ from a rebuild"


def _no_locks(*_):
    raise OSError(errno.ENOLCK, "No locks available")


def run_seeds(folder, seeds, kind=None, **options):
    totals = Counter()
    for seed in seeds:
        chosen = kind or kind_of(seed)
        try:
            totals += Schedule(Path(folder, str(seed)), seed, chosen, **options).run()
        except Exception as error:
            error.add_note(f"in the {chosen} schedule with seed {seed}")
            raise
        totals[f"{chosen} schedules"] += 1
    return totals


if __name__ == "__main__":
    count, first = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
    totals = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for start in range(first, first + count, 100):
            end = min(start + 100, first + count)
            totals += run_seeds(Path(scratch).resolve(), range(start, end))
            print(f"passed seeds {first} to {end - 1}", flush=True)
    print(*(f"{number:>10,} {name}" for name, number in sorted(totals.items())), sep="\n")
