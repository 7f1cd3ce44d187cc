"""A real watcher and a real DuckDB shell, each in a process of its own, and one look of the watcher's scanner."""

import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from helpers import COMMAND, DUCKDB, PLAIN

DEADLINE_S = 120


def until(condition, describe=lambda: ""):
    deadline = time.monotonic() + DEADLINE_S
    while not condition():
        assert time.monotonic() < deadline, describe()
        time.sleep(0.03)


def changed(scanner):
    """The files that one whole look of a scanner finds changed."""
    scanner.look(1)
    while scanner.is_due:
        scanner.check()
    return list(scanner.take_changed())


class Watch:
    """`trajstore watch`, started through `prefix`. Leaving the block kills it if it still runs."""

    def __init__(self, *arguments, interval=0.1, prefix=()):
        with tempfile.NamedTemporaryFile(prefix="watch-", dir=".", delete=False) as log:
            self._log = Path(log.name)
            command = [*prefix, *COMMAND, "watch", "--interval", interval, *arguments]
            self.process = subprocess.Popen(list(map(str, command)), stderr=log)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        assert "Traceback" not in self.log, self.log

    @property
    def log(self):
        return self._log.read_text()

    def says(self, text, times=1):
        until(lambda: self.log.count(text) >= times or self.process.poll() is not None, lambda: self.log)
        assert self.log.count(text) >= times, self.log

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        assert self.process.wait(DEADLINE_S) == 0, self.log
        return self.log.splitlines()[-1]


class Shell:
    """It cannot publish, so it sees only what the watcher did. Any error fails the test."""

    def __init__(self, process):
        self._process = process

    def ask(self, query):
        print(f"SELECT 'answer:' || coalesce(({query})::VARCHAR, '');", file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        assert line.startswith("answer:"), line
        return line.removeprefix("answer:").strip()

    def sees(self, query, expected):
        until(lambda: self.ask(query) == str(expected), lambda: f"{query}: {self.ask(query)}, not {expected}")

    def sees_steps(self, run, steps):
        self.sees(f"SELECT coalesce(list(step ORDER BY attempt, position), []) FROM trials WHERE run = '{run}'", steps)


@contextmanager
def shell(store=".trajstore"):
    catalog = Path(store, "store.duckdb")
    until(catalog.exists)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([DUCKDB, *PLAIN, "-bail", "-readonly", catalog], text=True, **pipes) as process:
        yield Shell(process)
