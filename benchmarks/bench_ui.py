"""Opening the live page in Chromium: beside optuna-dashboard, and on large stores beside a small one.

Each turn opens a new tab with an empty cache, and lasts until the content and the charts in view are drawn. The servers
keep running. Before each turn our store changes, as it does while jobs run, so no answer can come from an earlier turn.
"""

import csv
import importlib.util
import json
import random
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import data
from harness import TRAJSTORE, report, report_growth, report_speedup, run_process
from plain_chromium import Browser, chromium

from trajstore import Store

TURNS = 3
SMALL = 1000
PATIENCE_MS = 120_000
OURS_DRAWN = "document.body?.dataset.shown === location.hash && document.body.ariaBusy === 'false'"
# Its history chart has all the trials. That comes before its other charts, which are not waited for.
THEIRS_DRAWN = """[...document.querySelectorAll('.js-plotly-plot')].some((plot) =>
    plot._fullData?.some((trace) => trace.x?.length >= TRIALS))"""
# The page's own clock is read after the next frame, so neither starting a tab nor talking to it is counted.
TIMED = """new Promise((resolve) => {
    const fail = () => resolve(document.body.innerText);
    const stop = () => setTimeout(() =>
        document.querySelector('#failure, #problem') ? fail() : resolve(performance.now()));
    const look = () => (DRAWN) ? requestAnimationFrame(stop) : setTimeout(look, 5);
    look();
    setTimeout(fail, PATIENCE);
})"""
DASHBOARD = """
import sys, optuna_dashboard
from optuna.storages.journal import JournalFileBackend, JournalStorage
optuna_dashboard.run_server(JournalStorage(JournalFileBackend(sys.argv[1])), host="127.0.0.1", port=int(sys.argv[2]))
"""


def seconds_to_draw(browser: Browser, url: str, drawn: str) -> float:
    milliseconds = browser.value_at(url, TIMED.replace("DRAWN", drawn).replace("PATIENCE", str(PATIENCE_MS)))
    if not isinstance(milliseconds, int | float):
        raise SystemExit(f"failed: {url.partition('#')[2] or url}: {str(milliseconds)[:300]}")
    return milliseconds / 1000


