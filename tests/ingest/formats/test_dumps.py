"""verl's dumps, slime's items and files of conversations."""

import gzip
import json
import math
import shutil
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import column, write
from in_process import command

from trajstore import Store, TrajstoreError
from trajstore.ingest import job, sources
from trajstore.ingest.formats.dumps import turns
from trajstore.ingest.loader import Loader
from trajstore.ingest.options import Request
from trajstore.ingest.summary import IngestSummary


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def verl(step, output="2", score=1.0, prompt="1+1?", **more):
    return {"input": f"user\n{prompt}\nassistant\n", "output": output, "gts": "2", "score": score, "step": step} | more


def chat(answer="a", question="q", **more):
    return {"messages": [turns.turn("user", question), turns.turn("assistant", answer)]} | more


def item(uid, **more):
    return chat(uid=uid, instance_id=9, reward=1, extra_info={"weight_version": 3}) | more


def rows_of(store, run, columns):
    return store.sql(f"SELECT {columns} FROM rollouts WHERE run = ? ORDER BY written_at, uid", [run]).fetchall()


CALL = {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": "{}"}}]}
PARTS = turns.turn("user", [{"type": "text", "text": "é\u2028"}])
WITH_TOOLS = {"messages": [PARTS, CALL, turns.turn("tool", "3"), turns.turn("assistant", "3")], "tools": [{"a": 1}]}
ASKED = {"messages": [turns.turn("user", "q")]}
FILES = {
    "exp/rollouts/1.jsonl": lines(verl(1), verl(1, "3", 0.0, acc=False), verl(1), verl(1, prompt="2+0?")),
    "exp/rollouts/2.jsonl.gz": gzip.compress(lines(verl(2, score="0.5"), verl(2, score=math.nan)).encode()),
    "exp/validation/1.jsonl": lines(verl(1, reward=1.0)),
    "images/7.jsonl": lines(verl(7, uid="a_0_0"), verl(7, uid="a_1_0"), verl(7, uid="b_0_0")),
    "broken/1.jsonl": "{oops\n" + lines(verl(1), verl(1, output=None), verl(1, score="high"), [1], verl(1, "4")),
    "table.jsonl": lines({"input": "a", "output": "b", "score": 1, "step": 1}),
    "items.jsonl": lines(item("a"), item("a"), item("a", reward=0), item(5, instance_id="9"), item(1.5)),
    "tools.json": json.dumps([WITH_TOOLS, chat(score={"style": 1}, group=[])], indent=2),
    "one.json": json.dumps(chat(), indent=2),
    "scored.jsonl": lines(chat(score=1), chat("b", score=0), chat(question="r", score=1), chat(reward=True, group="g")),
    "steps.jsonl": lines(chat(reward=1, step=1), chat(reward=1, step=2)),
    "log.jsonl": lines(
        ASKED | {"response": "a"},
        ASKED | {"response": {"choices": [{"message": turns.turn("assistant", "a")}]}},
        {"messages": json.dumps(chat()["messages"])},
    ),
    "odd.jsonl": lines(chat("\ud83d"), {"messages": []}, {"messages": [{"content": "x"}]}, {"text": "x"}),
    "agent/trajectory.jsonl": lines(chat()),
    "prompts.jsonl": lines(ASKED),
}


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dumps")
    for name, content in FILES.items():
        write(folder / name, content)
    with Store(tmp_path_factory.mktemp("store")) as store:
        yield store, folder, store.ingest(folder)


def test_the_files_of_a_folder_are_one_run_and_a_group_is_one_prompt_at_one_step(loaded):
    store = loaded[0]
    query = "SELECT run, step, list(reward::VARCHAR ORDER BY reward) FROM rollouts WHERE run LIKE 'exp/%' "
    assert store.sql(query + "GROUP BY run, step, instance_id ORDER BY ALL").fetchall() == [
        ("exp/rollouts", 1, ["0.0", "1.0", "1.0"]),
        ("exp/rollouts", 1, ["1.0"]),
        ("exp/rollouts", 2, ["0.5", "nan"]),
        ("exp/validation", 1, ["1.0"]),
    ]
    assert column(store, "SELECT count(DISTINCT instance_id) FROM rollouts WHERE run LIKE 'exp/%'") == [4]
    assert rows_of(store, "images", "instance_id")[0] != rows_of(store, "images", "instance_id")[2]
    assert column(store, "SELECT count(DISTINCT instance_id) FROM rollouts WHERE run = 'images'") == [2]
    assert column(store, "SELECT DISTINCT kind FROM runs") == ["rollouts"]
    assert column(store, "SELECT DISTINCT state FROM rollouts") == ["recorded"]


def test_a_verl_row_becomes_a_chat_and_keeps_the_rest(loaded):
    messages, extra = map(json.loads, rows_of(loaded[0], "exp/rollouts", "messages, extra_info")[1])
    assert messages == chat("3", "1+1?")["messages"]
    assert extra == {"input": "user\n1+1?\nassistant\n", "gts": "2", "acc": False}


def test_bad_lines_are_named_and_spoil_no_other(loaded):
    store, _, summary = loaded
    found = [(Path(path).name, *rest) for path, *rest in store.sql("SELECT path, line, reason FROM bad_lines")]
    assert sorted(found) == [
        ("1.jsonl", 1, "not JSON: Expecting property name enclosed in double quotes at column 2"),
        ("1.jsonl", 3, "output: expected text, found nothing"),
        ("1.jsonl", 4, "score: expected a number, found 'high'"),
        ("1.jsonl", 5, "expected a JSON object, found '[1]'"),
        ("items.jsonl", 5, "uid must be an integer or text that is not empty"),
        ("odd.jsonl", 2, 'messages must be a list of turns, such as [{"role": "user", "content": "Hi"}]'),
        ("odd.jsonl", 3, "messages[0] must be an object with a role"),
        ("odd.jsonl", 4, "the record has no 'messages'"),
    ]
    assert len(rows_of(store, "broken", "uid")) == 2
    assert rows_of(store, "odd", "messages ->> '$[1].content'") == [("\ufffd",)]
    assert (summary.bad_lines, summary.problems) == (8, [])
    assert [summary.new_rollouts] == [summary.new_rows] == column(store, "SELECT count(*) FROM rollouts")


def test_items_keep_their_text_and_ids_and_a_retried_one_counts_once(loaded):
    found = rows_of(loaded[0], "items", "uid, instance_id, reward, weight_version, item")
    assert [row[:4] for row in found] == [("a", "9", 1, 3), ("a~2", "9", 0, 3), ("5", '"9"', 1, 3)]
    assert found[0][4] == json.dumps(item("a"))


def test_conversations_in_their_various_forms(loaded):
    store = loaded[0]
    tools, plain = (json.loads(text) for (text,) in rows_of(store, "tools", "item"))
    assert {name: tools[name] for name in WITH_TOOLS} == WITH_TOOLS
    assert (plain["extra_info"], plain["reward"], plain["instance_id"]) == (
        {"score": {"style": 1}, "group": []},
        None,
        None,
    )
    found = [json.loads(text) for run in ("one", "log", "agent") for (text,) in rows_of(store, run, "messages")]
    assert found == [chat()["messages"]] * 5
    rewards, groups = zip(*rows_of(store, "scored", "reward, instance_id"), strict=True)
    assert rewards == (1, 0, 1, 1)
    assert groups[0] == groups[1] != groups[2] != groups[3] == '"g"'
    assert len(set(rows_of(store, "steps", "instance_id"))) == 2


def test_tables_and_prompts_are_not_taken_for_rollouts(loaded):
    store, folder, summary = loaded
    assert [Path(notice.path).name for notice in summary.not_loaded] == ["table.jsonl"]
    assert rows_of(store, "prompts", "uid") == []
    with pytest.raises(TrajstoreError, match="no known tool"):
        store.ingest(folder / "table.jsonl")


def test_a_dry_run_names_the_formats(loaded):
    store, folder, _ = loaded
    planned = job.dry_run(store.path, Request([folder / "exp/rollouts", folder / "items.jsonl"]), IngestSummary())
    assert [entry[1:] for entry in planned] == [
        ("verl", "exp/rollouts", 4, 0),
        ("verl", "exp/rollouts", 2, 0),
        ("slime", "items", 4, 1),
    ]


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("system\nBe brief.\nuser\nA\n\nB\nassistant\n", ["system", "Be brief.", "user", "A\n\nB", "assistant", "!"]),
        ("user\nA\nassistant\nB\nuser\nC\nassistant\n", ["user", "A", "assistant", "B", "user", "C", "assistant", "!"]),
        ("user\nA\nassistant\n<think>\n", ["user", "A", "assistant", "<think>\n!"]),
        ("user\nA\nassistant\n<think>\n\n</think>\n\n", ["user", "A", "assistant", "!"]),
        ("system\n\nDate\n\nuser\n\nA?assistant\n\n", ["system", "Date\n\n", "user", "A?", "assistant", "!"]),
        ("user\nA\nmodel\n", ["user", "A", "assistant", "!"]),
        ("<|im_start|>user\nA\nuser\nB<|im_end|>\n<|im_start|>assistant\n", ["user", "A\nuser\nB", "assistant", "!"]),
        ("user\nA\nuser\nB\nassistant\n", None),
        ("user\nA\nassistant\nThe answer is", None),
        ("user\n\nWho is the user\n\nhere?assistant\n\n", None),
        ("Explain:\nuser\nA\nassistant\n", None),
        ("", None),
    ],
)
def test_turns_are_recovered_only_where_that_is_safe(prompt, expected):
    messages, has_turns = turns.chat(prompt, "!")
    assert [part for turn in messages for part in turn.values()] == (expected or ["user", prompt, "assistant", "!"])
    assert has_turns == bool(expected)


