"""SAfactory's later trainer and database."""

import asyncio
import json
import shlex
import sys
from contextlib import closing
from hashlib import blake2b
from pathlib import Path

import later_safactory
import pytest
from helpers import column
from later_safactory import play
from serving import serving, uids, until

from trajstore import values
from trajstore.errors import NotFoundError
from trajstore.ingest.formats.safactory import rows
from trajstore.ingest.formats.safactory.database import StepReader
from trajstore.ingest.formats.safactory.rows import Verdict
from trajstore.rollouts import generator, processes
from trajstore.rollouts.generator import Generator

PATH = Path("rl.db")


@pytest.fixture
def database():
    with closing(later_safactory.connect(PATH)) as connection:
        yield connection


def read(known=()):
    with closing(StepReader(PATH, "run", lambda *_: known)) as reader:
        return {event.uid: event for page in reader.changes() for event in page}, reader.verdicts


def test_a_trainer_that_stops_and_starts_for_every_rollout_completes_three(store):
    launcher = shlex.join([sys.executable, "-S", later_safactory.__file__, str(PATH)])
    start = {"num_repeat_per_sample": 2, "restart_training": True, "skip_instance_ids": []}
    settings = {"database": PATH, "on_start": launcher, "batch_groups": 2, "off_by_n": 0, "dapo": True}
    with serving(store, sessions=True, **settings) as client:
        try:
            for version in (1, 2, 3):
                if version > 1:
                    assert client.post("/stop_rollout")["message"] == "no generator is running"
                client.post("/start_rollout", start)
                fetched = []
                while len(fetched) < 4:
                    fetched += until(lambda: client.take()["data"]["data"])
                assert [
                    (one["instance_id"], one["reward"], one["extra_info"]["weight_version"], one["messages"][1:])
                    for one in fetched
                ] == [
                    (prompt, sample, version, [{"role": "assistant", "content": f"{version}{prompt}{sample}- says 2"}])
                    for prompt in "ab"
                    for sample in (0, 1)
                ]
                assert client.service.health()["aievobox_running"]
                assert client.post("/stop_rollout")["message"] == "stopped"
                assert not client.service.health()["aievobox_running"]
        finally:
            client.post("/stop_rollout")
    assert not any("exited" in line for line in client.log)


def test_only_the_terminal_answer_of_a_finished_environment_is_trainable(database):
    play(database, "good", reward=0.5, step_reward=0.0, is_session_completed=0)
    play(database, "unbound", job_id="gateway", group_id="")
    play(database, "running", finish=False)
    play(database, "deleted")
    database.execute("UPDATE job_environments SET is_deleted = 1 WHERE env_id = 'deleted'")
    play(database, "unscored", reward=None)
    play(database, "failed", meta={"status_code": 502})
    play(database, "summary", meta={"event_type": "evaluation_summary"})
    play(database, "empty", messages="[]", response="")
    play(database, "broken", messages="[")
    events, verdicts = read()
    assert {
        uid: (event.reward, event.instance, event.completes, rows.job_of(event.item))
        for uid, event in events.items()
        if event.trainable
    } == {"good2": (0.5, '"g"', True, "j"), "unbound2": (1, '"g"', True, "j"), "unscored2": (None, '"g"', True, "j")}
    assert {verdict.name: count for (_, verdict), count in verdicts.items()} == {
        "COMPLETES": 2,
        "NOT_TERMINAL": 9,
        "UNFINISHED": 2,
        "UNEVALUATED": 1,
        "NO_ANSWER": 3,
        "UNREADABLE": 1,
    }
    known = [(event.key, event.digest, bool(event.problem), event.time_ns) for event in events.values()]
    assert read(known) == ({}, verdicts)
    database.execute("UPDATE job_environments SET finished = 1")
    assert list(read(known)[0]) == ["running2"]


def test_the_earlier_writer_means_it_when_it_says_untrainable():
    row = {"is_trainable": 0, "is_terminal": 1, "reward": 1.0, "response": "yes", "env_state": "{}"}
    earlier = rows.Context(is_later_layout=False, finished=1, job_id="j", group_id="g")
    assert rows.judged(row, earlier)[0] is Verdict.UNTRAINABLE
    assert rows.judged(row | {"env_state": '{"event_type": "gateway_inference"}'}, earlier)[0] is Verdict.COMPLETES