@contextmanager
def server(*command: object, **options: Any) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(list(map(str, command)), text=True, stderr=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def live_page(browser: Browser, path: Path) -> Iterator[Callable[[str], float]]:
    """A function that gives the median time to open an address."""
    with Store(path) as store, server(*TRAJSTORE, "ui", "--store", path, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        url = process.stdout.readline().strip()

        def turn(address: str) -> float:
            store.log("heartbeat", {"time": time.time()})
            store.sql("SELECT 1")  # The writer publishes its rows.
            return seconds_to_draw(browser, url + address, OURS_DRAWN)

        yield lambda address: statistics.median(turn(address) for _ in range(TURNS))


def address(screen: str, **view: object) -> str:
    return f"#/{screen}?{urlencode(view)}".removesuffix("?")


def write_study(path: Path, count: int) -> None:
    import optuna
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
    from optuna.storages.journal import JournalFileBackend, JournalStorage

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(study_name="study", storage=JournalStorage(JournalFileBackend(str(path))))
    space = {
        "trainer.tp": CategoricalDistribution([1, 2, 4, 8]),
        "trainer.pp": CategoricalDistribution([1, 2, 4]),
        "data.micro_batch": IntDistribution(1, 64),
        "optim.lr": FloatDistribution(1e-5, 0.1, log=True),
        "precision": CategoricalDistribution(["bf16", "fp8", "fp16"]),
    }
    for trial in data.trials(count):
        chosen = {name: trial["action"][name] for name in space}
        study.add_trial(optuna.trial.create_trial(params=chosen, distributions=space, value=trial["reward"]))


def against_dashboard(browser: Browser, folder: Path, count: int) -> None:
    work = f"Open a study of {count:,} trials in the browser"
    if importlib.util.find_spec("optuna_dashboard") is None:
        return report(work, "not measured", "needs `pip install optuna-dashboard`", "", "≥ 3x", False)
    journal = folder / "study.log"
    write_study(journal, count)
    run_process(*TRAJSTORE, "ingest", journal, "--store", folder / "study")
    with live_page(browser, folder / "study") as opening:
        ours = opening(address("run", id="study"))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with server(sys.executable, "-c", DASHBOARD, journal, port, stdout=subprocess.DEVNULL) as process:
        while not is_listening(port):
            if process.poll() is not None:
                raise SystemExit("failed: optuna-dashboard did not start")
            time.sleep(0.1)
        url, drawn = f"http://127.0.0.1:{port}/dashboard/studies/0", THEIRS_DRAWN.replace("TRIALS", str(count))
        theirs = statistics.median(seconds_to_draw(browser, url, drawn) for _ in range(TURNS))
    return report_speedup(work, ours, theirs, "optuna-dashboard", 3)


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def write_pair(folder: Path, count: int) -> Path:
    """Two sweeps of the same jobs, with `count` trials between them. The second's results differ by up to a tenth."""
    data.write_csv(folder / "before", count // 2)
    (folder / "after").mkdir()
    numbers = random.Random(0)
    with open(folder / "before/trajectory.csv") as old, open(folder / "after/trajectory.csv", "w", newline="") as new:
        rows, writer = csv.reader(old), csv.writer(new)
        writer.writerow(next(rows))
        writer.writerows([*row[:2], float(row[2]) * numbers.uniform(0.9, 1.1), row[3]] for row in rows)
    return folder


def fill(results: Path) -> tuple[Path, dict[str, str]]:
    """A store of these sweeps and of a little of every other kind, and the address of each screen."""
    path = results.with_name(f"{results.name}.store")
    run_process(*TRAJSTORE, "ingest", results, "--store", path)
    with Store(path) as store:
        sweeps = [run_id for (run_id,) in store.sql("SELECT run_id FROM runs ORDER BY run LIMIT 2")]
        (trial,) = store.sql("SELECT trial_id FROM trials WHERE run_id = ? AND step = 2", sweeps[:1]).fetchone()
        store.components.register(Path(__file__).parents[1] / "examples" / "agent" / "agentos.ini")
        for number in range(60):
            episode = store.episode(f"{('ppo', 'a2c')[number % 2]}/seed{number % 3}", 0)
            for step in range(5):
                episode.step(action=step, reward=number, observation=step, terminated=step == 4)
        chat = [{"role": "user", "content": "What is 6 times 7?"}, {"role": "assistant", "content": "42"}]
        store.rollouts("chats").add(messages=chat, reward=1, group="sums")
        ((uid, buffer),) = store.sql("SELECT uid, run_id FROM rollouts")
        ((episode_id,),) = store.sql("SELECT min(episode_id) FROM episodes")
        ((component,),) = store.sql("SELECT min(component_id) FROM components")
    return path, {
        "the overview": address("overview"),
        "a sweep": address("run", id=sweeps[0]),
        "a trial": address("trial", id=trial, run=sweeps[0]),
        "a comparison of two sweeps": address("compare", runs=json.dumps(sweeps)),
        "a comparison of two trainings": address("compare", runs='["experiment:ppo", "experiment:a2c"]'),
        "a training": address("run", id="experiment:ppo"),
        "an episode": address("episode", id=episode_id),
        "a conversation": address("conversation", id=uid, run=buffer),
        "an agent": address("agent", id=component),
        "the SQL box with a top 10": address(
            "sql", query="SELECT run, step, reward FROM trials ORDER BY reward DESC LIMIT 10"
        ),
    }


def against_itself(browser: Browser, folder: Path, trials: int, runs: int) -> None:
    """A sweep has all of its store's trials, and so do the two sides of a comparison together."""
    stores = {
        "small": fill(data.write_csv(folder / "small", SMALL)),
        "small pair": fill(write_pair(folder / "small_pair", SMALL)),
        "large": fill(data.write_csv(folder / "large", trials)),
        "large pair": fill(write_pair(folder / "large_pair", trials)),
        "many": fill(data.write_tree(folder / "many", runs, 50)),
    }
    with ExitStack() as stack:
        pages = {name: stack.enter_context(live_page(browser, path)) for name, (path, _) in stores.items()}
        baselines = {}
        for screen in stores["small"][1]:
            pair = " pair" * ("two sweeps" in screen)
            small, large, many = (
                pages[name](stores[name][1][screen]) for name in (f"small{pair}", f"large{pair}", "many")
            )
            report_growth(f"Open {screen} at {trials:,} trials", large, small, f"{SMALL:,} trials", 3)
            report_growth(f"The same at {runs:,} runs", many, small, f"{SMALL:,} trials", 3)
            baselines[screen] = small
        run_process(*TRAJSTORE, "tag", "sweep_*", "experiment=all", "--store", stores["many"][0])
        pooled = pages["many"](address("run", id="experiment:all"))
        report_growth(f"Open one experiment of {runs:,} runs", pooled, baselines["a sweep"], f"{SMALL:,} trials", 3)


def run(folder: Path, scale: float) -> None:
    with chromium(folder / "profile") as browser:
        against_dashboard(browser, folder, max(int(10_000 * scale), 10))
        against_itself(browser, folder, max(int(1_000_000 * scale), 10), max(int(2000 * scale), 2))
