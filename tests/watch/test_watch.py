"""`trajstore watch` following what jobs do to their result folders."""

import os
import pty
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from cloudai_trees import Sweep, write_config
from helpers import COMMAND, HEADER, row, write
from watching import Watch, shell, until

from trajstore import Store
from trajstore.projection.lock import locked


@pytest.mark.slow
def test_a_job_script_that_arrives_last_gives_the_key_that_ingest_gives():
    for system in ("slurm", "single-sbatch"):
        Sweep("finished", system=system, scenario=system).add({"x": 1}, 0.5)
    shutil.copytree("finished", "results", ignore=shutil.ignore_patterns("*.sh"))
    keys = "SELECT string_agg(job_key || md5(config), ' ' ORDER BY run) FROM trials"
    with Store("once") as once, Watch("results") as watch, shell() as sql:
        once.ingest("finished")
        sql.sees("SELECT count(*) - count(job_key) FROM trials", 2)
        for script in Path("finished").rglob("*.sh"):
            shutil.copy2(script, "results" / script.relative_to("finished"))
        sql.sees(keys, once.sql(keys).fetchall()[0][0])
        watch.stop()


@pytest.mark.parametrize(("flag", "number"), [("--notify", signal.SIGINT), ("--no-notify", signal.SIGTERM)])
@pytest.mark.many_cases
def test_a_file_is_followed_through_its_life(flag, number):
    with Watch("results", flag) as watch, shell() as sql:
        watch.says("waiting for")
        path = write("results/new/deep/a/trajectory.csv", HEADER + row(1) + row(2)[:9])
        sql.sees_steps("a", [1])
        assert sql.ask("SELECT count(*) FROM bad_lines") == "0"
        write(path, row(2)[9:], "a")
        sql.sees_steps("a", [1, 2])

        before = path.stat()
        write(path, row(3), "a")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))  # As two appends within one tick of the clock.
        sql.sees_steps("a", [1, 2, 3])
        write(path.with_name(".trajectory.csv.Xy12"), path.read_text() + row(4)).rename(path)
        sql.sees_steps("a", [1, 2, 3, 4])
        write(path, HEADER + row(7) + "nonsense\n")
        sql.sees_steps("a", [1, 2, 3, 4, 7])

        shutil.rmtree("results")
        watch.says("waiting for", 2)
        write("results/b/trajectory.csv", HEADER + row(1))
        sql.sees_steps("b", [1])
        assert sql.ask("SELECT list(attempt ORDER BY step) FROM trials WHERE run = 'a'") == "[1, 1, 1, 1, 2]"
        assert watch.stop(number).endswith("stopped: 1 file in 2 folders: 6 new rows, 1 rejected line")
        assert watch.log.count("warning") == 3, watch.log


def test_rows_wait_for_their_sidecars_and_new_runs_are_configured():
    config = write_config("config", cmd_args={"tp": [1, 2]})
    # Of this one only the file is named, so its sidecars are outside every root.
    apart = Sweep(Path("apart").absolute(), system="single-sbatch", scenario="apart")
    with Watch("results", apart.trajectory, "--config", config) as watch, shell() as sql:
        sweep = Sweep("staged").add({"tp": 1}, 0.5, env={"seq": "8"})
        late = [sweep.folder / "metadata.csv", sweep.folder / "1" / "slurm-job.toml"]
        contents = [path.read_bytes() for path in late]
        for path in late:
            path.unlink()
        os.rename("staged", "results")
        sql.sees("SELECT list((gpus_per_node, space_size)) FROM runs", "[(8, 2.0)]")
        hits = f"SELECT count(*) FROM internal.reusable WHERE run = '{sweep.run}'"
        for path, content, column in zip(late, contents, ["env_params->>'seq'", "elapsed_s"], strict=True):
            assert sql.ask(hits) == "0"
            write("results" / path.relative_to("staged"), content)
            sql.sees(f"SELECT count(*) FROM trials WHERE try_cast({column} AS INT) > 0", 1)
        sql.sees(hits, 1)

        write_config("config/more", scenario="apart", cmd_args={"tp": [1, 2]})
        apart.add({"tp": 1}, 0.5, state=None)
        settled = f"SELECT list(settled) FROM trials WHERE run = '{apart.run}'"
        sql.sees(settled, "[false]")
        write(apart.root / "slurm-job.toml", 'state = "COMPLETED"\n')
        sql.sees(settled, "[true]")
        sql.sees("SELECT list(space_size) FROM runs", "[2.0, 2.0]")
        watch.stop()


