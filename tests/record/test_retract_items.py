"""Withdrawing episodes and rollouts: choosing them, the history, and what reports and exports make of it."""

import base64
import gzip
import json
import random
import re
import shutil
from contextlib import closing

import numpy as np
import pytest
from helpers import cli, column, snapshot, write

from trajstore import Store, TrajstoreError, events
from trajstore.engine import Engine
from trajstore.export.destination import Destination
from trajstore.log import packs
from trajstore.record import retraction
from trajstore.record.rollouts import rollout_items
from trajstore.report import comparison, model, text
from trajstore.report.question import Question
from trajstore.ui import file

ROLES = {"roles": {"pilot": {"safe": {}, "cheat": {}}}}
MONITOR = '#{"t_start": 1.5, "env_id": "e"}\nr,l,t\n'
RETRACTED = "SELECT run || ' ' || uid FROM rollouts WHERE retracted ORDER BY ALL"


def buffer(run, rewards):
    """The events of a buffer whose first two items were served as a group."""
    items = [
        {"uid": uid, "instance_id": uid // 2, "reward": reward, "messages": [], "extra_info": {"weight_version": 1}}
        for uid, reward in enumerate(rewards)
    ]
    written = [rollout_items.written(json.dumps(item), f"id-{run}", 5) for item in items]
    keys = ",".join(event.key for event in written[:2])
    moved = events.GroupMoved(time_ns=6, run_id=f"id-{run}", batch="b", state="served", keys=keys)
    return [rollout_items.opening(f"id-{run}", run, 1), *written, moved]


def play(store, run, *rewards):
    for reward in rewards:
        with store.episode(run, 0, roles=ROLES) as episode:
            if reward > 50:
                episode.step(agent="pilot", action="forbidden", observation=0, reward=1)
                episode.step(agent="pilot", action="cheat", observation=0, reward=0)
            episode.step(agent="pilot", action="safe", observation=1, reward=reward, terminated=True)


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    path = tmp_path_factory.mktemp("items") / "store"
    with Store(path) as store:
        store._engine.writer.append(buffer("grpo/seed0", [1, 99, 3, 5]) + buffer("grpo/seed1", [2, 4, 99]))
        for run, rewards in {
            "ppo/seed0": (1, 99, 3),
            "ppo/seed1": (5, 6, 7),
            "ppo/seed2": (77, 88),
            "a2c": (0, 1),
        }.items():
            play(store, run, *rewards)
            store.log(run, {"loss": rewards[-1]}, step=1)
        for x in range(3):
            store.trajectory("sweep").append(action={"x": x}, reward=x, observation=[])
        store.sql("FROM runs")
    return path


@pytest.fixture
def filled(template, tmp_path):
    shutil.copytree(template, tmp_path / ".trajstore", symlinks=True)
    with Store(tmp_path / ".trajstore") as store:
        yield store


def say(store, run, undo=False, **chosen):
    return retraction.retract(store._engine, run, None, None, "why", undo=undo, cache_only=False, **chosen)


def test_rollouts_are_retracted_and_restored_by_uid_with_a_history(filled):
    done = cli("retract", "grpo/seed0", "--uid", 1, "--uid", 2, "--uid", 1, "--reason", "leaked answers")
    assert done.stdout == "retracted 2 rollouts of grpo/seed0\n"
    assert "1 rollout had already been served" in done.stderr
    assert column(filled, RETRACTED) == ["grpo/seed0 1", "grpo/seed0 2"]
    assert say(filled, "grpo/seed0", undo=True, uids=np.array([2, 3])) == [
        "restored 1 rollout of grpo/seed0",
        "1 was not retracted",
    ]
    assert filled.sql("SELECT kind, uid, undo, reason, author FROM retractions ORDER BY made_at, uid").fetchall() == [
        ("rollout", uid, undo, reason, retraction.login())
        for uid, undo, reason in [("1", False, "leaked answers"), ("2", False, "leaked answers"), ("2", True, "why")]
    ]
    assert say(filled, "grpo")[0] == "retracted 2 of the runs of grpo"
    assert len(column(filled, RETRACTED)) == 7
    assert say(filled, "grpo", undo=True)[1:] == ["still retracted on their own: 1 rollout"]
    filled.retract("grpo/seed1", reason="a new driver", cache_only=True)
    assert column(filled, RETRACTED) == ["grpo/seed0 1"]


def test_a_query_chooses_rollouts_trials_or_episodes(filled):
    assert say(filled, "grpo", query="FROM rollouts WHERE reward = 99; -- é;")[0] == "retracted 2 rollouts of grpo"
    say(filled, "grpo/seed0", query="SELECT uid FROM rollouts WHERE run = 'grpo/seed0' AND 'é;' <> '' AND reward = 5;")
    assert column(filled, RETRACTED) == ["grpo/seed0 1", "grpo/seed0 3", "grpo/seed1 2"]
    assert say(filled, "sweep", query="SELECT trial_id FROM trials WHERE reward > 0") == ["retracted 2 trials of sweep"]
    assert column(filled, "SELECT reward FROM best_trials") == [0]
    as_in_messages = "SELECT episode_id AS uid FROM episodes WHERE total_reward > 80"
    assert say(filled, "ppo", query=as_in_messages) == ["retracted 2 episodes of ppo"]


def test_a_doubtful_request_changes_nothing(filled, tmp_path):
    for run, chosen, message in [
        ("grpo/seed0", {"uids": []}, "list of ids is empty"),
        ("grpo/seed0", {"uids": ()}, "list of ids is empty"),
        ("ppo", {"episodes": iter(())}, "list of ids is empty"),
        ("grpo/seed0", {"uids": [0, "typo"]}, "has no rollout 'typo'"),
        ("grpo/seed0", {"uids": "01"}, "has no rollout '01'"),
        ("grpo/seed0", {"uids": [True]}, "text or an integer"),
        ("grpo/seed1", {"uids": [3]}, "found in grpo/seed0"),
        ("grpo", {"uids": [1]}, "several runs of grpo"),
        ("grpo/seed0", {"uids": [1], "undo": True}, "not retracted on its own"),
        ("grpo/seed0", {"uids": [1], "cache_only": True}, "not cached"),
        ("grpo/seed0", {"uids": [1], "step": 1}, "only one of these"),
        ("grpo/seed0", {"query": "SELECT uid FROM rollouts WHERE false"}, "selects no rows"),
        ("grpo/seed0", {"query": "SELECT uid FROM rollouts WHERE reward = 99"}, "may select rollouts of grpo/seed1"),
        ("grpo/seed0", {"query": "FROM rollouts WHERE reward = 99"}, "no rollout '2' .found in grpo/seed1"),
        ("grpo/seed0", {"query": "SELECT NULL AS uid"}, "uid is NULL"),
        ("grpo/seed0", {"query": "SELECT 1 AS id"}, "must select uid, episode_id or trial_id"),
        ("grpo/seed0", {"query": ""}, "one SELECT"),
        ("grpo/seed0", {"query": "COPY (SELECT 1) TO 'x.csv'; SELECT '1' AS uid"}, "one SELECT"),
        ("a2c", {"query": "SELECT episode_id FROM episodes"}, "and 3 more .found in ppo/seed0"),
    ]:
        with pytest.raises(TrajstoreError, match=message):
            filled.retract(run, reason="why", **chosen)
    assert column(filled, "FROM retractions") == []
    assert not (tmp_path / "x.csv").exists()


@pytest.fixture(scope="module")
def cleaned(template):
    path = shutil.copytree(template, template.with_name("cleaned"), symlinks=True)
    with Store(path) as store:
        (cheat,) = column(store, "SELECT episode_id FROM episodes WHERE total_reward = 99")
        store.retract("ppo", episodes=f"{cheat}\r", reason="it cheated")  # The id is as cut from a CSV file.
        store.retract("ppo/seed2", reason="a bad node")
        store.retract("grpo/seed0", uids=[1], reason="leaked answers")
        store.retract("grpo/seed1", reason="a wrong grader")
    with closing(Engine(path)) as engine:
        yield engine


@pytest.mark.slow
def test_a_report_leaves_out_what_is_retracted_and_says_so(cleaned):
    report, markup = file.render(cleaned, Question(["ppo", "grpo"]))
    ppo, (first, second) = report["experiments"][0], report["buffers"]
    assert ppo["runs"] == ["ppo/seed0", "ppo/seed1"]
    figures = ("episodes", "steps", "mean_reward", "best_reward", "retracted_episodes")
    assert [ppo[name] for name in figures] == [5, 5, 4.4, 7, 3]
    assert [(row["first_episode"], row["mean"]) for row in ppo["learning_curve"]] == [(0, 3), (1, 6), (2, 5)]
    assert [(row["action"], row["calls"]) for row in ppo["actions"]] == [("safe", 5)]
    assert (ppo["roles"][0]["highest"], len(ppo["lengths"]), ppo["rejections"]) == (7, 1, [])
    assert ppo["curves"][0]["last"] == 5
    assert (first["items"], first["served"], first["versions"][0]["mean_reward"]) == (3, 1, 3)
    assert first["outcomes"][0]["mean_variance"] == 0
    assert (second["items"], second["retracted_rollouts"], second["versions"], second["outcomes"]) == (0, 3, [], [])
    printed = "\n".join(text.report_lines(report))
    assert "3 retracted episodes" in printed
    assert "1 retracted rollout, of which 1 had been served" in printed
    filed = json.loads(gzip.decompress(base64.b64decode(re.search(r'id="data">(.*?)<', markup)[1])))
    (data,) = (item["data"] for item in filed if item["name"] == "report")
    assert ["Left out", "3 retracted episodes"] in data["experiments"][0]["labels"]

    (alone,) = model.build(cleaned, Question(["ppo/seed2"]))["experiments"]
    assert (alone["episodes"], alone["best_reward"], alone["retracted_episodes"], alone["curves"]) == (0, None, 2, [])
    baseline = comparison.compare(cleaned, Question(["ppo", "a2c"]), None, "episodes", 2)["baseline"]
    assert (baseline["values"], baseline["retracted_episodes"]) == ([6], 3)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT episodes, best_reward, retracted_episodes FROM episode_counts('ppo/*')", (5, 7, 3)),
        ("SELECT best_reward, retracted_episodes FROM experiments WHERE experiment = 'ppo'", (7, 3)),
        (
            "SELECT kind, run, total_reward FROM retractions JOIN episodes USING (episode_id, run)",
            ("episode", "ppo/seed0", 99),
        ),
        ("SELECT seeds, last FROM curve_summary('ppo/*')", (2, 5)),
        ("SELECT count(DISTINCT episode_id), max(reward) FROM rlds_steps", (7, 7)),
        (f"SELECT count(*), max(joint_reward) FROM rescore('ppo', '{json.dumps(ROLES)}')", (5, 7)),
        ("SELECT items, retracted, mean_reward FROM rollout_groups WHERE run_id = 'id-grpo/seed0'", (2, 1, 1)),
        ("SELECT count(DISTINCT episode_id), max(reward) FROM steps", (10, 99)),
    ],
)
def test_figures_and_training_views_leave_it_out_and_raw_views_keep_it(cleaned, query, expected):
    assert cleaned.rows(query) == [expected]


