"""Content is whole or absent, on disk before anything names it, and carried by a merge."""

import errno
import hashlib
import io
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import pytest
from helpers import write
from simulated_disk import Killed, Machine, ProcessDisk

from trajstore import Store, TrajstoreError
from trajstore.events import ArtifactSaved
from trajstore.log import listings, merging
from trajstore.log.contents import Contents
from trajstore.log.disk import Disk
from trajstore.log.layout import Layout
from trajstore.log.position import Position
from trajstore.log.references import References
from trajstore.log.verify import verify_contents, verify_log


def contents_of(root, disk=None):
    return Contents(Layout(Path(root)), disk or Disk())


def attach(root, name, data):
    """What a save leaves in the log, without the cost of its queries."""
    with Store(root) as store:
        digest = contents_of(root).add_bytes(data)
        event = ArtifactSaved(time_ns=1, run_id="r", run="run", name=name, step=7, size=len(data), hash=digest)
        store._engine.writer.append([event])
    return Layout(Path(root)).files / digest


def problems(root):
    references = References()
    report = verify_log(Path(root, "log"), Position(), references)
    verify_contents(contents_of(root), references, report)
    return report.problems


def merge(target, *others, disk=None):
    Store(target)
    return merging.merge(Layout(Path(target)), [Layout(Path(other)) for other in others], disk or Disk())


def test_a_listing_is_what_sha256sum_prints():
    names = ["a b", "back\\slash", "line\nbreak", os.fsdecode(b"\xff")]
    entries = [listings.Entry(name, hashlib.sha256(write(name, b"x").read_bytes()).hexdigest()) for name in names]
    assert listings.decode(listings.encode(reversed(entries))) == entries
    if sys.platform == "linux":
        assert listings.encode(entries) == subprocess.run(["sha256sum", *names], capture_output=True).stdout


@pytest.mark.parametrize("fault", ["kill", "power cut", "full disk", "error"])
def test_a_fault_at_any_point_leaves_whole_content_or_none(tmp_path, fault):
    def add(contents):
        digest = hashlib.sha256(b"weights").hexdigest()
        assert contents.has(digest) or contents.add(io.BytesIO(b"weights"), digest)
        contents.add_all([b"code", b"listing"])
        contents.sync()

    def kept(contents):
        return {contents.read(digest) for digest in contents.hashes()}

    everything = {b"weights", b"code", b"listing"}
    for point in range(1000):
        root, operations = tmp_path / str(point), iter(range(1000))
        root.mkdir()
        machine = Machine(root, Random(point), lambda _, at=point, n=operations: fault if next(n) == at else None)
        contents = contents_of(root, ProcessDisk(machine))
        try:
            add(contents)
        except (Killed, OSError):
            assert kept(contents) <= everything
            if fault == "power cut":
                machine.reboot()
                assert kept(contents) <= everything
            machine.full, contents = False, contents_of(root, ProcessDisk(machine))
            add(contents)
        machine.sync_folder(root)  # The store's own folder is synced when it is created.
        machine.reboot()
        assert kept(contents) == everything
        if not machine.faults:
            break
    assert point > 8


def test_many_contents_are_all_synced_before_any_is_named_and_a_failed_sync_names_none():
    done = []

    class Watched(Disk):
        def sync_path(self, path):
            done.append("file" if path.is_file() else "folder")
            if done.count("file") == fails_at:
                raise OSError(errno.EIO, "I/O error")

        def link(self, *paths):
            done.append("name")
            super().link(*paths)

    contents, data, fails_at = contents_of(".", Watched()), [b"%d" % number for number in range(100)], 100
    with pytest.raises(OSError, match="I/O error"):
        contents.add_all(data)
    assert not any(path.is_file() for path in contents.folder.rglob("*"))
    done, fails_at = [], None
    assert list(map(contents.read, contents.add_all(data * 2))) == data * 2
    assert done == ["file"] * 100 + ["name"] * 100


def test_savers_of_the_same_content_do_not_disturb_each_other():
    contents, data = contents_of("."), os.urandom(1 << 20)
    with ThreadPoolExecutor(8) as pool:
        (digest,) = set(pool.map(contents.add_bytes, [data] * 8))
    assert [path.name for path in contents.folder.rglob("*") if path.is_file()] == [digest]
    assert contents.read(digest) == data


def test_a_stream_with_another_hash_is_not_kept():
    contents = contents_of(".")
    assert not contents.add(io.BytesIO(b"changed"), hashlib.sha256(b"hashed").hexdigest())
    assert not any(path.is_file() for path in contents.folder.rglob("*"))


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc")
def test_a_draft_is_removed_as_soon_as_its_writer_is_dead():
    code = """if True:
        import pathlib
        from trajstore.log import contents, disk, layout
        class Stalled(disk.Disk):
            def link(self, *paths):
                input("copying\\n")
        contents.Contents(layout.Layout(pathlib.Path(".")), Stalled()).add_bytes(b"weights")
    """
    contents = contents_of(".")
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as saver:
        assert saver.stdout.readline() == b"copying\n"
        contents.remove_leftovers()
        assert len(os.listdir("log/files/drafts")) == 1
        saver.send_signal(signal.SIGKILL)
    (draft,) = os.listdir("log/files/drafts")
    of_a_clone = write(f"log/files/drafts/{draft.removesuffix('.draft')}-clone.draft", b"")
    contents.remove_leftovers()
    assert (os.listdir("log/files/drafts"), contents.hashes()) == ([of_a_clone.name], [])


def test_verify_names_what_is_damaged_or_missing_and_a_merge_restores_it():
    paths = [attach("a", name, name.encode()) for name in ("flipped", "lost", "fine")]
    inner = contents_of("a").add_bytes(b"inner")
    attach("a", "folder/", listings.encode([listings.Entry("sub/inner.bin", inner)]))
    assert (merge("b", "a").files, problems("b")) == (5, [])
    paths[0].write_bytes(b"flopped")
    paths[1].unlink()
    contents_of("a").path(inner).write_bytes(b"")
    assert sorted(problem.split(" ", 1)[1] for problem in problems("a")) == [
        "is damaged: its content has another hash; it holds 'flipped' of the run 'run' at step 7",
        "is damaged: its content has another hash; it holds 'sub/inner.bin' in 'folder' of the run 'run' at step 7",
        "is missing; it holds 'lost' of the run 'run' at step 7",
    ]

    damaged = merge("c", "a")
    assert (damaged.events, damaged.files, len(damaged.damage)) == (4, 2, 3)
    assert all(any(name in place for place in damaged.damage) for name in ("'flipped'", "'lost'", "inner.bin"))
    assert merge("d", "a", "b").damage == []
    for store in "ac":
        assert (merge(store, "b"), problems(store)) == (merging.Merged(events=0, files=3), [])
    assert merge("a", "b", "a") == merging.Merged()


def test_a_merge_that_cannot_copy_content_adds_no_event():
    class Full(Disk):
        def write_some(self, fd, data):
            if data == b"weights":
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return super().write_some(fd, data)

    attach("a", "model", b"weights")
    with pytest.raises(TrajstoreError, match="No space left"):
        merge("b", "a", disk=Full())
    assert [path for path in Path("b/log").rglob("*") if path.is_file()] == []
    assert (merge("b", "a").events, problems("b")) == (1, [])