def test_a_file_that_changes_doubles_and_loses_nothing(tmp_path):
    first, second, third = verl(1), verl(1, "3"), verl(1, "4")
    changes = {
        "grown/1.jsonl": lines(first, second, first, first),
        "resaved/1.jsonl": "".join(json.dumps(row, sort_keys=True) + "\r\n" for row in (second, first)),
        "overwritten/1.jsonl": lines(third, first),
        "packed/1.jsonl.gz": gzip.compress(lines(first, second, first).encode()),
    }
    for name in changes:
        write(tmp_path / "in" / name.removesuffix(".gz"), lines(first, second, first)[:-1])
    with Store(tmp_path / "store") as store:
        store.ingest(tmp_path / "in")
        for name, content in changes.items():
            write(tmp_path / "in" / name, content)
        summary = store.ingest(tmp_path / "in")
        assert (summary.new_rows, [Path(notice.path).parent.name for notice in summary.warnings]) == (
            2,
            ["overwritten"],
        )
        query = "SELECT run, list_sort(list(messages ->> '$[1].content')) FROM rollouts GROUP BY run"
        found = {run: "".join(answers) for run, answers in store.sql(query)}
    assert found == {"grown": "2223", "resaved": "223", "overwritten": "2234", "packed": "223"}


def test_a_watcher_goes_on_counting_equal_lines(tmp_path):
    text, path, summary = lines(*[chat()] * 4), tmp_path / "chats.jsonl", IngestSummary()
    size = len(text) // 4
    with Store(tmp_path / "store") as store, closing(Loader(store._engine, hold_tail=True)) as loader:
        for end in (size, size + 9, 2 * size, 3 * size - 1, 4 * size):
            loader.load(sources.identify(write(path, text[:end])), summary)
        loader.flush()
        assert (summary.new_rows, summary.bad_lines) == (4, 0)
        assert column(store, "SELECT count(*) FROM rollouts") == [4]


