"""A running server, and what other processes write to its run."""

import json
import time
from contextlib import closing
from pathlib import Path

import later_safactory
import pytest
from serving import item, serving, uids

from trajstore.events import GroupMoved, ItemRetracted, Retracted
from trajstore.log.disk import Disk
from trajstore.record.rollouts.rollout_items import key_of, written
from trajstore.rollouts import inspection, stored


def retract(store, client, uid=None, **fields):
    fields |= {"time_ns": time.time_ns(), "run_id": client.service.buffer.run_id}
    event = Retracted(**fields) if uid is None else ItemRetracted(kind="rollout", key=key_of(uid), **fields)
    store._engine.writer.announce([event])


class Meddling(Disk):
    """Runs `during_sync` once, in the middle of the next write."""

    during_sync = None

    def sync(self, fd):
        work, self.during_sync = self.during_sync, None
        if work:
            work()
        super().sync(fd)


def test_a_retracted_item_is_in_no_reply(store):
    disk, settings = Meddling(), {"group_size": 2, "batch_groups": 1, "database": Path("rl.db")}
    with closing(later_safactory.connect("rl.db")) as database, serving(store, disk, **settings) as client:
        client.write(item("a", 1), item("b", 1), item("c", 2), item("d", 2))
        disk.during_sync = lambda: retract(store, client, "a")
        assert uids(client.take()) == ["c", "d"]
        assert uids(client.post("/buffer/write", item("a", 1))) == []
        retract(store, client, "c")
        assert uids(client.post("/buffer/write", item("c", 2))) == []
        inspection.requeue(store._engine, None, "last")
        for session in "st":
            later_safactory.play(database, session)
        retract(store, client, "s2")
        database.execute("UPDATE session_steps SET reward = 7")
        assert uids(client.take()) == []
        assert [client.service.health()[name] for name in ("pending", "withheld")] == [3, 3]
        retract(store, client)
        retract(store, client, "c", undo=True)
    with serving(store, ack=True, **settings) as client:
        assert uids(client.take()) == []
        retract(store, client, undo=True)
        assert uids(client.take()) == ["c", "d"]
        retract(store, client, "d")
        assert uids(client.take()) == []
        store.rollouts("other").add([{"role": "user"}], 1, "g", uid="elsewhere")
        client.write(item("e", "g"))
        assert uids(client.take()) == ["t2", "e"]
        [counts] = [row for row in inspection.buffers(store._engine, None) if row["run"] == "rl"]
        assert [counts[name] for name in ("pending", "unacknowledged", "retracted")] == [2, 2, 3]


@pytest.mark.parametrize("texts_from", ["log", "tables"])
def test_a_restart_takes_the_latest_form_of_each_pending_item(store, monkeypatch, texts_from):
    recorder, chat = store.rollouts("rollouts"), [{"role": "user", "content": "?"}]
    for uid, reward in ("a", 1), ("b", 2), ("a", 3):
        recorder.add(chat, reward, "g", uid=uid)
    if texts_from == "tables":
        monkeypatch.setattr(stored, "list_segments", lambda _: [])
    else:
        monkeypatch.setattr(stored, "BACKLOG_BYTES", 1)
    with serving(store, group_size=3) as client:
        merged = written(json.dumps(item("served elsewhere", "g")), client.service.buffer.run_id, 1)
        moved = GroupMoved(time_ns=2, run_id=merged.run_id, batch="b", state="served", keys=merged.key)
        store._engine.writer.announce([merged, moved])
        recorder.add(chat, 4, "g", uid="c")
        served = client.take()["data"]["data"]
        assert [(one["uid"], one["reward"]) for one in served] == [("b", 2), ("a", 3), ("c", 4)]
