"""Real CloudAI through the launcher, with Slurm mocked. Skipped unless CloudAI is installed beside trajstore."""

import importlib.util
import itertools
import os
import subprocess
import sys
from pathlib import Path

import mock_slurm
import pytest
import tomli_w
from helpers import column, write

from trajstore import Store

# Any folder named cloudai on the path is found too, but it has no origin.
INSTALLED = getattr(importlib.util.find_spec("cloudai"), "origin", None)
pytestmark = pytest.mark.skipif(not INSTALLED, reason="CloudAI is not installed")
LAUNCHER, STOCK = ["-m", "trajstore.integrations.cloudai"], ["-c", "import cloudai.cli; cloudai.cli.main()"]
SYSTEM = {"name": "alpha", "scheduler": "slurm", "install_path": "install", "output_path": "results"}
SYSTEM |= {"default_partition": "a", "partitions": [{"name": "a"}, {"name": "b"}], "monitor_interval": 0}


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    """Runs a sweep and returns how many jobs it submitted."""
    mock_slurm.install(tmp_path / "slurm")
    monkeypatch.setenv("PATH", f"{tmp_path / 'slurm'}{os.pathsep}{os.environ['PATH']}")
    numbers = itertools.count()

    def run(*options, program=LAUNCHER, system=None, case=None, test=None, **arguments):
        arguments = {"docker_image_url": "/nccl.sqsh", "iters": [10, 20], **arguments}
        nccl = {"name": "nccl", "description": "", "test_template_name": "NcclTest", "cmd_args": arguments}
        scenario = {"name": f"s{next(numbers)}", "Tests": [{"id": "case", "test_name": "nccl", **(case or {})}]}
        files = {"system": SYSTEM | (system or {}), "tests/nccl": nccl | (test or {}), "scenario": scenario}
        for name, table in files.items():
            write(f"config/{name}.toml", tomli_w.dumps(table))
        before = len(os.listdir("slurm/jobs"))
        paths = [
            "--system-config=config/system.toml",
            "--tests-dir=config/tests",
            "--test-scenario=config/scenario.toml",
        ]
        done = subprocess.run([sys.executable, *program, "run", *paths, *options], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return len(os.listdir("slurm/jobs")) - before

    return run


def test_only_new_jobs_run(sweep, store):
    assert sweep(program=STOCK) == 2
    store.ingest("results", system="alpha")
    assert sweep(iters=10, warmup_iters=[5, 7]) == 1
    assert sweep(test={"agent_reward_function": "negative", "extra_env_vars": {"HF_TOKEN": "made-up"}}) == 0
    assert column(store, "SELECT reward FROM trials WHERE run LIKE 's2%' ORDER BY step") == [-360, -180]
    assert sweep(iters=[10], case={"nodes": ["n[1-8]"]}) == 1
    assert sweep(iters=[10], system={"global_env_vars": {"A": "1"}}) == 1
    jobs = "SELECT run, step, job_key, config, scope, nodes, path, job_id FROM trials WHERE NOT cached"
    with Store("other") as other:
        other.ingest("results", system="alpha")
        assert set(store.sql(jobs).fetchall()) <= set(other.sql(jobs).fetchall())


def test_a_step_of_a_batch_job_that_ran_out_of_memory_is_not_the_best(sweep, store):
    assert sweep("--single-sbatch", iters=[2000, 20]) == 1
    assert store.sql("SELECT status, elapsed_s FROM trials ORDER BY step").fetchall() == [("failed", 2000), ("ok", 20)]
    assert Path(column(store, "SELECT path FROM best_trials")[0]).name == "2"
