"""An open DuckDB shell that queries while another process publishes without a pause.

Trial i has the reward i, the parameters x = i and k<i // 40> = i, and the step i + 1. The trials of a round are
published together with the retraction of one more of the steps 1, 4, 7... So each answer says how many trials and
retractions it saw, and all the rest of it follows from those two numbers.
"""

import collections
import json
import re
import shutil
import subprocess
import sys
import time
import uuid
from pathlib import Path

from helpers import PLAIN
from msgspec.structs import replace

from trajstore import Store
from trajstore.log.disk import Disk
from trajstore.projection import draft, versions

ROUND, KEY_EVERY, RETRACT_EVERY = 10, 40, 3


def publish(root, max_rows, seconds, repeats):
    """The writer. It prints a line after its first round and another after its last."""
    draft.MAX_ROWS = max_rows
    with Store(root) as store:
        run, end, rounds = store.trajectory("live"), None, 0
        while end is None or time.monotonic() < end:
            for i in range(rounds * ROUND, (rounds + 1) * ROUND):
                run.append(step=i + 1, action=_action(i), reward=float(i), observation=[])
            store.retract("live", rounds * RETRACT_EVERY + 1, reason="a test")
            store.sql("SELECT 1 FROM runs").fetchall()
            rounds += 1
            for _ in range(repeats if end else 0):
                _publish_again(store.path)
            if end is None:
                end = time.monotonic() + seconds
                print(flush=True)
    print(rounds * ROUND, _versions(store.path).newest()[0])


def _versions(root):
    return versions.Versions(root / "tables", Disk())


def _publish_again(root):
    """Publish the same rows with a new copy of the last slot. This is far faster than a projector could go."""
    folder = _versions(root)
    old = versions.decode(folder.newest()[1])
    last, number = old.of("trials")[-1], old.number + 1
    copy = replace(last, file=f"{versions.folder_name(number)}/{uuid.uuid4().hex}.slot")
    prepared = folder.begin(number)
    shutil.copyfile(folder.folder / last.file, prepared / Path(copy.file).name)
    folder.publish(prepared, replace(old, number=number, slots=[copy if one is last else one for one in old.slots]))
    folder.show(number)


def _action(i):
    return {"x": i, f"k{i // KEY_EVERY}": i}


def _sums(rows):
    n = rows[0]["n"]
    return n, [{"n": n, "rewards": n * (n - 1) // 2, "xs": n * (n - 1) // 2, "last": n}]


def _groups(rows):
    n = sum(row["n"] for row in rows)
    return n, [{"key": i, "n": 1} for i in range(n)]


def _newest(rows):
    n = rows[0]["step"]
    return n, [
        {"step": i + 1, "reward": i, "action": _action(i), "params": _action(i)} for i in range(n - 1, n - 4, -1)
    ]


def _retracted(rows):
    n, steps = rows[0]["n"], rows[0]["steps"]
    count = len(steps) if len(steps) in (n // ROUND - 1, n // ROUND) else n // ROUND
    return n, [{"n": n, "steps": [1 + RETRACT_EVERY * i for i in range(count)]}]


def _filtered(rows):
    n = rows[0]["n"] + 5
    return n, [{"n": n - 5, "last": n - 1}]


# Each query, with a function that gives the number of trials that an answer implies and the right answer for it.
QUERIES = {
    "SELECT count(*) n, sum(reward)::BIGINT rewards, sum(params.x)::BIGINT xs, max(step) AS last FROM trials": _sums,
    "SELECT position AS key, count(*) n FROM trials GROUP BY ALL ORDER BY ALL": _groups,
    "SELECT params.x AS key, count(*) n FROM trials GROUP BY ALL ORDER BY ALL": _groups,
    "FROM trials ORDER BY reward DESC LIMIT 3": _newest,
    "SELECT count(*) n, list(step ORDER BY step) FILTER (retracted) steps FROM trials": _retracted,
    "SELECT count(*) n, max(position) AS last FROM trials WHERE position >= 5": _filtered,
}


def _judge(query, text, at_least):
    """The number of trials that a right answer shows, or None."""
    rows = json.loads(text)
    if "params" in rows[0]:
        for row in rows:
            row["params"] = {key: value for key, value in row["params"].items() if value is not None}
        rows = [{name: row[name] for name in ("step", "reward", "action", "params")} for row in rows]
    n, expected = QUERIES[query](rows)
    return n if rows == expected and n >= at_least and n % ROUND == 0 else None


class Outcome:
    def __init__(self):
        self.queries = self.trials = self.versions = 0
        self.failures = collections.Counter()
        self.wrong = []

    def __str__(self):
        counts = f"{self.queries} queries, {self.failures.total()} failed, {len(self.wrong)} wrong; "
        counts += f"{self.trials} trials in {self.versions} versions"
        return "\n".join([counts, *(f"{n} x {text}" for text, n in self.failures.items()), *self.wrong[:5]])


def check(shell_command, root, *, max_rows, seconds, repeats=0, writer_prefix=()):
    """Query until the writer ends, and once more, which must show every trial."""
    outcome = Outcome()
    command = [*writer_prefix, sys.executable, __file__, root, max_rows, seconds, repeats]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as writer:
        assert writer.stdout.readline(), "the writer failed"
        command = [*shell_command, *PLAIN, "-readonly", "-cmd", ".bail off", Path(root, "store.duckdb")]
        with subprocess.Popen(command, text=True, errors="replace", **pipes) as shell:
            while writer.poll() is None:
                _ask(shell, list(QUERIES)[outcome.queries % len(QUERIES)], outcome)
            assert writer.returncode == 0, "the writer failed"
            _ask(shell, next(iter(QUERIES)), outcome)
        trials, outcome.versions = map(int, writer.stdout.read().split())
        assert outcome.trials == trials, f"the last query missed trials: {outcome}"
    return outcome


def _ask(shell, query, outcome):
    print(f"SELECT to_json(answer) FROM ({query}) answer;\n.print END", file=shell.stdin, flush=True)
    lines = []
    while (line := shell.stdout.readline()) != "END\n":
        assert line, f"the shell died in {query}: {''.join(lines)}"
        lines.append(line.strip())
    outcome.queries += 1
    if lines and not all(line.startswith("{") for line in lines):
        outcome.failures[re.sub(r"[0-9a-f]{32}|\d+", "N", " ".join(lines))[:200]] += 1
    elif lines and (trials := _judge(query, f"[{','.join(lines)}]", outcome.trials)):
        outcome.trials = trials
    else:
        outcome.wrong.append(f"after {outcome.trials} trials, {query}: {' '.join(lines)[-400:]}")


if __name__ == "__main__":
    publish(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]), int(sys.argv[4]))
