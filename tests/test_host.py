"""On a host that lacks something, trajstore works or says in one line what it needs."""

import os
import re
import resource
import subprocess
import sys

import pytest
from helpers import COMMAND, HEADER, cli, row, write

QUERY = "import trajstore; print(trajstore.Store().sql('SELECT count(*) FROM trials').fetchall())"


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=120, **options)


def limited(kibibytes):
    return lambda: resource.setrlimit(resource.RLIMIT_AS, (kibibytes * 1024, kibibytes * 1024))


def test_too_little_address_space_is_one_line_that_names_enough():
    write("trajectory.csv", HEADER + row(1))
    (message,) = cli("ingest", "trajectory.csv", status=1, preexec_fn=limited(300_000)).stderr.splitlines()
    enough = int(re.fullmatch(r"error: out of memory under `ulimit -v 300000`.*`ulimit -v (\d+)` or more", message)[1])
    cli("ingest", "trajectory.csv", preexec_fn=limited(enough))
    assert python("-c", QUERY, preexec_fn=limited(enough)).stdout == "[(1,)]\n"


@pytest.mark.slow
@pytest.mark.parametrize("kibibytes", [600_000, 750_000, 1_000_000])
def test_a_small_store_works_under_a_limit(kibibytes):
    write("trajectory.csv", HEADER + row(1))
    for command in (["ingest", "trajectory.csv"], ["report"], ["copy", "new"], ["merge", "new"], ["rebuild"]):
        cli(*command, preexec_fn=limited(kibibytes))
    assert cli("shell", "-csv", input="SELECT 6 * 7 FROM trials;", preexec_fn=limited(kibibytes)).stdout.endswith(
        "42\n"
    )
    assert python("-c", QUERY, preexec_fn=limited(kibibytes)).stdout == "[(1,)]\n"


def test_a_pyarrow_that_refuses_numpy_1_is_one_line_with_the_cure(tmp_path):
    """The two packages stand in for what pip installs beside numpy==1.26.4."""
    write("site/numpy-1.26.4.dist-info/METADATA", "Name: numpy\nVersion: 1.26.4\n")
    write("site/pyarrow/__init__.py", "raise ImportError('pyarrow requires NumPy 2.0 or newer, found 1.26.4')")
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), *sys.path])}
    write("trajectory.csv", HEADER + row(1))
    (message,) = cli("ingest", "trajectory.csv", status=1, env=env).stderr.splitlines()
    assert message.endswith("found 1.26.4); run `pip install 'pyarrow<26'`")
    assert python("-c", QUERY, env=env).stderr.endswith(message.removeprefix("error") + "\n")


def test_windows_is_named_as_unsupported(tmp_path):
    write("site/sitecustomize.py", "import sys; sys.platform = 'win32'")
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), *sys.path])}
    (message,) = python(*COMMAND[1:], "runs", env=env).stderr.splitlines()
    assert message.startswith("error: trajstore does not support Windows")
    assert python("-c", "from trajstore import Store", env=env).stderr.endswith(message.removeprefix("error") + "\n")
