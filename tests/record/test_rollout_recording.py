import json
import math

import numpy as np
import pytest

from trajstore import Store, TrajstoreError

CHAT = [{"role": "user", "content": "1+1?"}, {"role": "assistant", "content": "2"}]


def test_added_conversations_are_rollouts(tmp_path):
    with Store(tmp_path) as store:
        run = store.rollouts("math")
        uids = [run.add(messages=CHAT, reward=np.float32(0.1), group=np.int64(7)) for _ in range(2)]
        run.add(CHAT, uid="plain")
        run.add(CHAT, 0, "q", uid=5)
        run.add(CHAT, np.array([True]), "q", uid=5, step=np.int32(3), weight_version=2.0, extra_info={"a": np.ones(2)})
        run.add(CHAT, math.inf, uid="endless")
        query = "SELECT uid, instance_id, reward, step, weight_version, state FROM rollouts ORDER BY written_at"
        assert list(store.sql(query)) == [
            (uids[0], "7", 0.1, None, None, "pending"),
            (uids[1], "7", 0.1, None, None, "pending"),
            ("plain", None, None, None, None, "recorded"),
            ("5", '"q"', 1.0, 3, 2, "pending"),
            ("endless", None, math.inf, None, None, "recorded"),
        ]
        [row] = store.sql("SELECT messages, extra_info FROM rollouts WHERE uid = '5'")
        assert list(map(json.loads, row)) == [CHAT, {"a": [1.0, 1.0], "weight_version": 2}]
        assert list(store.sql("SELECT run, kind FROM runs")) == [("math", "rollouts")]


def test_torch_scalars(tmp_path):
    torch = pytest.importorskip("torch")
    with Store(tmp_path) as store:
        reward = torch.tensor([0.5], requires_grad=True)
        store.rollouts("r").add(CHAT, reward, torch.tensor(1), step=torch.tensor(2), extra_info={"kl": torch.tensor(1)})
        assert list(store.sql("SELECT reward, instance_id, step, extra_info FROM rollouts")) == [
            (0.5, "1", 2, '{"kl":1}')
        ]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"messages": "hello"}, "messages must be a list of turns"),
        ({"messages": []}, "messages must be a list of turns"),
        ({"messages": [CHAT]}, r"messages\[0\] must be an object with a role"),
        ({"messages": [{"role": "user", "content": object()}]}, "messages: cannot store a value of type object"),
        ({"reward": "1"}, "reward must be a number"),
        ({"reward": np.ones(2)}, "reward must be a number"),
        ({"group": 1.5}, "group must be an integer or text"),
        ({"uid": ""}, "uid must be an integer or text"),
        ({"step": 1.5}, "step must be a whole number"),
        ({"weight_version": -1}, "weight_version must be a whole number"),
        ({"extra_info": [1]}, "extra_info must be a mapping"),
    ],
)
def test_bad_input_is_refused_and_stores_nothing(tmp_path, given, message):
    with Store(tmp_path) as store:
        run = store.rollouts("r")
        (segment,) = tmp_path.glob("log/*.seg")
        before = segment.read_bytes()
        with pytest.raises(TrajstoreError, match=message):
            run.add(**{"messages": CHAT} | given)
        assert segment.read_bytes() == before