def test_a_moved_or_copied_dump_stays_its_run_and_another_training_does_not(tmp_path):
    def training(folder, *answers):
        for step, answer in enumerate(answers, 1):
            write(tmp_path / folder / f"rollouts/{step}.jsonl", lines(verl(step, answer), verl(step, "x")))

    training("in/a/exp", "1", "2")
    training("in/b/exp", "1", "other")  # The same name and seed.
    training("in/b/twin", "1", "2")
    training("in/c/exp", "1", "2", "3")  # A later copy of the first.
    write(tmp_path / "in/a/chats.jsonl", lines(chat(), chat()))
    stale = write(tmp_path / "in/b/chats.jsonl", lines(chat()))
    counts = "SELECT any_value(run), count(*) FROM rollouts GROUP BY run_id ORDER BY ALL"
    with Store(tmp_path / "store") as store:
        store.ingest(tmp_path / "in")
        assert list(store.sql(counts)) == [("chats", 2), ("exp/rollouts", 4), ("exp/rollouts", 6), ("twin/rollouts", 4)]
        assert column(store, "SELECT count(*) FROM experiments") == [4]
        shutil.move(tmp_path / "in/b/twin", tmp_path / "in/b/renamed")
        training("in/c/exp", "1", "2", "resumed")
        summary = store.ingest([tmp_path / "in", stale])
        assert "taken for a copy of the stored run twin/rollouts" in str(summary.warnings)
        assert list(store.sql(counts)) == [("chats", 2), ("exp/rollouts", 4), ("exp/rollouts", 7), ("twin/rollouts", 4)]


def test_a_file_stays_what_it_was_first_read_as(tmp_path):
    table, dump = (write(tmp_path / f"in/{name}/1.jsonl", lines(verl(1, name))) for name in "ab")
    pq.write_table(pa.Table.from_pylist([WITH_TOOLS | {"messages": [CALL, turns.turn("tool", "3")]}]), tmp_path / "c")
    with Store(tmp_path / "store") as store:
        store.ingest(table, reward="score")
        write(table, lines(verl(1, "more")), "a")
        store.ingest([tmp_path / "in", tmp_path / "c"])
        assert "--reward does not apply" in store.ingest(dump, reward="score").warnings[0].message
        assert column(store, "SELECT count(*) FROM trials") == [2]
        assert sorted(column(store, "SELECT run FROM rollouts")) == ["b", "c"]
        assert json.loads(rows_of(store, "c", "messages")[0][0]) == [CALL, turns.turn("tool", "3")]


def test_the_corpus(corpus, store):
    folder = corpus / "formats/rollout_dumps"
    summary = store.ingest(folder)
    assert (summary.bad_lines, summary.problems, summary.warnings, summary.not_loaded) == (0, [], [], [])
    query = "SELECT format, count(*), sum(reward) FROM rollouts JOIN sources ON source = path GROUP BY format"
    found = {name: {"rollouts": count, "reward_sum": total} for name, count, total in store.sql(query)}
    assert found == json.loads((folder / "expected.json").read_text())


def test_the_report_gives_a_dumps_reward_by_step(store):
    for step, scores in {1: (0.0, 1.0), 2: (1.0, 1.0)}.items():
        write(f"math/{step}.jsonl", lines(*(verl(step, str(n), score) for n, score in enumerate(scores))))
    store.ingest("math")
    table = command(store, "report")[0].partition("Reward by training step\n")[2].partition("\n\n")[0]
    assert [row.split() for row in table.splitlines()[-2:]] == [
        ["1", "1", "2", "0.5", "0.5"],
        ["2", "2", "2", "1", "0"],
    ]
