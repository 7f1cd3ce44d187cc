"""The progress files of OpenAI's baselines and its relatives."""

import pytest
from helpers import column, write
from tracker_files import rows_of, runs_of

from trajstore import Store
from trajstore.events import Trait
from trajstore.ingest.formats import flat_table
from trajstore.ingest.options import Options

PPO = "eprewmean,misc/nupdates,misc/total_timesteps\n1.5,1,2048\n"


@pytest.mark.parametrize(
    ("name", "content", "step", "reward"),
    [
        ("progress.csv", PPO, 2048, 1.5),
        ("renamed.csv", PPO, 2048, 1.5),
        ("progress.csv", "episodes,mean 100 episode reward,steps\n10,1.5,200\n", 200, 1.5),
        ("progress.csv", "loss,mean 100 episode reward\n10,1.5\n", None, 1.5),
        ("progress.csv", "nupdates,total_timesteps,value_loss\n1,80,0.5\n", 80, None),
        ("progress.csv", "Iteration,AverageReturn\n0,1.5\n", 0, 1.5),
        ("progress.csv", "Evaluation/AverageReturn,Evaluation/Iteration,TotalEnvSteps\n1.5,0,400\n", 400, 1.5),
        ("progress.json", '{"EpRewMean": 1.5, "TimestepsSoFar": 1024}\n', 1024, 1.5),
        ("progress.txt", "Epoch\tAverageEpRet\tAverageTestEpRet\tTotalEnvInteracts\n0\t9\t1.5\t4000\n", 4000, 1.5),
    ],
)
def test_each_tools_step_and_reward(tmp_path, name, content, step, reward):
    [run] = runs_of(write(tmp_path / name, content))
    [row], bad = rows_of(run)
    assert (run.parser.format, row["step"], row["reward"], bad) == ("baselines-progress", step, reward, [])
    assert (run.parser.note is None) == (reward is not None)


def test_with_a_named_reward_it_keeps_the_hashes_of_a_flat_table(tmp_path):
    [run] = runs_of(write(tmp_path / "progress.csv", PPO), reward="eprewmean")
    flat = flat_table.recognise(PPO.encode().splitlines(), Options("eprewmean"))
    assert (run.parser.format, run.parser.header, run.source.run) == ("table-csv", flat.header, "progress")
    assert Trait.OVER_TIME in run.parser.traits
    [run] = runs_of(tmp_path / "progress.csv", reward="eprewmean", params=("misc/nupdates",))
    assert Trait.OVER_TIME not in run.parser.traits


def test_seeds_are_pooled_and_a_log_in_two_forms_is_one_curve(tmp_path):
    logs = tmp_path / "logs"
    for folder in ("ppo/ppo_s0", "ppo/ppo_s10", "sac/sac_s0"):
        write(logs / folder / "progress.txt", "Epoch\tAverageEpRet\n0\t1.5\n")
    write(logs / "both/progress.csv", PPO)
    write(logs / "both/progress.json", '{"eprewmean": 1.5, "misc/total_timesteps": 2048}\n')
    write(logs / "other/progress.csv", "task,steps\nwrite,3\n")
    with Store(tmp_path / "store") as store:
        store.ingest(logs)
        found = store.sql("SELECT experiment, kind, runs FROM experiments ORDER BY 1").fetchall()
        assert found == [("both", "curve", 2), ("ppo", "curve", 2), ("sac", "curve", 1)]
        assert column(store, "SELECT value FROM curves WHERE name = 'eprewmean'") == [1.5]
