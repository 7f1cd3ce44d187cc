"""Trees that arrive in random pieces under a watcher that keeps being killed. WATCH_SEEDS=1,2,3 tries other seeds."""

import os
import random
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cloudai_trees import every_kind
from helpers import snapshot, write
from watching import Watch, shell, until

from trajstore import Store

LIVES = 4


def pieces(finished, chance):
    """Every file cut at random bytes. The pieces of one file stay in order, and all else is shuffled."""
    cut = {}
    for path in sorted(filter(Path.is_file, finished.rglob("*"))):
        data = path.read_bytes()
        cuts = sorted(
            chance.randint(0, len(data)) for _ in range(chance.randrange(8 if ".toml" not in path.name else 3))
        )
        cut["results" / path.relative_to(finished)] = [
            data[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)
        ]
    order = [path for path, parts in cut.items() for _ in parts]
    chance.shuffle(order)
    return [(path, cut[path].pop(0)) for path in order]


def live_and_die(plan, chance):
    """Half of the pieces arrive while no watcher runs, and the rest while one is at work, up to its death."""
    half, before = len(plan) // 2, set(Path(".trajstore").glob("log/*.seg"))
    for path, piece in plan[:half]:
        write(path, piece, "a")
    with Watch("results", chance.choice(["--notify", "--no-notify"]), interval=0.05) as watch:
        until(lambda: set(Path(".trajstore").glob("log/*.seg")) - before or watch.process.poll(), lambda: watch.log)
        pause = chance.uniform(0.3, 1.2) / half
        for path, piece in plan[half:]:
            write(path, piece, "a")
            time.sleep(pause)


def keep_counting(done):
    with shell() as sql:
        counts, last = [], False
        while not last:
            last = done.wait(0.05)
            counts.append(int(sql.ask("SELECT count(*) FROM trials")))
        return counts


@pytest.mark.parametrize("seed", list(map(int, os.environ.get("WATCH_SEEDS", "0").split(","))))
@pytest.mark.parametrize("trees", ["own", "corpus"])
@pytest.mark.slow
def test_the_end_equals_one_ingest_and_a_shell_never_notices(trees, seed, request):
    finished, chance = Path("finished"), random.Random(seed)
    if trees == "own":
        every_kind(finished)
    else:
        for tree in request.getfixturevalue("corpus").glob("cloudai/*/results"):
            shutil.copytree(tree, finished / tree.parent.name)
    plan = pieces(finished, chance)
    share = len(plan) // LIVES + 1
    done = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        counting = pool.submit(keep_counting, done)
        try:
            for life in range(LIVES):
                live_and_die(plan[life * share : (life + 1) * share], chance)
            with Watch("results") as watch, Store("once") as once, Store(".trajstore") as store:
                once.ingest("results")
                expected = snapshot(once)
                watch.says("watching")
                until(lambda: snapshot(store) == expected, lambda: differences(snapshot(store), expected))
                watch.stop()
                assert snapshot(store) == expected
        finally:
            done.set()
        counts = counting.result()
    assert counts == sorted(counts)
    assert counts[-1] == len(expected["trials"])


def differences(found, expected):
    return "\n".join(line for view in expected for line in sorted(set(found[view]) ^ set(expected[view])))
