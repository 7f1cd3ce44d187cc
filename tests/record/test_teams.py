"""Roles, credit and the team wrapper."""

import itertools
import json
import math
from types import SimpleNamespace

import pytest
from helpers import column, write
from step_files import ROLES

from trajstore import Store, TrajstoreError
from trajstore.record.roles import Roles

LOOK, WAIT, FIX = ({"action_type": name} for name in ("look", "wait", "fix"))
STYLES = {
    "five": lambda seen, reward, done, cut: (seen, reward, done, cut, {}),
    "four": lambda seen, reward, done, cut: (seen, reward, done or cut, {"TimeLimit.truncated": cut}),
    "object": lambda seen, reward, done, cut: SimpleNamespace(
        observation=seen, reward=reward, done=done or cut, info={"reason": "max_steps_reached"} if cut else {}
    ),
}


class Env:
    """It pays what it is asked for, ends at a fix, and is cut off after three steps."""

    def __init__(self, style="five"):
        self.style = style

    def reset(self):
        self.taken = []
        return (0, {"fresh": True}) if self.style == "five" else 0

    def step(self, action):
        self.taken.append(action.pop("action_type"))
        done = self.taken[-1] == "fix"
        return STYLES[self.style](len(self.taken), action.get("pay", 1), done, len(self.taken) == 3 and not done)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("teams")) as store:
        yield store


def of_run(store, name, columns, view="steps", order="position"):
    run_id = "(SELECT run_id FROM runs WHERE run = ?)"
    return store.sql(f"SELECT {columns} FROM {view} WHERE run_id = {run_id} ORDER BY {order}", [name]).fetchall()


def test_clamps_apply_after_the_scale_and_keep_nan(shared):
    cases = [(LOOK, 4, 2), (LOOK, -4, 0), (WAIT, 3, 0), (WAIT, -3, -3), (WAIT, math.inf, 0), (LOOK, -math.inf, 0)]
    cases += [(LOOK, math.nan, math.nan), (WAIT, math.nan, math.nan), (LOOK, None, None)]
    episode = shared.episode("clamps", roles=ROLES)
    for action, raw, _ in cases:
        episode.step(agent="scout", action=action, reward=raw)
    assert [reward for (reward,) in of_run(shared, "clamps", "reward")] == pytest.approx(
        [c[2] for c in cases], nan_ok=True
    )


def test_python_and_sql_give_the_same_credit(shared):
    rules = itertools.product([1, -0.1, 0, 1e300], [None, -1, -math.inf], [None, 0.3])
    table = {
        f"a/{number}~": {"scale": scale, "min": low, "max": high} for number, (scale, low, high) in enumerate(rules)
    }
    odd = [0, 2.5, True, None, "é'\"", "{", [1, "a"]]
    table |= {name if isinstance(name, str) else json.dumps(name, separators=",:"): {"scale": 3} for name in odd}
    spec = {"action_field": "k/ind", "roles": {"a.b": table}}
    actions = [*odd, *({"k/ind": name} for name in [*odd, *table]), {"other": 1}]
    calls = list(itertools.product(actions, [0.0, 0.1, -7.0, 1e308, math.inf, -math.inf, math.nan]))
    roles, episode = Roles(spec), shared.episode("twins", roles=spec)
    assert all(episode.step(agent="a.b", action=action, reward=raw) for action, raw in calls)
    expected = pytest.approx([roles.credit("a.b", action, raw) for action, raw in calls], rel=0, abs=0, nan_ok=True)
    assert [reward for (reward,) in of_run(shared, "twins", "reward")] == expected
    assert column(shared, "SELECT reward FROM rescored_steps('twins', ?) ORDER BY position", [roles.spec]) == expected


