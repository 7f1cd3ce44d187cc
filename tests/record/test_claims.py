"""Claims among real processes and threads, their failures, and the reuse of failed trials."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import column

from trajstore.errors import InvalidValueError
from trajstore.log.claim_files import ClaimFolder, Holder
from trajstore.log.disk import Disk
from trajstore.query.cache.policy import parse_duration
from trajstore.record import claims

JOB = {"x": 1}
# It says whether it got the job, and as its holder stores the reward that it reads from standard input.
WORKER = """
import sys, trajstore
from trajstore.record import claims
claims.HEARTBEAT_S, claims.SILENCE_S = 0.05, float(sys.argv[1])
run = trajstore.Store().trajectory("worker", "s")
with run.claim({"x": 1}) as hit:
    print("mine" if hit is None else hit.reward, flush=True)
    if hit is None:
        run.append(action={"x": 1}, reward=float(input()), observation=[])
"""
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def worker():
    started = []

    def start(silence_s=60):
        command = [sys.executable, "-c", WORKER, str(silence_s)]
        started.append(subprocess.Popen(command, stdin=-1, stdout=-1, stderr=-1, text=True))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(claims, "HEARTBEAT_S", 0.05)
    monkeypatch.setattr(claims, "SILENCE_S", 0.7)
    monkeypatch.setattr(claims, "_LONGEST_PAUSE_S", 0.05)


def left(store):
    return sorted(path.name for path in (store.path / "claims").glob("*"))


def crowd(run, count=6, succeeds=lambda turn: True, **options):
    """Threads that all want the job. Returns their rewards and the number of jobs that ran."""
    jobs, running = [], threading.Lock()

    def work(_):
        with run.claim(JOB, **options) as hit:
            if hit is not None:
                return hit.reward
            assert running.acquire(blocking=False), "two workers hold the claim"
            jobs.append(None)
            time.sleep(0.05)
            running.release()
            return run.append(action=JOB, reward=len(jobs), observation=[]).reward if succeeds(len(jobs)) else None

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, range(count))), len(jobs)


@pytest.mark.many_cases
def test_a_waiter_gets_the_result_of_a_holder_that_runs_longer_than_the_silence_limit(store, state, worker, impatient):
    holder = worker()
    assert holder.stdout.readline() == "mine\n"
    told, finish = [], threading.Timer(1.2, holder.communicate, ["7\n"])

    def finish_later(message):
        told.append(message)
        finish.start()

    with store.trajectory("here", "s").claim(JOB, _on_wait=finish_later) as hit:
        assert (hit.reward, hit.run) == (7, "worker")
    assert told == [f"waiting for process {holder.pid} on {os.uname().nodename}, which is running the same job"]
    finish.join()
    assert holder.wait() == 0
    assert left(store) == []


def test_one_of_many_waiters_takes_over_from_a_killed_holder(store, worker, monkeypatch):
    monkeypatch.setattr(claims, "SILENCE_S", float("inf"))
    holder = worker()
    assert holder.stdout.readline() == "mine\n"
    threading.Timer(0.2, holder.kill).start()
    assert crowd(store.trajectory("here", "s")) == ([1] * 6, 1)
    assert left(store) == []


def test_a_suspended_holder_loses_its_claim_but_not_its_result(store, worker, impatient):
    holder = worker()
    assert holder.stdout.readline() == "mine\n"
    holder.send_signal(signal.SIGSTOP)
    run = store.trajectory("here", "s")
    with run.claim(JOB) as hit:
        assert hit is None
        holder.send_signal(signal.SIGCONT)
        assert "taken over" in holder.communicate("7\n")[1]
        assert len(left(store)) == 1  # The old holder did not remove the new one's claim.
    assert run.find(JOB).reward == 7


def test_a_dead_holder_on_another_host_is_only_known_by_its_silence(store, worker, impatient):
    holder = worker()
    assert holder.stdout.readline() == "mine\n"
    holder.kill()
    holder.wait()
    (file,) = store.path.glob("claims/*/*")
    file.rename(file.with_name(file.name + "-elsewhere"))
    assert not ClaimFolder(file.parent, Disk()).holder().is_known_dead()
    assert crowd(store.trajectory("here", "s")) == ([1] * 6, 1)


def test_when_holders_leave_without_a_result_one_waiter_runs_next(store):
    rewards, jobs = crowd(store.trajectory("a", "s"), succeeds=lambda turn: turn == 3)
    assert (jobs, rewards.count(None), rewards.count(3)) == (3, 2, 4)


def test_exactly_the_samples_that_are_asked_for_are_measured(store):
    rewards, jobs = crowd(store.trajectory("a", "s"), min_samples=3)
    assert (jobs, sorted(rewards)) == (3, [1, 1, 1, 1, 2, 3])


def test_a_cached_function_runs_once_and_an_exception_passes_the_job_on(store):
    calls = []

    @store.cached("s", claim=True, ignore=["calls"])
    def square(x):
        calls.append(x)
        time.sleep(0.05)
        if len(calls) == 1:
            raise ValueError("bad node")
        return x * x

    with ThreadPoolExecutor(5) as pool:
        futures = [pool.submit(square, 3) for _ in range(5)]
    assert [future.result() for future in futures if not future.exception()] == [9] * 4
    assert calls == [3, 3]
    assert column(store, "SELECT count(*) FROM trials WHERE cached") == [3]


def test_a_hit_and_a_cache_that_is_off_make_no_claim(store):
    run = store.trajectory("a", "s")
    entry = run.append(action=JOB, reward=1, observation=[])
    with run.claim(JOB) as hit, store.trajectory("off", "s", cache=False).claim(JOB) as miss:
        assert (hit, miss) == (entry, None)
        assert run.append(action=JOB, reward=1, observation=[]).cached
    assert not (store.path / "claims").exists()


def test_other_scopes_and_env_params_are_other_jobs(store):
    run, other = store.trajectory("a", "s"), store.trajectory("b", "t")
    with run.claim(JOB), other.claim(JOB), run.claim(JOB, env_params={"seed": 1}):
        assert len(left(store)) == 3


def test_an_error_of_the_lookup_ends_the_wait_and_leaves_no_claim(store, worker):
    holder = worker()
    assert holder.stdout.readline() == "mine\n"
    before = left(store)
    for name in (f"{store.trajectory('a', 's')._key(JOB, None, {}).hex()} in s", "a free job"):
        with pytest.raises(TimeoutError), claims.claimed(store._engine, name, fails_the_second_time()):
            pytest.fail("the block ran")
        assert left(store) == before


def fails_the_second_time():
    calls = []

    def find():
        calls.append(None)
        if len(calls) == 2:
            raise TimeoutError

    return find


def test_a_thread_does_not_wait_for_itself(store):
    run = store.trajectory("a", "s")
    with run.claim(JOB):
        with pytest.warns(UserWarning, match="this very thread"), run.claim(JOB) as hit:
            assert hit is None
        assert len(left(store)) == 1


def test_workers_do_not_wait_for_each_other_for_ever(store, impatient):
    run, both_hold = store.trajectory("a", "s"), threading.Barrier(2)

    def work(x):
        with run.claim({"x": x}):
            both_hold.wait()
            with run.claim({"x": 1 - x}) as hit:
                return hit

    with pytest.warns(UserWarning, match="waiting for it"), ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, (0, 1))) == [None, None]


def test_a_child_does_not_wait_for_ever_for_its_parent(store, worker, impatient):
    with store.trajectory("a", "s").claim(JOB):
        output, errors = worker(silence_s=0.5).communicate("7\n", timeout=60)
    assert output == "mine\n"
    assert "its holder started this process" in errors


def test_a_parent_is_recognised_without_proc_as_on_macos(monkeypatch):
    def missing(pid):
        raise FileNotFoundError

    monkeypatch.setattr("trajstore.log.presence._status", missing)
    stranger = Holder.new()
    parent = stranger._replace(pid=str(os.getppid()))
    assert (parent.is_ancestor(), stranger.is_ancestor()) == (True, False)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_neither_waits_for_its_parents_claim_nor_releases_it(store):
    run = store.trajectory("a", "s")
    claim = run.claim(JOB)
    with claim:
        if (child := os.fork()) == 0:
            status = 1
            try:
                with warnings.catch_warnings(action="ignore"), run.claim(JOB):
                    claim.__exit__(None, None, None)
                status = 0
            finally:
                os._exit(status)
        assert os.waitpid(child, 0)[1] == 0
        assert len(left(store)) == 1


@pytest.mark.parametrize("operation", ["mkdir", "create", "rename", "remove"])
@pytest.mark.parametrize("number", [errno.EROFS, errno.ENOSPC, errno.EACCES])
def test_a_claims_folder_that_cannot_be_changed_costs_only_a_warning(store, monkeypatch, operation, number):
    run, real = store.trajectory("a", "s"), getattr(Disk, operation)

    def failing(self, path, *more):
        if "claims" in path.parts:
            raise OSError(number, os.strerror(number))
        return real(self, path, *more)

    monkeypatch.setattr(Disk, operation, failing)
    with pytest.warns(UserWarning, match=os.strerror(number)), run.claim(JOB) as hit:
        assert hit is None
        run.append(action=JOB, reward=1, observation=[])
    assert run.find(JOB).reward == 1


def test_a_deleted_folder_and_foreign_files_cost_only_a_warning(store):
    run = store.trajectory("a", "s")
    with pytest.warns(UserWarning, match="deleted"), run.claim(JOB):
        (folder,) = store.path.glob("claims/*")
        shutil.rmtree(store.path / "claims")
    folder.mkdir(parents=True)
    (folder / "notes.txt").touch()
    with pytest.warns(UserWarning, match="notes.txt"), run.claim(JOB) as hit:
        assert hit is None
    assert (folder / "notes.txt").exists()
    shutil.rmtree(folder.parent)
    folder.parent.touch()
    with pytest.warns(UserWarning, match="may run twice"), run.claim(JOB) as hit:
        assert hit is None


def test_a_team_member_can_take_over_a_claim_whatever_the_holders_umask(store):
    run = store.trajectory("a", "s")
    store.path.chmod(0o2775)
    earlier = os.umask(0o077)
    try:
        with run.claim(JOB):
            (folder,) = store.path.glob("claims/*")
            assert [path.stat().st_mode & 0o777 for path in (folder, folder.parent)] == [0o775, 0o775]
    finally:
        os.umask(earlier)


def test_the_claims_of_dead_workers_do_not_pile_up(store, worker):
    holder = worker()
    assert holder.stdout.readline() == "mine\n"
    holder.kill()
    holder.wait()
    old, recent = (ClaimFolder(store.path / "claims" / (letter * 32), Disk()) for letter in "ab")
    for folder in (old, recent):
        assert folder.take(Holder.new()._replace(host="elsewhere"))
    draft = Path(f"{old.path}.{'0' * 16}")
    draft.mkdir()
    for path in (old.path, draft):
        os.utime(path, (0, time.time() - 7200))
    with store.trajectory("a", "s").claim({"x": "another job"}):
        pass
    assert left(store) == [recent.path.name]


@pytest.mark.many_cases
def test_failures_are_reused_only_on_request_and_a_good_result_wins(store, state):
    run, reusing = store.trajectory("a", "s"), store.trajectory("b", "s", reuse_failures=True)
    run.append(action=JOB, status="failed", error="pre-empted", _event={"settled": False})
    assert reusing.find(JOB) is None
    failure = run.append(action=JOB, status="failed", error="out of memory")
    assert run.find(JOB) is None
    assert reusing.find_many([JOB, {"x": 2}]) == [failure, None]
    assert reusing.append(action=JOB, status="failed", error="out of memory").cached
    assert (reusing.find(JOB, min_samples=2), reusing.find(JOB, max_age=0)) == (None, None)
    with reusing.claim(JOB) as hit:
        assert hit == failure
    good = reusing.append(action=JOB, reward=None, observation=None)
    assert not good.cached
    assert [reusing.find(JOB, min_samples=count) for count in (1, 2, 3)] == [good, good, None]
    assert store.trajectory("c", "s", cache=False, reuse_failures=True).find(JOB) is None


def test_a_trial_can_have_another_scope_than_its_run(store, state):
    run = store.trajectory("a", "s")
    entry = run.append(action=JOB, reward=1, observation=[], _event={"scope": "t"})
    assert (run.find(JOB), store.trajectory("b", "t").find(JOB)) == (None, entry)


def test_durations():
    texts = ["90", "0.5", "45s", "30m", "1.5h", "7d", "2w"]
    assert list(map(parse_duration, texts)) == [90, 0.5, 45, 1800, 5400, 604800, 1209600]
    for text in ("", "-1", "nan", "1M", "1h30m", "h"):
        with pytest.raises(InvalidValueError, match="such as 12h"):
            parse_duration(text)
