"""The incident example, and `runs`, `show` and `report` on episodes."""

import json
import math
import runpy

import pytest
from browsing import opened
from helpers import PROJECT, cli
from step_files import ROLES

from trajstore import Store

LOOK, FIX = {"action_type": "look"}, {"action_type": "fix"}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("episodes")
    runpy.run_path(str(PROJECT / "examples" / "incident_team.py"))["main"](path)
    with Store(path) as store:
        for seed, rewards in enumerate([[1, 2, math.nan], [3, 6, 9]]):
            for reward in rewards:
                store.episode(f"tiny-seed{seed}", 0).step(action=1, reward=reward, terminated=True)
        store.episode("tiny-seed0", 0).step(action=0, reward=100)
        for step in range(3):
            store.log("incident/seed1", {"loss": 1 / (step + 1), "<b>": step})
        episode = store.episode("one", {"t": 0}, roles=ROLES)
        for agent, action in [("scout", LOOK), ("scout", FIX), ("fixer", FIX), ("fixer", FIX)]:
            episode.step(agent=agent, action=action, reward=3, observation={"t": "\x1b"}, terminated=agent == "fixer")
    return lambda *arguments: cli("--store", path, *arguments).stdout


def test_runs_counts_episodes(read):
    found = {
        run["run"]: (run["episodes"], run["steps"], run["best_reward"])
        for run in json.loads(read("runs", "--format", "json"))
    }
    assert (found["tiny-seed0"], found["one"], found["incident/seed2"][0]) == ((4, 4, 2), (1, 2, 1.5), 40)


def test_show_lists_episodes_and_prints_a_timeline(read):
    last = read("show", "tiny-seed0").splitlines()[-1].split()
    assert last[-1] == "unfinished"
    assert [step["reward"] for step in json.loads(read("show", last[1][:10], "--format", "json"))] == [100]
    lines = [" ".join(line.split()) for line in read("show", "one").splitlines()]
    assert {
        "1 scout +1.5 action_type=look [raw +3]",
        "2 fixer +3 action_type=fix [terminated]",
        "boss 0 0 0.0 0.0",
    } <= set(lines)
    assert "rejected: the episode is over" in lines
    assert not any("\x1b" in line for line in lines)


def test_the_report_has_the_figures_of_each_experiment(read):
    incident, one, tiny = json.loads(read("report", "--format", "json"))["experiments"]
    assert (incident["episodes"], incident["unfinished"]) == (120, 0)
    assert incident["learning_curve"][0]["highest"] < incident["learning_curve"][-1]["lowest"]
    assert sum(row["episodes"] for row in incident["lengths"]) == 120
    curve = [[point[name] for name in ("seeds", "mean", "lowest", "highest")] for point in tiny["learning_curve"]]
    assert (curve, tiny["unfinished"], tiny["left_out"]) == ([[2, 2, 1, 3], [2, 4, 2, 6], [1, 9, 9, 9]], 1, 1)
    assert tiny["learning_curve"][0]["ci_high"] == pytest.approx(2 + 12.706205)
    assert [(role["agent"], role["mean_return"]) for role in one["roles"]] == [
        ("boss", 0),
        ("fixer", 3),
        ("scout", 1.5),
    ]
    assert [(row["action"], row["calls"]) for row in tiny["actions"]] == [("1", 6), ("0", 1)]
    assert [(row["agent"], row["cause"]) for row in one["rejections"]] == [
        ("fixer", "after the end"),
        ("scout", "not allowed"),
    ]
    assert {"Lengths", "Action mix", "Rejected calls"} <= set(read("report", "incident").splitlines())


@pytest.mark.slow
def test_the_page_draws_every_section(browser, read, tmp_path):
    read("report", "--html", "page.html")
    with opened(browser, (tmp_path / "page.html").as_uri()) as tab:
        page = tab.inner_html("main")
    assert "<h1>incident</h1>" in page
    for title in ("Learning curve", "Episode lengths", "Return by role", "Action mix", "Rejected calls", "Curves"):
        assert f"<h2>{title}</h2>" in page
