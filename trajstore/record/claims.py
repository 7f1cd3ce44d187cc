"""Claims: while one worker runs a job, other workers that want the same job wait and reuse its result.

Results come only from the log, and a claim only decides who runs next. So if claiming fails, the worker warns and
continues without the claim. That may run a job twice but cannot give a wrong result.
"""

from __future__ import annotations

import contextlib
import os
import random
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from trajstore import identity
from trajstore.engine import Engine
from trajstore.errors import reason
from trajstore.log.claim_files import ClaimFolder, Holder

HEARTBEAT_S = 5.0
SILENCE_S = 60.0  # A holder that shows no heartbeat for this long loses its claim.
TURN_SILENCE_S = 5.0
TURN_WAIT_S = 20.0  # Less than the 30 seconds that Slurm leaves a job between SIGTERM and SIGKILL.
_FIRST_PAUSE_S = 0.005
_LONGEST_PAUSE_S = 1.0
_LONGEST_TURN_PAUSE_S = 0.1

_T = TypeVar("_T")
_jitter = random.SystemRandom()  # The user's seeded generator must not be disturbed.
_swept: set[Path] = set()


class _Worker:
    """The claims that one thread holds and waits for. A forked child inherits those of the thread that forked it."""

    def __init__(self) -> None:
        self.tokens: set[str] = set()
        self.awaited = ""


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.worker = _Worker()


_this_thread = _PerThread()


@contextlib.contextmanager
def claimed(
    engine: Engine, name: str, find: Callable[[], _T | None], on_wait: Callable[[str], None] | None = None
) -> Iterator[_T | None]:
    """Yield the first result of `find` that is not None, or yield None and hold the claim until the block ends.

    `name` is any text that identifies the job. Store the result before leaving the block. If this worker has to wait,
    `on_wait` is called once with a message that names the holder.
    """
    found = find()
    if found is None:
        with contextlib.closing(_Claim(engine, engine.layout.claims, name, "this job may run twice")) as claim:
            found = _wait(claim, find, on_wait)
            if found is None:
                yield None
                return
    yield found


def _wait(claim: _Claim, find: Callable[[], _T | None], on_wait: Callable[[str], None] | None) -> _T | None:
    lookup_s = 0.0
    while not claim.try_to_take(SILENCE_S):
        if on_wait is not None and claim.other is not None:
            on_wait(f"waiting for {claim.other.description}, which is running the same job")
            on_wait = None
        claim.pause(_LONGEST_PAUSE_S, at_least_s=min(4 * lookup_s, HEARTBEAT_S))  # Slow lookups are made less often.
        started = time.monotonic()
        if (found := find()) is not None:
            return found
        lookup_s = time.monotonic() - started
    return find()  # The last holder may have stored its result since the last look.


@contextlib.contextmanager
def turn_to_number(engine: Engine, run_id: str) -> Iterator[None]:
    """Let one process at a time choose a run's next step number.

    The caller has a result waiting to be stored, so after `TURN_WAIT_S` this warns and continues without the lock.
    """
    with contextlib.closing(_Claim(engine, engine.layout.turns, run_id, "a step number may repeat")) as claim:
        deadline = time.monotonic() + TURN_WAIT_S
        while not claim.try_to_take(TURN_SILENCE_S):
            if time.monotonic() > deadline:
                claim.warn("too many workers are waiting for it")
                break
            claim.pause(_LONGEST_TURN_PAUSE_S)
        yield


