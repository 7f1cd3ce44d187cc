"""--jobs, --shard and --ray give the views of a plain ingest, even if a worker is killed."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import pytest
from cloudai_trees import GENERATIONS, Sweep
from helpers import COMMAND, HEADER, cli, row, snapshot, write
from watching import until

from trajstore import Store
from trajstore.engine import Engine
from trajstore.errors import StorageError
from trajstore.ingest.workers import Task, cores, load_files

# Loaded by every Python process that has its folder on PYTHONPATH. For each file in the folder that KILLS names,
# one worker kills itself when it has stored the first file of its task.
SITECUSTOMIZE = """
import os, signal, sys

def die_midway(event, arguments):
    if event == "open" and str(arguments[0]).endswith(("trajectory.csv", "trajectory.jsonl")):
        frame = sys._getframe()
        while frame and not {"source", "loader"} <= {*frame.f_code.co_varnames}:
            frame = frame.f_back
        names = frame.f_locals if frame else {}
        if names and names["source"] != (names["rest"] if "rest" in names else names["task"].sources)[0]:
            for ticket in os.listdir(os.environ["KILLS"]):
                try:
                    os.unlink(os.path.join(os.environ["KILLS"], ticket))
                except FileNotFoundError:
                    continue
                names["loader"].flush()
                os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(die_midway)
"""
# Even without a dashboard or usage statistics, Ray's API server asks cloud metadata addresses where it is running.
RAY_CLUSTER = """
import sys, ray
from ray._private.node import Node
assert Node.start_api_server
Node.start_api_server = lambda *_, **__: None
cluster = ray.init(
    "local", num_cpus=1, num_gpus=0, resources={"TPU": 0}, object_store_memory=80 << 20,
    include_dashboard=False, _node_ip_address="127.0.0.1", _temp_dir=sys.argv[1],
)
print(cluster.address_info["gcs_address"], flush=True)
sys.stdin.read()
ray.shutdown()
"""
RAY_ON_LOOPBACK = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    for number in range(12):
        sweep = Sweep(folder, GENERATIONS[number % 4], case=f"case{number}")
        for step in range(3):
            sweep.add({"tp": step}, number + step / 4, env={"seq": str(step)})
    write(sweep.trajectory, "garbled\n", "a")
    return folder


@pytest.fixture(scope="module")
def plain(results, tmp_path_factory):
    with Store(tmp_path_factory.mktemp("plain")) as store:
        assert store.ingest(results).new_rows == 36
        return snapshot(store)


@pytest.fixture
def kill(tmp_path, monkeypatch):
    """A file that the first worker to get midway takes, and dies."""
    write("site/sitecustomize.py", SITECUSTOMIZE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    monkeypatch.setenv("KILLS", str(tmp_path / "kills"))
    return write(tmp_path / "kills/one", "")


@pytest.fixture
def ray_address(kill, monkeypatch):
    if find_spec("ray") is None:
        pytest.skip("Ray is not installed")
    for name, value in RAY_ON_LOOPBACK.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("HOME", os.getcwd())  # Ray writes a token there.
    with tempfile.TemporaryDirectory(prefix="ray") as folder:  # Its sockets need a short path.
        command = [sys.executable, "-c", RAY_CLUSTER, folder]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as head:
            try:
                address = head.stdout.readline().strip()
                assert address.startswith("127.0.0.1:")
                yield address
                head.communicate(timeout=60)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(head.pid, signal.SIGKILL)


@pytest.mark.slow
def test_local_jobs_survive_a_killed_worker(store, results, plain, kill):
    done = cli("ingest", results, "--jobs", 2)
    assert not kill.exists()
    assert done.stdout.startswith("12 files")
    assert "1 rejected line" in done.stdout
    assert snapshot(store) == plain


@pytest.mark.skipif(cores() < 2, reason="one core")
@pytest.mark.slow
def test_many_files_go_to_workers_unasked(store, results, kill):
    for number in range(200):
        write(f"many/sweep_2026-01-01_00-00-00/case{number}/0/trajectory.csv", HEADER + row(1) + row(number + 2))
    write("stale/sweep_2026-01-01_00-00-00/case7/0/trajectory.csv", HEADER + row(1) + row(5))
    paths = ["many", "stale", results]
    assert "1 rejected line" in cli("ingest", *paths).stdout
    assert not kill.exists()
    assert len(list(store.path.glob("log/*.seg"))) > 2
    with Store("alone") as alone:
        alone.ingest(*paths)
        assert snapshot(store) == snapshot(alone)


@pytest.mark.slow
def test_ctrl_c_ends_the_workers_at_once_and_quietly(store):
    for number in range(6):
        write(f"slow/{number}/trajectory.csv", HEADER + "".join(row(step, x=(step, 1)) for step in range(30_000)))
    command = [*COMMAND, "ingest", "slow", "--jobs", "2"]
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A job in a shell's background ignores it.
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True, preexec_fn=heed
    ) as ingest:
        until(lambda: len(list(store.path.glob("log/*.seg"))) >= 2)
        os.killpg(ingest.pid, signal.SIGINT)
        assert "Traceback" not in ingest.communicate(timeout=60)[1]
    assert ingest.returncode == 130
    assert len(list(store.path.glob("log/*.seg"))) <= 4


@pytest.mark.slow
def test_shards_at_once_create_the_store_and_a_killed_one_is_run_again(results, plain, kill):
    def start(index):
        return subprocess.Popen([*COMMAND, "ingest", results, "--shard", f"{index}/3"], stderr=subprocess.DEVNULL)

    statuses = [task.wait(120) for task in [start(index) for index in (1, 2, 3)]]
    assert sorted(statuses) == [-signal.SIGKILL, 0, 0]
    assert start((statuses.index(-signal.SIGKILL) + 1) % 3).wait(120) == 0
    with Store() as store:
        assert snapshot(store) == plain


@pytest.mark.slow
def test_a_ray_cluster_survives_a_killed_worker(store, results, plain, kill, ray_address):
    done = cli("ingest", results, "--ray", ray_address)
    assert not kill.exists()
    assert done.stdout.startswith("12 files")
    assert snapshot(store) == plain


def test_a_worker_that_does_not_see_the_store_creates_none():
    with closing(Engine(Path("store"))) as engine:
        task = Task(Path("elsewhere"), engine.layout.store_id(), [], 0, False)
    with pytest.raises(StorageError, match="does not see the store"):
        load_files(task)
    assert not task.store.exists()


@pytest.mark.parametrize(
    "options", ["--shard 4/3", "--shard 1/0", "--shard 1", "--jobs 0", "--jobs 2 --ray 127.0.0.1:1"]
)
def test_wrong_options_are_refused_before_a_store_is_made(results, options):
    assert options.split()[0] in cli("ingest", results, *options.split(), status=2).stderr
    assert not Path(".trajstore").exists()
