"""Stores merge in any order, any number of times, and nothing is lost or doubled."""

import shutil
from pathlib import Path

import pytest
from cloudai_trees import Sweep
from helpers import HEADER, cli, column, row, snapshot, write

from trajstore import Store, TrajstoreError
from trajstore.log import frames, merging, packs
from trajstore.log.disk import Disk
from trajstore.log.layout import Layout


def record(store, name, *numbers):
    run = store.trajectory(name, scope="s")
    for number in numbers:
        run.append(step=number, action={"x": number}, reward=float(number), observation=[])


def merge(target, *others):
    Store(target)
    return packs.merge(Layout(Path(target)), [Layout(Path(other)) for other in others], Disk())


def steps(store):
    return column(store, "SELECT step FROM trials ORDER BY step")


def log_files(root):
    return {path.name: path.read_bytes() for path in Path(root, "log").iterdir()}


def test_any_order_and_repetition_give_the_same_views():
    with Store("a") as a, Store("b") as b, Store("c") as c:
        a.ingest(write("sweep/trajectory.csv", HEADER + row(1) + row(2)))
        b.ingest(write("sweep/trajectory.csv", row(3) + "garbled\n", "a"))
        record(a, "shared", 11, 12)
        record(b, "shared", 13)
        a.close()
        merge("c", "a")
        c.retract("shared", 11, reason="bad node")

    merge("one", "a", "b", "c")
    with Store("one") as one, Store("two") as two:
        for name in "cbca":
            merge("two", name)
            two.sql("SELECT 1")  # Publishes, so that the order of projection differs too.
        assert snapshot(one) == snapshot(two)
        assert steps(two) == [1, 2, 3, 11, 12, 13]
        assert [bool(two.trajectory("new", scope="s").find({"x": x})) for x in (11, 12, 13)] == [False, True, True]
    before = log_files("one")
    assert cli("merge", "c", "b", "a", "one", "--store", "one").stdout == "merged 0 new events from 4 stores\n"
    assert log_files("one") == before


def test_stores_that_merge_each_other_stop_growing():
    with Store("a") as a, Store("b") as b:
        record(a, "a", 1)
        record(b, "b", 2)
    assert merge("a", "b").events == merge("b", "a").events > 0
    before = log_files("a"), log_files("b")
    assert merge("a", "b").events == merge("b", "a").events == 0
    assert (log_files("a"), log_files("b")) == before


def test_a_writer_that_is_still_open_is_followed_over_merges_and_compactions(store):
    with Store("other") as other:
        for number in (1, 2, 3):
            record(other, "live", number)
            merge(store.path, "other")
            packs.compact(Layout(store.path), Disk())
            assert steps(store) == list(range(1, number + 1))
        assert column(store, "SELECT state FROM runs") == ["running"]
    merge(store.path, "other")
    assert column(store, "SELECT state FROM runs") == ["finished"]


def test_a_copy_that_went_its_own_way_adds_only_what_is_new(store):
    record(store, "run", 1)
    shutil.copytree(store.path, "copy")
    record(store, "run", 2)
    with Store("copy") as copy:
        record(copy, "run", 3)
    before = log_files("copy")
    merge(store.path, "copy")
    assert steps(store) == [1, 2, 3]
    assert log_files("copy") == before


def test_a_merged_retraction_reaches_a_process_that_remembers_the_hit(store):
    with Store("other") as other:
        record(other, "theirs", 1)
        merge(store.path, "other")
        run = store.trajectory("ours", scope="s")
        assert run.find({"x": 1}).reward == 1
        other.retract("theirs", reason="bad node")
    merge(store.path, "other")
    assert run.find({"x": 1}) is None


def test_damage_in_the_other_store_is_named_and_costs_only_its_frame(store):
    with Store("other") as other:
        record(other, "run", 1, 2, 3)
    (segment,) = Path("other/log").iterdir()
    intact = segment.read_bytes()
    segment.write_bytes(intact.replace(b'{"x":2}', b'{"x":7}'))
    assert f"other/log/{segment.name} at offset" in cli("merge", "other", status=1).stderr
    assert steps(store) == [1, 3]
    segment.write_bytes(intact)
    assert merge(store.path, "other").events == 1
    assert steps(store) == [1, 2, 3]


@pytest.mark.parametrize("newer", ["format", "event"])
def test_a_newer_store_is_refused_by_name_and_nothing_of_it_is_copied(store, newer):
    with Store("other") as other:
        record(other, "run", 1)
    if newer == "format":
        write("other/format.json", '{"format_version": 2}')
    else:
        write("other/log/later.seg", frames.encode([{"type": "invented_later"}], bytes(16), 0))
    (message,) = cli("merge", "other", status=1).stderr.splitlines()
    assert "other" in message
    assert "upgrade trajstore" in message
    assert log_files(store.path) == {}


def test_a_missing_store_stops_the_merge_before_it_begins(store):
    with Store("other") as other:
        record(other, "run", 1)
    assert "no store at typo" in cli("merge", "other", "typo", status=1).stderr
    assert log_files(store.path) == {}


@pytest.mark.parametrize("theirs", [{"scope": "a100"}, {"scope": "h100", "direction": "minimize"}], ids=repr)
def test_runs_of_one_name_and_other_settings_are_not_joined_unasked(store, theirs):
    with Store("other") as other:
        other.trajectory("sweep", **theirs).append(action={"x": 1}, reward=9.0, observation=[])
    store.trajectory("sweep", scope="h100").append(action={"x": 2}, reward=1.0, observation=[])
    before = log_files(store.path)
    for target, others in ((store.path, ["other"]), ("empty", ["other", store.path])):
        with pytest.raises(TrajstoreError, match=rf"nothing was merged(?s:.*)'sweep' has the {list(theirs)[-1]}"):
            merging.merge(Layout(Path(target)), [Layout(Path(other)) for other in others], Disk())
    assert log_files(store.path) == before
    assert store.trajectory("sweep").find({"x": 1}) is None


@pytest.mark.slow
def test_runs_are_joined_on_request_and_each_trial_keeps_its_scope(store):
    with Store("other") as other:
        other.trajectory("sweep", scope="a100").append(action={"x": 1}, reward=9.0, observation=[])
    store.trajectory("sweep", scope="h100").append(action={"x": 2}, reward=1.0, observation=[])
    assert "'sweep' is now one run" in cli("merge", "other", "--join").stderr
    assert [bool(store.trajectory("new", scope="h100").find({"x": x})) for x in (1, 2)] == [False, True]
    assert merging.merge(Layout(store.path), [Layout(Path("other"))], Disk()).joined == []


@pytest.mark.slow
@pytest.mark.parametrize("given", [False, True])
def test_results_of_two_clusters_at_one_path_are_not_joined(given):
    for cluster, reward in (("alpha", 0.5), ("beta", 0.7)):
        shutil.rmtree("results", ignore_errors=True)
        Sweep("results", cluster=None if given else cluster).add({"tp": 1}, reward)
        with Store(cluster) as store:
            store.ingest("results", system=cluster if given else None)
    message = cli("merge", "beta", "--store", "alpha", status=1).stderr
    assert ("has the system 'alpha'" if given else "has the scope 'Trainer@alpha:") in message
