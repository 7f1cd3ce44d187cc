"""The registry through a store: one for the whole file, so each test has names of its own."""

import json
import runpy
import shutil
from pathlib import Path

import pytest
from helpers import PROJECT, cli, column, write

from trajstore import Store, TrajstoreError
from trajstore.report import model, text
from trajstore.report.question import Question


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("components") / "store") as opened:
        yield opened


def agent(name, folder="a", code="from helper import VALUE", dependencies=()):
    write(f"{folder}/helper.py", "VALUE = 1\n")
    write(f"{folder}/main.py", f"{code}\nclass Main:\n    def value(self):\n        return VALUE\n")
    body = f"[{name}]\nfile_path = main.py\nclass_name = Main\ndependencies = {list(dependencies)}\n"
    return write(f"{folder}/agentos.ini", body)


def test_the_corpus_has_its_expected_components_and_edges(store, corpus):
    summary = store.ingest(corpus / "agentos", corpus / "agentos_proposal")
    assert summary.problems == []
    assert [Path(notice.path).name for notice in summary.warnings] == ["gh_sb3_duplicate_key.yaml"]
    rows = store.sql("SELECT parse_filename(manifest), name, class_name, resolved FROM components").fetchall()
    edges = store.sql(
        "SELECT parse_filename(manifest), from_name, to_name, attribute "
        "FROM component_edges JOIN components ON component_id = from_id"
    ).fetchall()
    for file, expected in json.loads((corpus / "agentos" / "expected.json").read_text()).items():
        classes = {name: class_name for manifest, name, class_name, _ in rows if manifest == file}
        assert sorted(classes) == sorted(expected["components"])
        assert classes == expected.get("class_names", classes)
        wanted = sorted((file, edge["from"], edge["to"], edge["as"]) for edge in expected["edges"])
        assert sorted(edge for edge in edges if edge[0] == file) == wanted
    assert {row[1] for row in rows if row[3] is False} >= {"dqn_kit==0.3.1#DQNTrainer", "maze#Maze"}
    assert sum(edge[0] == "agentos.ini" for edge in edges) == 6


def test_registering_runs_nothing_and_repeats_nothing(store):
    path = agent("quiet", code="raise SystemExit('ran')")
    first = store.components.register(path)["quiet"].id
    count = column(store, "SELECT count(*) FROM internal.registrations")
    store.components.register(path)
    with pytest.raises(TrajstoreError, match=r"agentos.ini: \[broken\]: missing dependency"):
        store.components.register(agent("broken", "c", dependencies=["p#P", "nothing"]))
    assert column(store, "SELECT count(*) FROM internal.registrations") == count
    assert store.components.register(Path(shutil.copytree("a", "b"), "agentos.ini"))["quiet"].id == first


def test_references_resolve_whenever_the_registry_arrives(store):
    store.components.register(agent("user", dependencies=["kit#K~a", "kit==1.9#K~b", "kit==3#K~c", "kit#Other"]))
    store.components.register({"kit": {"releases": [{"name": name, "class_name": "K"} for name in ("1.10", "1.9")]}})
    found = store.sql(
        "SELECT r.name, t.version FROM components r LEFT JOIN components t ON t.component_id = r.resolved_id "
        "WHERE r.name LIKE 'kit%#%'"
    ).fetchall()
    assert dict(found) == {"kit#K": "1.10", "kit==1.9#K": "1.9", "kit==3#K": None, "kit#Other": None}
    with pytest.raises(TrajstoreError, match="nothing is downloaded"):
        store.components.build("user")


def test_build_runs_the_registered_version_only(store):
    store.components.register(agent("built", dependencies=["built"]))
    first = store.components.build("built")
    store.components.register(agent("built", code="VALUE = 2", dependencies=["built"]))
    assert (first.built is first, first.value(), store.components.build("built").value()) == (True, 1, 2)
    path = agent("built", dependencies=["built"])
    with pytest.warns(UserWarning, match=r"main\.py has changed"):
        assert store.components.build("built").value() == 2
    store.components.register(path)
    write("a/helper.py", "VALUE = 3\n")
    assert store.components.build("built").value() == 3


def test_specs_are_built_with_their_arguments(store):
    write("m.py", "class M:\n    def __init__(self, *args, **kwargs):\n        self.given = args, kwargs\n")
    specs = {
        "here": {"type": "LocalRepo", "path": "."},
        "M": {"type": "Class", "name": "M", "module": {"type": "FileModule", "repo": "spec:here", "file_path": "m.py"}},
        "m": {"type": "Instance", "instance_of": "spec:M", "argument_set": {"args": [1], "kwargs": {"k": "spec:M"}}},
    }
    store.components.register({"specs": specs})
    built = store.components.build("m")
    assert built.given == ((1,), {"k": type(built)})


