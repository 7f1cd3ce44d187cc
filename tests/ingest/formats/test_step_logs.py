"""Step logs, first observations and dumps through ingest. Each case is a run of one shared store."""

import itertools
import json

import pytest
from helpers import HEADER, cli, column, row, snapshot, write
from step_files import LOG, ROLES, call, dump, refused

from trajstore import Store
from trajstore.watch.scanner import Scanner

FILES = {".jsonl": "".join(LOG), ".state.json": dump(LOG), ".reset.json": '{"t": 0}'}
FORK = [*LOG[:2], call(2, 2, "fixer", "fix", 5.0, 5.0, done=True)]
# What is written before the first, second and third ingest.
ROUNDS = {
    **{
        f"order{number}": [{suffix: FILES[suffix]} for suffix in order]
        for number, order in enumerate(itertools.permutations(FILES))
    },
    "torn": [FILES | {".jsonl": FILES[".jsonl"][:cut]} for cut in (20, len(LOG[0]) * 2 - 30, None)],
    "snapshots": [FILES | {".jsonl": "".join(LOG[:end]), ".state.json": dump(LOG[:end])} for end in (1, 3, 5)],
    "dump-only": [{".state.json": dump(LOG[:end])} for end in (1, 5, 3)],
    "lagging": [{".jsonl": LOG[0], ".state.json": dump(LOG)}],
    "other-name": [{".jsonl": FILES[".jsonl"], ".json": dump(LOG)}],
    "damaged": [{".jsonl": "".join([*LOG[:2], "{oops\n", *LOG[3:]]), ".state.json": dump(LOG)}],
    "rerun": [FILES, {".jsonl": "".join(FORK), ".state.json": dump(FORK), ".reset.json": '{"t": 9}'}],
    "strangers": [{".jsonl": FILES[".jsonl"], ".state.json": dump(FORK)}],
    "appended": [{".jsonl": "".join(LOG + FORK)}],
    "endings": [{".jsonl": call(0, 1, done=True, info={"reason": "max_steps_reached"}) + refused(0, 0)}],
    "odd": [
        {".jsonl": call(0, 1, raw=float("nan"), credited=float("-inf"), at=2**70, error="slow") + call(1, 2, raw="x")}
    ],
    "alone": [{".reset.json": "{}"}],
}


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    write(folder / "in/sweep/trajectory.csv", HEADER + row(1))
    write(folder / "in/roles.json", json.dumps(ROLES))
    write(folder / "in/expected.json", '{"x": {"joint_reward": 1, "scout_reward": 2}}')
    write(folder / "in/output.jsonl", '{"step": 1, "action": {"role": 1, "raw_reward": 2}}\n' * 1000)
    write(folder / "in/broken.json", b"\xff{")
    with Store(folder / "store") as store:
        for turn in range(3):
            for name, rounds in ROUNDS.items():
                for suffix, content in (rounds[turn] if turn < len(rounds) else {}).items():
                    write(folder / "in" / f"{name}{suffix}", content)
            summary = store.ingest(folder / "in")
            assert summary.problems == summary.warnings == []
        yield store


@pytest.fixture(scope="module")
def runs(loaded):
    """By run, each episode's columns and calls."""
    found = {}
    result = loaded.sql(
        "SELECT e.*, (SELECT list((step, agent, raw_reward, reward, rejected) ORDER BY position) FROM steps s "
        "WHERE s.episode_id = e.episode_id) AS calls FROM episodes e ORDER BY position"
    )
    for values in result.decoded():
        episode = dict(zip(result.columns, values, strict=True))
        found.setdefault(episode["run"], []).append(episode | {"calls": list(map(tuple, episode["calls"]))})
    return found


CALLS = [
    (1, "scout", 1.0, 0.25, False),
    (1, "scout", None, 0.0, True),
    (2, "scout", -1.0, 0.0, False),
    (3, "fixer", 2.0, 2.0, False),
    (3, "fixer", None, 0.0, True),
]


@pytest.mark.parametrize("name", [*(name for name in ROUNDS if name.startswith("order")), "torn", "snapshots"])
def test_the_three_files_are_one_episode_however_they_arrive(runs, name):
    (episode,) = runs[name]
    assert episode["calls"] == CALLS
    facts = ("steps", "joint_reward", "terminated", "seed", "first_observation")
    assert [episode[fact] for fact in facts] == [3, 1.125, True, 7, {"t": 0}]


def test_a_dump_supplies_only_what_its_log_lacks(runs):
    credited = [(step, agent, None, reward, False) for step, agent, _, reward, rejected in CALLS if not rejected]
    assert [episode["calls"] for episode in runs["dump-only"]] == [credited]
    assert [episode["calls"] for episode in runs["lagging"]] == [[CALLS[0], *credited[1:]]]
    assert [episode["calls"] for episode in runs["damaged"]] == [[*CALLS[:2], credited[1], *CALLS[3:]]]
    assert [episode["calls"] for episode in runs["other-name"]] == [CALLS]


def test_a_rerun_is_another_whole_episode_even_if_it_begins_alike(runs):
    forked = [*CALLS[:2], (2, "fixer", 5.0, 5.0, False)]
    assert [episode["calls"] for episode in runs["rerun"]] == [CALLS, forked]
    assert [episode["first_observation"] for episode in runs["rerun"]] == [{"t": 0}, {"t": 9}]
    assert [episode["calls"] for episode in runs["appended"]] == [CALLS, forked]
    assert [episode["total_reward"] for episode in runs["strangers"]] == [2.25, 5.25]


