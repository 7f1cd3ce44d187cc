"""Saving and fetching through one store, so each test has runs of its own."""

import errno
import hashlib
import json
import os
import tracemalloc
from pathlib import Path

import pytest
from helpers import HEADER, cli, column, row, write

from trajstore import Store, TrajstoreError
from trajstore.events import ArtifactSaved
from trajstore.log import listings
from trajstore.log.contents import Contents
from trajstore.record.artifacts import fetch


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("artifacts") / "store") as opened:
        yield opened


def rows(store, run):
    return store.sql("SELECT name, step, size, hash FROM artifacts WHERE run = ? ORDER BY saved_at", [run]).fetchall()


def tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_file_is_streamed_stored_once_and_healed(store):
    data = os.urandom(16 << 20)
    path, digest = write("model.pt", data), hashlib.sha256(data).hexdigest()
    store.sql("FROM artifacts")
    tracemalloc.start()
    assert store.save("big", path, 1) == digest
    store.fetch("big", "model.pt", "first")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20
    stored = store.path / "log/files" / digest
    before = stored.stat().st_ino
    store.save("big", path, 2)
    assert stored.stat().st_ino == before

    stored.write_bytes(data[::-1])
    with pytest.raises(TrajstoreError, match=r"'model\.pt' of the run 'big'.*is damaged"):
        store.fetch("big", "model.pt", "second")
    assert sorted(os.listdir()) == ["first", "model.pt"]
    store.save("big", path, 2)
    assert store.fetch("big", "model.pt", "second").read_bytes() == Path("first").read_bytes() == data
    assert rows(store, "big") == [("model.pt", step, len(data), digest) for step in (1, 2)]


def test_the_highest_step_and_the_last_content_are_meant(store, tmp_path):
    def got(step=None, **options):
        return fetch(store._engine, "steps", "m", tmp_path / "out", step, overwrite=True, **options).read_text()

    hashes = [store.save("steps", write("m", text), step) for text, step in (("a", 10), ("b", 10), ("c", 0))]
    assert (got(), got(0), got(digest=hashes[0][:8])) == ("b", "c", "a")
    store.save("steps", write("m", "a"), 10)
    assert (got(), len(rows(store, "steps"))) == ("a", 3)
    store.save("steps", write("m", "final"))
    assert (got(), got(10)) == ("final", "a")
    with pytest.raises(TrajstoreError, match="at step 5; its steps are 0, 10"):
        got(5)
    with pytest.raises(TrajstoreError, match="exists and has other content"):
        store.fetch("steps", "m", "out", 0)
    assert store.fetch("steps", "m", "out", 10).read_text() == "a"


def test_a_folder_is_one_row_and_comes_back_as_it_was_saved(store):
    write("checkpoint/sub/stale", "stale")
    write("checkpoint/config.json", "{}")
    Path("checkpoint/weights").symlink_to(write("blob", "weights").absolute())
    store.save("folder", "checkpoint", 1)
    first = tree("checkpoint")
    Path("checkpoint/sub/stale").unlink()
    digest = store.save("folder", "checkpoint/", 2)
    assert rows(store, "folder")[1:] == [("checkpoint", 2, 9, digest)]
    Path("empty").mkdir()
    for _ in range(2):
        assert tree(store.fetch("folder", "checkpoint", "new/deep", 1)) == first
    assert tree(store.fetch("folder", "checkpoint", "empty")) == tree("checkpoint")
    assert store.fetch("folder", "checkpoint/config.json", "new") == Path("new/config.json")
    with pytest.raises(TrajstoreError, match="needs a new or empty one"):
        store.fetch("folder", "checkpoint", "new/deep")
    (store.path / "log/files" / hashlib.sha256(b"stale").hexdigest()).write_text("rotten")
    with pytest.raises(TrajstoreError, match="is damaged"):
        store.fetch("folder", "checkpoint", "new/other", 1)
    assert sorted(os.listdir("new")) == ["config.json", "deep"]
    store.save("folder", write("stale", "stale"))


