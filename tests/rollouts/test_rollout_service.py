"""The routes over a real store."""

import errno
import json
import shlex
import sys
from pathlib import Path

import pytest
from helpers import cli, column, write
from serving import item, serving, uids, until

from trajstore import values
from trajstore.errors import InvalidValueError, NotFoundError, StorageError
from trajstore.log.disk import Disk
from trajstore.rollouts import env_file, inspection
from trajstore.rollouts.settings import Settings

TOKEN = "s3cret-s3cret-s3cret"


def states(store):
    return dict(store.sql("SELECT uid, concat_ws(': ', state, reason) FROM rollouts").fetchall())


def test_items_come_back_as_written_after_a_restart_and_a_uid_counts_once(store):
    odd = [
        b'{"uid":"a\\ud800","instance_id":1,"messages":[{"content":"\\udc00 \xc3\xa9"}],"reward":NaN,"extra_info":{}}',
        b'{"uid": 1, "instance_id": 1, "messages": [{"content": null}], "reward": 1.10, "extra_info": {"n": %d}}'
        % 7**99,
    ]
    with serving(store) as client:
        assert [client.raw("/buffer/write", body)[0] for body in (*odd, odd[0])] == [200] * 3
        client.write(item("1", "1"))
        assert client.post("/get_rollout_data")["success"] is False
        client.post("/start_rollout", {"num_repeat_per_sample": "2"})
    with serving(store) as client:
        reply = client.raw("/get_rollout_data")[1]
        assert b'"data":[' + b",".join(odd) + b"]" in reply
        meta = json.loads(reply)["data"]["meta_info"]
        assert (meta["finished_groups"], meta["avg_reward"]) == ([1], 1.1)
    with serving(store) as client:
        assert "already" in json.loads(client.raw("/buffer/write", odd[1])[1])["message"]
        client.write(item("2", "1", 3, weight_version=4))
        assert uids(client.take()) == ["1", "2"]
        assert client.service.buffer.items == {}
    assert column(store, "SELECT extra_info ->> 'n' FROM rollouts WHERE reward = 1.1") == [str(7**99)]
    assert column(store, "SELECT messages ->> '$[0].content' FROM rollouts WHERE isnan(reward)") == ["\ufffd é"]
    groups = "SELECT instance_id, mean_reward, reward_variance FROM rollout_groups ORDER BY left_at"
    assert store.sql(groups).fetchall() == [("1", 1.1, 0), ('"1"', 2, 1)]
    assert store.sql("SELECT run, kind FROM runs").fetchall() == [("rollouts", "rollouts")]


def test_a_bad_request_names_its_cause_and_spoils_nothing(store, monkeypatch):
    monkeypatch.setattr(values, "MAX_RECORD_BYTES", 300_000)
    monkeypatch.setattr("trajstore.rollouts.app._START_REFUSAL_DELAY_S", 0)
    good = json.dumps(item("x", deep="HERE")).encode()
    cases = [
        (b"", "not JSON"),
        (b"\xff", "UTF-8"),
        (b"[]", "object"),
        (b'{"uid": 1}', "lacks instance_id, messages"),
        (good.replace(b'"HERE"', b"[" * 99 + b"]" * 99), "nested"),
        (good.replace(b'"HERE"', b"[" * 100_000 + b"]" * 100_000), "nested"),
        (good.replace(b'"HERE"', b"9" * 4301), "digits"),
        ([b" " * 200_000] * 2, "limit"),
    ]
    wrong = {"uid": None, "instance_id": 1.0, "reward": None, "messages": ["hi"], "extra_info": [], "timestamp": "x"}
    cases += [(json.dumps(item("x") | {name: value}).encode(), name) for name, value in wrong.items()]
    with serving(store, group_size=1) as client:
        for body, cause in cases:
            status, reply = client.raw("/buffer/write", body)
            assert (status, cause in json.loads(reply)["message"]) == (413 if cause == "limit" else 400, True), cause
        client.post("/start_rollout", {"num_repeat_per_sample": "many"}, status=400)
        client.post("/get_rollout_data", {"max_groups": []}, status=400)
        assert client.raw("/buffer/write", good.replace(b'"HERE"', b"[" * 98 + b"]" * 98))[0] == 200
        assert uids(client.take(max_groups="1")) == ["x"]


