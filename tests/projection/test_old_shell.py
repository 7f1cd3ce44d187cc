"""Every public view and macro gives the same rows in the DuckDB 1.5 shell as in the current one."""

import json
import re
import runpy
import subprocess
import sys

import pytest
from helpers import DUCKDB, HEADER, PLAIN, PROJECT, row, slot_files, write
from serving import item, serving
from step_files import LOG, ROLES

from trajstore import Store
from trajstore.projection import catalog

PUBLIC = [name for name in catalog.definitions() if not name.startswith("internal.")]
ARGUMENTS = {
    "agent_diff": "'v1-learn', 'v2-learn'",
    "compare_runs": "'typed', 'other'",
    "pareto_front": "'*', ['step-time:min', 'peak-memory-gb:min']",
    "rescore": f"'*', '{json.dumps(ROLES)}'",
    "rescored_steps": f"'*', '{json.dumps(ROLES)}'",
    "sampled_trials": "'*', 3",
    "top_trials": "'*', conditions := ['reward >= 0']",
    "seed_results": "'*', marks := [2, NULL]",
    "trial_ranges": "'*', 2",
}
QUERIES = {
    name: f"FROM {name}({ARGUMENTS.get(name, repr('*'))})" if "CREATE MACRO" in text else f"FROM {name}"
    for name, text in catalog.definitions().items()
    if name in PUBLIC
} | {
    "trial_shape": "SELECT length(trial_shape('*')) AS size",  # Its parts come in any order. flat_trials runs it.
    "own front": "FROM pareto_front('pooled')",
    "seed_results of a curve": "FROM seed_results('net', metric := 'loss', marks := [3, 6])",
    **{
        f"{name} of an experiment": f"FROM {name}('pooled')"
        for name in ("top_trials", "best_so_far", "configurations", "parameter_importance", "savings", "trial_counts")
    },
    "typed groups": "SELECT params.tp, avg(results.latency) AS mean, max(params.late) AS late FROM trials GROUP BY ALL",
    "typed filter": "SELECT step, params.big, params.mixed FROM trials WHERE params.late IS NULL AND params.tp > 1",
    "typed top": "FROM trials WHERE run = 'typed' ORDER BY params.late DESC, step LIMIT 4",
}


def add_trials(store):
    store.ingest(PROJECT / "examples/results", config=PROJECT / "examples/config")
    store.ingest(write("sweep/trajectory.csv", HEADER + row(1) + "not a row\n" + row(2)))
    for name in ("typed", "other"):
        run = store.trajectory(name, "shared")
        for i in range(12):
            action = {"tp": i % 3, "lr": i / 7, "LR": str(i), "big": 2**53 + i, "mixed": [i] if i > 8 else i}
            action |= {"late": i} if i > 5 else {}
            run.append(action=action, reward=i * 1.5 + len(name), observation={"latency": i / 3}, elapsed_s=i)
            if i % 6 == 5:
                store.sql("FROM runs")
    store.retract("typed", 2, reason="a bad node")


def add_experiments(store):
    for seed in range(2):
        run = store.trajectory(f"pooled/seed{seed}", cache=False)
        for i in range(4):
            run.append(action={"tp": i % 2}, reward=i + seed / 3, observation=[], elapsed_s=i)
        for step in range(5 + 3 * seed):
            store.log(f"net/seed{seed}", {"loss": 1 / (step + seed + 1), "accuracy": step / 9}, step=step)
    store.save("net/seed0", write("weights.bin", "0101"), step=3)
    store.tag("net", driver="570", note="the baseline")


def add_episodes(store, folder):
    write("team/steps.jsonl", "".join(LOG))
    call = {"tool_call_id": "c1", "function_name": "ls", "arguments": {"path": "/"}}
    step = {"step_id": 1, "source": "agent", "message": "", "tool_calls": [call], "metrics": {"cost_usd": 0.5}}
    step["observation"] = {"results": [{"source_call_id": "c1", "content": "bin"}]}
    document = {"schema_version": "ATIF-v1.8", "agent": {"name": "a", "version": "1"}, "steps": [step]}
    store.ingest("team", write("task/trajectory.json", json.dumps(document)))
    runpy.run_path(PROJECT / "examples/incident_team.py")["main"](store.path, 4)
    subprocess.run([sys.executable, PROJECT / "examples/two_versions.py"], cwd=folder, check=True)


def answers(program, root):
    script = ".bail off\nSET VARIABLE shape = trial_shape('*');\n" + "".join(
        f".print ==== {name}\nSELECT to_json(found) FROM ({query}) found;\n" for name, query in QUERIES.items()
    )
    command = [program, *PLAIN, "-readonly", root / "store.duckdb"]
    done = subprocess.run(command, input=script, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return dict(re.findall(r"^==== ([^\n]*)\n(.*?)(?=^====|\Z)", done.stdout, re.MULTILINE | re.DOTALL))


@pytest.fixture(scope="module")
def both(old_duckdb, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shells")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.delenv("TRAJSTORE_DIR", raising=False)
        patch.setattr("trajstore.projection.draft.MAX_ROWS", 5)
        with Store() as store:
            add_trials(store)
            add_experiments(store)
            add_episodes(store, folder)
            with serving(store) as client:
                client.post("/start_rollout", {"num_repeat_per_sample": 2})
                client.write(*(item(f"u{i}", i // 2, float(i), weight_version=i // 4) for i in range(7)))
                client.take()
        with Store() as store:
            store.sql("FROM runs")
        assert len(slot_files(store.path, "trials")) > 3
    return answers(DUCKDB, store.path), answers(old_duckdb, store.path)


def rows(text):
    """Sums of floats may differ in their last digits."""
    assert text.startswith("{"), text or "the store gives no rows to compare"
    return sorted(repr(json.loads(line, parse_float=lambda x: float(f"{float(x):.10g}"))) for line in text.splitlines())


@pytest.mark.parametrize("name", QUERIES)
@pytest.mark.slow
def test_both_shells_give_the_same_rows(both, name):
    current, old = both
    assert rows(old[name]) == rows(current[name])


def test_if_is_spelled_as_case():
    code = "if(a, f(1, 2), IF(b IN [1, 2], 'if(,', {'x': 1, 'y': nullif(c, 1)}))"
    spelled = (
        "(CASE WHEN a THEN f(1, 2) ELSE (CASE WHEN b IN [1, 2] THEN 'if(,' ELSE {'x': 1, 'y': nullif(c, 1)} END) END)"
    )
    assert catalog._portable(code) == spelled
