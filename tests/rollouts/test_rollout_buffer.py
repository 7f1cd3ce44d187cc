"""The buffer's rules, on the state machine alone."""

import itertools
import json
import random
from collections import Counter

import pytest
from serving import item

from trajstore.events import ItemRetracted, Retracted
from trajstore.record.rollouts.rollout_items import key_of, written
from trajstore.rollouts import replies
from trajstore.rollouts.buffer import Buffer
from trajstore.rollouts.settings import Settings


class Bench:
    def __init__(self, size=2, **settings):
        self.now = 0
        self.buffer = Buffer("run", Settings(**settings), self.tick)
        self.events = self.buffer.start(size, "{}")

    def tick(self):
        self.now += 1
        return self.now

    def write(self, *items):
        for one in items:
            self.events.append(written(json.dumps(one), "run", self.tick()))
            self.buffer.apply(self.events[-1])

    def take(self, most=None):
        events, self.batch = self.buffer.take(most)
        self.events += events
        return [[one.uid for one in group] for group in self.batch.groups] if self.batch else []

    def retract(self, uid=None, **fields):
        fields = {"time_ns": self.tick(), "run_id": "run"} | fields
        event = Retracted(**fields) if uid is None else ItemRetracted(kind="rollout", key=key_of(uid), **fields)
        self.buffer.retract([event])

    def reasons(self):
        return [event.reason for event in self.events if getattr(event, "reason", None)]


def test_a_group_is_exactly_n_items_and_the_surplus_waits_for_the_next_rollout():
    bench = Bench(batch_groups=2)
    bench.write(*(item(uid, 1) for uid in "abcde"), item("f", "1"))
    assert bench.take() == [["a", "b"]]
    assert bench.take() == []
    bench.write(item("g", "1"))
    assert bench.take() == [["f", "g"]]
    assert bench.take() == [["c", "d"]]
    assert len(bench.buffer.items) == 1


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("settings", [{"batch_groups": 3}, {"batch_groups": 3, "whole_batches": True}])
def test_a_trainer_that_regroups_its_replies_never_meets_an_id_twice(seed, settings):
    chance, bench, uid = random.Random(seed), Bench(**settings), itertools.count()
    collected, rollouts = [], 0
    for _ in range(300):
        bench.write(item(next(uid), chance.randrange(4)))
        if chance.random() < 0.5 and bench.take():
            collected += [one.instance for group in bench.batch.groups for one in group]
        if len(collected) >= 6:
            assert set(Counter(collected).values()) == {2}
            collected, rollouts = [], rollouts + 1
    assert rollouts > 25


def test_without_a_batch_size_an_id_comes_again_once_every_other_has_had_its_turn():
    bench = Bench(size=1)
    bench.write(item("a1", "a"), item("a2", "a"))
    assert (bench.take(), bench.take()) == ([["a1"]], [])
    bench.write(item("b1", "b"))
    assert (bench.take(), bench.take()) == ([["b1"]], [["a2"]])


def test_whole_batches_of_single_items_have_the_spare_one_that_slime_asserts():
    bench = Bench(size=1, batch_groups=2, whole_batches=True)
    bench.write(item("a", 1), item("b", 2))
    assert bench.take() == []
    bench.write(item("c", 3), item("d", 4))
    assert bench.take() == [["a"], ["b"], ["c"]]


def test_filters_are_off_unless_asked_for_and_name_their_reason():
    items = [item("a", 1, 1, weight_version=5), item("b", 1, 1.0, weight_version=5)]
    items += [item("c", 2, 0, weight_version="3"), item("d", 2, 1, weight_version=5)]
    items += [item("e", 3, 0, weight_version=4), item("f", 3, 1)]
    plain, strict = Bench(), Bench(dapo=True, off_by_n=1)
    plain.write(*items)
    strict.write(*items)
    assert (plain.take(2), plain.take(2), plain.reasons()) == ([["a", "b"], ["c", "d"]], [["e", "f"]], [])
    assert (strict.take(), strict.reasons()) == ([["e", "f"]], ["equal rewards", "stale"])


def test_only_idle_incomplete_groups_expire():
    bench = Bench(expire_after=10)
    bench.write(item("a", 1), item("b", 2), item("c", 2))
    bench.now += 11 * 10**9
    bench.write(item("d", 3))
    assert [(event.reason, event.keys.count(",")) for event in bench.buffer.expire()] == [("expired", 0)]
    assert [one.uid for one in bench.buffer.items.values()] == ["b", "c", "d"]


