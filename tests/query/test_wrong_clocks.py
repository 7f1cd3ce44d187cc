"""A clock that is ahead keeps a run in order, and makes no trial look fresh."""

import contextlib
import time

import pytest
from helpers import HEADER, column, row, write
from msgspec.structs import replace

from trajstore import Store
from trajstore.query.cache.lookup import lookup
from trajstore.query.cache.policy import CachePolicy

HOUR, YEAR = 3600, 365 * 86400


@contextlib.contextmanager
def clock_ahead(seconds):
    real = time.time_ns
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time_ns", lambda: real() + seconds * 10**9)
        yield


def add(run, x, **more):
    run.append(action={"x": x}, reward=1.0, observation=[], **more)


def fresh(run, max_age=HOUR):
    return [hit.action["x"] for hit in run.find_many([{"x": x} for x in (1, 2, 3)], max_age=max_age) if hit]


@pytest.mark.many_cases
def test_later_trials_keep_their_order_and_their_own_age(store, state):
    run = store.trajectory("run", "s")
    with clock_ahead(YEAR):
        add(run, 1)
    add(run, 2)
    with Store(store.path) as other:
        add(other.trajectory("run"), 3)
    assert (fresh(run), fresh(run, None)) == ([2, 3], [1, 2, 3])
    with clock_ahead(2 * HOUR):
        assert fresh(run) == []
    with clock_ahead(YEAR + 60):
        assert fresh(run) == [1]
    assert [entry.step for entry in store.trajectory("run")] == [1, 2, 3]


def test_sql_and_the_command_go_by_the_time_of_measurement(store):
    run = store.trajectory("run", "s")
    with clock_ahead(YEAR):
        add(run, 1)
    add(run, 2)
    query = "SELECT step, ended_at > make_timestamp(epoch_us(now())) FROM trials ORDER BY position"
    assert store.sql(query).fetchall() == [(1, True), (2, False)]
    policy = CachePolicy(max_age_s=HOUR)
    assert [len(lookup(store._engine, {"x": x}, {}, "s", policy).hits) for x in (1, 2)] == [0, 1]


def test_trials_that_an_earlier_release_dated_after_a_wrong_one_have_no_known_age(store, monkeypatch):
    run = store.trajectory("run", "s")
    real = type(run._run)._event
    monkeypatch.setattr(type(run._run), "_event", lambda *given: replace(real(*given), measured_ns=None))
    with clock_ahead(YEAR):
        add(run, 1)
    add(run, 2)
    assert (fresh(run), fresh(run, None)) == ([], [1, 2])


@pytest.mark.parametrize(("ahead", "max_age", "hits"), [(30, HOUR, [1]), (90, HOUR, []), (30, 10, [])])
def test_hosts_may_differ_by_a_minute_but_not_by_more_than_the_age(store, ahead, max_age, hits):
    run = store.trajectory("run", "s")
    with clock_ahead(ahead):
        add(run, 1)
    assert fresh(run, max_age) == hits


@pytest.mark.slow
def test_an_ingested_time_in_the_future_is_no_known_age(store):
    stamp = time.strftime("%Y-%m-%d_%H-%M-%S", time.localtime(time.time() + YEAR))
    store.ingest(write(f"results/sweep_{stamp}/train/0/trajectory.csv", HEADER + row(1)))
    run = store.trajectory("live", column(store, "SELECT scope FROM runs")[0])
    assert (fresh(run), fresh(run, None)) == ([], [1])
    with clock_ahead(YEAR + 86400):
        assert fresh(run, 2 * 86400) == [1]


def test_a_heartbeat_in_the_future_keeps_no_run_running_and_hides_no_live_writer(store):
    for ahead, name in ((YEAR, "dead"), (YEAR, "resumed"), (60, "a little ahead")):
        with clock_ahead(ahead), Store(store.path) as killed:
            killed.trajectory(name)
            killed._engine.presence.forked()  # It forgets to record that it has finished.
    store.trajectory("resumed")
    states = [("a little ahead", "running"), ("dead", "presumed dead"), ("resumed", "running")]
    assert store.sql("SELECT run, state FROM runs ORDER BY ALL").fetchall() == states
    writers = store.sql("SELECT run, state FROM writers ORDER BY ALL").fetchall()
    assert writers == sorted([*states, ("resumed", "presumed dead")])
