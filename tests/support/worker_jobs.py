"""A user's script that hands everything to the workers of the tool in its first argument. It never flushes."""

import multiprocessing
import os
import sys
from dataclasses import dataclass
from functools import partial

import gymnasium

from trajstore import Store
from trajstore.integrations.gymnasium import RecordEpisodes

TASKS = 8
store = Store()


@dataclass
class Score:
    value: int


@store.cached("s")
def score(x):
    with open("calls", "a") as calls:
        calls.write(f"{x}\n")
    return Score(x * x)


def task(store, run, rollouts, env, function, x):
    assert function(x) == Score(x * x)
    assert run.find({"x": "parent"}).step == 1
    run.append(action={"x": x}, reward=x, observation=[])
    rollouts.add([{"role": "user", "content": "Hi"}], reward=x)
    env.reset(seed=x)
    env.step(0)
    store.log("curve", {"x": x}, step=x)
    return os.getpid()


def in_pool(start, work):
    with multiprocessing.get_context(start).Pool(2) as pool:
        return pool.map(work, range(TASKS), chunksize=1)


def in_joblib(work):
    import joblib

    return joblib.Parallel(2)(joblib.delayed(work)(x) for x in range(TASKS))


def in_ray(work):
    import ray

    ray.init(sys.argv[2])
    return ray.get([ray.remote(lambda x: work(x)).remote(x) for x in range(TASKS)])


class Tasks:
    def __init__(self, work):
        self.work = work

    def __len__(self):
        return TASKS

    def __getitem__(self, x):
        return self.work(x)


def in_data_loader(work):
    from torch.utils.data import DataLoader

    return list(DataLoader(Tasks(work), batch_size=None, num_workers=2, multiprocessing_context="spawn"))


if __name__ == "__main__":
    tools = {"joblib": in_joblib, "ray": in_ray, "torch": in_data_loader}
    run = store.trajectory("trials", "s")
    run.append(action={"x": "parent"}, reward=-1, observation=[])
    for x in range(TASKS // 2):  # Another copy of the function, so that `score` itself has seen no result.
        store.cached("s")(score.__wrapped__)(x)
    env = RecordEpisodes(gymnasium.make("CartPole-v1"), store, "episodes")
    work = partial(task, store, run, store.rollouts("chats"), env, score)
    assert os.getpid() not in tools.get(sys.argv[1], partial(in_pool, sys.argv[1]))(work)
    assert len(run) == TASKS + 1
    run.append(action={"x": "parent again"}, reward=-1, observation=[])
