"""The screens of episodes, rollouts and agents, live and in a report's file."""

import base64
import io
import json
import math
from contextlib import closing

import numpy as np
import pytest
from browsing import drawn, go, opened, served
from PIL import Image
from step_files import ROLES

from trajstore import Store
from trajstore.engine import Engine
from trajstore.report import episode_text, model
from trajstore.report.question import Question
from trajstore.ui import file
from trajstore.ui.answers import Asked
from trajstore.ui.answers.buffer import rollout_table
from trajstore.ui.answers.conversation import conversation
from trajstore.ui.answers.episode import episode as episode_answer
from trajstore.ui.pictures import pictures

FRAME = np.random.default_rng(0).integers(0, 256, (40, 50, 3), dtype=np.uint8)
CALL = {"id": "c1", "type": "function", "function": {"name": "bash", "arguments": json.dumps({"n": 2**60 + 1})}}
TRAJECTORY = {
    "schema_version": "ATIF-v1.5",
    "session_id": "s",
    "agent": {"name": "a", "version": "1"},
    "steps": [
        {"step_id": 1, "source": "user", "message": "List <i>it</i>"},
        {
            "step_id": 2,
            "source": "agent",
            "message": "Sure",
            "tool_calls": [{"tool_call_id": "t", "function_name": "ls", "arguments": {"path": "/app"}}],
            "observation": {"results": [{"source_call_id": "t", "content": "a.txt"}, {"content": "unasked"}]},
        },
    ],
}
MANIFEST = """specs:
  agent: {type: Thing, lr: 0.1, policy: "spec:policy", memory: "spec:memory"}
  policy: {type: Policy, memory: "spec:memory"}
  memory: {type: Memory, size: 9007199254740993, policy: "spec:policy"}
"""


def chat(question, answer):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("screens")
    (folder / "0.monitor.csv").write_text('#{"t_start": 1, "env_id": "E"}\nr,l,t\n1,5,1\n2,7,2\n')
    (folder / "trajectory.json").write_text(json.dumps(TRAJECTORY))
    (folder / "agent.yaml").write_text(MANIFEST)
    with Store(folder / "store") as store:
        store.ingest(folder / "0.monitor.csv")
        store.ingest(folder / "trajectory.json")
        store.components.register(folder / "agent.yaml")
        for number in range(30):
            episode = store.episode("solo", 0, seed=2**60 + number, agent="agent")
            episode.step(action=1, reward=math.nan if number == 3 else 1e6 + number / 1000, terminated=True)
            store.log("solo", {"loss": 1 + number / 1e9}, step=number)
        store.save("solo", folder / "agent.yaml", step=7)
        team = store.episode("team", {"camera": FRAME}, roles=ROLES)
        for number in range(60):
            action = {"action_type": "fix" if number == 1 else "look"}
            team.step(agent="scout", action=action, reward=3, observation={"t": number})
        for number in range(32):
            messages = chat(f"Question {number // 4}", f"<b>Café {number}</b>")
            messages[1:1] = [
                {"role": "assistant", "content": None, "tool_calls": [CALL]},
                {"role": "tool", "tool_call_id": "c1", "content": "done"},
            ]
            store.rollouts("talk").add(messages, number, f"g{number // 4 % 2}", uid=f"u{number:02}", step=number // 8)
        store.retract("talk", uids=["u07"], reason="a leak")
        yield store


@pytest.fixture(scope="module")
def tab(browser, filled):
    with served(filled.path) as url, opened(browser, f"{url}#/sql", viewport={"width": 390, "height": 800}) as tab:
        yield tab


def values(store, query):
    return [row[0] for row in store.sql(query)]


def listed(tab):
    return tab.locator(".ep-listing").first.locator("td:first-child").all_inner_texts()


def pixels(url):
    return np.array(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))


def check_queries(tab, store):
    queries = tab.locator(".query pre").all_text_contents()
    assert len(queries) >= tab.locator(".chart").count() > 0
    assert all(store.sql(query).fetchall() for query in queries)
    assert tab.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.slow
