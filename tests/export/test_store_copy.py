"""A copy has the chosen runs as they were, and no byte of another run or of a secret."""

import errno
import io
import json
import os
import shutil
import zlib
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import msgspec
import numpy as np
import pytest
from cloudai_trees import Sweep
from helpers import HEADER, PROJECT, cli, column, row, write
from in_process import command

from trajstore import Store, TrajstoreError, events, identity
from trajstore.engine import Engine
from trajstore.export.store_copy import copying, secrets
from trajstore.export.store_copy.selection import Selection
from trajstore.log import excerpts, merging
from trajstore.log.contents import Contents
from trajstore.log.disk import Disk
from trajstore.log.layout import Layout
from trajstore.log.position import Position
from trajstore.log.reader import LogReader
from trajstore.log.references import References
from trajstore.log.verify import verify_contents, verify_log
from trajstore.record.rollouts.rollout_items import key_of

SECRET = "s3cr3t-made-up-value"
TOKEN = "hf_" + "Made0Up" * 5
VIEWS = "SELECT table_name, list(column_name) FROM information_schema.columns WHERE table_schema = 'main' GROUP BY 1"


@dataclass(frozen=True)
class Keep:
    keep_field: int


@dataclass(frozen=True)
class Gone:
    gone_field: int


def logged(root):
    return [event for frame in LogReader(Path(root, "log"), Position()).frames() for event in frame.events()]


def all_bytes(root):
    """Every file, and every event with nothing in it compressed."""
    found = logged(root)
    batches = [getattr(event, name) for event in found for name in ("steps", "calls") if hasattr(event, name)]
    files = [path.read_bytes() + os.fsencode(path.name) for path in Path(root).rglob("*") if path.is_file()]
    return b"".join([msgspec.msgpack.encode(found), *map(zlib.decompress, batches), *files])


def units(root):
    """Each event, env step and logged value as often as the log has it, whichever frames and batches they are in."""
    return sorted(
        msgspec.msgpack.encode(unit)
        for event in logged(root)
        for unit in (event.decode() if hasattr(event, "decode") else [event])
    )


def rows(store, run_ids=None):
    """The rows of every view, or of every view about runs. The typed fields depend on all runs."""
    found = {}
    for view, columns in store.sql(VIEWS).fetchall():
        if run_ids is None or "run_id" in columns:
            listed = ", ".join(f'"{name}"' for name in sorted(set(columns) - {"params", "results"}))
            chosen = "" if run_ids is None else f"WHERE list_contains({list(run_ids)}, run_id)"
            found[view] = sorted(map(repr, store.sql(f"SELECT {listed} FROM {view} {chosen}").fetchall()))
    return found


def copy(source, destination, *runs, without=(), given=(), disk=None, **options):
    with closing(Engine(Path(source), disk)) as engine:
        selection = Selection(engine, runs, [], without)
        copied = copying.copy(engine, selection, Path(destination), given, **options)
    assert problems(destination) == []
    return copied


def problems(root):
    references = References()
    report = verify_log(Path(root, "log"), Position(), references)
    verify_contents(Contents(Layout(Path(root)), Disk()), references, report)
    return report.problems


def merge(target, *others):
    Store(target)
    merged = merging.merge(Layout(Path(target)), [Layout(Path(other)) for other in others], Disk())
    assert problems(target) == []
    return merged.events


