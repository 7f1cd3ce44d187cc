"""The watcher on a machine that fails it. Mounts and limits are real, in namespaces private to the watcher."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import HEADER, row, write
from watching import Watch, shell

PRIVATE = ["unshare", "--user", "--map-root-user", "--mount"]
# Root may read anything, unless it gives that up.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []


def need(*command):
    if command and (not shutil.which(command[0]) or subprocess.run([*command, "true"]).returncode):
        pytest.skip(f"{command[0]} is not available here")


def after(script):
    prefix = [*PRIVATE, "sh", "-c", f'{script} && exec "$@"', "sh"]
    need(*prefix)
    return prefix


def inside(watch, script):
    command = ["nsenter", f"--target={watch.process.pid}", "--user", "--mount", "--preserve-credentials", "--wd"]
    subprocess.run([*command, "sh", "-c", script], check=True)


@pytest.mark.slow
def test_what_cannot_be_read_is_named_once_and_loaded_when_it_can():
    need(*UNPRIVILEGED)
    file, hidden, fine = (write(f"results/{name}/trajectory.csv", HEADER + row(1)) for name in "abc")
    file.chmod(0)
    hidden.parent.chmod(0)
    with Watch("results", prefix=UNPRIVILEGED) as watch, shell() as sql:
        watch.says("trajectory.csv: Permission denied")
        write(os.fsdecode(b"results/caf\xe9.txt"), "")
        write(fine, row(2), "a")
        sql.sees_steps("c", [1, 2])
        file.chmod(0o644)
        hidden.parent.chmod(0o755)
        sql.sees("SELECT count(*) FROM trials", 4)
        assert "unreadable" not in watch.stop()
        assert watch.log.count("warning") == watch.log.count("Permission denied") == 2, watch.log


@pytest.mark.slow
def test_the_inotify_limit_and_a_mount_that_goes_away_cost_no_row():
    path = write("server/a/trajectory.csv", HEADER + row(1))
    os.makedirs("results/mount")
    prefix = after("echo 1 > /proc/sys/user/max_inotify_watches && mount --bind server results/mount")
    with Watch("results", prefix=prefix) as watch, shell() as sql:
        watch.says("notifications are off (OS file watch limit reached)")
        sql.sees_steps("a", [1])
        inside(watch, "umount --lazy results/mount")
        write(path, row(2), "a")
        write("results/b/trajectory.csv", HEADER + row(1))
        sql.sees_steps("b", [1])
        inside(watch, "mount --bind server results/mount")
        sql.sees_steps("a", [1, 2])
        watch.stop()
        assert watch.log.count("notifications are off") == 1


@pytest.mark.slow
def test_a_full_disk_is_named_once_and_outlasted():
    path = write("results/a/trajectory.csv", HEADER + row(1))
    os.mkdir("disk")
    with Watch("results", "--store", "disk/store", prefix=after("mount -t tmpfs -o size=48m none disk")) as watch:
        watch.says("a: 1 new row")
        inside(watch, "until test -e disk/store/store.duckdb; do sleep 0.1; done; cat /dev/zero > disk/filler; true")
        write(path, "".join(map(row, range(2, 2001))), "a")
        watch.says("warning")
        inside(watch, "rm disk/filler")
        watch.says("the store can be written again")
        inside(watch, "cp -r disk/store saved")
        watch.stop()
        assert watch.log.count("warning") == 1, watch.log
    Path("saved").rename("disk/store")  # Where its views expect it.
    with shell("disk/store") as sql:
        assert sql.ask("SELECT (count(*), count(DISTINCT step)) FROM trials") == "(2000, 2000)"