def test_episodes_are_sorted_and_paged_as_in_sql(tab, filled):
    best_first = "SELECT episode_id FROM episodes WHERE run = 'solo' ORDER BY isnan(joint_reward), joint_reward DESC"
    go(tab, "#/run?id=solo&episodes.sort=joint+reward&episodes.order=desc&episodes.page=1")
    assert listed(tab) == values(filled, best_first)[25:]
    assert all(text in tab.inner_text("main") for text in (str(2**60 + 3), "agent.yaml", "26 to 30 of 30"))
    for chart in (tab.locator(".chart").first, tab.locator(".curves .chart")):
        ticks = chart.locator(".ytick").all_text_contents()
        assert len(set(ticks)) == len(ticks) > 2
    assert len(set(tab.evaluate("document.querySelector('.curves .chart').data[0].y"))) == 30
    check_queries(tab, filled)


@pytest.mark.slow
def test_a_curves_name_leads_to_that_curve_alone_and_back(browser, store):
    for step in range(3):
        store.log("fit", {"loss": -step, "grad_norm": step}, step=step)
    with served(store.path) as url, opened(browser, f"{url}#/run?id=fit") as tab:
        for name, lines in (("grad_norm", [[0, 1, 2]]), ("All curves", [[0, -1, -2], [0, 1, 2]])):
            tab.get_by_role("link", name=name).click()
            drawn(tab)
            assert tab.locator(".chart").evaluate_all("(charts) => charts.map((one) => one.data[0].y)") == lines


def test_an_unknown_ending_is_not_counted_as_none(filled):
    with closing(Engine(filled.path)) as engine:
        (found,) = model.build(engine, Question(["*monitor*"]))["experiments"]
    assert "2: 2 of unknown ending" in "\n".join(episode_text.lines(found))
    assert sum(row["unknown_ending"] for row in found["lengths"]) == 2


def test_a_timeline_has_credit_rejections_images_and_pages(tab, filled):
    (episode,) = values(filled, "SELECT episode_id FROM episodes WHERE run = 'team'")
    go(tab, f"#/episode?id={episode}")
    assert (pixels(tab.get_attribute(".ep-call img", "src")) == FRAME).all()
    assert tab.locator(".ep-credit").all_inner_texts()[:3] == ["", "+1.5\nraw +3", ""]
    assert [tab.inner_text(".ep-rejection")] == values(filled, "SELECT rejection FROM steps WHERE rejected")
    check_queries(tab, filled)
    tab.get_by_role("button", name="Next").first.press("Enter")
    drawn(tab)
    steps = values(filled, f"SELECT step::VARCHAR FROM steps WHERE episode_id = '{episode}' ORDER BY position")
    assert tab.locator(".ep-step").all_inner_texts() == steps[50:]


def test_a_large_array_is_never_left_out_as_unchanged(store):
    for run, observed in (("bare", lambda array: array), ("named", lambda array: {"lidar": array, "map": "a"})):
        recorded = store.episode(run, observed(np.zeros(5000)))
        recorded.step(action=1, reward=1, observation=observed(np.ones(5000)), terminated=True)
    found = [
        [call["saw"] for call in episode_answer(store._engine, Asked(id=own))["rows"]]
        for own in values(store, "SELECT episode_id FROM episodes ORDER BY run")
    ]
    array = "array of shape (5000)"
    assert found == [[[("", array)]] * 2, [[("lidar", array), ("map", "a")], [("lidar", array)]]]


def test_a_trajectory_shows_its_messages_and_every_result(tab, filled):
    go(tab, f"#/episode?id={values(filled, 'SELECT episode_id FROM tool_calls WHERE episode_id IS NOT NULL')[0]}")
    assert tab.locator(".ep-text").all_inner_texts() == ["List <i>it</i>", "Sure", "a.txt", "unasked"]
    assert tab.inner_text(".ep-tool").split() == ["ls", "t", "path", "/app", "a.txt"]


def test_a_search_leads_to_a_conversation_beside_its_group(tab, filled):
    go(tab, "#/run?id=talk&rollouts.filter=CAFÉ+1&rollouts.sort=reward&rollouts.order=desc")
    assert listed(tab) == values(filled, "SELECT uid FROM messages WHERE content LIKE '%Café 1%' ORDER BY uid DESC")
    check_queries(tab, filled)
    go(tab, "#/conversation?id=u05&with=u07")
    assert tab.locator(".ep-group code").all_inner_texts() == ["u06", "u05", "u04", "u07"]
    assert tab.locator(".ep-text").all_inner_texts()[:3] == ["Question 1", "done", "<b>Café 5</b>"]
    assert str(2**60 + 1) in tab.inner_text(".ep-tool")
    assert "retracted" in tab.locator(".card.half").last.inner_text()


