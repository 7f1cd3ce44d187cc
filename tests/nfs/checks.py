"""Two NFS clients, A and B, share a store. `make test-nfs` runs this inside `with-nfs`; arguments choose checks.

This process is neither host, so whatever touches the store does so through `on` or a `Host`.
"""

import json
import os
import re
import subprocess
import sys
import time
import traceback
from contextlib import contextmanager
from pathlib import Path

import duckdb_cli
import live_shell
from helpers import COMMAND, HEADER, OLD_DUCKDB, PLAIN, row

from trajstore.log import silence

SHELL = Path(duckdb_cli.__file__).with_name("duckdb")
LIVE_S, REPEATS = 25, 25
INTERVAL_S, QUIET_S, SLACK_S = 2, 50, 10  # After so long without a change, a client trusts its cache for 40 s more.
# It runs each line of code that it is sent, and answers with the value of `answer`.
HOST = """
import json, sys, time, warnings
from trajstore import Store
warnings.simplefilter("error", UserWarning)
store = Store(sys.argv[1])
def one(query):
    return store.sql(query).fetchall()[0]
for line in sys.stdin:
    answer = None
    exec(json.loads(line))
    print(json.dumps(answer), flush=True)
store.close()
"""


class Host:
    """A process that keeps the store open, so its client's caches stay warm."""

    def __init__(self, name, root):
        command = ["on", name, sys.executable, "-c", HOST, root]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def start(self, code):
        print(json.dumps(code), file=self.process.stdin, flush=True)

    def wait(self):
        line = self.process.stdout.readline()
        assert line, "a host's process failed"
        return json.loads(line)

    def do(self, code):
        self.start(code)
        return self.wait()

    def ask(self, expression):
        return self.do(f"answer = {expression}")


@contextmanager
def hosts(root):
    a, b = Host("A", root), Host("B", root)
    with a.process, b.process:
        yield a, b
    assert (a.process.returncode, b.process.returncode) == (0, 0)


def on(host, *command, **options):
    done = subprocess.run(["on", host, *command], capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command} on {host}: {done.stdout}{done.stderr}"
    return done.stdout.strip()


def in_shell(host, root, query):
    return on(host, SHELL, *PLAIN, "-readonly", f"{root}/store.duckdb", "-c", query)


def same(found, expected):
    assert found == expected, f"{found}, not {expected}"


def live(root, program, max_rows):
    outcome = live_shell.check(
        ["on", "B", program], root, max_rows=max_rows, seconds=LIVE_S, repeats=REPEATS, writer_prefix=["on", "A"]
    )
    allowed = outcome.queries // 100 if os.environ["NFS"] == "3" else 0
    assert not outcome.wrong and outcome.failures.total() <= allowed, str(outcome)
    return outcome


def shell_one_slot(root):
    return live(root, SHELL, 10**5)


def shell_many_slots(root):
    return live(root, SHELL, 20)


def old_shell(root):
    return live(root, OLD_DUCKDB, 20) if OLD_DUCKDB.exists() else "skipped: run `make old-shell`"


def lookups(root, rounds=4):
    """What one host has stored, retracted or restored counts on the other at once, although it has just looked."""
    with hosts(root) as (a, b):
        a.do("run = store.trajectory('A', 's')")
        b.do("run = store.trajectory('B', 's')")
        for i in range(rounds):
            name, writer, reader = ("A", a, b) if i % 2 else ("B", b, a)
            find = f"getattr(run.find({{'x': {i}}}), 'reward', None)"
            counts = "one('SELECT count(*), count(*) FILTER (retracted) FROM trials')"
            same(reader.ask(find), None)
            writer.do(f"run.append(step={i + 1}, action={{'x': {i}}}, reward={i}, observation=[])")
            same(reader.ask(find), i)
            reader.do(f"store.retract('{name}', {i + 1}, reason='a test')")
            same((writer.ask(find), writer.ask(counts)), (None, [i + 1, 1]))
            writer.do(f"store.retract('{name}', {i + 1}, undo=True)")
            same((reader.ask(find), reader.ask(counts)), (i, [i + 1, 0]))
            same(in_shell(name, root, "SELECT count(*), count(*) FILTER (retracted) FROM trials"), f"{i + 1}|0")
    return f"{rounds} rounds"


def claims(root, jobs=40):
    work = f"""
answer = 0
for i in range({jobs}):
    with run.claim({{'x': i}}) as hit:
        if hit is None:
            time.sleep(0.05)
            run.append(action={{'x': i}}, reward=i, observation=[])
            answer += 1
        else:
            assert hit.reward == i
"""
    with hosts(root) as (a, b), hosts(root) as (c, d):
        workers = a, b, c, d
        for worker in workers:
            worker.do("run = store.trajectory('shared', 's')")
        for worker in workers:
            worker.start(work)
        ran = [worker.wait() for worker in workers]
        same(sum(ran), jobs)
        same(a.ask("one('SELECT count(*), count(DISTINCT params.x) FROM trials')"), [jobs, jobs])
    return f"{jobs} jobs ran once each, shared as {ran}"


