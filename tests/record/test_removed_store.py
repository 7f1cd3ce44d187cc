"""A process notices that its store is gone, and neither writes into nothing nor serves what was deleted."""

import pickle
import shutil
import time

import pytest
from helpers import column

from trajstore import Store, TrajstoreError
from trajstore.log import copies
from trajstore.query.cache import follower


def add(run, x):
    return run.append(action={"x": x}, reward=1.0, observation=[])


def removed(path):
    shutil.rmtree(path)


def made_anew(path):
    shutil.rmtree(path)
    with Store(path) as other:
        add(other.trajectory("other", "s"), 9)


def restored_from_a_backup(path):
    """It has the store's id, but not its trials."""
    kept = (path / "format.json").read_bytes()
    made_anew(path)
    (path / "format.json").write_bytes(kept)


def emptied(path):
    """What `rm -r` leaves on NFS when a process of the same host has a segment open."""
    for file in [*path.glob("log/*.seg"), path / "format.json"]:
        file.unlink()


def moved(path):
    path.rename("elsewhere")


def files(path):
    return sorted(path.rglob("*"))


@pytest.mark.parametrize("fate", [removed, made_anew, restored_from_a_backup, emptied, moved])
@pytest.mark.parametrize("is_closed", [False, True])
def test_every_append_to_and_lookup_in_a_store_that_is_gone_is_an_error(store, fate, is_closed):
    run, rollouts = store.trajectory("run", "s"), store.rollouts("chats")
    add(run, 1)
    assert run.find({"x": 1})
    if is_closed:
        store.close()
    fate(store.path)
    left = files(store.path)
    time.sleep(follower.LEASE_NS / 1e9)
    for use in (
        lambda: run.find({"x": 1}),
        lambda: run.samples({"x": 1}),
        lambda: add(run, 2),
        lambda: rollouts.add([{"role": "user", "content": "Hi"}]),
        lambda: store.trajectory("new"),
    ) * 2:
        with pytest.raises(TrajstoreError, match="removed, moved or replaced"):
            use()
    store.close()
    assert files(store.path) == left


@pytest.mark.slow
def test_queries_show_what_is_at_the_path(store):
    add(store.trajectory("run"), 1)
    assert column(store, "SELECT run FROM trials") == ["run"]
    made_anew(store.path)
    assert column(store, "SELECT run FROM trials") == ["other"]
    removed(store.path)
    for use in (lambda: store.sql("FROM trials"), store.connect, lambda: store.tag("run", a=1)):
        with pytest.raises(TrajstoreError, match="there is no store"):
            use()
    assert not store.path.exists()


@pytest.mark.slow
def test_a_hit_from_the_tables_does_not_outlive_the_store(store, monkeypatch):
    monkeypatch.setattr(follower, "_SMALL_LOG_BYTES", -1)
    add(store.trajectory("run", "s"), 1)
    store.close()
    run = store.trajectory("run", "s")
    assert run.find({"x": 1})
    made_anew(store.path)
    time.sleep(follower.LEASE_NS / 1e9)
    with pytest.raises(TrajstoreError, match="removed"):
        run.find({"x": 1})
    with Store(store.path) as new:
        assert [hit and hit.run for hit in new.trajectory("run", "s").find_many([{"x": 1}, {"x": 9}])] == [
            None,
            "other",
        ]


@pytest.mark.slow
def test_buffered_steps_are_refused_after_a_flush_and_kept_until_the_store_is_back(store):
    episode = store.episode("run", 0)
    store.flush()
    moved(store.path)
    episode.step(action=1)
    for use in (store.flush, lambda: episode.step(action=2), lambda: store.log("run", {"x": 1}, step=0)):
        with pytest.raises(TrajstoreError, match=r"1 env steps .* only in memory.* removed, moved or replaced"):
            use()
    store.path.with_name("elsewhere").rename(store.path)
    episode.step(action=3)
    assert store.sql("SELECT step, action::INT FROM steps ORDER BY step").fetchall() == [(1, 1), (2, 3)]


@pytest.mark.slow
def test_the_tables_may_be_deleted(store):
    run = store.trajectory("run")
    add(run, 1)
    store.sql("FROM trials")
    shutil.rmtree(store.path / "tables")
    store.close()
    add(run, 2)
    assert column(store, "SELECT step FROM trials ORDER BY step") == [1, 2]


def test_a_copy_makes_no_store_where_there_is_none(store):
    pickled = pickle.dumps(store.trajectory("run"))
    removed(store.path)
    copies._by_token.clear()  # As in another process.
    run = pickle.loads(pickled)
    with pytest.raises(TrajstoreError, match="shared filesystem"):
        add(run, 1)
    assert not store.path.exists()
