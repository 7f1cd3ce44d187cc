"""Which runs are one experiment, what it is called, and its tags and objectives."""

import json

import duckdb
import pytest
from helpers import HEADER, cli, column, row, write
from tracker_files import event_file, simple, summary

from trajstore import TrajstoreError, objectives
from trajstore.projection import catalog

LOWER = "loss val_loss Loss/train eval/error p99_latency_ms elapsed_s mean_score_time metrics.rmse valLoss ttft"
LOWER += " seconds_per_step value_loss cross_entropy cost_per_hour"
HIGHER = "reward acc tokens_per_second time/fps neg_log_loss latency_score samples/s time/total_timesteps x lossless"
HIGHER += " losses/explained_variance images_per_sec tokens/sec"


def monitor(path, total):
    write(path, f'#{{"t_start": 1.0, "env_id": "CartPole-v1"}}\nr,l,t\n{total},5,0.1\n')


def groups(store):
    return dict(store.sql("SELECT experiment, list(run ORDER BY run) FROM runs GROUP BY ALL").fetchall())


def test_python_and_sql_assume_the_same_direction():
    connection = duckdb.connect()
    connection.execute("CREATE SCHEMA internal")
    catalog.create(connection, ["internal.assumed_direction"], set())
    for names, direction in ((LOWER, "minimize"), (HIGHER, "maximize")):
        for name in names.split():
            ((in_sql,),) = connection.execute(f"SELECT internal.assumed_direction('{name}')").fetchall()
            assert objectives.assumed_direction(name) == in_sql == direction, name
    code = catalog.definitions()["internal.assumed_direction"]
    assert all(
        words in code
        for words in (objectives._LOWER, objectives._HIGHER, objectives._INVERTED.pattern, objectives._RATE.pattern)
    )


def test_seeds_and_workers_are_pooled_and_settings_are_not(store):
    for seed in (0, 1):
        monitor(f"logs/good/seed{seed}/monitor.csv", 500)
        monitor(f"logs/bad/seed{seed}/{seed}.monitor.csv", 10)
        monitor(f"logs/bad/seed{seed}/7.monitor.csv", 10)
        monitor(f"old/good_seed={seed}/monitor.csv", 1)
        monitor(f"old/rank_{4 << seed}/monitor.csv", 2)
        monitor(f"old/ranks/rank_{seed}/monitor.csv", 2)
        for lr in (1, 2):
            store.episode(f"ppo-seed{seed + 2 * lr}", 0, hyperparameters={"lr": lr, "seed": seed})
    store.ingest("logs", "old")
    found = store.sql("SELECT regexp_replace(experiment, '#.*', '#'), runs FROM experiments ORDER BY ALL").fetchall()
    assert found[:5] == [("bad", 4), ("logs/good", 2), ("old/good", 2), ("ppo#", 2), ("ppo#", 2)]
    assert found[5:] == [("rank_4", 1), ("rank_8", 1), ("ranks", 2)]


def test_a_name_that_becomes_ambiguous_gets_its_folder_also_in_the_trials(store):
    write("a/x/trajectory.csv", HEADER + row(1))
    store.ingest("a")
    assert column(store, "SELECT experiment FROM trials") == ["x"]
    write("b/x/trajectory.csv", HEADER + row(1))
    store.ingest("b")
    assert groups(store) == {"a/x": ["x"], "b/x": ["x"]}
    assert column(store, "SELECT experiment FROM trials ORDER BY 1") == ["a/x", "b/x"]


@pytest.mark.slow
def test_tags_notes_and_regrouping(store):
    for name, reward in (("one", 1.0), ("two", 2.0), ("other", 3.0)):
        store.trajectory(name).append(action={"x": 1}, reward=reward, observation=[])
    store.tag("one", driver=570, note="it's <b>fine</b>", HF_TOKEN="hf_" + "a" * 34)
    assert cli("tag", "t*", "driver=570", "a/b=c=d", "experiment=one").stdout == "tagged 1 run: two\n"
    assert groups(store) == {"one": ["one", "two"], "other": ["other"]}
    assert store.sql("SELECT runs, trials, best_reward FROM experiments WHERE experiment = 'one'").fetchall() == [
        (2, 2, 2.0)
    ]
    listed = json.loads(cli("runs", "--tag", "driver=570", "--format", "json").stdout)
    assert [(run["run"], run["note"]) for run in listed] == [("one", "it's <b>fine</b>"), ("two", None)]
    assert "a" * 34 not in json.dumps(listed)
    assert cli("export", "--tag", "a/b=c=d", "--format", "jsonl").stdout.count('"experiment":"one"') == 1
    assert "its values are 570" in cli("runs", "--tag", "driver=57", status=1).stderr

    store.tag("two", experiment=None, driver=None)
    store.tag("one", note="")
    assert column(store, "SELECT experiment FROM trials ORDER BY reward") == ["one", "two", "other"]
    assert store.sql("SELECT tags, note FROM runs WHERE run = 'two'").fetchall() == [('{"a/b":"c=d"}', None)]
    assert column(store, "SELECT value FROM tag_history WHERE run = 'two' AND key = 'driver' ORDER BY time") == [
        '"570"',
        None,
    ]
    with pytest.raises(TrajstoreError, match="no run is named 'o'"):
        store.tag("o", x=1)


def test_an_experiment_is_shown_and_retracted_as_a_whole(store):
    for seed in (0, 1):
        run = store.trajectory(f"search/seed{seed}", objectives={"cost": "minimize"})
        run.append(action={"x": seed}, reward=2.0 - seed, observation={"cost": 1})
    with pytest.raises(TrajstoreError, match="the first objective is the reward"):
        store.trajectory("other", direction="maximize", objectives={"cost": "minimize"})
    shown = cli("show", "search").stdout
    assert "minimize cost" in shown
    assert shown.index("search/seed1") < shown.index("search/seed0")
    store.retract("search", reason="a wrong driver")
    assert store.sql("SELECT trials, best_reward, retracted FROM experiments").fetchall() == [(2, None, 2)]
    store.retract("search", undo=True)
    assert column(store, "SELECT best_reward FROM experiments") == [1.0]


def test_a_point_in_both_a_progress_file_and_its_event_file_is_one_point(store):
    write("ppo/progress.csv", "time/total_timesteps,loss\n10,1.5\n")
    records = [summary(10, loss=simple(1.5), own=simple(1)), summary(20, loss=simple(2)), summary(20, loss=simple(3))]
    write("ppo/events.out.tfevents.1.host", event_file(records))
    store.ingest("ppo")
    found = store.sql("SELECT name, step FROM curves WHERE name IN ('loss', 'own') ORDER BY ALL").fetchall()
    assert found == [("loss", 10), ("loss", 20), ("loss", 20), ("own", 10)]
    assert "At 1 step, loss was logged more than once" in cli("report", "ppo").stdout