def test_saving_settles_nothing_about_a_run(store):
    path = write("init", "0")
    for run in ("tuned", "played", "talked"):
        store.save(run, path)
    store.trajectory("tuned", "scope", direction="minimize").append(action={"x": 1}, reward=1.0, observation=[])
    store.episode("played", 0, hyperparameters={"lr": 1})
    store.rollouts("talked").add(messages=[{"role": "user", "content": "hi"}], reward=1.0, group="g")
    store.ingest(write("ingested/trajectory.csv", HEADER + row(1)))
    before = store.sql("FROM runs ORDER BY run").fetchall()
    store.save("ingested", path)
    assert store.sql("FROM runs ORDER BY run").fetchall() == before
    found = store.sql("SELECT r.run, kind, direction FROM artifacts JOIN runs r USING (run_id) WHERE name = 'init'")
    assert sorted(found.fetchall()) == [
        ("ingested", "sweep", "maximize"),
        ("played", "episodes", "maximize"),
        ("talked", "rollouts", "maximize"),
        ("tuned", "sweep", "minimize"),
    ]
    assert column(store, "SELECT kind FROM runs WHERE run = 'talked'") == ["rollouts"]
    everything = "SELECT run_id, experiment FROM {} ORDER BY ALL"
    by_the_rules = store.sql(everything.format("internal.with_experiments('internal.run_rules')")).fetchall()
    assert store.sql(everything.format("runs")).fetchall() == by_the_rules
    store.save("talked", write("later", "1"), 1, name="init")
    store.log("talked", {"loss": 1.0})
    assert store.fetch("talked", "init", "talked").read_text() == "1"
    store.retract("ingested", reason="bad node")
    with pytest.warns(UserWarning, match="'ingested' is retracted"):
        assert store.fetch("ingested", "init", "out").read_text() == "0"


def test_what_cannot_be_saved_is_named_and_adds_nothing(store, monkeypatch):
    os.mkfifo("pipe")
    for folder, target in (("loop", "."), ("broken", "nowhere")):
        write(f"{folder}/file", "x")
        Path(folder, "link").symlink_to(target)
    Path("hollow").mkdir()
    refused = {"typo": "No such file", "pipe": "neither", "loop": "folder that it is in", "broken": "broken/link"}
    for path, cause in (refused | {"hollow": "no files", store.path: "the store itself"}).items():
        with pytest.raises(TrajstoreError, match=cause):
            store.save("refused", path)
    path = write("growing/file", "half")
    for options in ({"name": "../up"}, {"name": "/root"}, {"name": ""}, {"step": -1}, {"step": "1"}):
        with pytest.raises(TrajstoreError, match=r"name|step"):
            store.save("refused", path, **options)

    def fill(fd):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    for meanwhile, saved, cause in (
        (fill, path, "No space left"),
        (lambda fd: write(path, "more", "a"), path, "file changed while"),
        (lambda fd: write("growing/late", "x"), "growing", "late changed while"),
    ):
        with monkeypatch.context() as patch, pytest.raises(TrajstoreError, match=cause):
            patch.setattr(store._engine.disk, "sync", meanwhile)
            store.save("refused", saved)
    assert column(store, "SELECT run FROM runs WHERE run = 'refused'") == []
    assert os.listdir(store.path / "log/files/drafts") == []


def test_a_stored_name_never_leads_out_of_the_destination(store):
    digest, contents = store.save("odd", write("file", "x")), Contents(store._engine.layout, store._engine.disk)
    (run_id,) = column(store, "SELECT run_id FROM runs WHERE run = 'odd'")
    odd = {"../up": digest, "folder/": contents.add_bytes(listings.encode([listings.Entry("../up", digest)]))}
    facts = {"time_ns": 1, "run_id": run_id, "run": "odd", "size": 1}
    store._engine.writer.append([ArtifactSaved(name=name, hash=content, **facts) for name, content in odd.items()])
    Path("into").mkdir()
    assert store.fetch("odd", "../up", "into") == Path("into/up")
    with pytest.raises(TrajstoreError, match="must be a relative path"):
        store.fetch("odd", "folder", "other")
    assert sorted(tree(".")) == ["file", "into/up"]


@pytest.mark.slow
def test_the_commands_carry_a_file_to_another_store(store):
    store.save("script", write("earlier", "x"))
    path, digest = write("notes.txt", "notes"), hashlib.sha256(b"notes").hexdigest()
    assert cli("artifacts", "add", "script", path, "--step", 3, "--store", store.path).stdout == f"{digest}  {path}\n"
    assert "saved file" in cli("merge", store.path).stdout
    _, listed = json.loads(cli("artifacts", "list", "script", "--format", "json").stdout)
    assert [listed[name] for name in ("run", "name", "step", "size", "hash")] == ["script", "notes.txt", 3, 5, digest]
    cli("artifacts", "get", "scr", "notes.txt", "-o", write("out", "other"), "--force")
    assert Path("out").read_text() == "notes"
    Path(".trajstore/log/files", digest).unlink()
    assert "is missing; it holds 'notes.txt' of the run 'script' at step 3" in cli("verify", status=1).stderr
