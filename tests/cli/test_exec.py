"""`trajstore exec` and `trajstore record`, with real commands."""

import json
import os
import re
import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import COMMAND, PROJECT, cli, column, write

from trajstore.cli import child, job_result
from trajstore.log.presence import process_key
from trajstore.query.cache.policy import CachePolicy
from trajstore.record import claims
from trajstore.record.script_run import ScriptRun

JOB = ["--run", "r", "--scope", "s", "--action", '{"x": 1}']


def execute(script, *options, **expected):
    return cli("exec", *JOB, *options, "--", "sh", "-c", script, **expected)


@pytest.fixture
def start():
    started = []

    def start(script, *options):
        command = [*COMMAND, "exec", *JOB, *options, "--", "sh", "-c", script]
        started.append(subprocess.Popen(command, stdin=-1, stdout=-1, stderr=-1, text=True))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def outcome(script):
    command = child.Child()
    command.run(["sh", "-c", script])
    return job_result.outcome_of(command)


def test_a_miss_runs_the_command_and_a_hit_prints_its_result(store, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "4711")
    line = '{"reward": 0.5, "tokens": 9100, "note": "\\u001b[2J"}'
    assert execute(f"echo chatter; printf '%s\\n' '{line}' # remark").stdout == f"chatter\n{line}\n"
    assert execute("exit 9").stdout == f"{line}\n"
    rows = store.sql("SELECT step, reward, metrics->>'tokens', cached, elapsed_s > 0, job_id FROM trials ORDER BY 1")
    assert rows.fetchall() == [(1, 0.5, "9100", False, True, 4711), (2, 0.5, "9100", True, None, 4711)]
    assert column(store, "SELECT DISTINCT node_info->>'host' FROM trials") == [os.uname().nodename]
    assert store.trajectory("python", "s").find({"x": 1}).step == 1
    log = b"".join(path.read_bytes() for path in store.path.glob("log/*"))
    assert b"chatter" not in log and b"remark" not in log


def test_labels_age_and_samples_decide_what_is_reused(store):
    assert execute("echo 1").stdout == "1\n"
    assert execute("echo 2", "--min-samples", 2).stdout == "2\n"
    assert execute("echo 3", "--min-samples", 2, "--max-age", "1h").stdout == "1\n"
    assert execute("echo 4", "--max-age", 0).stdout == "4\n"
    assert "a run of its own" in execute("touch ran", "--label", "driver=570", status=1).stderr
    assert execute("echo 5", "--label", "driver=570", "--run", "new", "--direction", "minimize").stdout == "5\n"
    assert column(store, "SELECT scope || ' ' || direction FROM runs WHERE run = 'new'") == ["s+driver=570 minimize"]
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("script", "reward"),
    [
        ("printf 7", 7),
        (r"printf '1\n-.5e1\r\n\n  \n'", -5),
        (r"printf '10%%\r99%%\r3\n'", 3),
        (r"printf '\377\n'; head -c 9000000 /dev/zero; printf '\n2'; yes '' | head -c 5000000", 2),
        ("(sleep 0.3; echo 2) & echo 1", 2),
    ],
)
def test_the_result_is_the_last_line(script, reward):
    trial, status, message = outcome(script)
    assert (trial["reward"], trial["settled"], status, message) == (reward, True, 0, None)


@pytest.mark.parametrize(
    "script",
    [
        "true",
        "echo 1; echo done",
        "echo 1 2",
        "echo 1_000",
        "echo '[1]'",
        """echo '{"loss": 1}'""",
        """echo '{"reward": true}'""",
        """echo '{"reward": "1"}'""",
        """echo '{"reward": 1'""",
        r"printf '\3771'",
        "printf x; head -c 5000000 /dev/zero | tr '\\0' ' '; echo 1",
    ],
)
def test_an_unreadable_last_line_is_a_failure_that_is_never_reused(script):
    trial, status, message = outcome(script)
    assert (trial["status"], trial["settled"], status) == ("failed", False, 1)
    assert "last line" in message


def test_a_result_that_more_output_may_follow_is_kept_but_not_reused(monkeypatch):
    monkeypatch.setattr(child, "_LATE_OUTPUT_S", 0.1)
    trial, status, _ = outcome("sleep 2 & echo 1")
    assert (trial["reward"], trial["settled"], status) == (1, False, 0)


@pytest.mark.slow
def test_only_the_jobs_own_failure_is_reused_and_only_on_request(store):
    assert "cannot run 'no-such-program'" in cli("exec", *JOB, "no-such-program", status=127).stderr
    execute("kill -KILL $$", status=137)
    execute("echo 1; exit 3", "--reuse-failures", status=3)
    reused = execute("echo 1", "--reuse-failures", status=3)
    assert (reused.stdout, "reusing the failure of step 3" in reused.stderr) == ("", True)
    assert execute("echo 2").stdout == "2\n"
    assert store.sql("SELECT status, settled, cached FROM trials ORDER BY step").fetchall() == [
        *[("failed", False, False)] * 2,
        ("failed", True, False),
        ("failed", True, True),
        ("ok", True, False),
    ]


