"""The right of way, which stands in for a lock that holds on one host only."""

import os
import time
from pathlib import Path

import pytest

from trajstore import Store
from trajstore.errors import StorageError
from trajstore.projection.lock import locked, right_of_way
from trajstore.projection.projector import Projector

LOCK, NOTICE = Path("projector.lock"), Path("projector.busy")


def test_the_right_of_way_does_not_stop_its_own_host_and_ends_with_the_work():
    with right_of_way(LOCK), locked(LOCK, 0):
        assert NOTICE.read_text() == os.uname().nodename
    assert not NOTICE.exists()


def test_another_host_has_the_right_of_way_until_it_falls_silent():
    NOTICE.write_text("elsewhere")
    with pytest.raises(StorageError, match="a process on elsewhere"), right_of_way(LOCK), locked(LOCK, 0.1):
        pass
    assert NOTICE.read_text() == "elsewhere"
    os.utime(NOTICE, (1, 1))
    with locked(LOCK, 0) as exclusive:
        assert exclusive


def test_the_notice_is_never_empty_while_it_is_renewed(monkeypatch):
    """A waiting host that read it empty would publish, and make the long piece of work start again."""
    monkeypatch.setattr("trajstore.projection.lock._BEAT_S", 0.001)
    with right_of_way(LOCK):
        texts, renewals, deadline = set(), set(), time.monotonic() + 60
        while len(renewals) < 30:
            assert time.monotonic() < deadline, "the notice is not renewed"
            texts.add(NOTICE.read_text())
            renewals.add(NOTICE.stat().st_mtime_ns)
    assert texts == {os.uname().nodename}


def test_a_publish_that_keeps_being_overtaken_takes_the_right_of_way(store, monkeypatch):
    """The rival stands for a faster host that the lock does not reach. It publishes first unless it must give way."""
    monkeypatch.setattr("trajstore.projection.lock._acquire", lambda *_: False)
    monkeypatch.setattr("trajstore.projection.projector._MAX_CLASHES", 4)
    slow, publish, notice = store._engine.projection, Projector._publish, store.path / NOTICE

    def add():
        rival.trajectory("run").append(action={}, reward=1.0, observation=[])

    def overtaken(projector, *arguments):
        if projector is slow._shared and not notice.exists():
            rival._engine.projection.publish()
            add()
        publish(projector, *arguments)

    monkeypatch.setattr(Projector, "_publish", overtaken)
    with Store(store.path) as rival:
        add()
        slow.publish()
    monkeypatch.setattr(Projector, "_publish", publish)
    assert not notice.exists()
    assert store.sql("SELECT step FROM trials ORDER BY step").fetchall() == [(1,), (2,), (3,)]