def fill(store, folder):
    """Runs of every kind, with `keep` or `gone` in all that they store. Both go through one writer and one buffer."""
    for word in ("keep", "gone"):
        Sweep(folder / "results", case=word, definition={"cmd_args": {word: word}}).add({word: 1}, 0.5)
        write(folder / word / "agent.py", f"class {word}: pass\n")
        write(folder / word / "agentos.ini", f"[{word}]\nfile_path = agent.py\nclass_name = {word}\n")
        write(folder / "results" / f"{word}.csv", f"{word},loss\n1,0.5\n")
        store.components.register(folder / word / "agentos.ini")
    store.ingest(folder / "results")
    store.ingest([folder / "results/keep.csv", folder / "results/gone.csv"], reward="loss")
    for word, typed in (("keep", Keep), ("gone", Gone)):
        name, mirror = f"{word}-trials", folder / f"{word}-mirror"
        run = store.trajectory(name, word, [typed], iteration_dir=mirror, agent=word, hyperparameters={word: 1})
        for x in (1, 2):
            run.append(action={word: x}, reward=x, observation=[], **{f"{word}_field": x})
        store.ingest(mirror)
        store.retract(name, 1, reason=word)
        store.tag(name, note=word)
        store.save(name, folder / word)
        store.save(f"{word}-rollouts", write(folder / f"{word}.txt", word))  # Before its run has begun.
        store.rollouts(f"{word}-rollouts").add(messages=[{"role": "user", "content": word}], reward=1, uid=word)
        store.retract(f"{word}-rollouts", uids=[word], reason=word)
        (run_id,) = column(store, "SELECT run_id FROM runs WHERE run = ?", [f"{word}-rollouts"])
        batch = {"time_ns": 1, "run_id": run_id, "batch": word}
        old = {"time_ns": 1, "run_id": identity.named_run_id(f"{word}-old"), "run": f"{word}-old"}
        old["scope"] = f"{word}@alpha:{'0' * 20}"
        store._engine.writer.append(
            [
                events.BufferStarted(time_ns=1, run_id=run_id, settings=json.dumps({word: 1})),
                events.GroupMoved(**batch, state="unacknowledged", keys=key_of(word)),
                events.BatchMarked(**batch, mark="acknowledged"),
                events.RunOpened(**old),
                events.TrialRecorded(**old, trial=ord(word[0]), step=1, action="{}", action_digest=bytes(16), nodes=1),
                events.TrialCompleted(time_ns=2, trial=ord(word[0]), scope=word, path=word),
            ]
        )
    for word in ("keep", "gone"):
        roles = {"roles": {word: {word: {}}}}
        with store.episode(f"{word}-episodes", np.frombuffer(word.encode() * 999, "u1"), roles=roles) as episode:
            episode.step(agent=word, action=word, reward=1.0, observation=np.zeros(3996, "u1"), terminated=True)
        store.log(f"{word}-curves", {word: 0.5})


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    with Store(folder / "store") as store:
        fill(store, folder)
    with Store(folder / "store") as store:
        yield store


@pytest.fixture(scope="module")
def kept(source):
    copy(source.path, source.path.with_name("copied"), "*keep*")
    return source.path.with_name("copied")


def test_every_event_has_a_subject_and_is_tried_here(source, kept):
    """A new event needs its subject in `excerpts.SUBJECTS`, a rule in `Selection`, and an example in `fill`."""
    every = set(get_args(events.Event))
    assert set(excerpts.SUBJECTS) == every
    assert set(map(type, logged(kept))) == every


def test_no_byte_of_a_left_out_run_is_anywhere(source, kept):
    assert b"gone" in all_bytes(source.path)
    assert b"gone" not in all_bytes(kept).lower()


@pytest.mark.slow
def test_the_kept_runs_have_the_same_rows_and_hits(source, kept):
    run_ids = column(source, "SELECT run_id FROM runs WHERE contains(run, 'keep')")
    with Store(shutil.copytree(kept, "copy")) as store:
        assert sorted(column(store, "SELECT run_id FROM runs")) == sorted(run_ids)
        assert rows(store, run_ids) == rows(source, run_ids)
        cache = "FROM cache WHERE contains(run, 'keep') ORDER BY ALL"
        assert store.sql(cache).fetchall() == source.sql(cache).fetchall() != []
        (episode,) = store.read_episodes("FROM episodes")
        assert episode.observations[0].tobytes() == b"keep" * 999
        assert store.fetch("keep-trials", "keep/agent.py", "out.py").read_text() == "class keep: pass\n"
        folder = source.path.parent
        assert store.ingest([folder / "keep-mirror", folder / "results/keep.csv"]).new_rows == 0


def test_copies_and_their_source_merge_in_any_order_with_everything_once(source, kept):
    copy(source.path, "rest", without=["*keep*"])
    assert b"keep" not in all_bytes("rest").lower()
    whole = units(source.path)
    orders = [(source.path, kept, "rest"), (kept, source.path, "rest"), ("rest", kept, source.path)]
    for number, order in enumerate(orders):
        merge(f"merged-{number}", *order)
        assert units(f"merged-{number}") == whole
        assert merge(f"merged-{number}", *order, "merged-0") == 0


@pytest.mark.slow
def test_two_halves_merge_into_the_whole(source, kept):
    copy(source.path, "rest", without=["*keep*"])
    merge("halves", "rest", kept)
    assert units("halves") == units(source.path)
    with Store("halves") as halves:
        assert rows(halves) == rows(source)
        assert len(list(halves.read_episodes("FROM episodes"))) == 2


