"""`export --format sft|dpo|grpo`, and plain exports of runs that have no trials."""

import io
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from chats import IMAGE, calling, result, said, user
from helpers import write
from in_process import command
from serving import item, serving

from trajstore import Store
from trajstore.export import chats, dataset_files

Q = [{"role": "system", "content": "be brief"}, user("q")]
SHOTS = [user("1+1"), said("2"), user("2+2")]
TOOLS = [{"type": "function", "function": {"name": "bash", "parameters": {"type": "object", "properties": {}}}}]


def using_bash(id, answer):
    return [*Q, calling((id, "bash", {"cmd": "ls"})), result(id, id), said(answer)]


def add_groups(store):
    add = store.rollouts("groups").add
    for uid, group, reward, more in [
        *[("mid", 1, 0.5, {}), ("low", 1, 0, {}), ("top", 1, 1, {}), ("nan", 1, float("nan"), {})],
        *[("text-id", "1", 9, {}), ("step", 1, 9, {"step": 2}), ("version", 1, 9, {"weight_version": 2})],
        *[("epoch", 1, 9, {"extra_info": {"epoch": 2}}), ("poison", 1, 9, {}), ("unscored", 1, None, {})],
        *[("tie-a", 2, 1, {}), ("tie-b", 2, 1, {})],
    ]:
        add([*Q, said(uid)], reward, group, uid=uid, **more)
    add([user("another question"), said("x")], -5, 1, uid="other-prompt")
    add(using_bash("c1", "same"), 1, 3, uid="same-a")
    add(using_bash("c2", "same"), 0, 3, uid="same-b")
    for uid, answer, reward in [("blank", " ", 3), ("four", "4", 1), ("lucky", "4", 0), ("five", "5", 0.5)]:
        add([*SHOTS, said(answer)], reward, "shots", uid=uid, extra_info={"label": 4} if uid == "five" else {})
    store.retract("groups", uids=["poison"], reason="hacked")


def add_sessions(store):
    add = store.rollouts("sessions").add
    for session, reward in [("won", 1), ("lost", 0), ("open", None), ("hacked", 5)]:
        chat = [user("task")]
        for step in (1, 2):
            chat = [*chat, said(f"{session} {step}")]
            ends = step == 2 and reward is not None
            extra = {"session_id": session, "steps": step, "is_session_completed": ends, "weight_version": step}
            add(chat, reward if ends else 7, "g", uid=f"{session}{step}", extra_info=extra)
            chat = [*chat, user("next")]
    store.retract("sessions", uids=["hacked1"], reason="hacked")


def add_served(store):
    """One id in four epochs, of which two were served and two wait."""
    with serving(store) as client:
        client.post("/start_rollout", {"num_repeat_per_sample": 2})
        for number in range(8):
            client.write(item(f"u{number}", 7, float(number)) | {"messages": [*Q, said(str(number))]})
            if number in (1, 3):
                client.post("/start_rollout", {"num_repeat_per_sample": 2})
                assert client.take()["success"]
        client.write(item("roleless", 8) | {"messages": [{}]})


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("training") / "store") as store:
        add_groups(store)
        add_sessions(store)
        add_served(store)
        add = store.rollouts("rich").add
        add([user([{"type": "text", "text": "a"}, "b"]), said("2") | {"tool_calls": None}], 1, uid="top")
        add([user("a\nb"), said("3")], 0, uid="ungrouped")
        add(using_bash("c1", "done \x9b"), 1, uid="tool", extra_info={"tools": TOOLS})
        add([user([{"type": "text", "text": "see"}, IMAGE]), said("7")], 1, uid="image")
        slimes = {"extra_info": {"rollout_index": 1}}
        lines = [json.dumps(item(f"e{n}", 7, n) | slimes | {"messages": [*Q, said(str(n))]}) + "\n" for n in range(4)]
        store.ingest(write(store.path.parent / "epochs.jsonl", "".join(lines)))
        store.log("training", {"loss": 0.5}, step=1)
        yield store


def exported(store, form, *arguments):
    out, notes = command(store, "export", "--format", form, *arguments)
    return [json.loads(line) for line in out.splitlines()], notes


def pairs(rows):
    return [(row["chosen_uid"], row["rejected_uid"]) for row in rows]