def test_of_rows_stored_by_the_first_release_only_those_that_now_read_differently_are_stored_again(database):
    play(database, "s", response="plain")
    play(database, "t", is_trainable=1, response="[1, 2]")
    database.execute("UPDATE session_steps SET response = 'plain' WHERE record_id = 's1'")
    cells = """id, session_id, step_id, messages, response, record_id, group_id, job_id, step_reward, reward, meta_json,
        is_terminal, is_truncated, is_session_completed, is_trainable, created_at"""
    keys = {uid: event.key for uid, event in read()[0].items()}
    released = [
        (keys[row[5]], blake2b(values.pack(list(row)), digest_size=16).digest(), False, 1)
        for row in database.execute(f"SELECT {cells} FROM session_steps")
    ]
    assert list(read(released)[0]) == ["s2", "t1"]


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        (' [{"role": "assistant", "content": null, "tool_calls": []}]', {"content": None, "tool_calls": []}),
        ('[{"type": "reasoning"}, {"role": "assistant", "content": "a"}, {"role": "assistant"}]', {"content": "a"}),
        *((text, {"content": text}) for text in ("[]", "[1, 2]", '[{"role": "wizard"}]', "[see above]")),
    ],
)
def test_a_list_of_messages_is_unwrapped_and_any_other_list_is_text(response, answer):
    row = {"id": 1, "session_id": "s", "step_id": 1, "messages": "[]", "response": response}
    assert rows.item_of(row, "uid")["messages"] == [{"role": "assistant", **answer}]


def test_a_trainer_gets_only_its_job_and_is_told_when_no_row_can_be_served(store, database):
    play(database, "x", "other", version=9)
    play(database, "y", "other", version=9)
    play(database, "a", "mine", finish=False)
    settings = {"database": PATH, "group_size": 2, "off_by_n": 0, "batch_groups": 1}
    why = (
        "rl.db has 6 rows, but none can be served: 4 of another job than 'mine', 1 not terminal, "
        "1 of an environment that is not finished"
    )
    with serving(store, **settings) as client:
        client.post("/start_rollout", {"job_session": "mine", "restart_training": True})
        assert [client.take()["message"].endswith(why) for _ in range(2)] == [True, True]
        assert [line for line in client.log if "warning" in line] == [f"warning: {why}"]
        play(database, "z", "other", version=9)
        database.execute("UPDATE job_environments SET finished = 1")
        until(lambda: "1 items are pending; 3 more" in client.take()["message"])
    play(database, "b", "mine")
    with serving(store, **settings) as client:
        assert [uids(client.take()), uids(client.take())] == [["a2", "b2"], []]
        client.post("/start_rollout", {"job_session": "other"})
        assert uids(client.take()) == ["x2", "y2"]
        assert not any("warning" in line for line in client.log)
    assert column(store, "SELECT uid FROM rollouts WHERE state IN ('pending', 'dropped')") == ["z2"]


FAMILY = """
import os, signal, subprocess, sys
def child(code, **options):
    started = subprocess.Popen(["sh", "-c", code], stdout=subprocess.PIPE, **options)
    return int(started.stdout.readline())
pids = [
    os.getpid(),
    child("trap '' TERM; echo $$; exec sleep 600"),
    child("echo $$; exec sleep 600", start_new_session=True),
    child("sleep 600 & echo $!"),  # An orphan without the lock file.
    child("sleep 600 & echo $!", start_new_session=True, close_fds=False),  # An orphan in another session.
]
open("pids.tmp", "w").write(str(pids))
os.rename("pids.tmp", "pids")
signal.pause()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc")
@pytest.mark.parametrize("by", ["the same server", "a later server"])
def test_a_stop_ends_every_child_and_nothing_else(monkeypatch, by):
    monkeypatch.setattr(generator, "_GRACE_S", 0.2)
    command = shlex.join([sys.executable, "-S", "-c", FAMILY])
    first, bystander = Generator(command, None, Path("lock")), Generator("exec sleep 600 < lock", None, Path("other"))
    assert first.launch(b"{}")
    assert bystander.launch(b"{}")
    try:
        until(Path("pids").exists)
        pids = set(json.loads(Path("pids").read_text()))
        assert len(pids & processes._table().keys()) == 5
        stopper = first if by == "the same server" else Generator(command, None, Path("lock"))
        assert not stopper.launch(b"{}")
        assert asyncio.run(stopper.stop())
        assert (pids & processes._table().keys(), bystander.is_running()) == (set(), True)
    finally:
        asyncio.run(first.stop())
        asyncio.run(bystander.stop())


def test_a_stop_lets_a_finished_generator_run_again_and_says_when_it_cannot_reach_one():
    finished = Generator("true", None, Path("lock"))
    assert finished.launch(b"{}")
    until(lambda: not finished.is_running())
    assert [finished.launch(b"{}"), asyncio.run(finished.stop()), finished.launch(b"{}")] == [False, False, True]
    until(lambda: not finished.is_running())
    with open("lock") as elsewhere:
        assert not generator._is_held(elsewhere.fileno())  # This takes the lock.
        with pytest.raises(NotFoundError, match="another host"):
            asyncio.run(finished.stop())