def test_a_hit_whose_original_is_left_out_stays_retracted_and_is_not_served(store):
    original, reuse = store.trajectory("gone", "s"), store.trajectory("reuse", "s")
    for x in (1, 2):
        original.append(action={"x": x}, reward=x, observation=[])
        reuse.append(action={"x": x}, reward=reuse.find({"x": x}).reward, observation=[])
    store.retract("gone", 2, reason="gone wrong")
    out, err = command(store, "copy", "copy", "--without", "gone")
    assert (out, "2 cache hits" in err) == ("copied 1 run to copy; left out 1 run\n", True)
    assert b"gone" not in all_bytes("copy")
    with Store("copy") as new:
        assert new.sql("SELECT cached, retracted FROM trials ORDER BY step").fetchall() == [(True, False), (True, True)]
        assert new.trajectory("asks", "s").find({"x": 1}) is None


@pytest.mark.slow
def test_a_mirror_that_is_a_run_of_its_own_is_not_copied_without_the_run_that_wrote_it(store):
    store.trajectory("recorded", iteration_dir="mirror").append(action={"x": 1}, reward=1.0, observation=[1.0])
    write("mirror/trajectory.csv", row(2), "a")
    store.ingest("mirror")
    assert "copy both, or leave both out" in command(store, "copy", "copy", "--without", "recorded", status=1)[1]
    assert not Path("copy").exists()


def test_no_secret_is_anywhere(store, monkeypatch):
    named = 'an "ordinary" phrase'
    sweep = Sweep("results", definition={"extra_env_vars": {"HF_TOKEN": SECRET}}).add({"DB_PASSWORD": "s3cr3t"}, 0.5)
    write(sweep.trajectory, f"2,\"{{'api_key': '{SECRET}',", "a")
    with monkeypatch.context() as released, Store("old") as old:  # The release masked nothing.
        released.setattr("trajstore.credentials.mask", lambda value, *_: value)
        released.setattr("trajstore.credentials.mask_text", lambda text, *_: text)
        released.setattr("trajstore.credentials.mask_rows", lambda rows: rows)
        released.setattr("trajstore.record.retraction.mask_text", lambda text: text)
        old.ingest("results")
        run = old.trajectory("run", "s", hyperparameters={"password": "s3cr3t"})
        run.append(action={"api_key": SECRET, "raw": b"\xff"}, reward=1.0, observation=[f"got {SECRET}", named])
        run.append(action={}, status="failed", error=f"401 for {TOKEN}")
        old.retract("run", 2, reason="--password s3cr3t")
        with old.episode("episodes", np.array([SECRET]), metadata={"HF_TOKEN": "s3cr3t"}) as episode:
            episode.step(action=named, observation=np.array([SECRET]), info={"WANDB_API_KEY": "s3cr3t-of-one-step"})
        chat = [{"role": "user", "content": f"the secret: happiness\nOPENAI_API_KEY=s3cr3t0123456789abcdef {named}"}]
        old.rollouts("chats").add(messages=chat, reward=1.0)
        write("model/weights", bytes(range(256)))
        write("model/arguments", bytes(secrets._CHUNK_BYTES - 5) + SECRET.encode())
        old.save("run", "model")
        old.save("run", write("job.log", f"logged in with {TOKEN[:-1]}x\n"))
    shutil.copytree("old/log", store.path / "log", dirs_exist_ok=True)

    err = command(store, "copy", "copy", "--secrets", write("secrets", f"{named}\nnot in the store\n"))[1]

    everything = all_bytes("copy")
    leaks = [b"s3cr3t", "s3cr3t".encode("utf-32-le"), b"hf_Made", b"ordinary"]
    assert [leak for leak in leaks if leak in all_bytes("old")] == leaks
    assert [leak for leak in leaks if leak in everything or leak in err.encode()] == []
    assert all(words in err for words in ("'job.log' of the run 'run' holds", "'arguments' in 'model'", "on line 2"))
    assert "line 1" not in err
    assert problems("copy") == []
    with Store("copy") as new:
        same = "SELECT trial_id, identity, action, reward, status, error, retracted FROM trials ORDER BY ALL"
        assert new.sql(same).fetchall() == store.sql(same).fetchall()
        assert column(new, "SELECT content FROM messages")[0].startswith("the secret: happiness\nOPENAI_API_KEY=***")
        assert new.sql("SELECT name, size FROM artifacts").fetchall() == [("model", 256)]
        assert new.trajectory("asks", run.scope).find({"api_key": SECRET, "raw": b"\xff"}).reward == 1.0
        assert len(list(new.read_episodes("FROM episodes"))) == 1
        assert new.ingest("results").new_rows == 0
    assert merge("old", "copy") > 0  # What was asked and ingested since.
    assert [type(event) for event in logged("old")].count(events.TrialRecorded) == 2


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("export DB_PASSWORD=correct-h0rse-battery", ["correct-h0rse-battery"]),
        (f'api_key = "{SECRET}"', [SECRET]),
        (f'{{"headers": {{"Authorization": "Bearer {SECRET}"}}}}', [SECRET]),
        (f"serve --api-key {SECRET}", [SECRET]),
        (f"git clone https://me:{SECRET}@example.org/x", [SECRET]),
        (f"-----BEGIN PRIVATE KEY-----\n{'Ab1+' * 16}\n-----END PRIVATE KEY-----", ["Ab1+" * 16]),
        ("The password: unforgettable", []),
        ("api_key=self.settings.key_v2", []),
        ("HF_TOKEN=$TOKEN_OF_USER_1 MAX_TOKENS=123456789012", []),
        ('{"OBS_KEY": "achieved_goal", "S3_KEY": "data/imagenet21k/train"}', []),
    ],
)
def test_what_is_removed_from_any_text(text, found):
    for filler in ("", " " * secrets._LARGE_BYTES):
        assert list(secrets.in_event(events.RunTagged(time_ns=1, run_id="r", value=text + filler))) == found
        assert list(secrets.in_file(io.BytesIO(b"\x80\0" + (text + filler).encode() + b"\xff"))) == found