def test_a_start_keeps_pending_items_unless_it_restarts_or_changes_the_size(store):
    with serving(store, group_size=3) as client:
        for uid, request in ("a", {"restart_training": True}), ("b", {"num_repeat_per_sample": 2}), ("c", {}):
            client.write(item(uid))
            client.post("/start_rollout", request)
    with serving(store, group_size=3) as client:
        assert client.service.buffer.group_size == 2
    assert states(store) == {"a": "dropped: restart", "b": "dropped: group size changed", "c": "pending"}


def test_a_batch_repeats_until_acknowledged_even_across_restarts(store):
    with serving(store, group_size=2, ack=True) as client:
        client.write(item("a", 1), item("b", 2), item("c", 2), item("d", 1))
        first = client.take()
        client.write(item("e", 3), item("f", 3))
        assert client.take() == first
    batch = {"batch_id": first["data"]["meta_info"]["batch_id"]}
    with serving(store, group_size=2, ack=True) as client:
        assert client.take() == first
        client.post("/ack_rollout_data", {"batch_id": "other"}, status=409)
        client.post("/ack_rollout_data", batch)
    with serving(store, group_size=2, ack=True) as client:
        assert uids(client.take()) == ["e", "f"]
        client.post("/ack_rollout_data", batch)
    assert states(store) == dict.fromkeys("abcd", "served") | dict.fromkeys("ef", "unacknowledged")
    with serving(store, group_size=2) as client:
        assert uids(client.take()) == ["e", "f"]


def test_a_requeue_reaches_a_running_server_once(store):
    with serving(store, group_size=2) as client:
        client.write(item("a"), item("b"))
        client.post("/get_rollout_data", hang_up=True)
        lost = client.take()
        assert uids(lost) == ["a", "b"]
        assert inspection.requeue(store._engine, None, "last")["batch"] == lost["data"]["meta_info"]["batch_id"]
        assert uids(client.take()) == ["a", "b"]
        inspection.requeue(store._engine, "rollouts", lost["data"]["meta_info"]["batch_id"])
        assert uids(client.take()) == []
        with pytest.raises(NotFoundError):
            inspection.requeue(store._engine, None, "nothing")
    assert states(store) == {"a": "served", "b": "served"}


def test_an_open_connection_sees_what_the_server_publishes(store):
    with serving(store) as client, store.connect() as shell:
        client.write(item("a"))
        client.run(client.service.upkeep())
        assert (shell.sql("SELECT uid FROM rollouts").fetchall(), client.log) == ([("a",)], [])


class Failing(Disk):
    broken = False

    def sync(self, fd):
        if self.broken:
            raise OSError(errno.EIO, "Input/output error")
        super().sync(fd)


def test_nothing_is_answered_while_the_log_lacks_it_and_nothing_is_lost_or_doubled(store):
    disk = Failing()
    with serving(store, disk, group_size=2) as client:
        client.write(item("a"))
        disk.broken = True
        for path, body in [("/buffer/write", item("b"))] * 2 + [
            ("/buffer/write", item("c")),
            ("/get_rollout_data", {}),
        ]:
            client.post(path, body, status=503)
        assert client.raw("/health", method="GET")[0] == 503
        disk.broken = False
        client.write(item("b"))
        disk.broken = True
        client.post("/get_rollout_data", status=503)
        disk.broken = False
        assert [uids(client.take()), uids(client.take())] == [["a", "b"], []]
    assert sorted(store.sql("SELECT uid, state FROM rollouts").fetchall()) == [("a", "served"), ("b", "served")]


def test_a_second_server_is_refused_or_without_locks_takes_over(store, monkeypatch):
    with serving(store, group_size=1) as first:
        first.write(item("a"))
        with pytest.raises(StorageError, match="served already"), serving(store):
            pass
        monkeypatch.setattr("trajstore.projection.lock._acquire", lambda *_: False)
        with serving(store, group_size=1) as second:
            assert "taken over" in first.post("/get_rollout_data", status=503)["message"]
            assert first.service.fatal is not None
            assert [uids(second.take()), uids(second.take())] == [["a"], []]