class _Claim:
    """One worker's attempt to hold one claim. `risk` is the consequence of a failure, for use in the warning."""

    def __init__(self, engine: Engine, parent: Path, name: str, risk: str) -> None:
        self._disk = engine.disk
        self._folder = ClaimFolder(parent / identity.digest(name).hex(), engine.disk)
        self._risk = risk
        self._me = Holder.new()
        self._worker = _this_thread.worker
        self._held = False
        self._closed = threading.Event()
        self._heartbeats = threading.Thread(target=self._beat, name="trajstore-claim", daemon=True)
        self.other: Holder | None = None
        self._pause_s = _FIRST_PAUSE_S
        # The time since the holder's last heartbeat, measured as the sum of this worker's own pauses. That needs no
        # other host's clock, and it excludes time in which this worker was suspended or the file server was
        # unreachable.
        self._silent_s = 0.0
        self._waited_s = 0.0

    def try_to_take(self, silence_s: float) -> bool:
        """Return True when the wait is over: this worker either holds the claim or has warned that it cannot get it."""
        try:
            over = self._try_to_take(silence_s)
        except (OSError, RuntimeError) as error:  # A RuntimeError says that no thread can be started.
            self.warn(reason(error))
            over = True
        self._worker.awaited = "" if over else self._folder.path.name
        return over

    def _try_to_take(self, silence_s: float) -> bool:
        other = self._folder.holder()
        if other != self.other:
            self.other, self._silent_s = other, 0.0
        if other is not None and other.token != self._me.token:
            if self._is_waiting_for_this_worker(other):
                raise OSError("its holder is this very thread, or is waiting for it")
            if not other.is_known_dead() and self._silent_s < silence_s:
                if self._waited_s > silence_s and other.is_ancestor():
                    raise OSError("its holder started this process, and may be waiting for it")
                return False
            self._folder.remove(other)
        # Over NFS, a rename that worked can be reported as failed. The next look then finds this worker's own token.
        if (other is None or other.token != self._me.token) and not self._folder.take(self._me):
            if self._silent_s > 2 * silence_s:
                raise OSError("it can be neither taken nor read")
            return False
        self._hold()
        return True

    def _is_waiting_for_this_worker(self, holder: Holder | None) -> bool:
        """Detect a deadlock by following which claim each holder waits for.

        Workers that nest their claims in different orders would otherwise wait forever.
        """
        visited = set()
        while holder is not None and self._worker.tokens and holder.token not in visited:
            if holder.token in self._worker.tokens:
                return True
            visited.add(holder.token)
            awaited = holder.awaited
            holder = ClaimFolder(self._folder.path.with_name(awaited), self._disk).holder() if awaited else None
        return False

    def _hold(self) -> None:
        self._held = True
        self._worker.tokens.add(self._me.token)
        self._heartbeats.start()
        if self._folder.path.parent not in _swept:
            _swept.add(self._folder.path.parent)
            with contextlib.suppress(OSError):
                self._folder.sweep_others()

    def pause(self, longest_s: float, at_least_s: float = 0.0) -> None:
        seconds = max(self._pause_s * _jitter.uniform(0.5, 1), at_least_s)
        time.sleep(seconds)
        self._pause_s = min(self._pause_s * 1.5, longest_s)
        self._silent_s += seconds
        self._waited_s += seconds

    def _own_file(self) -> Holder | None:
        holder = self._folder.holder()
        return holder if holder is not None and holder.token == self._me.token else None

    def _beat(self) -> None:
        while not self._closed.wait(HEARTBEAT_S):
            with contextlib.suppress(OSError):  # The next heartbeat may succeed. If the claim is lost, `close` warns.
                if (holder := self._own_file()) is not None:
                    self._folder.beat(holder, self._worker.awaited)

    def close(self) -> None:
        self._worker.awaited = ""
        if not self._held or self._me.pid != str(os.getpid()):  # A forked child leaves its parent's claim alone.
            return
        self._worker.tokens.discard(self._me.token)
        self._closed.set()
        if self._heartbeats.is_alive():
            self._heartbeats.join()
        try:
            if (holder := self._own_file()) is None:
                raise OSError("it was deleted or taken over while this worker held it")
            self._folder.remove(holder)
        except OSError as error:
            self.warn(reason(error))

    def warn(self, why: str) -> None:
        warnings.warn(f"the claim {self._folder.path} failed, so {self._risk}: {why}", stacklevel=2)