def test_a_pair_is_the_best_and_the_worst_answer_to_one_prompt_of_one_group(data):
    rows, notes = exported(data, "dpo", "groups")
    assert rows == [
        {"prompt": Q, "chosen": [said("top")], "rejected": [said("low")]},
        {"prompt": SHOTS, "chosen": [said("4")], "rejected": [said("5")]},
    ]
    for note in [
        *["left out 15 of 19 rollouts", "1 retracted", "2 without a finite reward", "2 in groups with equal rewards"],
        *["5 with no other answer", "2 in groups whose answers to a shared prompt are identical"],
    ]:
        assert note in notes


def test_epochs_runs_and_sessions_are_kept_apart(data):
    rows, notes = exported(data, "dpo", "rollouts", "rich", "sessions", "--with-ids")
    assert pairs(rows) == [("top", "ungrouped"), *((f"u{n + 1}", f"u{n}") for n in (0, 2, 4, 6)), ("won2", "lost2")]
    assert rows[-1]["prompt"] == [user("task")]
    assert rows[-1]["chosen"] == [said("won 1"), user("next"), said("won 2")]
    assert "1 of a session with a retracted step" in notes
    assert "1 without messages that all have a role" in notes


def test_a_group_size_tells_apart_the_epochs_of_a_dump(data):
    rows, notes = exported(data, "dpo", "epochs", "--with-ids", "--group-size", 2)
    assert (pairs(rows), notes) == ([("e1", "e0"), ("e3", "e2")], "")
    assert "up to 4, were one group; if they are of several epochs" in exported(data, "dpo", "epochs")[1]


def test_sft_takes_each_session_once_and_by_its_final_reward(data):
    rows, notes = exported(data, "sft", "sessions", "--min-reward", 0.5, "--with-ids")
    assert [(row["uid"], row["reward"], len(row["messages"])) for row in rows] == [("won2", 1, 4)]
    assert "1 below a reward of 0.5" in notes


def test_grpo_has_each_prompt_once_with_its_ground_truth(data):
    assert exported(data, "grpo", "groups", "sessions")[0] == [
        {"prompt": Q, "ground_truth": None},
        {"prompt": [user("another question")], "ground_truth": None},
        {"prompt": SHOTS, "ground_truth": "4"},
        {"prompt": [user("task")], "ground_truth": None},
    ]


def test_a_query_chooses_the_rollouts(data):
    query = "select uid from rollouts where uid in ('top', 'mid', 'poison') union select 'nobody';"
    assert "'top' is in several runs" in command(data, "export", "--format", "dpo", "--query", query, status=1)[1]
    rows, notes = exported(data, "dpo", "groups", "--query", query, "--with-ids")
    assert pairs(rows) == [("top", "mid")]
    assert "1 uid of no rollout" in notes
    rows, _ = exported(data, "sft", "--query", "from messages where run = 'rich' and content = '2'")
    assert rows == [{"messages": [user("a\nb"), said("2")]}]


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        (["groups", "--format", "dpo", "--min-reward", 99], "in groups whose best is below a reward of 99"),
        (["training", "--format", "sft"], "the chosen runs hold only curves, but sft holds rollouts"),
        (["--format", "grpo", "--query", "select 1 as id"], "must select the column uid"),
        (["training", "groups"], "one table holds one kind"),
    ],
)
def test_an_empty_export_says_why_and_writes_nothing(data, arguments, why):
    assert why in command(data, "export", *arguments, "-o", "out.jsonl", status=1)[1]
    assert list(Path().iterdir()) == []


def test_tools_and_parts_survive_in_both_file_types(data):
    for name in ("out.jsonl", "out.parquet"):
        command(data, "export", "rich", "--format", "sft", "-o", name)
    text = Path("out.jsonl").read_text()
    rows = [json.loads(line) for line in text.splitlines()]
    call = {"id": "c1", "type": "function", "function": {"name": "bash", "arguments": {"cmd": "ls"}}}
    turns = [*Q, said("") | {"tool_calls": [call]}, result("c1", "c1"), said("done \x9b")]
    assert rows[2:] == [
        {"messages": turns, "tools": TOOLS},
        {"messages": [user([{"type": "text", "text": "see"}, IMAGE]), said("7")]},
    ]
    assert "\x9b" not in text
    stored = pq.read_table("out.parquet").to_pylist()
    assert [list(map(json.loads, row["messages"])) for row in stored] == [row["messages"] for row in rows]


