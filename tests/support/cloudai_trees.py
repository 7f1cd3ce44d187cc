"""Made-up CloudAI result trees of every generation, and the configuration folders that go with them.

sweep = Sweep(tmp_path / "results", generation="merged", system="slurm")
sweep.add({"tp": 2}, 0.5, env={"seq": "8"})
store.ingest(sweep.root)
"""

import csv
import io
import json
import math
from dataclasses import dataclass, field
from pathlib import Path

from helpers import write

GENERATIONS = ("legacy", "pr-csv", "pr-jsonl", "merged", "v1.2")
SYSTEMS = ("slurm", "standalone", "single-sbatch")


def toml(table):
    """TOML text for a dict. As in CloudAI's files, None is left out."""
    return "".join(f"{pair}\n" for pair in _pairs(table))


def _pairs(table):
    return [f"{json.dumps(key)} = {_toml_value(value)}" for key, value in table.items() if value is not None]


def _toml_value(value):
    if isinstance(value, dict):
        return "{" + ", ".join(_pairs(value)) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml_value, value)) + "]"
    return repr(value) if isinstance(value, float) else json.dumps(value)


def csv_line(*cells, end="\n"):
    text = io.StringIO()
    csv.writer(text, lineterminator=end).writerow(cells)
    return text.getvalue()


