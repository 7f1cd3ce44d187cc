"""Shuffled and sharded reading gives each transition once, and retracted episodes are left out."""

import tempfile
from collections import Counter

import numpy as np
import pytest

from trajstore import Store, TrajstoreError

ALL = "SELECT episode_id FROM episodes WHERE run = 'mixed'"
LONG = "SELECT episode_id FROM episodes WHERE run = 'long'"
LENGTHS = [1, 7, 30, 2, 60, 100]


def record(store, run, start, length):
    """Each step's values follow from its reward, which no other step has."""
    episode = store.episode(run, {"at": np.full(3, start, "float32")})
    extend(episode, start, length)
    return episode


def extend(episode, start, length):
    for number in range(start, start + length):
        episode.step(action=number, reward=number, observation={"at": np.full(3, number + 1, "float32")})


def rewards(store, query, **options):
    found = []
    for batch in store.read_transitions(query, **options):
        expected = np.repeat(batch["reward"].astype("float32")[:, None], 3, axis=1)
        np.testing.assert_array_equal(batch["observation"]["at"], expected, strict=True)
        np.testing.assert_array_equal(batch["next_observation"]["at"], expected + 1, strict=True)
        np.testing.assert_array_equal(batch["action"], batch["reward"].astype("int64"), strict=True)
        found += batch["action"].tolist()
    return found


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("filled")) as store:
        for index, length in enumerate(LENGTHS):
            record(store, "mixed", sum(LENGTHS[:index]), length)
        record(store, "long", 0, 3000)
        turns = store.episode("turns", {"a": 0, "b": 100}, metadata={"per_agent": True})
        for turn in range(1, 21):
            for agent, base in (("a", 0), ("b", 100)):
                turns.step(agent=agent, action=base + turn, reward=1.0, observation=base + turn)
        yield store


def test_a_shuffle_follows_from_the_seed_alone(filled):
    first = rewards(filled, f"{ALL} ORDER BY steps", shuffle=True, seed=3, batch_size=7)
    assert sorted(first) == list(range(200)) != first
    assert rewards(filled, f"{ALL} ORDER BY steps DESC", shuffle=True, seed=np.int64(3)) == first
    assert rewards(filled, ALL, shuffle=True, seed=4) != first


def test_every_batch_draws_from_the_whole_of_a_long_episode(filled):
    batches = list(filled.read_transitions(LONG, shuffle=True, batch_size=256, arrow=True))
    assert [batch.num_rows for batch in batches] == [256] * 11 + [184]
    for batch in batches:
        assert set(batch["position"].to_numpy() // 300) == set(range(10))


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("query", "total", "slack"), [(ALL, 200, len(LENGTHS)), (LONG, 3000, 0)])
def test_shards_are_disjoint_complete_and_balanced(filled, query, total, slack, shuffle):
    parts = [rewards(filled, query, shuffle=shuffle, seed=index, shard=(index, 3)) for index in range(3)]
    assert sorted(number for part in parts for number in part) == list(range(total))
    assert max(map(len, parts)) - min(map(len, parts)) <= slack


def test_a_shard_keeps_the_order_of_the_query_and_a_regular_selection_is_spread(filled):
    query = f"SELECT episode_id, position FROM steps WHERE episode_id IN ({LONG}) AND position % 2 = 0 ORDER BY 2 DESC"
    parts = [rewards(filled, query, shard=(index, 2)) for index in range(2)]
    assert sorted(parts[0] + parts[1]) == list(range(0, 3000, 2))
    assert parts[0] == sorted(parts[0], reverse=True)
    assert 600 < len(parts[0]) < 900


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_step_comes_as_often_as_it_is_selected(filled, shuffle):
    query = f"SELECT position, episode_id FROM ({LONG}), (VALUES (5), (9), (5.0), (4000)) chosen(position)"
    assert Counter(rewards(filled, query, shuffle=shuffle)) == {5: 2, 9: 1}


def test_agents_keep_their_own_observations_in_a_shuffle(filled):
    (batch,) = filled.read_transitions("SELECT episode_id FROM episodes WHERE run = 'turns'", shuffle=True)
    assert sorted(batch["action"]) == [*range(1, 21), *range(101, 121)]
    assert batch["observation"].tolist() == (batch["action"] - 1).tolist()
    assert batch["agent"].tolist() == ["b" if action > 100 else "a" for action in batch["action"]]


def test_steps_recorded_between_two_workers_queries_double_and_hide_nothing(store):
    query = "SELECT episode_id FROM episodes ORDER BY steps"
    growing = record(store, "r", 0, 11)
    record(store, "r", 100, 20)
    early = rewards(store, query, shuffle=True, shard=(0, 2))
    extend(growing, 11, 30)
    record(store, "earlier-by-name", 200, 5)
    seen = Counter(early + rewards(store, query, shuffle=True, shard=(1, 2)))
    assert set(seen.values()) == {1}
    assert seen.keys() >= {*range(11), *range(100, 120)}


def test_an_empty_selection_gives_no_batch(filled):
    assert rewards(filled, f"{ALL} AND false", shuffle=True, shard=(1, 2)) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shard": (2, 2)}, "0 <= index < count"),
        ({"shard": (-1, 2)}, "0 <= index < count"),
        ({"shard": 1}, "two whole numbers"),
        ({"shard": (0.0, 2)}, "two whole numbers"),
        ({"shuffle": True, "seed": None}, "seed must be a whole number"),
        ({"shuffle": True, "seed": -1}, "seed must be at least 0"),
    ],
)
def test_bad_options_are_refused_at_the_call(filled, options, message):
    with pytest.raises(TrajstoreError, match=message):
        filled.read_transitions(ALL, **options)


def test_a_shuffle_without_a_temporary_folder_says_what_to_do(filled, monkeypatch, tmp_path):
    batches = filled.read_transitions(ALL, shuffle=True)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(TrajstoreError, match="set TMPDIR"):
        next(batches)


def test_retracted_episodes_and_runs_are_left_out_with_a_warning(store):
    kept, withdrawn = record(store, "r", 0, 3), record(store, "r", 10, 3)
    record(store, "other", 20, 3)
    store.retract("other", reason="a bad seed")
    store.retract("r", episodes=[withdrawn.episode_id], reason="a broken sensor")
    with pytest.warns(UserWarning, match="left out 2 retracted episodes of the 3") as caught:
        assert [each.episode_id for each in store.read_episodes("FROM episodes")] == [kept.episode_id]
    assert caught[0].filename == __file__
    for query in ("SELECT episode_id FROM episodes", "SELECT episode_id, position FROM steps"):
        for shuffle in (False, True):
            with pytest.warns(UserWarning, match="left out 2 retracted episodes"):
                assert sorted(rewards(store, query, shuffle=shuffle)) == [0, 1, 2]
    store.retract("r", episodes=[withdrawn.episode_id], undo=True)
    assert sorted(rewards(store, "SELECT episode_id FROM episodes WHERE NOT retracted")) == [0, 1, 2, 10, 11, 12]


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_data_loader_with_two_workers_sees_each_transition_once(filled, start):
    data = pytest.importorskip("torch.utils.data")
    from torch_datasets import Transitions

    filled.flush()
    loader = data.DataLoader(Transitions(filled, LONG), batch_size=None, num_workers=2, multiprocessing_context=start)
    assert sorted(number for batch in loader for number in batch["action"].tolist()) == list(range(3000))