def test_the_minari_export_leaves_it_out_and_counts_each_episode_once(cleaned, tmp_path):
    minari = pytest.importorskip("minari")
    from trajstore.export.minari_dataset import MinariExport

    job = MinariExport(cleaned, "SELECT episode_id FROM episodes WHERE run LIKE 'ppo%' ORDER BY run, position")
    job.write(Destination(cleaned, tmp_path / "ppo-v0", False))
    assert [episode.rewards.sum() for episode in minari.MinariDataset(tmp_path / "ppo-v0/data")] == [1, 3, 5, 6, 7]
    assert job.notes() == [
        "episodes left out because they are retracted: 3",
        "episodes recorded without spaces, given the widest that fit their values: 5",
    ]
    with pytest.raises(TrajstoreError, match="all 3 of the chosen are retracted"):
        MinariExport(cleaned, "SELECT episode_id FROM episodes WHERE retracted")


def test_the_latest_word_holds_in_any_order_and_after_a_merge(store, tmp_path):
    written = buffer("b", [0] * 1200)
    words = [
        events.ItemRetracted(time_ns=time_ns, run_id="id-b", kind="rollout", key=written[1 + uid].key, undo=undo)
        for uid, time_ns, undo in [(0, 7, False), (0, 8, True), (1, 7, True), (1, 7, False), (2, 2**62, False)]
    ]
    random.Random(0).shuffle(words)
    store._engine.writer.append(words)
    store.sql("FROM runs")
    store._engine.writer.append(written)
    assert column(store, RETRACTED) == ["b 1", "b 2"]
    with Store(tmp_path / "other") as other:
        packs.merge(other._engine.layout, [store._engine.layout], other._engine.disk)
        assert say(other, "b", uids=range(1, 1200))[:2] == ["retracted 1,199 rollouts of b", "2 were retracted already"]
        store.retract("b", uids=["1"], undo=True)
        other.retract("b", uids=2, undo=True)
        for one, source in ((store, other), (other, store)):
            packs.merge(one._engine.layout, [source._engine.layout], one._engine.disk)
        assert column(store, "SELECT uid FROM rollouts WHERE NOT retracted ORDER BY uid") == ["0", "1", "2"]
        assert snapshot(store, ["rollouts", "retractions"]) == snapshot(other, ["rollouts", "retractions"])


