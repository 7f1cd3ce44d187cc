"""Episodes come back exactly, from wherever their frames are by now."""

import numpy as np
import pytest
from helpers import slot_files

from trajstore import Store, TrajstoreError, values
from trajstore.log import packs
from trajstore.log.frames import HEADER_SIZE
from trajstore.log.segment import read_segment
from trajstore.query.readback.arrays import stack, stack_packed, to_arrow

IMAGES = np.random.default_rng(0).integers(0, 256, (3, 6, 84, 84), dtype=np.uint8)
IN_ORDER = "SELECT episode_id FROM episodes ORDER BY position"


def record(store, number):
    images = IMAGES[number]
    episode = store.episode("r", {"pixels": images[0], "t": 0}, seed=number)
    for t in range(1, 6):
        action = np.array([number, t], dtype=np.float16)
        episode.step(action=action, reward=t, observation={"pixels": images[t], "t": t}, terminated=t == 5)
        store.flush()
    assert not episode.step(action="too late", reward=9)
    store.close()


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("filled")) as store:
        for number in range(3):
            record(store, number)
        yield store


def test_episodes_come_in_the_order_of_the_query_with_their_dtypes(filled):
    episodes = list(filled.read_episodes("FROM episodes WHERE seed >= ? ORDER BY seed DESC", [1]))
    assert [(episode.seed, len(episode), episode.run) for episode in episodes] == [(2, 5, "r"), (1, 5, "r")]
    np.testing.assert_array_equal(episodes[0].observations["pixels"], IMAGES[2], strict=True)
    np.testing.assert_array_equal(episodes[1].actions, np.array([[1, t] for t in range(1, 6)], "f2"), strict=True)
    assert episodes[0].rewards.tolist() == [1, 2, 3, 4, 5]
    assert episodes[0].terminations.tolist() == [False] * 4 + [True]


def test_batches_of_transitions_span_episodes_and_never_pair_across_them(filled, monkeypatch):
    monkeypatch.setattr("trajstore.query.readback.exact.CACHE_BYTES", 1)
    batches = list(filled.read_transitions(IN_ORDER, batch_size=4))
    assert [len(batch["reward"]) for batch in batches] == [4, 4, 4, 3]
    for name, images in {"observation": IMAGES[:, :-1], "next_observation": IMAGES[:, 1:]}.items():
        pixels = np.concatenate([batch[name]["pixels"] for batch in batches])
        np.testing.assert_array_equal(pixels, images.reshape(15, 84, 84), strict=True)


def test_single_steps_are_selected_by_sql_and_come_as_arrow(filled):
    query = "SELECT episode_id, position FROM steps WHERE (observation ->> 't') = '3' ORDER BY action::TEXT DESC"
    (batch,) = filled.read_transitions(query, arrow=True)
    pixels = batch["observation"].field("pixels").to_numpy_ndarray()
    np.testing.assert_array_equal(pixels, IMAGES[::-1, 2], strict=True)
    assert (batch["position"].to_pylist(), batch["reward"].to_pylist()) == ([2] * 3, [3] * 3)


def test_rlds_steps_pair_each_action_with_the_observation_before_it(filled):
    query = """SELECT (observation ->> 't')::INT, action, reward, discount, is_first, is_last, is_terminal, invalid
        FROM rlds_steps WHERE episode_id = (SELECT episode_id FROM episodes WHERE seed = 0) ORDER BY position"""
    acted = [(t, f"[0.0,{t + 1}.0]", t + 1, t < 4, t == 0, False, False, False) for t in range(5)]
    assert filled.sql(query).fetchall() == [*acted, (5, None, 0, 0, False, True, True, False)]


def test_a_wrong_query_is_explained_and_an_empty_one_gives_nothing(filled):
    assert list(filled.read_episodes("SELECT '' AS episode_id WHERE false")) == []
    with pytest.raises(TrajstoreError, match="must select episode_id"):
        filled.read_episodes("SELECT 1")
    with pytest.raises(TrajstoreError, match="no episode has the id 'x'"):
        list(filled.read_episodes("SELECT 'x' AS episode_id"))
    with pytest.raises(TrajstoreError, match="select only episode_id and position"):
        filled.read_transitions("SELECT 'x' AS episode_id, 0 AS position, 1 AS seed")


def test_values_follow_their_frames_through_merge_and_compact(filled, store):
    engine = store._engine
    record(store, 0)
    for _ in range(2):
        packs.merge(engine.layout, [filled._engine.layout], engine.disk)
    episodes = list(store.read_episodes(IN_ORDER))
    assert [episode.seed for episode in episodes] == [0, 1, 2, 0]
    np.testing.assert_array_equal(episodes[0].observations["pixels"], IMAGES[0])
    assert packs.compact(engine.layout, engine.disk).packed == 2
    for episode in episodes[1:]:
        np.testing.assert_array_equal(episode.observations["pixels"], IMAGES[episode.seed])


def test_damage_is_an_error_for_its_episode_alone(store):
    record(store, 0)
    record(store, 1)
    engine = store._engine
    packs.compact(engine.layout, engine.disk)
    (path,) = engine.layout.log.glob("*.seg")
    damaged, intact = store.read_episodes(IN_ORDER)
    content = bytearray(path.read_bytes())
    content[list(read_segment(path))[2].offset + HEADER_SIZE // 2] ^= 1
    path.write_bytes(content)
    np.testing.assert_array_equal(intact.observations["pixels"], IMAGES[1])
    with pytest.raises(TrajstoreError, match="damaged or missing"):
        _ = damaged.observations
    store.close()
    for slot in slot_files(store.path, "events"):
        slot.unlink()
    with pytest.raises(TrajstoreError, match="lacks its step at position"):
        list(store.read_episodes(IN_ORDER))


@pytest.mark.parametrize(
    "items",
    [[1, None], [True, 1], [2**70, 1], [2**60 + 1, 0.5], ["a", "b\0"], [[1], [1, 2]], [{"a": 1}, {"b": 1}], [{}, {}]],
)
def test_values_that_share_no_dtype_stay_as_they_are(items):
    stacked = stack(items)
    assert stacked.dtype == object
    assert repr(stacked.tolist()) == repr(items)
    assert len(to_arrow(stacked)) == 2


def test_arrays_of_different_dtypes_are_not_converted():
    stacked = stack_packed([values.pack(np.ones(2, dtype)) for dtype in ("f4", "i4")])
    assert [array.dtype for array in stacked] == ["f4", "i4"]