def projectors(root, rounds=6):
    """Both publish at once, on NFSv3 with no lock between them. Old versions are removed after two seconds."""
    work = f"""
for i in range({rounds}):
    run.append(action={{'x': i}}, reward=i, observation=[])
    store._engine.projection.publish()
    assert one(f"SELECT count(*), sum(params.x) FROM trials WHERE run = '{{name}}'") == (i + 1, i * (i + 1) // 2)
"""
    with hosts(root) as (a, b):
        for name, host in zip("AB", (a, b), strict=True):
            host.do("from trajstore.projection import draft, versions; draft.MAX_ROWS, versions.GRACE_S = 4, 2")
            host.do(f"name = '{name}'; run = store.trajectory(name)")
        a.start(work)
        b.start(work)
        a.wait()
        b.wait()
        query = "SELECT count(*), count(DISTINCT trial_id) FROM trials"
        for name in "AB":
            same(in_shell(name, root, query), f"{2 * rounds}|{2 * rounds}")
    on("B", *COMMAND, "verify", "--store", root)
    return f"{2 * rounds} publishes"


def compaction(root, times=2):
    """B packs segments and merges slots, while A adds more of both and reads them."""
    work = """
from pathlib import Path
from trajstore.projection import draft
draft.MAX_ROWS, answer = 3, 0
while not Path('/run/compacted').exists():
    with Store(store.path) as other:
        other.trajectory(f'r{answer}', 's').append(action={'x': answer}, reward=answer, observation=[])
    answer += 1
    assert [hit.reward for hit in run.find_many({'x': i} for i in range(answer))] == list(range(answer))
    assert one('SELECT count(*), count(DISTINCT params.x) FROM trials') == (answer, answer)
"""
    with hosts(root) as (a, b):
        a.do("run = store.trajectory('reader', 's')")
        a.start(work)
        try:
            for _ in range(times):
                on("B", *COMMAND, "compact", "--store", root)
        finally:
            Path("/run/compacted").touch()
        trials = a.wait()
        same(b.ask("one('SELECT count(*), count(DISTINCT params.x) FROM trials')"), [trials, trials])
    assert len(on("B", "ls", f"{root}/log").split()) < trials, "nothing was packed"
    on("A", *COMMAND, "rebuild", "--store", root)
    same(in_shell("B", root, "SELECT count(*) FROM trials"), str(trials))
    on("B", *COMMAND, "verify", "--store", root)
    return f"{times} compactions beside {trials} writers"