@pytest.mark.slow
def test_a_retraction_names_the_experiment_if_others_have_a_run_of_that_name(store):
    for algorithm in ("ppo", "a2c"):
        for seed in range(2):
            write(f"{algorithm}/seed{seed}/monitor.csv", MONITOR + f"{seed},5,1\n")
    store.ingest("ppo", "a2c")
    assert say(store, "ppo/seed1") == ["retracted the run seed1/monitor in the experiment ppo"]


@pytest.mark.slow
def test_the_logs_of_a_seed_are_retracted_by_their_folder_and_stay_so_as_they_grow(store):
    for seed in range(2):
        write(f"ppo/seed{seed}/0.monitor.csv", MONITOR + "".join(f"{10 * seed + n},5,{n}\n" for n in range(8)))
        write(f"ppo/seed{seed}/progress.csv", f"time/total_timesteps,loss\n10,{seed}\n20,{seed}\n")
    store.ingest("ppo")
    store.retract("ppo", query="SELECT episode_id FROM episodes WHERE total_reward BETWEEN 1 AND 7", reason="why")
    assert "still counts in reports through seed1/progress" in say(store, "seed1/0.monitor")[1]
    assert say(store, "ppo/seed1")[0] == "retracted 2 of the runs of ppo/seed1"
    store.retract("seed0/progress", 20, reason="why")
    for seed in range(2):
        write(f"ppo/seed{seed}/0.monitor.csv", "20,5,9\n", "a")
    store.ingest("ppo")
    assert column(store, "SELECT total_reward FROM episodes WHERE NOT retracted ORDER BY ALL") == [0, 20]
    assert store.sql("SELECT seeds, last_step FROM curve_summary('ppo', names := ['loss'])").fetchall() == [(1, 10)]
    store.retract("ppo", reason="why")
    assert list(text.report_lines(model.build(store._engine, Question()))) == [
        "Retracted experiments, left out: 1: ppo"
    ]