def test_a_name_in_two_manifests_is_not_guessed(store):
    store.components.register(agent("twin"))
    store.components.register(agent("twin", "b", "VALUE = 2"))
    assert store.components.build("twin").value() == 2
    with Store(store.path) as other, pytest.raises(TrajstoreError, match="names different components"):
        other.trajectory("twins", agent="twin")


def test_nothing_stale_is_served(store):
    store.components.register(agent("cached"))
    base = {"agent": "cached", "hyperparameters": {"lr": 1}, "backing_files": write("weights", "1")}
    store.trajectory("first", "s", **base).append(action={"x": 1}, reward=1, observation=[])

    def hits(name, **changes):
        return store.trajectory(name, "s", **base | changes).find({"x": 1}) is not None

    assert hits("same")
    assert not hits("float", hyperparameters={"lr": 1.0})
    assert not hits("child", parent="first")
    assert store.trajectory("first").find({"x": 1}).reward == 1
    for path in ("weights", "a/helper.py"):
        before = Path(path).read_text()
        write(path, "VALUE = 5\n")
        assert not hits(f"other {path}")
        with pytest.raises(TrajstoreError, match="start a new run"):
            store.trajectory("first")
        write(path, before)
    path = agent("cached", code="VALUE = 2")
    with pytest.raises(TrajstoreError, match="has changed"):
        hits("unregistered")
    store.components.register(path)
    assert not hits("edited")
    with pytest.raises(TrajstoreError, match="has the agent"):
        hits("first")
    found = store.sql("SELECT part, name, change FROM agent_diff('float', 'other weights')").fetchall()
    assert found == [("backing file", "weights", "changed"), ("hyperparameter", "lr", "changed")]
    with pytest.raises(TrajstoreError, match="neither a run"):
        store.sql("FROM agent_diff('first', 'mistyped')").fetchall()


def test_a_reference_is_its_installed_package_as_it_is_now(store, monkeypatch):
    write("site/edited_kit/__init__.py", "from edited_kit.part import Part\n__version__ = '1'\n")
    write("site/edited_kit/part.py", "class Part: ...\n")
    monkeypatch.syspath_prepend("site")
    store.components.register(agent("pinned", "b", dependencies=["edited_kit==2#Part"]))
    with pytest.raises(TrajstoreError, match="needs edited_kit 2, but 1 is installed"):
        store.components.build("pinned")
    store.components.register(agent("client", dependencies=["edited_kit#Part"]))
    before = store.trajectory("client-1", "s", agent="client").scope
    write("site/edited_kit/part.py", "class Part:\n    edited = True\n")
    assert store.trajectory("client-2", "s", agent="client").scope != before


def test_episodes_of_one_run_have_one_agent(store):
    store.episode("anonymous")
    with pytest.raises(TrajstoreError, match="recorded without"):
        store.episode("anonymous", purpose="learn")
    store.components.register(agent("player"))
    store.episode("played", agent="player")
    store.components.register(agent("player", code="VALUE = 2"))
    with pytest.raises(TrajstoreError, match="has the agent"):
        store.episode("played", agent="player")


@pytest.mark.slow
def test_history_and_diff_tell_two_versions_of_the_example_apart(store, monkeypatch):
    pytest.importorskip("gymnasium")
    monkeypatch.setenv("TRAJSTORE_DIR", str(store.path))
    runpy.run_path(str(PROJECT / "examples" / "two_versions.py"))
    history = json.loads(cli("components", "history", "agent", "--format", "json").stdout)
    used = [version for version in history if version["runs"]]
    for version, prefix in zip(used, ("v1", "v2"), strict=True):
        rewards = sorted(column(store, "SELECT total_reward FROM episodes WHERE run LIKE ?", [f"{prefix}-%"]))
        assert [run["run"] for run in version["run_list"]] == [f"{prefix}-learn", f"{prefix}-evaluate"]
        figures = [version[name] for name in ("episodes", "steps", "min_reward", "median_reward", "max_reward")]
        assert figures == [25, sum(rewards), rewards[0], rewards[12], rewards[-1]]
    assert used[1]["mean_reward"] > used[0]["mean_reward"]
    changes = json.loads(cli("components", "diff", "v1-learn", "v2-learn", "--format", "json").stdout)
    assert {row["name"]: row["change"] for row in changes} == {
        "policy": "source",
        "agent": "inherited",
        "dataset": "inherited",
    }
    assert "-->|" in cli("components", "show", "v2-learn", "--format", "mermaid").stdout
    assert "reference, unresolved" in cli("components").stdout
    report = model.build(store._engine, Question(["v1-learn"]))
    assert any(line.endswith("policy  (cycle)") for line in text.report_lines(report))
