"""Several real users on one store. Becoming them needs root."""

import os
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become other users")

TEAM, ANN, BOB, GUEST = 61000, 61001, 61002, 61003

# Python may be installed where only root can read it, so a rehearsal loads every module before the user changes.
AS_USER = """
import os, sys, tempfile
from trajstore import Store
from trajstore.log import packs

def record(path):
    with Store(path) as store:
        store.trajectory("shared", scope="s").append(action={"user": os.getuid()}, reward=1.0, observation=[])

def publish(path):
    with Store(path) as store:
        store._engine.projection.publish()

def compact(path):
    with Store(path) as store:
        packs.compact(store._engine.layout, store._engine.disk)

def query(path):
    with Store(path) as store:
        users = [user for (user,) in store.sql("SELECT action.user::INT FROM trials ORDER BY 1").fetchall()]
        assert all(store.trajectory("shared").find({"user": user}) for user in users)
        return users

with tempfile.TemporaryDirectory() as rehearsal:
    for verb in (record, query, compact):
        verb(rehearsal)

path, user, group, umask, *verbs = sys.argv[1:]
os.setgroups([int(group)])
os.setgid(int(user))
os.setuid(int(user))
os.umask(int(umask))
for verb in verbs:
    print(*globals()[verb](path) or [])
"""


@pytest.fixture
def root():
    with tempfile.TemporaryDirectory() as folder:  # Other users cannot enter pytest's own folders.
        os.chown(folder, 0, TEAM)
        os.chmod(folder, 0o2775)
        yield Path(folder, "store")


def as_user(root, user, *verbs, group=TEAM, umask=0o002):
    command = [sys.executable, "-c", AS_USER, *map(str, (root, user, group, umask, *verbs))]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=root.parent)
    assert done.returncode == 0, done.stderr
    return list(map(int, done.stdout.split()))


def state(root):
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in [root, *root.rglob("*")]}


@pytest.mark.slow
def test_a_team_writes_one_store_and_a_guest_reads_it(root):
    as_user(root, ANN, "record", "publish")
    for path in state(root):
        status = path.stat()
        assert (status.st_gid, stat.S_IMODE(status.st_mode)) == (TEAM, 0o2775 if path.is_dir() else 0o664), path

    (root / "projector.lock").chmod(0o644)  # As if Ann had once forgotten her umask.
    (root / "tables/catalog.stamp").unlink()
    as_user(root, BOB, "record", "compact", "publish", "record")
    assert {(root / name).stat().st_uid for name in ("store.duckdb", "tables/shell/current")} == {BOB}
    assert {path.stat().st_uid for path in root.glob("log/*")} == {BOB}

    before = state(root)
    assert as_user(root, GUEST, "query", group=GUEST) == [ANN, BOB, BOB]
    assert state(root) == before
