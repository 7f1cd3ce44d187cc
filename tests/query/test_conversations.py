"""The views `messages` and `tool_calls`, and the commands that read conversations."""

import json
import subprocess
import unicodedata

import pytest
from chats import IMAGE, calling, result, said, user
from helpers import PLAIN, write
from in_process import command
from serving import item, serving

from trajstore import Store
from trajstore.query import conversations
from trajstore.query.runs import select_runs

CHATS = {
    "plain": [user('Größe "x"\n请回答 100%_ a.c'), said("Ja \x1b[2J\x07\n" + "é" * 99 + " ΛΥΣΗΣ")],
    "parts": [
        user([{"type": "text", "text": "look"}, IMAGE, {"type": "input_audio", "input_audio": {}}, "bare", {}]),
        said("[1, 2]") | {"reasoning_content": "pondering"},
    ],
    "odd": [{}, {"role": 5, "content": 7}, user({"a": "é"}), user([]), said(None) | {"tool_calls": [3, None]}],
    "broken": [user("half \ud83d"), said(float("nan")) | {"tool_calls": "no"}, said(None) | {"refusal": "I won't"}],
    "none": [],
    "tools": [
        user("go"),
        calling(("a", "bash", {"cmd": 'cat "clé.txt"'}), ("b", "ls", "{torn")),
        result("b", "second"),
        result("a", [{"type": "text", "text": "first"}]),
        calling(("a", "unanswered", {})),
        calling(("a", "again", {"n": 1})),
        result("a", "third"),
    ],
    "no-ids": [calling((None, "f", {}), (None, "g", {})), result(None, "F"), {"role": "tool", "content": "G"}],
    "older": [said(None) | {"function_call": {"name": "f", "arguments": "{}"}}, {"role": "function", "content": "F"}],
    "blocks": [
        said([{"type": "thinking", "thinking": "hm"}, {"type": "tool_use", "id": "t", "name": "f", "input": {"x": 1}}]),
        user([{"type": "tool_result", "tool_use_id": "t", "content": [{"type": "text", "text": "done"}, IMAGE]}]),
    ],
}
STEPS = [
    {"step_id": 1, "source": "user", "message": "list the root"},
    {
        "step_id": 2,
        "source": "agent",
        "message": "on it",
        "tool_calls": [{"tool_call_id": "c1", "function_name": "ls", "arguments": {"path": "/"}}],
        "observation": {"results": [{"source_call_id": "c1", "content": "bin"}]},
    },
    {"step_id": 3, "source": "agent", "message": [{"type": "text", "text": "only bin"}]},
]


@pytest.fixture(scope="module")
def talks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("talks")
    with Store(folder / "store") as store:
        with serving(store) as client:
            client.write(*(item(uid, "g", 0.5) | {"messages": chat} for uid, chat in CHATS.items()))
        for run in ("first", "second"):
            store.rollouts(run).add([user("twins"), said(run)], 1.0, 1, uid="shared-uid")
        store.rollouts("second").add([user("twins"), said("poison")], 2.0, 1, uid="bad-one")
        store.retract("second", uids=["bad-one"], reason="hacked")
        store.tag("first", model="small")
        document = {"schema_version": "ATIF-v1.8", "agent": {"name": "a", "version": "1"}, "steps": STEPS}
        store.ingest(write(folder / "task/trajectory.json", json.dumps(document)))
        yield store


def by_uid(store, columns, view, order="position"):
    found = {}
    name = "if(uid IN (SELECT episode_id FROM episodes), 'task', uid)"
    for uid, *row in store.sql(f"SELECT {name}, {columns} FROM {view} ORDER BY {order}"):
        found.setdefault(uid, []).append(tuple(row))
    return found


def test_every_turn_is_plain_text(talks):
    turns = by_uid(talks, "position, role, content, reasoning, calls", "messages")
    assert [turn[2] for turn in turns["plain"]] == [message["content"] for message in CHATS["plain"]]
    assert turns["parts"] == [
        (0, "user", "look\n[image]\n[audio]\nbare\n[empty]", None, None),
        (1, "assistant", "[1, 2]", "pondering", None),
    ]
    assert [turn[1:3] for turn in turns["odd"]] == [
        *[(None, ""), ("5", "7"), ("user", '{"a":"é"}'), ("user", ""), ("assistant", "")]
    ]
    assert [turn[2] for turn in turns["broken"]] == ["half \ufffd", "NaN", "I won't"]
    assert turns["tools"][1] == (1, "assistant", "", None, 'bash(cmd=cat "clé.txt")\nls({torn)')
    assert turns["blocks"] == [(0, "assistant", "", "hm", "f(x=1)"), (1, "user", "done\n[image]", None, None)]
    assert turns["task"] == [
        (0, "user", "list the root", None, None),
        (1, "assistant", "on it", None, "ls(path=/)"),
        (2, "tool", "bin", None, None),
        (3, "assistant", "only bin", None, None),
    ]
    assert "none" not in turns