def test_guards_secrets_and_the_generator(store):
    for host in ("0.0.0.0", "::", "", "trainer-node"):
        with pytest.raises(InvalidValueError, match="--no-auth"):
            Settings(host=host)
        assert Settings(host=host, no_auth=True).host == Settings(host=host, token=TOKEN).host
    with serving(store) as client:
        for headers in {"origin": "null"}, {"sec-fetch-site": "cross-site"}, {"host": "rebound.invalid:1"}:
            client.post("/buffer/write", item("a"), status=403, headers=headers)
    code = "import sys; open('launched', 'a').write(sys.stdin.read())"
    request = {"task_type": "$(touch injected)", "remote_buffer_url": f"http://127.0.0.1/{TOKEN}", "api_key": TOKEN}
    with serving(store, token=TOKEN, on_start=shlex.join([sys.executable, "-c", code, TOKEN])) as client:
        client.post("/start_rollout", status=401)
        client.post(f"/{TOKEN}x/start_rollout", status=401, headers={"authorization": "Bearer wrong"})
        client.post(f"/{TOKEN}//start_rollout", request)
        until(lambda: not client.service.health()["aievobox_running"])
        client.post("/start_rollout", request, headers={"authorization": f"Bearer {TOKEN}"})
        assert not client.service.health()["aievobox_running"]
    assert json.loads(Path("launched").read_text()) == request
    assert not Path("injected").exists()
    assert TOKEN not in "".join(client.log)
    assert not any(TOKEN.encode() in path.read_bytes() for path in (store.path / "log").iterdir())


def test_settings_come_from_a_real_bash_file_and_flags_win(monkeypatch):
    monkeypatch.setenv("RL_GROUP_SIZE", "4")
    script = """set -euo pipefail  # 中文
        echo noise; HERE=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
        export RL_GROUP_SIZE="${RL_GROUP_SIZE:-8}" RL_GLOBAL_BATCH_SIZE=$((RL_GROUP_SIZE * 16)) RL_OFF_BY_N=
        if [[ -z "${PORT:-}" ]]; then export BUFFER_SERVER_PORT=18889; fi
        export DAPO_filter=On RL_OFF_BY_M=1 AIEVOBOX_DB_URL="sqlite:///$HERE/rl.db"
    """
    monkeypatch.delenv("PORT", raising=False)
    variables, warnings = env_file.source(write("a b/env.sh", script)), []
    found = env_file.settings_in(variables, {"port": 1}, warnings.append)
    assert found == {"port": 1, "group_size": 4, "batch_groups": 16, "dapo": True, "database": Path.cwd() / "a b/rl.db"}
    assert warnings == ["RL_OFF_BY_M is not a setting; did you mean RL_OFF_BY_N?"]
    with pytest.raises(InvalidValueError, match="ROLLBUF_PORT must be"):
        env_file.settings_in({"ROLLBUF_PORT": "http"}, {}, warnings.append)
    for script, cause in ("if then", "not valid bash"), ("exit 0", "before its end"), ("set -e; false", "status 1"):
        with pytest.raises(InvalidValueError, match=cause):
            env_file.source(write("bad.sh", script))


def test_the_report_has_reward_by_version_drops_staleness_and_backlog(store):
    with serving(store, group_size=2, dapo=True) as client:
        for uid, (group, reward, version) in enumerate([(1, 0, 1), (1, 1, 1), (2, 1, 2), (2, 1, 2), (3, 0, 3)]):
            client.write(item(uid, group, reward, weight_version=version))
        client.take()
    lines = [line.split() for line in cli("report").stdout.splitlines()]
    assert " ".join(lines[2]) == "Rollouts 5: 2 served, 2 dropped, 1 in the backlog"
    assert ["1", "2", "0.5", "0.5", "0.0%", "2", "0"] in lines
    assert ["2", "2", "1", "0", "100.0%", "-", "0"] in lines
    assert lines[-1][:-1] == ["served", "1", "50.0%", "0.25", "0", "2", "2"]