def test_a_group_of_sessions_has_every_step_with_its_terminal_reward():
    def step(session, number, reward, last=False):
        return item(f"{session}{number}", "g", reward, session_id=session, steps=number, is_session_completed=last)

    bench = Bench(sessions=True, dapo=True)
    bench.write(step("t", 2, 1, last=True), step("t", 1, 0), step("s", 1, 0), step("u", 1, 0))
    assert bench.take() == []
    bench.write(step("s", 2, 0.5, last=True))
    assert bench.take() == [["s1", "s2", "t1", "t2"]]
    served = json.loads(replies.of_batch(bench.batch, sessions=True))["data"]["data"]
    assert [(one["reward"], one["extra_info"]["step_reward"]) for one in served] == [
        (0.5, 0),
        (0.5, 0.5),
        (1, 0),
        (1, 1),
    ]


def test_a_group_that_loses_an_item_waits_for_a_replacement_or_an_undo():
    bench = Bench(batch_groups=1)
    bench.write(item("a", 1), item("b", 1), item("c", 2), item("d", 2))
    bench.retract("a")
    bench.retract("c")
    bench.retract("c", undo=True, time_ns=0)  # An older word that arrives late.
    assert bench.take() == []
    bench.write(item("e", 1))
    assert bench.take() == [["b", "e"]]
    bench.retract("c", undo=True)
    assert (bench.take(), list(bench.buffer.items)) == ([["c", "d"]], [key_of("a")])


def test_a_retracted_run_serves_nothing_and_its_undo_leaves_single_retractions():
    bench = Bench(size=1, expire_after=1)
    bench.write(item("a", 1), item("b", 2))
    bench.retract("a")
    bench.retract()
    bench.write(item("c", 3))
    bench.now += 10**10
    assert (bench.take(), bench.buffer.expire(), "run is retracted" in bench.buffer.why_nothing()) == ([], [], True)
    bench.retract(undo=True)
    bench.retract(cache_only=True)
    bench.retract(trial=1)
    assert bench.take() == [["b"], ["c"]]


def test_a_group_that_lost_an_item_is_dropped_with_it_when_it_expires_or_the_trainer_restarts():
    bench = Bench(expire_after=1)
    bench.write(item("a", 1), item("b", 1), item("c", 2), item("d", 3))
    bench.retract("a")
    bench.retract("d")
    bench.now += 10**10
    events = bench.buffer.expire() + bench.buffer.start(None, "{}", restart=True)[:-1]
    assert [(event.reason, event.keys.count(",") + 1) for event in events] == [
        ("retracted", 2),
        ("expired", 1),
        ("restart", 1),
    ]
    assert bench.buffer.items == {}


@pytest.mark.parametrize("lost", ["s1", "s2"])
@pytest.mark.parametrize("remedy", ["undo", "step", "session"])
def test_a_session_that_loses_a_step_is_never_served_short(lost, remedy):
    def step(uid):
        return item(uid, "g", session_id=uid[0], steps=int(uid[1]), is_session_completed=uid[1] == "2")

    bench = Bench(sessions=True)
    bench.write(*map(step, ["s1", "s2", "t1", "t2"]))
    bench.retract(lost)
    assert bench.take() == []
    if remedy == "undo":
        bench.retract(lost, undo=True)
        expected = ["s1", "s2", "t1", "t2"]
    elif remedy == "step":
        bench.write(step(f"{lost} again"))
        expected = [f"{uid} again" if uid == lost else uid for uid in ["s1", "s2", "t1", "t2"]]
    else:
        bench.write(step("u2"))
        expected = ["t1", "t2", "u2"]
    assert bench.take() == [expected]


def test_an_unacknowledged_batch_is_formed_again_without_its_retracted_item():
    bench = Bench(ack=True)
    bench.write(item("a", 1), item("b", 1), item("c", 2), item("d", 2))
    assert bench.take() == [["a", "b"], ["c", "d"]]
    first = bench.batch.id
    bench.retract("a")
    assert bench.buffer.unacknowledged.id == first  # The trainer that has it may still acknowledge it.
    assert (bench.take(), bench.take(), bench.batch.id == first) == ([["c", "d"]], [["c", "d"]], False)


def test_the_events_alone_give_the_same_state_and_nothing_is_kept_of_what_was_served():
    bench = Bench(batch_groups=4, dapo=True)
    for number in range(1001):
        bench.write(item(number, number // 2, number % 3 > 0))
        bench.take()
    replayed = Buffer("run", bench.buffer.settings, bench.tick)
    for event in bench.events:
        replayed.apply(event)
    assert replayed.items == bench.buffer.items
    assert len(replayed.items) == len(replayed._waiting) == len(replayed._touched) == 1
    assert len(bench.buffer.recent._held) <= 4