def test_each_call_has_its_own_result(talks):
    assert by_uid(talks, "position, function_name, arguments, result", "tool_calls", "position, function_name") == {
        "tools": [
            (1, "bash", '{"cmd":"cat \\"clé.txt\\""}', '[{"type":"text","text":"first"}]'),
            (1, "ls", '"{torn"', '"second"'),
            (4, "unanswered", "{}", None),
            (5, "again", '{"n":1}', '"third"'),
        ],
        "no-ids": [(0, "f", "{}", '"F"'), (0, "g", "{}", '"G"')],
        "older": [(0, "f", "{}", '"F"')],
        "blocks": [(0, "f", '{"x":1}', json.dumps(CHATS["blocks"][1]["content"][0]["content"], separators=",:"))],
        "task": [(1, "ls", '{"path":"/"}', '"bin"')],
    }


def test_a_stock_shell_gives_the_same_rows(talks, any_duckdb):
    query = "SELECT to_json(m) FROM messages m UNION ALL SELECT to_json(c) FROM tool_calls c"
    expected = sorted(row for (row,) in talks.sql(query))
    done = subprocess.run([any_duckdb, *PLAIN, "-readonly", talks.path / "store.duckdb", query], capture_output=True)
    assert sorted(done.stdout.decode().splitlines()) == expected, done.stderr


def found(store, *arguments):
    hits = json.loads(command(store, "search", "--format", "json", *arguments)[0])
    return [(hit["uid"], hit["position"]) for hit in hits]


@pytest.mark.parametrize(
    ("phrase", "hits"),
    [
        ('GRO\u0308ßE "x"\n请', [("plain", 0)]),
        ("λυσης", [("plain", 1)]),
        ("%_", [("plain", 0)]),
        ("[1, 2]", [("parts", 1)]),
        ('"clé.txt"', [("tools", 1)]),
        ("ponder", [("parts", 1)]),
        ("only BIN", [("task", 3)]),
        ("l..k|aGVsbG8|' OR 1=1", []),
    ],
)
def test_a_phrase_is_literal_text_in_any_case(talks, phrase, hits):
    rows = conversations.search(talks._engine, phrase, select_runs(talks._engine, ()), (), None, retracted=False).rows
    assert [(row["run"] if row["kind"] == "episode" else row["uid"], row["position"]) for row in rows] == hits
    assert all(unicodedata.normalize("NFC", phrase).casefold() in row["excerpt"].casefold() for row in rows)


def test_search_is_narrowed_and_says_what_it_does_not_show(talks):
    assert found(talks, "i", "--tag", "model=small", "--role", "assistant") == [("shared-uid", 1)]
    assert found(talks, "twins", "--run", "second", "--retracted") == [("shared-uid", 0), ("bad-one", 0)]
    out, said = command(talks, "search", "twins", "--limit", 1)
    assert out == "first  shared-uid  0 user: twins\n"
    assert "showing 1 of 2 matching turns" in said
    assert "left out 1 matching turn of retracted" in said
    out, said = command(talks, "search", "poison")
    assert (out, said.splitlines()[0]) == ("", "no turn matches 'poison'")


def test_show_prints_a_conversation_harmlessly(talks):
    out = command(talks, "show", "pla")[0]
    assert '[0] user\n    Größe "x"\n    请回答' in out
    assert "Ja \\x1b[2J\\x07" in out
    facts = dict(line.split(None, 1) for line in out.partition("\n\n")[0].splitlines())
    assert (facts["group"], facts["reward"], facts["state"]) == ('"g"', "0.5", "pending")
    assert '    calls: bash(cmd=cat "clé.txt")' in command(talks, "show", "tools")[0]
    assert "yes: hacked" in command(talks, "show", "bad")[0]
    assert json.loads(command(talks, "show", "tools", "--format", "json")[0])["messages"] == CHATS["tools"]


def test_messages_takes_every_name_of_one_conversation(talks):
    ((episode, run),) = talks.sql("SELECT episode_id, run FROM episodes")
    for name in (episode, run):
        assert "[2] tool, result of c1\n    bin" in command(talks, "show", name, "--messages")[0]
    assert command(talks, "show", "tools", "--messages")[0] == command(talks, "show", "tools")[0]
    assert "the run second is not a single conversation" in command(talks, "show", "second", "--messages", status=1)[1]


def test_an_ambiguous_uid_lists_the_choices(talks):
    assert "is in several runs; choose one with --run" in command(talks, "show", "shared-uid", status=1)[1]
    assert "\n    second\n" in command(talks, "show", "shared", "--run", "second")[0]
    assert "starts several uids" in command(talks, "show", "no", status=1)[1]


def test_runs_and_show_count_and_list_rollouts(talks):
    runs = {run["run"]: run for run in json.loads(command(talks, "runs", "--format", "json")[0])}
    assert [runs["second"][name] for name in ("rollouts", "best_reward")] == [2, 1.0]
    out = command(talks, "show", "second")[0]
    assert [line.split() for line in out.splitlines()[-2:]] == [
        ["shared-uid", "1", "1.0", "pending", "2", "second"],
        ["bad-one", "1", "2.0", "retracted", "2", "poison"],
    ]
    out, said = command(talks, "show", "rollouts", "--limit", 8)
    assert "showing 8 of 9 rollouts" in said
    assert "\x1b" not in out