@dataclass
class Sweep:
    """One iteration folder. `definition` overrides keys of every step's test definition.

    `directives` and `variables` go into the job scripts, which CloudAI writes unless `scripts` is false.
    """

    results: Path
    generation: str = "merged"
    system: str = "slurm"
    scenario: str = "sweep"
    timestamp: str = "2026-03-01_12-00-00"
    case: str = "train"
    iteration: int = 0
    cluster: str | None = "alpha"
    gpu: str = "NVIDIA H100"
    ended: str = "2026-03-01T13:00:00"
    nodes: int = 2
    metrics: tuple = ("throughput",)
    definition: dict = field(default_factory=dict)
    step: int = 0
    scripts: bool = True
    partition: str = "main"
    directives: tuple = ()
    variables: dict = field(default_factory=dict)
    node_list: tuple = ()
    srun_args: str = "--mpi=pmix"
    install: str = "/install"
    version: str = "1.8.0"
    job_id: int | None = None
    _sruns: list = field(default_factory=list)

    @property
    def root(self):
        return Path(self.results) / (self.scenario + ("" if self.generation == "v1.2" else f"_{self.timestamp}"))

    @property
    def folder(self):
        return self.root / self.case / str(self.iteration)

    @property
    def run(self):
        return f"{self.root.name}/{self.case}/{self.iteration}"

    @property
    def trajectory(self):
        return self.folder / ("trajectory.jsonl" if self.generation == "pr-jsonl" else "trajectory.csv")

    def add(self, action, reward, observation=None, *, env=None, state="COMPLETED", elapsed=60, cached=False):
        """Run one step. A `cached` one has no folder; with `state=None` the job's record has not arrived."""
        self.step += 1
        if not cached:
            self._write_folder(action, env or {}, state, elapsed)
        self._write_row(action, reward, [reward] if observation is None else observation, env)
        return self

    def reject(self):
        """A step that fails the constraint check uses up its number."""
        self.step += 1
        if self.system == "single-sbatch":
            (self.folder / str(self.step)).mkdir(parents=True)
        return self

    def _write_folder(self, action, env, state, elapsed):
        folder = self.folder / str(self.step)
        write(folder / "stdout.txt", f"output of step {self.step}\n")
        self.generate(action, env, folder)
        if self.system == "standalone":
            return
        batch = self.system == "single-sbatch"
        place, job_id = (self.root, self.job_id) if batch else (folder, self.job_id and self.job_id + self.step)
        slurm = {"cluster_name": self.cluster or "null", "job_id": job_id and str(job_id)}
        node = {"system": {"gpu_arch_type": self.gpu}, "cuda": {"cuda_driver_version": "570.86"}, "slurm": slurm}
        write(place / "metadata" / "node-n01.toml", toml(node))
        if state is not None:
            job = {"job_id": job_id, "state": state, "elapsed_time_sec": elapsed, "end_time": self.ended}
            self._sruns.append(job | {"submit_line": f"srun --output={self._written(folder)}/stdout.txt train"})
            steps = self._sruns if batch else [{"state": "FAILED", "elapsed_time_sec": 1}]
            write(place / "slurm-job.toml", toml({**job, "job_steps": steps}))

    def _written(self, folder):
        """The folder's path as the files have it. A tree in `results` or `rerun` was written to one place."""
        return Path("/scratch", *folder.parts[-4:])

    def generate(self, action, env, folder):
        """Write what CloudAI writes before it submits a job."""
        if self.generation == "v1.2":
            return
        test_run = self._test_run(action, env, folder)
        write(folder / "test-run.toml", toml(test_run))
        if self.system == "standalone" or not self.scripts:
            return
        variables = self.variables | test_run["test_definition"]["extra_env_vars"]
        write(folder / "env_vars.sh", "".join(f'export {key}="{value}"\n' for key, value in variables.items()))
        nodes = f"--nodelist={','.join(self.node_list)}" if self.node_list else f"-N {test_run['nnodes']}"
        directives = [f"--job-name={self.case}_{self.ended}", f"--partition={self.partition}", nodes, *self.directives]
        head = "".join(f"#SBATCH {directive}\n" for directive in directives)
        if self.system == "single-sbatch":
            script = self.root / "cloudai_sbatch_script.sh"
            write(script, ("" if script.exists() else f"#!/bin/bash\n{head}") + test_run["full_cmd"] + "\n", "a")
        else:
            exports = "".join(f"export {key}={value}\n" for key, value in variables.items())
            text = f"#!/bin/bash\n# generated by CloudAI@{self.version}\n{head}{exports}{test_run['full_cmd']}"
            write(folder / "cloudai_sbatch_script.sh", text)

    def _test_run(self, action, env, folder=None):
        test = {
            "name": self.case,
            "test_template_name": "Trainer",
            "agent_metrics": list(self.metrics),
            "agent_reward_function": "identity",
            "cmd_args": {"model": "small"},
            "extra_env_vars": {},
            "env_params": {name: {} for name in env},
        } | json.loads(json.dumps(self.definition))
        for key, value in (action | env).items():
            *parents, last = key.split(".")
            table = test if key.startswith("extra_env_vars.") else test["cmd_args"]
            for parent in parents:
                table = table.setdefault(parent, {})
            table[last] = value
        path = self._written(folder or self.folder / str(self.step))
        options = [f"--{key} {value}" for key, value in sorted(test["cmd_args"].items()) if not isinstance(value, dict)]
        command = " ".join(["train", *(option for option in options if not option.startswith("--NUM_NODES"))])
        mounts = f"--container-mounts={path}:/cloudai_run_results,{self.install}:/cloudai_install,{path}"
        srun = f'srun {self.srun_args} {mounts} bash -c "source {path}/env_vars.sh; {command}"'
        return {
            "nnodes": action.get("NUM_NODES", self.nodes),
            "nodes": list(self.node_list),
            "output_path": str(path),
            "step": self.step,
            "test_cmd": command,
            "full_cmd": command if self.system == "standalone" else srun,
            "test_definition": test,
        }

    def _write_row(self, action, reward, observation, env):
        step = self.iteration if self.generation == "v1.2" else self.step
        record = {"step": step, "action": action, "reward": reward, "observation": observation}
        if env and self.generation.startswith("pr-"):
            record["env_params"] = env
        if self.generation == "pr-jsonl":
            write(self.trajectory, json.dumps(record) + "\n", "a")
            return
        if self.generation == "merged" and math.isnan(reward):
            record["reward"] = None
        self._append(self.trajectory, record)
        if env and self.generation == "legacy":
            self._append(self.folder / "env.csv", {"step": step, "env": env})
        if env and self.generation == "merged":
            self._append(self.folder / "metadata.csv", {"step": step} | {f"env_params.{k}": v for k, v in env.items()})

    def _append(self, path, record):
        end = "\n" if self.generation == "merged" else "\r\n"
        header = "" if path.exists() else csv_line(*record, end=end)
        write(path, header + csv_line(*record.values(), end=end), "a")


def write_config(folder, *, system="alpha", gpus_per_node=8, scenario="sweep", case=None, **test):
    """The user's three files. `test` holds keys of the test file and `case` those of the scenario's entry."""
    folder = Path(folder)
    write(folder / "system.toml", toml({"name": system, "scheduler": "slurm", "gpus_per_node": gpus_per_node}))
    write(folder / "tests" / "trainer.toml", toml({"name": "trainer", "test_template_name": "Trainer", **test}))
    entry = {"id": "train", "test_name": "trainer", **(case or {})}
    write(folder / "scenario.toml", toml({"name": scenario, "Tests": [entry]}))
    return folder


def filled(sweep):
    sweep.add({"tp": 1}, 0.5, env={"seq": "8"}, elapsed=30).reject()
    sweep.add({"tp": 1}, 0.25, env={"seq": 8}, elapsed=40)
    sweep.add({"tp": 2}, 0.75, env={"seq": "16"}, elapsed=50)
    return sweep.add({"tp": 2}, 0.75, env={"seq": "16"}, cached=True)


def every_kind(results):
    kinds = [(generation, system) for generation in GENERATIONS[:4] for system in SYSTEMS]
    return [filled(Sweep(results, *kind, scenario="-".join(kind))) for kind in kinds]
