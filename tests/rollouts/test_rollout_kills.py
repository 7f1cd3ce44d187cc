"""The real server under load, killed again and again."""

import http.client
import itertools
import json
import threading
import time
from collections import Counter

import pytest
from helpers import cli
from serving import call, free_port, item, process, uids, until

from trajstore.rollouts import inspection

SIZE = 4


@pytest.mark.slow
def test_killing_the_server_loses_no_acknowledged_write_and_serves_no_group_twice(store):
    port, stop = free_port(), threading.Event()
    acknowledged, received, batches = [], [], set()

    def insist(path, body):
        while True:
            try:
                return call(port, path, body)
            except (OSError, http.client.HTTPException):
                time.sleep(0.1)

    def produce(producer):
        for number in itertools.takewhile(lambda number: number % SIZE or not stop.is_set(), itertools.count()):
            uid = f"{producer}/{number // SIZE}/{number % SIZE}"
            if insist("/buffer/write", item(uid, uid.rpartition("/")[0]))[0] == 200:
                acknowledged.append(uid)

    def fetch():
        reply = insist("/get_rollout_data", {"max_groups": 5})[1]
        received.extend(uids(reply))
        batches.add(reply["data"]["meta_info"].get("batch_id"))
        assert set(Counter(one["instance_id"] for one in reply["data"]["data"]).values()) <= {SIZE}
        return reply["success"]

    def consume():
        while not stop.is_set():
            fetch()

    threads = [threading.Thread(target=produce, args=[number], daemon=True) for number in range(32)]
    threads.append(threading.Thread(target=consume, daemon=True))
    for kill in range(4):
        with process(port, "--group-size", SIZE):
            for thread in threads if kill == 0 else ():
                thread.start()
            goal = len(acknowledged) + 250, len(received)
            until(lambda goal=goal: len(acknowledged) > goal[0] and len(received) > goal[1])
    stop.set()
    with process(port, "--group-size", SIZE) as server:
        for thread in threads:
            thread.join()
        for batch in inspection.batches(store._engine, None):  # A reply that a kill cut off is on record.
            if batch["batch"] not in batches:
                inspection.requeue(store._engine, None, batch["batch"])
        while fetch():
            pass
        server.terminate()
        assert (server.wait(), "Traceback" in server.stderr.read()) == (0, False)
    assert sorted(received) == sorted(acknowledged)
    [state] = json.loads(cli("rollouts", "--format", "json").stdout)
    assert state["items"] == state["served"] == len(acknowledged)