@pytest.mark.slow
def test_two_watchers_share_a_store_inside_their_root_and_publish_api_writers():
    arguments = ["results", "--store", "results/store"]
    path = write("results/a/trajectory.csv", HEADER + row(1))
    with Watch(*arguments) as paused, shell("results/store") as sql:
        sql.sees("SELECT count(*) > 0 FROM internal.checks", "true")
        with locked(Path("results/store/projector.lock"), 90):  # So that it does not hold the lock while paused.
            paused.process.send_signal(signal.SIGSTOP)
            os.waitpid(paused.process.pid, os.WUNTRACED)
        with Watch(*arguments) as other:
            write(path, HEADER + row(2))  # The paused one misses this attempt, and must not renumber the next.
            sql.sees_steps("a", [1, 2])
            write(path, HEADER + row(3))
            sql.sees_steps("a", [1, 2, 3])
            paused.process.send_signal(signal.SIGCONT)
            write(path, row(4), "a")
            with Store("results/store") as store:
                store.trajectory("api").append(step=5, action={"x": 1}, reward=0.5, observation=[0.5])
                sql.sees_steps("api", [5])
            assert "1 file in 2 folders" in other.stop()
        write(path, row(5), "a")
        sql.sees_steps("a", [1, 2, 3, 4, 5])
        assert sql.ask("SELECT list(attempt ORDER BY step) FROM trials WHERE run = 'a'") == "[1, 2, 3, 3, 3]"
        paused.stop()


def test_notifications_alone_bring_rows_and_a_terminal_shows_the_status():
    path = write("results/a/trajectory.csv", HEADER + row(1))
    ours, theirs = pty.openpty()
    command = [*COMMAND, "watch", "results", "later", "--interval", "86400"]
    process = subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm", "COLUMNS": "200"})
    screen = bytearray()

    def shows(text):
        while select.select([ours], [], [], 0.1)[0]:
            screen.extend(os.read(ours, 4096))
        return text in screen

    try:
        until(lambda: shows(b"Watching 1 file in 2 folders: 1 new row,"), screen.decode)
        write(path, row(2), "a")
        # Touched again and again, because nothing tells when the listening has begun.
        until(lambda: path.touch() or shows(b"2 new rows, 0 rejected lines, last row at"), screen.decode)
        process.send_signal(signal.SIGINT)
        until(lambda: shows(b"stopped: 1 file") and shows(b"\x1b[?25h"), screen.decode)  # The cursor is back.
        assert process.wait(90) == 0
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)


def test_all_that_was_written_before_sigterm_is_loaded_and_named_by_its_run():
    result = '{"training_iteration": %d, "trial_id": "abcde_00000", "reward": 1, "config": {"x": 1}}\n'
    path = write("results/search/train_abcde_00000_0/result.json", result % 1)
    with Watch("results", "--no-notify", interval=86400) as watch:
        watch.says(" train_abcde_00000_0: 1 new row")
        write(path, result % 2, "a")
        for number in range(600):  # More than one turn takes.
            write(f"results/later/{number}x/trajectory.csv", HEADER + row(1))
        assert watch.stop().endswith("602 new rows, 0 rejected lines"), watch.log
    with shell() as sql:
        assert sql.ask("SELECT count(*) FROM trials") == "602"


def test_a_file_that_takes_for_ever_does_not_put_off_the_stop():
    write("results/a/trajectory.csv", HEADER + row(1))
    program = """if True:
        import os, signal, time
        from trajstore.cli import main, watch
        from trajstore.ingest.loader import Loader
        watch._STOP_WITHIN_S = 0.1
        Loader.load = lambda *_, **__: os.kill(os.getpid(), signal.SIGTERM) or time.sleep(1000)
        main()
    """
    done = subprocess.run([sys.executable, "-c", program, "watch", "results"], capture_output=True, timeout=120)
    assert (done.returncode, b"warning: stopped unfinished" in done.stderr) == (0, True), done.stderr