@pytest.mark.parametrize("style", STYLES)
def test_a_team_steps_by_role_and_records_every_call(shared, style):
    team = shared.team(style, Env(style), ROLES)
    assert team.reset() == {"scout": 0, "fixer": 0, "boss": 0}
    calls = [("scout", LOOK), ("scout", FIX), ("nobody", LOOK), ("fixer", FIX | {"pay": 4}), ("scout", LOOK)]
    replies = [team.step(role, dict(action)) for role, action in calls]
    assert [(reply.observation, reply.reward, reply.done, reply.rejection is None) for reply in replies] == [
        (1, 0.5, False, True), (1, 0, False, False), (1, 0, False, False), (2, 4, True, True), (2, 0, True, False),
    ]  # fmt: skip
    assert team.env.taken == ["look", "fix"]
    assert (team.returns, team.joint_reward) == ({"scout": 0.5, "fixer": 4, "boss": 0}, 1.5)
    team.reset()
    assert [team.step("scout", dict(WAIT)).done for _ in range(3)] == [False, False, True]
    assert of_run(shared, style, "steps, joint_reward, terminated, truncated, first_observation", "episodes") == [
        (2, 1.5, True, False, "0"),
        (3, 0, False, True, "0"),
    ]


def test_rejected_calls_earn_nothing_and_a_run_can_be_scored_again(shared):
    episode = shared.episode("again", roles=ROLES)
    for agent, action, raw in [
        ("scout", LOOK, -2),
        ("scout", FIX, 9),
        ("scout", WAIT, -1),
        ("fixer", FIX, 4),
        ("fixer", FIX, 9),
    ]:
        episode.step(agent=agent, action=action, reward=raw, terminated=action == FIX)
    assert of_run(shared, "again", "step, reward, rejected") == [(1, 0, 0), (1, 0, 1), (2, -1, 0), (3, 4, 0), (3, 0, 1)]
    returns = of_run(shared, "again", "agent, steps, rejected_calls, raw_return, credited_return", "agent_returns", "1")
    assert returns == [("boss", 0, 0, 0, 0), ("fixer", 1, 1, 4, 4), ("scout", 2, 1, -3, -1)]
    other = {"action_field": "action_type", "roles": {"scout": {"look": {}, "fix": {}}, "fixer": {"fix": {"max": 3}}}}
    query = "SELECT agent, credited_return, stored_return, joint_reward, disallowed FROM rescore('again', ?)"
    assert shared.sql(query, [json.dumps(other)]).fetchall() == [("fixer", 3, 4, 0.5, 0), ("scout", -2, -1, 0.5, 1)]
    with pytest.raises(TrajstoreError, match="needs the key"):
        shared.sql(query, ['{"scout": {}}']).fetchall()


def test_a_teams_dump_is_its_recorded_episode(shared, store):
    team = shared.team("dumped", Env(), ROLES)
    team.reset()
    team.step("scout", dict(LOOK))
    early = team.get_state()
    team.step("fixer", FIX | {"step": "mine"})
    write("in/early.json", json.dumps(early))
    write("in/late.json", json.dumps(team.get_state()))
    for place in (shared, store):
        place.ingest("in")
        assert of_run(place, "dumped", "episode_id, steps, joint_reward, terminated", "episodes") == [
            (team.episode.episode_id, 2, 0.5, True)
        ]


def test_a_team_refuses_to_go_on_without_a_recorded_episode(shared):
    team = shared.team("lost", SimpleNamespace(reset=lambda: 0, step=lambda action: (1, 2)), ROLES)
    with pytest.raises(TrajstoreError, match="call reset"):
        team.step("scout", LOOK)
    team.reset()
    for message in ("returned a tuple", "call reset"):
        with pytest.raises(TrajstoreError, match=message):
            team.step("scout", LOOK)


@pytest.mark.parametrize("rule", [{"min": 1, "max": 0}, {"scale": math.nan}, {"scael": 1}, {"min": "low"}])
def test_a_wrong_rule_is_refused(rule):
    with pytest.raises(TrajstoreError, match="roles: "):
        Roles({"roles": {"scout": {"look": rule}}})
