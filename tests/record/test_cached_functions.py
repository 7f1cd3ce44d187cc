"""`@store.cached`."""

import enum
import functools
import subprocess
import sys
import threading
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import optuna
import pytest
from helpers import PROJECT

from trajstore import Store


@dataclass(frozen=True)
class Adam:
    lr: float

    def __post_init__(self):
        object.__setattr__(self, "lr", self.lr * 2)


@dataclass(frozen=True)
class Sgd:
    lr: float


class Pair(NamedTuple):
    loss: float
    shape: tuple


class Timing(msgspec.Struct):
    optimiser: Sgd


class Verdict(enum.Enum):
    GOOD = "good"


def test_one_call_however_the_arguments_are_spelled(store):
    calls = []

    @store.cached("s", ignore=["verbose"])
    def train(a, b=2, *rest, verbose=False, **more):
        calls.append(a)
        return a * b

    assert [train(1), train(1, 2), train(b=2, a=1, verbose=True), train(1.0), train(1, 2, 3)] == [2] * 5
    assert [train(3, p=1, q=2), train(3, q=2, p=1), train(3, p=1)] == [6] * 3
    assert repr(calls) == "[1, 1.0, 1, 3, 3]"
    assert [entry.cached for entry in store.trajectory("train@s")][:4] == [False, True, True, False]


RESULTS = [
    None,
    3,
    10**400,
    (1.0, [2, (3,)]),
    Pair(0.5, (1, 2)),
    {"best": Adam(1.0), (1, 2): {3, (4,)}, "path": Path("a"), "kind": Verdict.GOOD},
    Timing(Sgd(0.1)),
    OrderedDict(b=1, a=np.float32(0.1)),
    np.int64(3),
    np.array([[1.5]], dtype="float32"),
    {"__class__": "set", "items": [1]},
]


@pytest.mark.parametrize("result", RESULTS, ids=lambda result: type(result).__name__)
def test_a_hit_returns_what_the_miss_did(store, result):
    def measure():
        return result

    assert store.cached("s")(measure)() is result
    again = Store(store.path)
    hit = again.cached("s")(measure)()
    assert (type(hit), repr(hit)) == (type(result), repr(result))
    assert [entry.cached for entry in again.trajectory("measure@s")] == [False, True]


def test_a_local_class_comes_back_too(store):
    @dataclass
    class Local:
        x: int

    def make(x):
        return Local(x)

    assert [store.cached("s")(make)(1) for _ in range(2)] == [Local(1), Local(1)]
    assert store.trajectory("make@s")[1].cached


def test_dataclass_arguments_and_methods_are_keyed_by_class_and_fields(store):
    @dataclass
    class Model:
        size: int

        @store.cached("s")
        def score(self, optimiser):
            return f"{self.size} {type(optimiser).__name__}"

    scores = [Model(1).score(Adam(1.0)), Model(1).score(Sgd(2.0)), Model(2).score(Sgd(2.0))]
    assert scores == ["1 Adam", "1 Sgd", "2 Sgd"]
    for stateful in (Model(1).score, {}.get, functools.partial(max, 1)):
        with pytest.raises(TypeError, match="only plain functions"):
            store.cached("s")(stateful)
    with pytest.raises(TypeError, match="cannot store a value of type object"):
        Model(1).score(object())


def test_functions_in_one_scope_never_answer_for_each_other(store):
    functions = [lambda x: x + 1, lambda x: x + 2]
    for module, body in (("one", "x * 10"), ("two", "x * 20")):
        namespace = {"__name__": module}
        exec(f"def objective(x): return {body}", namespace)
        functions.append(namespace["objective"])
    assert [store.cached("s")(function)(1) for function in functions] == [2, 3, 10, 20]


def test_closures_are_keyed_by_what_they_capture(store):
    def make(config, transform):
        @store.cached("s")
        def objective(x):
            config["x"] = x
            return transform(config["scale"] * x)

        return objective

    def adder(amount):
        return lambda value: value + amount

    assert [make({"scale": scale}, adder(amount))(1) for scale, amount in ((2, 0), (3, 0), (3, 1), (2, 0))] == [
        2,
        3,
        4,
        2,
    ]
    assert [entry.cached for entry in store.trajectory("objective@s")] == [False, False, False, True]
    config = {"scale": 5}
    objective = make(config, adder(0))
    assert objective(1) == 5
    config["scale"] = 6
    assert objective(1) == 6


def test_a_function_may_count_its_calls_and_call_itself(store):
    count = 0

    @store.cached("s")
    def counted(x):
        nonlocal count
        count += 1
        return count

    @store.cached("s")
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    assert [counted(1), counted(2), counted(1), counted(2)] == [1, 2, 1, 2]
    assert fibonacci(10) == 55
    assert sum(not entry.cached for entry in store.trajectory("fibonacci@s")) == 11


def test_a_captured_object_that_cannot_be_a_key_is_not_shared_unless_ignored(store):
    def make(lock, **options):
        return store.cached("s", name="run", **options)(lambda: lock.locked())

    held = threading.Lock()
    held.acquire()
    with pytest.warns(UserWarning, match=r"give ignore=\['lock'\]"):
        assert [make(held)(), make(threading.Lock())()] == [True, False]
    assert [make(held, ignore=["lock"])(), make(threading.Lock(), ignore=["lock"])()] == [True, True]


def test_an_exception_is_recorded_raised_and_not_cached(store):
    @store.cached("s")
    def crash(x):
        raise MemoryError("oom") if x else optuna.TrialPruned("slow")

    for x, error in ((1, MemoryError), (1, MemoryError), (0, optuna.TrialPruned)):
        with pytest.raises(error):
            crash(x)
    outcomes = [(entry.status, entry.error) for entry in store.trajectory("crash@s")]
    assert outcomes == [("failed", "MemoryError: oom")] * 2 + [("pruned", "TrialPruned: slow")]


def test_a_result_that_cannot_be_stored_is_still_returned(store):
    with pytest.warns(UserWarning, match="was not stored"):
        assert store.cached("s")(lambda: range(3))() == range(3)


def test_the_optuna_example_runs_no_job_the_second_time():
    command = [sys.executable, PROJECT / "examples" / "optuna_study.py"]
    first, second = (subprocess.check_output(command, text=True) for _ in range(2))
    trials, jobs, best = first.split(", ", 2)  # How many jobs depends on the version of the sampler.
    assert (trials, best) == ("60 trials", "best {'tp': 4, 'batch': 32}\n")
    assert 0 < int(jobs.split()[0]) <= 12
    assert second == "60 trials, 0 jobs, best {'tp': 4, 'batch': 32}\n"
