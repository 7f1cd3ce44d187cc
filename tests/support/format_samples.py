"""A small file of every format, as it is with two records and with four."""

import io
import json
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import optuna
import pyarrow as pa
import pyarrow.parquet as pq
from helpers import HEADER, row
from step_files import call, dump
from tracker_files import event_file, run_meta, scalar, trainer_state, workbook

TRIALS = "SELECT reward FROM trials JOIN runs USING (run_id) WHERE source = $path"
STEPS = "SELECT reward FROM steps WHERE run_id IN (SELECT run_id FROM runs WHERE source = $path)"

ROLLOUTS = "SELECT reward FROM rollouts WHERE source = $path"
POINTS = "SELECT value FROM curves JOIN runs USING (run_id) WHERE source = $path"


class Sample(NamedTuple):
    """`content` gets the numbers of the records, and a name for what must differ between copies.

    `query` gives each record's number. `beside` has further files, by their paths from the sample's folder.
    """

    format: str
    name: str
    content: Callable[[range, str], str | bytes]
    query: str = TRIALS
    is_found_in_folders: bool = True
    beside: tuple[tuple[str, str], ...] = ()


def _lines(line, header=""):
    return lambda numbers, _: header + "".join(map(line, numbers))


def _json_lines(record):
    return _lines(lambda n: json.dumps(record(n)) + "\n")


def _study(suffix, storage):
    """The same file goes on growing, because a trial is known by when it started."""

    def content(numbers, name):
        path = Path(name + suffix).absolute()
        study = optuna.create_study(study_name=name, storage=storage(path), load_if_exists=True)
        for n in numbers[len(study.trials) :]:
            study.add_trial(optuna.trial.create_trial(value=n))
        return path.read_bytes()

    return content


def _journal(path):
    return optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(path)))


def _parquet(numbers, _):
    file = io.BytesIO()
    columns = {"number": numbers, "value": numbers, "params_x": numbers, "state": ["COMPLETE"] * len(numbers)}
    pq.write_table(pa.table({name: list(cells) for name, cells in columns.items()}), file)
    return file.getvalue()


def _safactory(numbers, name):
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE session_steps (id, session_id, step_id, messages, response, reward)")
        rows = [(n, name, n, '[{"role": "user", "content": "?"}]', "!", n) for n in numbers]
        database.executemany("INSERT INTO session_steps VALUES (?, ?, ?, ?, ?, ?)", rows)
        return database.serialize()


def _atif(numbers, name):
    steps = [{"step_id": n, "source": "agent", "message": "hello"} for n in numbers]
    return json.dumps({"schema_version": "ATIF-v1.4", "session_id": name, "agent": {"name": "a"}, "steps": steps})


def _harbor_result(numbers, name):
    steps = [{"step_name": f"s{n}", "verifier_result": {"rewards": {"reward": n}}} for n in numbers]
    return json.dumps({"task_name": "fix", "trial_name": name, "step_results": steps}, indent=4)


def _manifest(numbers, name):
    return "".join(f"[{name}{n}]\nclass_name = Part\nfile_path = part.py\n" for n in numbers)


def _verl(numbers, name):
    rows = ({"input": name, "output": "a", "gts": "a", "score": n, "step": 1} for n in numbers)
    return "".join(json.dumps(row) + "\n" for row in rows)


def _trl(numbers, name):
    file = io.BytesIO()
    rows = [{"step": 1, "prompt": name, "completion": "a", "right": float(n), "advantage": n - 2.5} for n in numbers]
    pq.write_table(pa.Table.from_pylist(rows), file)
    return file.getvalue()


def _chats(more):
    def content(numbers, name):
        chat = [{"role": "user", "content": name}, {"role": "assistant", "content": "a"}]
        return "".join(json.dumps({"messages": chat, "reward": n} | more(n)) + "\n" for n in numbers)

    return content


def _call(n):
    return call(n, n, credited=n)


def _ray(n):
    return {"training_iteration": n, "done": False, "score": n, "config": {"lr": 0.1}}