def test_a_graph_with_a_cycle_is_drawn_and_read_by_keyboard(tab):
    go(tab, "#/overview")
    assert tab.locator(".overview-components tbody tr").first.inner_text().split() == ["agent", "1", "1"]
    go(tab, "#/agent?id=agent")
    assert [tab.locator(kind).count() for kind in (".ep-node", ".ep-edge", ".ep-edge.cyclic")] == [3, 4, 1]
    tab.get_by_role("button", name="memory, Memory").press("Enter")
    drawn(tab)
    assert "9007199254740993" in tab.inner_text(".ep-component")
    assert listed(tab) == ["solo"]


@pytest.mark.parametrize("screen", ["episode", "conversation", "agent"])
def test_an_unknown_id_says_so(tab, screen):
    go(tab, f"#/{screen}?id=abcdef012345")
    assert "abcdef012345" in tab.inner_text("#failure")


@pytest.mark.slow
def test_the_file_holds_a_stated_sample(browser, filled, tmp_path):
    with closing(Engine(filled.path)) as engine:
        (tmp_path / "page.html").write_text(file.render(engine, Question(["solo", "talk"]))[1], encoding="utf-8")
    with opened(browser, (tmp_path / "page.html").as_uri()) as tab:
        assert all(f"A sample: 5 of {total}," in tab.inner_text("main") for total in (30, 31))
        assert listed(tab)[0] == values(filled, "SELECT best_episode FROM episode_counts('solo')")[0]
        links = [tab.get_attribute(f"a[href^='#/{screen}']", "href") for screen in ("episode", "conversation", "agent")]
        for address, title in zip(links, ("Episode 29 of solo", "Conversation u31", "agent"), strict=True):
            go(tab, address)
            assert tab.inner_text("h1") == title


def test_rollouts_without_a_group_are_grouped_by_their_opening(store):
    for number, question in enumerate(['Say "é" now', 'Say "é" now', 'Say "é" now please', "你好"]):
        store.rollouts("loose").add(chat(question, str(number)), number, uid=f"u{number}")
    with closing(Engine(store.path)) as engine:
        groups = [conversation(engine, Asked(id=uid))["group"] for uid in ("u0", "u3")]
        assert [[member["uid"] for member in group] for group in groups] == [["u1", "u0"], ["u3"]]
        totals = [
            rollout_table(engine, Asked(id="loose", filter=text))["total"] for text in ('y "É', "好", "role", "u2")
        ]
        assert totals == [3, 1, 0, 1]


GREY = FRAME[..., 0]


@pytest.mark.parametrize(
    ("observation", "frames"),
    [
        (GREY, [GREY]),
        (GREY.tolist(), [GREY]),
        (FRAME / 255, [FRAME]),
        (FRAME.transpose(2, 0, 1), [FRAME]),
        (np.stack([GREY, ~GREY] * 4), [GREY, ~GREY] * 2),
        (np.stack([GREY, ~GREY], -1), [GREY, ~GREY]),
        (np.concatenate([FRAME, ~FRAME], -1), [FRAME, ~FRAME]),
        ({"a": [1, {"b": np.stack([FRAME, ~FRAME])}]}, [FRAME, ~FRAME]),
        (np.full((641, 6), 200, np.uint8), [np.full((214, 2), 200)]),
        (np.full((5, 5), np.nan), [np.zeros((5, 5))]),
        ([np.zeros(100), np.zeros((2, 50)), [[1], [2, 3]], np.zeros((0, 9, 9))], []),
    ],
)
def test_images_have_the_pixels_of_their_arrays(observation, frames):
    found = [pixels(url) for picture in pictures(observation) for url in picture["frames"]]
    assert [frame.tolist() for frame in found] == [frame.tolist() for frame in frames]


def test_uids_that_look_alike_keep_their_own_calls_in_order(store):
    for uid, tools in ((1, "zab"), ("1", "y")):
        calls = [{"id": tool, "function": {"name": tool, "arguments": "{}"}} for tool in tools]
        store.rollouts("twins").add([{"role": "assistant", "tool_calls": calls}], 0, uid=uid)
    with closing(Engine(store.path)) as engine:
        turns = [conversation(engine, Asked(id="1", twin=twin))["turns"][0] for twin in "01"]
    assert {"".join(call["function_name"] for call in turn["calls"]) for turn in turns} == {"zab", "y"}