def test_endings_and_odd_values_are_kept(runs, loaded):
    assert [(one["terminated"], one["truncated"], one["finished"], one["steps"]) for one in runs["endings"]] == [
        (False, True, True, 1),
        (False, False, False, 0),
    ]
    assert repr(runs["odd"][0]["calls"]) == "[(1, 'scout', nan, -inf, False)]"
    (info,) = column(loaded, "SELECT info FROM steps WHERE isnan(raw_reward)")
    assert json.loads(info) == {"_extra": {"at": 2**70, "error": "slow"}}
    assert loaded.sql("SELECT parse_filename(path), line FROM bad_lines ORDER BY 1").fetchall() == [
        ("damaged.jsonl", 3),
        ("odd.jsonl", 2),
    ]


def test_steps_are_no_trials_and_other_files_are_passed_over(loaded):
    assert column(loaded, "SELECT run FROM trials") == ["sweep"]
    kinds = sorted(loaded.sql("SELECT run, kind FROM runs").fetchall())
    assert kinds == sorted([("sweep", "sweep"), *((name, "episodes") for name in ROUNDS if name != "alone")])
    assert set(column(loaded, "SELECT run FROM sources")) == {"sweep", *ROUNDS}


@pytest.mark.slow
def test_roles_given_later_score_the_raw_rewards_and_leave_dumps_alone(store):
    write("in/log.jsonl", "".join(LOG))
    write("in/only.state.json", dump(LOG))
    totals = "SELECT total_reward, joint_reward FROM episodes ORDER BY run"
    store.ingest("in")
    assert store.sql(totals).fetchall() == [(2.25, 1.125), (2.25, 1.125)]
    assert "2 runs configured" in cli("ingest", "--roles", write("roles.json", json.dumps(ROLES))).stdout
    assert store.sql(totals).fetchall() == [(2.5, 2.5 / 3), (2.25, 0.75)]
    assert column(store, "SELECT raw_return FROM agent_returns WHERE agent = 'fixer' ORDER BY 1") == [2.0, None]
    before = snapshot(store, ["steps"])
    again = store.ingest("in", roles=ROLES)
    assert (again.new_rows, again.configured_runs, snapshot(store, ["steps"])) == (0, 0, before)

    write("in/cut.state.json", dump(LOG)[:-9])
    summary = store.ingest("in", roles={"action_field": "action_type", "roles": {"fixer": {"fix": {}}}})
    assert "does not allow 2 of the accepted calls" in str(summary.warnings[0])
    assert "cut.state.json: not JSON" in str(summary.problems[0])
    assert store.sql(totals).fetchall()[0] == (2.0, 2.0)


def test_the_watcher_finds_a_log_that_was_empty_at_first(tmp_path):
    scanner = Scanner([tmp_path], tmp_path / "store", pytest.fail, pytest.fail)
    log, _ = write(tmp_path / "a/x.jsonl", ""), write(tmp_path / "a/roles.json", json.dumps(ROLES))
    for content, expected in (("", set()), (LOG[0], {str(log)})):
        write(log, content)
        scanner.look(10)
        while scanner.is_due:
            scanner.check()
        assert set(scanner.take_changed()) == expected


def test_every_corpus_episode_gives_its_totals_from_the_raw_rewards(corpus, store):
    folder = corpus / "multi_agent"
    expected, roles = json.loads((folder / "expected.json").read_text()), folder / "roles.json"
    for name in expected:
        calls = [json.loads(line) for line in (folder / f"{name}.jsonl").read_text().splitlines()]
        write(f"raw/raw-{name}.jsonl", "".join(json.dumps(one | {"credited_reward": 99}) + "\n" for one in calls))
        write(f"raw/dump-{name}.json", (folder / f"{name}.state.json").read_bytes())
        episode = store.episode(f"api-{name}", roles=roles)
        for one in calls:
            taken = episode.step(
                agent=one["role"], action=one["action"], reward=one["raw_reward"], terminated=one["done"]
            )
            assert (taken, episode.steps) == (one["error"] is None, one["step"])
    store.ingest(folder, "raw", roles=roles)
    rows = store.sql(
        "SELECT run, e.steps, finished, terminated, joint_reward, list(credited_return ORDER BY agent), "
        "list(a.steps ORDER BY agent), sum(rejected_calls), sum(raw_return) "
        "FROM episodes e JOIN agent_returns a USING (episode_id) GROUP BY episode_id, 1, 2, 3, 4, 5"
    ).fetchall()
    assert len(rows) == 4 * len(expected)
    for run, steps, finished, terminated, joint, returns, taken, rejected, raw in rows:
        way, _, name = run.rpartition("-")
        want, counted = expected[name], expected[name]["counted"]
        assert (steps, finished, taken) == (
            want["step"],
            want["done"],
            [want["investigator_steps"], want["responder_steps"]],
        )
        assert [joint, *returns] == pytest.approx(
            [want[f"{who}_reward"] for who in ("joint", "investigator", "responder")], abs=1e-9
        )
        assert way == "api" or terminated == want["incident_resolved"]
        if way != "dump":
            assert (rejected, raw) == (
                counted["not_allowed"] + counted["after_done"],
                pytest.approx(counted["raw_reward_sum"]),
            )