SAMPLES = [
    Sample("cloudai", "trajectory.csv", _lines(row, HEADER)),
    Sample("cloudai", "trajectory.jsonl", _json_lines(lambda n: {"step": n, "action": {"x": n}, "reward": n})),
    Sample("cloudai", "renamed.csv", _lines(row, HEADER)),
    Sample("optuna-storage", "study.db", _study(".db", "sqlite:///{}".format)),
    Sample("optuna-journal", "study.log", _study(".log", _journal)),
    Sample("optuna-table", "trials.csv", _lines("{0},{0},{0},COMPLETE\n".format, "number,value,params_x,state\n")),
    Sample("table", "table.csv", _lines("{0},{0}.0\n".format, "x,score\n"), is_found_in_folders=False),
    Sample("parquet", "trials.parquet", _parquet, is_found_in_folders=False),
    Sample("ray", "result.json", _json_lines(_ray)),
    Sample("ray", "progress.csv", _lines("{0},False,{0}.0\n".format, "training_iteration,done,score\n")),
    Sample(
        "sb3-progress", "progress.json", _json_lines(lambda n: {"time/total_timesteps": n, "rollout/ep_rew_mean": n})
    ),
    Sample(
        "sb3-monitor",
        "monitor.csv",
        _lines("{0},10,0.25\n".format, '#{"t_start": 1.5}\nr,l,t\n'),
        "SELECT joint_reward FROM episodes WHERE run_id IN (SELECT run_id FROM runs WHERE source = $path)",
    ),
    Sample("baselines-progress", "progress.csv", _lines("{0}.0,{0}000\n".format, "eprewmean,total_timesteps\n")),
    Sample("baselines-progress", "progress.txt", _lines("{0}\t{0}.000\n".format, "Epoch\tAverageEpRet\n")),
    Sample("tensorboard", "events.out.tfevents.1.host", lambda ns, _: event_file(scalar(n, n) for n in ns), POINTS),
    Sample(
        "trainer-state", "trainer_state.json", lambda ns, _: trainer_state({"step": n, "loss": n} for n in ns), POINTS
    ),
    Sample(
        "mlflow",
        "metrics/score",
        _lines("171000000000{0} {0} {0}00\n".format),
        POINTS.replace("$path", "replace($path, 'metrics/score', 'meta.yaml')"),
        beside=(("meta.yaml", run_meta("a", status=1)),),
    ),
    Sample(
        "xlsx",
        "trials.xlsx",
        lambda ns, _: workbook(trials=[["step", "action", "reward"], *([n, f"{{'x': {n}}}", n] for n in ns)]),
    ),
    Sample("step-log", "episode.jsonl", _lines(_call), STEPS),
    Sample("state-dump", "episode.state.json", lambda ns, name: dump(list(map(_call, ns)), session_id=name), STEPS),
    Sample(
        "reset-observation",
        "episode.reset.json",
        lambda numbers, _: json.dumps(list(numbers)),
        "SELECT unnest(arg_max(observation, generation)::INT[]) FROM internal.lines "
        "WHERE source IN (SELECT source FROM internal.reads WHERE path = $path)",
    ),
    Sample("atif", "trajectory.json", _atif, STEPS.replace("reward", "step")),
    Sample("harbor-result", "result.json", _harbor_result, STEPS),
    Sample(
        "safactory",
        "env.db",
        _safactory,
        "SELECT reward FROM internal.rollout_items WHERE source = $path",
    ),
    Sample("verl", "1.jsonl", _verl, ROLLOUTS),
    Sample("trl", "completions_00001.parquet", _trl, ROLLOUTS),
    Sample("chat", "chats.jsonl", _chats(lambda n: {}), ROLLOUTS),
    Sample("chat", "items.jsonl", _chats(lambda n: {"uid": n, "instance_id": 1, "extra_info": {}}), ROLLOUTS),
    Sample(
        "manifest",
        "components.ini",
        _manifest,
        "SELECT DISTINCT right(name, 1)::INT FROM components WHERE contains($path, '/' || name[:-2] || '/')",
        beside=(("part.py", "class Part: pass\n"),),
    ),
]
