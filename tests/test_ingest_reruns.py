"""A rerun that replaces a step's folder and the trajectory file one after the other."""

import shutil

from cloudai_trees import Sweep
from helpers import column, write

FACTS = "SELECT (status, elapsed_s, nodes, env_params::VARCHAR, settled) FROM trials ORDER BY attempt"
OLD, NEW = ("failed", 1, 2, '{"s":1}', True), ("ok", 2, 4, '{"s":2}', True)


def both_runs(store):
    old = Sweep("results").add({"x": 1}, 0.5, env={"s": 1}, state="FAILED", elapsed=1)
    new = Sweep("rerun", nodes=4).add({"x": 1}, 0.75, env={"s": 2}, elapsed=2)
    job = new.folder / "1" / "slurm-job.toml"
    write(job, job.read_text().replace("T13:", "T15:"))
    store.ingest("results")
    return old, new


def test_an_old_row_keeps_its_facts_when_the_folder_is_replaced_first(store):
    old, new = both_runs(store)
    scopes = column(store, "SELECT scope FROM trials")
    shutil.rmtree(old.folder / "1")
    for name in ("1/test-run.toml", "metadata.csv", "1/metadata/node-n01.toml", "1/slurm-job.toml"):
        write(old.folder / name, (new.folder / name).read_bytes())
        store.ingest("results")
        assert column(store, FACTS) == [OLD], name
        assert column(store, "SELECT scope FROM trials") == scopes, name
    shutil.copy(new.trajectory, old.trajectory)
    store.ingest("results")
    assert column(store, FACTS) == [OLD, NEW]


def test_a_new_row_lets_go_of_the_old_facts_when_the_file_is_replaced_first(store):
    old, new = both_runs(store)
    shutil.copy(new.trajectory, old.trajectory)
    store.ingest("results")
    shutil.copytree(new.folder, old.folder, dirs_exist_ok=True)
    store.ingest("results")
    assert column(store, FACTS) == [OLD, NEW]