def test_a_plain_export_writes_the_rollouts_that_are_not_retracted(data):
    rows, notes = exported(data, "jsonl", "sessions")
    assert [row["uid"] for row in rows] == ["won1", "won2", "lost1", "lost2", "open1", "open2", "hacked2"]
    assert rows[0]["messages"] == [user("task"), said("won 1")]
    assert "left out 1 retracted rollout" in notes


PLAIN = {"messages": [user("q"), said("2")]}
LATE = [
    {"messages": [user("q"), said("") | {"tool_calls": [{"function": {"name": "f", "arguments": {"x": "2"}}}]}]},
    {"messages": [user("q"), said("") | {"tool_calls": [{"function": {"name": "g", "arguments": {"y": [1]}}}]}]},
    PLAIN | {"tools": TOOLS},
]
WITH_IMAGE = {"messages": [user([IMAGE]), said("2")]}


def written(rows, suffix):
    file = io.BytesIO()
    with dataset_files.Spool() as spool:
        getattr(dataset_files.Dataset(rows, spool), f"write_{suffix}")(file)
    Path(f"rows.{suffix}").write_bytes(file.getvalue())
    return f"rows.{suffix}"


@pytest.mark.parametrize("arguments", ["{torn", "[1]", f'{{"n": {10**30}}}', '{"a":' * 200 + "1" + "}" * 200], ids=len)
def test_arguments_that_datasets_could_not_load_stay_text(arguments):
    (message,) = chats.cleaned([calling(("c", "f", arguments))])
    assert message["tool_calls"][0]["function"]["arguments"] == arguments


def test_rows_with_late_types_come_first_in_a_large_file(monkeypatch):
    rows = [PLAIN] * 50 + LATE
    assert list(map(json.loads, Path(written(rows, "jsonl")).read_text().splitlines())) == rows
    monkeypatch.setattr(dataset_files, "_SAMPLED_BYTES", 1000)
    assert list(map(json.loads, Path(written(rows, "jsonl")).read_text().splitlines())) == [PLAIN, *LATE, *[PLAIN] * 49]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
@pytest.mark.parametrize("late", [LATE, [WITH_IMAGE]], ids=["tools", "image"])
def test_datasets_loads_what_appears_late(suffix, late):
    datasets = pytest.importorskip("datasets")

    def without_nulls(value):
        if isinstance(value, dict):
            return {key: without_nulls(field) for key, field in value.items() if field is not None}
        return list(map(without_nulls, value)) if isinstance(value, list) else value

    rows = [{"messages": [user("q" * 100_000), said("2")]}] * 120 + late
    read = datasets.Dataset.from_json if suffix == "jsonl" else datasets.Dataset.from_parquet
    loaded = read(written(rows, suffix), cache_dir="cache").map(lambda row: row)
    assert sorted(map(repr, map(without_nulls, loaded))) == sorted(map(repr, rows))


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
@pytest.mark.parametrize("form", ["sft", "dpo", "grpo"])
def test_trl_takes_a_step(data, form, suffix):
    trl, datasets, transformers = map(pytest.importorskip, ["trl", "datasets", "transformers"])
    query = "select run_id, uid from rollouts where uid <> 'image'"
    command(data, "export", "--format", form, "--query", query, "-o", f"set.{suffix}")
    read = datasets.Dataset.from_json if suffix == "jsonl" else datasets.Dataset.from_parquet
    tokenizer = transformers.ByT5Tokenizer()
    tokenizer.chat_template = (Path(trl.__file__).parent / "chat_templates/qwen2_5.jinja").read_text()
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=384, **sizes)).save_pretrained("model")
    settings = {"max_steps": 1, "per_device_train_batch_size": 2, "use_cpu": True, "bf16": False, "report_to": []}
    more = {}
    if form == "grpo":
        settings |= {"num_generations": 2, "max_completion_length": 4}
        more = {"reward_funcs": lambda ground_truth, **_: [float(truth is None) for truth in ground_truth]}
    config = getattr(trl, f"{form.upper()}Config")("out", **settings)
    trainer = getattr(trl, f"{form.upper()}Trainer")(
        model="model",
        args=config,
        train_dataset=read(f"set.{suffix}", cache_dir="cache"),
        processing_class=tokenizer,
        **more,
    )
    assert trainer.train().global_step == 1
    if form == "sft":
        texts = [tokenizer.decode(row["input_ids"]) for row in trainer.train_dataset]
        assert any("<tools>" in text and '{"name": "bash", "arguments": {"cmd": "ls"}}' in text for text in texts)