def watcher(root, rows=3):
    """B watches a file to which A appends, half a line at a time. A shell on A gets each row once."""
    folder, delays = f"{root}-results", []

    def append(text):
        on("A", "tee", "-a", f"{folder}/trajectory.csv", input=text)

    on("A", "mkdir", folder)
    append(HEADER)
    on("A", *COMMAND, "ingest", folder, "--store", root)
    command = ["on", "B", *COMMAND, "watch", folder, "--store", root, "--interval", "0.2", "--no-notify"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as watch:
        try:
            for step in range(1, rows + 1):
                append(row(step)[:7])
                time.sleep(0.3)
                append(row(step)[7:])
                began = time.monotonic()
                while (found := in_shell("A", root, "SELECT step FROM trials ORDER BY step").split()) != (
                    wanted := [str(i + 1) for i in range(step)]
                ):
                    same(found, wanted[:-1])
                    assert time.monotonic() < began + 90, "the row never came"
                    time.sleep(0.2)
                delays.append(time.monotonic() - began)
        finally:
            watch.terminate()
        said = watch.stderr.read()
    assert watch.returncode == 0, said
    same(in_shell("A", root, "SELECT count(*) FROM bad_lines"), "0")
    return f"{rows} rows, after {', '.join(f'{delay:.0f} s' for delay in delays)}; the first includes the start"


def cached_attributes(root):
    """What A writes after a quiet time reaches B's watcher soon, and is loaded even if that is stopped at once."""
    folder, seen = f"{root}-results", {}

    def write(name, text):
        a.do(f"path = Path('{folder}/runs/{name}'); path.parent.mkdir(parents=True, exist_ok=True)")
        a.do(f"with path.open('a') as file: file.write({text!r})")

    def wait_for(*runs):
        began = time.monotonic()
        for run in runs:
            seen.pop(run, None)
        while not seen.keys() >= set(runs):
            assert time.monotonic() < began + 120 and watch.poll() is None, f"only {seen} came"
            for run in re.findall(r"(\w+): 1 new row", log.read()):
                seen[run] = time.monotonic() - began
            time.sleep(0.05)

    command = ["on", "B", *COMMAND, "watch", folder, "--store", root, "--interval", str(INTERVAL_S), "--no-notify"]
    with hosts(f"{root}-unused") as (a, _), open("/run/watch.log", "w") as stderr, open("/run/watch.log") as log:
        a.do("from pathlib import Path")
        for name in ("appended", "replaced", "last"):
            write(f"{name}/trajectory.csv", HEADER + row(1))
        with subprocess.Popen(command, stderr=stderr) as watch:
            try:
                wait_for("appended", "replaced", "last")
                time.sleep(QUIET_S)
                write("appended/trajectory.csv", row(2))
                write("replaced/.new", HEADER + row(1) + row(2))
                a.do("path.rename(path.with_name('trajectory.csv'))")
                write("new/trajectory.csv", HEADER + row(1))
                wait_for("appended", "replaced", "new")
                write("last/trajectory.csv", row(2))
            finally:
                watch.terminate()
    delays = ", ".join(f"{run} {seen[run]:.1f} s" for run in ("appended", "replaced", "new"))
    assert max(seen[run] for run in ("appended", "replaced", "new")) < INTERVAL_S + SLACK_S, delays
    same((watch.returncode, in_shell("A", root, "SELECT count(*) FROM trials")), (0, "7"))
    return f"with an interval of {INTERVAL_S} s: {delays}"


def removal(root):
    """The store is removed and made anew, first by another host and then by that of the process which has it open."""
    attempt = "try:\n    {}\nexcept Exception as error:\n    answer = str(error)"
    append = "run.append(action={'x': 1}, reward=1.0, observation=[])"
    for host in "BA":
        with hosts(root) as (a, b):
            a.do(f"run = store.trajectory('a', 's'); {append}")
            b.do("run = store.trajectory('b', 's'); assert run.find({'x': 1}); store.close()")
            subprocess.run(["on", host, "rm", "-rf", root], capture_output=True)
            on(host, sys.executable, "-c", "import sys, trajstore; trajstore.Store(sys.argv[1])", root)
            for process in (a, b):
                for use in ("run.find({'x': 1})", append):
                    assert "was removed" in str(process.do(attempt.format(use))), (host, process is a, use)
    return "noticed by the next lookup and the next append"


def killed_writers(root, finished=900, killed=100, misses=200):
    """B's misses ask the server little just after A's writers were killed, yet find what a quiet writer appends."""
    past = f"""
import os, signal
run = store.trajectory('past', 's')
for number in range({finished + killed}):
    if number < {finished} or not os.fork():
        run.append(action={{'past': number}}, reward=1.0, observation=[])
        store.close() if number < {finished} else os.kill(os.getpid(), signal.SIGKILL)
    else:
        os.wait()
"""
    count = f"""
def calls():
    return int(open('/proc/net/rpc/nfs').read().partition('\\nrpc ')[2].split()[0])
answer = []
for x in range({misses}):
    before = calls()
    assert run.find({{'absent': x}}) is None
    answer.append(calls() - before)
"""

    def settle():
        """B sees the segments' sizes, watches them stay the same, and gets past a tick of the server's clock."""
        for pause_s in (0.1, 0.1, silence.QUIET_NS / 1e9, 0.1, 0.1, 0.1):
            b.do(f"run.find({{'absent': -1}}); time.sleep({pause_s})")

    with hosts(root) as (a, b):
        for host in (a, b):  # A heartbeat would be counted, and would make B check every segment.
            host.do("from trajstore.log import presence; presence.HEARTBEAT_S = 3600")
        a.do(past)
        b.do("run = store.trajectory('B', 's'); assert all(run.find_many({'past': i} for i in range(20)))")
        a.do("run = store.trajectory('A', 's')")
        worst, woken = 0, 0
        for x in range(3):
            settle()
            worst = max(worst, *b.do(count))
            a.do(f"run.append(action={{'x': {x}}}, reward={x}, observation=[])")
            b.do(f"before = calls(); hit = run.find({{'x': {x}}}); spent = calls() - before")
            same(b.ask("hit and hit.reward"), x)
            woken = max(woken, b.ask("spent"))
        same(
            b.ask(f"sum(map(bool, run.find_many({{'past': i}} for i in range({finished + killed}))))"),
            finished + killed,
        )
    assert worst <= 10, f"a miss took {worst} round trips"
    return f"a miss took at most {worst} round trips, and the first lookup after a quiet writer's append {woken}"


CHECKS = shell_one_slot, shell_many_slots, old_shell, lookups, removal, claims, projectors, compaction
CHECKS += watcher, cached_attributes, killed_writers


def main(names):
    checks, failed = {check.__name__: check for check in CHECKS}, False
    for name in names or checks:
        began = time.monotonic()
        try:
            result = checks[name](f"/mnt/S/{name}")
        except Exception:
            result, failed = f"FAILED\n{traceback.format_exc()}", True
        print(f"NFSv{os.environ['NFS']} {name} ({time.monotonic() - began:.0f} s): {result}")
    return failed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