def test_a_named_secret_never_spoils_a_row():
    with pytest.raises(TrajstoreError, match="only the secret itself"):
        secrets.Secrets(['"user":"somebody"']).overwritten('{"user":"somebody"}')


@pytest.fixture
def small(store):
    for x in (1, 2, 3):
        store.trajectory("run", "s").append(action={"x": x}, reward=x, observation=[])
    store.close()
    return store


def test_a_damaged_store_is_copied_only_on_request(small):
    (segment,) = (small.path / "log").iterdir()
    segment.write_bytes(segment.read_bytes().replace(b'{"x":2}', b'{"x":7}'))
    with pytest.raises(TrajstoreError, match="--skip-damage"):
        copy(small.path, "copy")
    assert not Path("copy").exists()
    assert segment.name in copy(small.path, "copy", skip_damage=True).damage[0]
    assert [event.step for event in logged("copy") if type(event) is events.TrialRecorded] == [1, 3]


def test_a_copy_that_fails_or_is_killed_leaves_no_store_and_none_is_overwritten(small):
    class Full(Disk):
        def rename(self, source, target):
            if target == Path("copy/log").resolve():
                shutil.copytree("copy", "killed")  # As a kill at the last moment leaves it.
                raise OSError(errno.ENOSPC, "No space left on device")
            super().rename(source, target)

    with pytest.raises(TrajstoreError, match="No space left"):
        copy(small.path, "copy", disk=Full())
    assert not Path("copy").exists()
    assert "there is no store" in cli("runs", "--store", "killed", status=1).stderr
    write("used/notes", "mine")
    refusals = {"killed": "was killed", "used": "exists", "used/notes": "exists", small.path / "x": "inside"}
    for destination, words in refusals.items():
        with pytest.raises(TrajstoreError, match=words):
            copy(small.path, destination)
    Path("empty").mkdir()
    copy(small.path, "empty")
    assert units("empty") == units(small.path)


@pytest.mark.slow
def test_the_released_store_is_copied_whole():
    with Store(shutil.copytree(PROJECT / "tests/stores/format-1", "old")) as old:
        copy("old", "copy")
        with Store("copy") as new:
            assert rows(new) == rows(old)
    assert merge("old", "copy") == 0


@pytest.mark.slow
def test_experiments_and_tags_choose_runs(store):
    for seed in (1, 2):
        store.log(f"ppo/seed{seed}", {"loss": 0.5})
    store.tag("ppo/seed2", good=True)
    store.ingest(write("other/trajectory.csv", HEADER + row(1)))
    assert command(store, "copy", "one", "ppo")[0] == "copied 2 runs to one; left out 1 run\n"
    assert command(store, "copy", "two", "--tag", "good")[0] == "copied 1 run to two; left out 2 runs\n"
    assert "no run is named" in command(store, "copy", "three", "--without", "typo", status=1)[1]
    assert "every run" in command(store, "copy", "three", "ppo", "--without", "ppo/*", status=1)[1]
