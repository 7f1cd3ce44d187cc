"""A machine whose disk fails on demand and, at a power cut, forgets whatever was not synced.

The files are real, so readers and DuckDB need no seam. Beside them the machine keeps what a power cut would leave:
each file's synced bytes, and each folder's synced entries. Unsynced entries survive or not one by one, in any order.
"""

import errno
import os
import shutil
from dataclasses import dataclass

from trajstore.log.disk import Disk


class Killed(BaseException):
    """The simulated process is gone. Its clean-up handlers still run, but can change nothing."""


@dataclass
class Inode:
    folder: bool = False
    synced: bytes = b""
    link: str = ""


class Machine:
    """`before` is called ahead of each operation. It may run other processes, and returns a fault or None."""

    def __init__(self, root, random, before):
        self.root, self.random, self.before = root, random, before
        self.live, self.durable, self.unsynced = {}, {}, []
        self.processes = []
        self.full = self.off = False
        self.faults = 0

    def change(self, folder, entries):
        _apply(self.live, entries)
        self.unsynced.append((folder, entries))

    def inode(self, path):
        if path not in self.live:  # DuckDB creates its drafts itself.
            self.change(path.parent, {path: Inode()})
        return self.live[path]

    def sync_folder(self, path):
        for folder, entries in self.unsynced:
            if folder == path:
                _apply(self.durable, entries)
        self.unsynced = [change for change in self.unsynced if change[0] != path]

    def move_folder(self, source, target):
        """Its entries move with it, whether they are synced or not."""

        def moved(path):
            return target / path.name if path.parent == source else path

        self.live, self.durable = ({moved(p): node for p, node in tree.items()} for tree in (self.live, self.durable))
        self.unsynced = [
            (target if folder == source else folder, {moved(path): node for path, node in entries.items()})
            for folder, entries in self.unsynced
        ]

    def cut_power(self):
        self.off = True
        for process in self.processes:
            process.die()
        self.processes.clear()

    def reboot(self):
        self.cut_power()
        luck = self.random.choice([0, 0.5, 0.5, 1])
        for _, entries in self.unsynced:
            if self.random.random() < luck:
                _apply(self.durable, entries)
        written = {id(node): path.read_bytes() for path, node in self.live.items() if not node.link and path.is_file()}
        shutil.rmtree(self.root)
        self.root.mkdir()
        self.live = {}
        for path, node in sorted(self.durable.items()):
            if path.parent.is_dir():
                if node.folder:
                    path.mkdir()
                    self.live[path] = node
                elif node.link:
                    path.symlink_to(node.link)
                    self.live[path] = node
                else:
                    self.live[path] = Inode(synced=self._surviving(node.synced, written.get(id(node), node.synced)))
                    path.write_bytes(self.live[path].synced)
        self.durable, self.unsynced, self.off = dict(self.live), [], False

    def _surviving(self, synced, written):
        tail = written[len(synced) :]
        cut = self.random.choice([0, len(tail), self.random.randint(0, len(tail))])
        return synced + tail[:cut] + bytes(self.random.choice([0, len(tail) - cut]))


def _apply(tree, entries):
    for path, node in entries.items():
        if node is None:
            tree.pop(path, None)
        else:
            tree[path] = node


class ProcessDisk(Disk):
    """One process's way to the machine's disk."""

    def __init__(self, machine):
        self.machine = machine
        self.dead = False
        self.open = {}
        machine.processes.append(self)

    def die(self):
        self.dead = True
        while self.open:
            os.close(self.open.popitem()[0])

    def _enter(self, operation, in_part=None):
        machine = self.machine
        fault = None if self.dead else machine.before(operation)
        if self.dead:
            raise Killed
        if fault is None and not (machine.full and operation in ("create", "write", "copy", "mkdir")):
            return
        machine.faults += 1
        if in_part:
            in_part()
        if fault == "kill":
            self.die()
        elif fault == "power cut":
            machine.cut_power()
        else:
            machine.full |= fault == "full disk"
            code = errno.ENOSPC if machine.full else errno.EIO
            raise OSError(code, os.strerror(code))
        raise Killed

    def _part_of(self, data):
        return data[: self.machine.random.randint(0, len(data))]

    def create(self, path):
        self._enter("create")
        fd = super().create(path)
        self.open[fd] = path
        self.machine.inode(path)
        return fd

    def write_some(self, fd, data):
        self._enter("write", lambda: os.write(fd, self._part_of(data)))
        return os.write(fd, self._part_of(data) if self.machine.random.random() < 0.2 else data)

    def sync(self, fd):
        self._enter("sync")
        if node := self.machine.live.get(self.open[fd]):  # Else it was compacted between its last write and now.
            node.synced = self.open[fd].read_bytes()

    def close(self, fd):
        if self.open.pop(fd, None):
            os.close(fd)

    def sync_path(self, path):
        if self.machine.root not in (path, *path.parents):
            return
        self._enter("sync")
        if path.is_dir():
            self.machine.sync_folder(path)
        else:
            content = path.read_bytes()
            self.machine.inode(path).synced = content

    def copy(self, source, target):
        self._enter("copy", lambda: target.write_bytes(self._part_of(source.read_bytes())))
        super().copy(source, target)

    def rename(self, source, target):
        self._enter("rename")
        super().rename(source, target)
        if self.machine.inode(source).folder:
            self.machine.move_folder(source, target)
        self.machine.change(target.parent, {source: None, target: self.machine.inode(source)})

    def link(self, source, target):
        self._enter("rename")
        super().link(source, target)
        self.machine.change(target.parent, {target: self.machine.inode(source)})

    def symlink(self, content, path):
        self._enter("create")
        super().symlink(content, path)
        self.machine.change(path.parent, {path: Inode(link=str(content))})

    def rmdir(self, path):
        self._enter("remove")
        super().rmdir(path)
        self.machine.change(path.parent, {path: None})

    def remove(self, path):
        self._enter("remove")
        super().remove(path)
        self.machine.change(path.parent, {path: None})

    def mkdir(self, path):
        self._enter("mkdir")
        super().mkdir(path)
        if path not in self.machine.live:
            self.machine.change(path.parent, {path: Inode(folder=True)})