def test_a_signal_reaches_the_command_and_its_partial_result_is_not_reused(store, start):
    process = start("trap 'echo 0.1; exit 0' TERM; echo ready; while :; do sleep 0.05; done")
    assert process.stdout.readline() == "ready\n"
    process.terminate()
    assert (process.stdout.read(), process.wait()) == ("0.1\n", 143)
    assert store.sql("SELECT status, settled, reward FROM trials").fetchall() == [("failed", False, 0.1)]
    assert store.trajectory("b", "s", reuse_failures=True).find({"x": 1}) is None


def test_a_killed_exec_ends_its_command_and_a_waiter_takes_over(store, start):
    holder = start("echo $$; exec sleep 600")
    command = int(holder.stdout.readline())
    waiter, cancelled = start("echo 2"), start("echo 3")
    for process in (waiter, cancelled):
        assert f"waiting for process {holder.pid}" in process.stderr.readline()
    cancelled.terminate()
    assert cancelled.wait() == 128 + signal.SIGTERM
    holder.kill()
    assert waiter.communicate(timeout=30)[0] == "2\n"
    for _ in range(200):
        if process_key(command) is None:
            break
        time.sleep(0.05)
    assert process_key(command) is None
    assert column(store, "SELECT reward FROM trials") == [2]


def test_a_result_is_stored_although_nobody_reads_the_output(store, start):
    process = start("read go; seq 100000")
    process.stdout.close()
    process.stdin.close()
    assert process.wait() == 0
    assert column(store, "SELECT reward FROM trials") == [100000]


def test_a_store_that_cannot_be_written_is_noticed_and_never_hides_a_result(store):
    def largest_file(size):
        return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))}

    assert "was not run" in execute("mkdir ran; echo 1", status=1, **largest_file(0)).stderr
    assert not Path("ran").exists()
    line = json.dumps({"reward": 1.0, "note": "n" * 9000})
    assert line in execute(f"echo '{line}'", status=1, **largest_file(8000)).stderr
    execute("echo 2")
    hit = execute("echo 3", **largest_file(0))
    assert (hit.stdout, "was not recorded" in hit.stderr) == ("2\n", True)


def test_record_stores_one_trial_and_masks_its_error(store):
    assert cli("record", *JOB, "--reward", -1, "--observation", '{"ms": 4}').stdout == "recorded step 1 of r\n"
    cli("record", *JOB, "--env-params", '{"seed": 2}', "--status", "failed", "--error", "HF_TOKEN=abcd1234 refused")
    assert store.sql(
        "SELECT reward, metrics->>'ms', env_params->>'seed', error FROM trials ORDER BY step"
    ).fetchall() == [
        (-1, "4", None, None),
        (None, None, "2", "HF_TOKEN=*** refused"),
    ]


@pytest.mark.parametrize(
    "arguments",
    [
        ["record", *JOB],
        ["record", *JOB, "--reward", "1", "--error", "it failed"],
        ["exec", *JOB, "--action", "[1]", "true"],
        ["exec", *JOB, "--max-age", "soon", "true"],
        ["exec", *JOB, "--scope", "", "--label", "a=1", "true"],
    ],
)
def test_wrong_usage_creates_no_store(arguments):
    cli(*arguments, status=2)
    assert not Path(".trajstore").exists()


def test_steps_are_distinct_and_a_stuck_turn_costs_no_result(store, state, monkeypatch):
    runs = [ScriptRun(store._engine, "r", "s", None, CachePolicy()) for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        steps = pool.map(lambda run: run.append(action={}, reward=1, observation=None).step, runs)
    assert sorted(steps) == [1, 2, 3, 4, 5, 6]
    monkeypatch.setattr(claims, "TURN_WAIT_S", 0.05)
    with (
        pytest.warns(UserWarning, match="step number may repeat"),
        claims.turn_to_number(store._engine, runs[0]._run.run_id),
        ThreadPoolExecutor(1) as pool,
    ):
        assert pool.submit(runs[0].append, action={}, reward=1, observation=None).result().step == 7


@pytest.mark.slow
def test_the_array_recipe_of_the_manual_runs_each_job_once(store):
    (recipe,) = re.findall(r"```bash\n(.*?)```", (PROJECT / "docs/jobs.md").read_text(), re.DOTALL)
    write("array.sh", recipe)
    write("configs.jsonl", '{"tp": 1}\n{"tp": 2}\n' * 4)
    write("benchmark", '#!/bin/sh\necho "$1" >> jobs; sleep 0.5; echo "$1" | tr -dc "0-9\\n"\n').chmod(0o755)
    write("bin/trajstore", f'#!/bin/sh\nexec "{sys.executable}" -m trajstore "$@"\n').chmod(0o755)

    def task(number):
        path = f"{Path('bin').resolve()}:{os.environ['PATH']}"
        variables = os.environ | {"SLURM_ARRAY_TASK_ID": str(number), "PATH": path}
        return subprocess.run(["bash", "array.sh"], env=variables, capture_output=True, check=True).stdout

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(task, range(1, 9))) == [b"1\n", b"2\n"] * 4
    assert sorted(Path("jobs").read_text().splitlines()) == ['{"tp": 1}', '{"tp": 2}']
    assert column(store, "SELECT step FROM trials ORDER BY step") == list(range(1, 9))
    assert column(store, "SELECT count(*) FROM trials WHERE NOT cached") == [2]
    assert [*store.path.glob("claims/*"), *store.path.glob("turns/*")] == []
