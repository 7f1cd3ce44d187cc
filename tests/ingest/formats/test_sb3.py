"""Which of Stable-Baselines3's files are pooled, and the older and damaged forms of them."""

import json

import pytest
from helpers import write
from msgspec.structs import replace
from tool_files import read

from trajstore import events, upgrades
from trajstore.errors import InvalidValueError
from trajstore.ingest.formats.registry import is_result

COMMENT = '#{"t_start": 1.5, "env_id": "Maze-v0"}\n'
ROWS = "-4.0,30,1.5\n-3.0,28,2.5\n"


def monitor(path, total, env="Maze-v0"):
    write(f"logs/{path}", f"{COMMENT.replace('Maze-v0', env)}r,l,t\n{total},10,0.5\n")


def test_workers_and_seeds_are_pooled_and_settings_are_not(store):
    pools = [
        ["ppo/seed0/0.monitor.csv", "ppo/seed0/1.monitor.csv", "ppo/seed_1/train.monitor.csv"],
        ["ppo/seed0/eval.monitor.csv", "ppo/seed_1/eval_0.monitor.csv", "ppo/seed2/eval/monitor.csv"],
        ["a2c/worker_0/monitor.csv", "a2c/worker_1/monitor.csv", "a2c/rank2.monitor.csv"],
        ["sac_seed1.monitor.csv", "sac_seed2.monitor.csv"],
        *([name] for name in ("td3_1/monitor.csv", "td3_2/monitor.csv", "lr/0.01.monitor.csv", "lr/0.02.monitor.csv")),
    ]
    for number, pool in enumerate(pools):
        for path in pool:
            monitor(path, number)
    monitor("games/seed0/monitor.csv", 8, "Pong-v5")
    monitor("games/seed1/monitor.csv", 9, "Breakout-v5")
    progress = write("logs/ppo/seed0/progress.csv", "time/total_timesteps,rollout/ep_rew_mean\n10,1.5\n")
    store.ingest("logs")
    query = "SELECT list(total_reward) FROM episodes JOIN runs USING (run_id) GROUP BY runs.experiment ORDER BY 1"
    expected = [[number] * len(pool) for number, pool in enumerate(pools)] + [[8], [9]]
    assert [totals for (totals,) in store.sql(query).fetchall()] == expected

    write(progress, "time/total_timesteps,rollout/ep_rew_mean,train/loss\n10,1.5,\n20,2.5,0.5\n")
    logged = [{"time/total_timesteps": 10, "rollout/ep_rew_mean": 1.5}]
    logged.append({"time/total_timesteps": 20, "rollout/ep_rew_mean": 2.5, "train/loss": 0.5})
    write(progress.with_suffix(".json"), "".join(json.dumps(row) + "\n" for row in logged))
    store.ingest("logs")
    curves = "SELECT experiment, name, step, value FROM curves WHERE name NOT LIKE 'time/%' ORDER BY ALL"
    assert store.sql(curves).fetchall() == [
        ("ppo", "rollout/ep_rew_mean", 10, 1.5),
        ("ppo", "rollout/ep_rew_mean", 20, 2.5),
        ("ppo", "train/loss", 20, 0.5),
    ]


@pytest.mark.parametrize(
    ("name", "content", "rejected"),
    [
        ("0.0.monitor.csv", f"{COMMENT}r,l,t{ROWS}", 0),
        ("monitor.csv", f"{COMMENT}{ROWS}", 0),
        ("monitor.csv", f"{COMMENT.strip()}r,l,t\n{ROWS}", 0),
        ("monitor.csv", f"{COMMENT[:20]}\nr,l,t\n{ROWS}", 0),
        ("monitor.csv", f"r,l,t\n{ROWS}", 0),
        ("monitor.csv", f"{COMMENT},l,t\n{ROWS}", 1),
        ("monitor.csv", f"{COMMENT}l,r\n30,-4.0\n28,-3.0\n", 0),
        ("0.monitor.json", f'{COMMENT[1:]}{{"r": -4.0, "l": 30, "t": 1}}\n{{"r": -3.0, "l": 28, "t": 2}}\n', 0),
    ],
)
def test_older_and_damaged_monitors(name, content, rejected):
    path = write(name, content)
    assert is_result(str(path))
    rows = read(path)
    assert [(row.step, row.reward) for row in rows if not row.bad] == [(30, -4), (28, -3)]
    assert len(rows) == 2 + rejected


def test_a_monitor_without_returns_is_reported():
    path = write("monitor.csv", f"{COMMENT}l,t\n30,1.5\n")
    assert is_result(str(path))
    with pytest.raises(InvalidValueError, match="line 2: expected a monitor's header"):
        read(path)


@pytest.mark.parametrize(
    "content",
    [
        "time/total timesteps,rollout/ep_rew_mean\n10,1.5\n20,\n",
        "time/total_timesteps,rollout/ep_rew_mean,time/total timesteps\n10,1.5,\n,,20\n",
        "total_timesteps,ep_reward_mean,fps\n10,1.5,3\n20,,3\n",
        "time/iterations,rollout/ep_rew_mean\n10,1.5\n20,\n",
        '{"time/total timesteps": 10, "rollout/ep_rew_mean": 1.5}\n{"time/total_timesteps": 20}\n',
    ],
)
def test_older_and_sparser_progress(content):
    path = write("progress.json" if content[0] == "{" else "progress.csv", content)
    assert is_result(str(path))
    assert [(row.format, row.step, row.reward) for row in read(path)] == [
        ("sb3-progress", 10, 1.5),
        ("sb3-progress", 20, None),
    ]


@pytest.mark.parametrize(("env_id", "setting"), [("Pong-v5", "Pong-v5"), ("None", None)])
def test_a_monitor_that_an_earlier_version_stored_gets_its_setting(env_id, setting):
    cursor = events.Cursor(size=0, digest=b"", offset=0, line=0, ordinal=0, position=0, chain=b"")
    place = {"source": 1, "generation": 1, "root": 1, "ordinal": 0, "position": 0, "lines": [3], "chains": b"12345678"}
    names = {"run_id": "1", "run": "a/0.monitor", "path": "/a/0.monitor.csv", "format": "sb3-monitor"}
    stored = events.LinesRead(time_ns=1, kind="episodes", rows=events.Rows(), cursor=cursor, **place, **names)
    event = upgrades.upgraded(replace(stored, rows=events.Rows(extra=b'{"env_id":"%s"}\n' % env_id.encode())))
    assert (event.experiment, event.setting) == ("/a", setting)
