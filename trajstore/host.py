"""What trajstore needs of its process: a PyArrow that can be imported, and enough address space.

DuckDB, Arrow, OpenBLAS and malloc reserve gigabytes that they never use, mostly for their threads. Under `ulimit -v`
they then abort the process, so they are told to do with less, and are not loaded if even that does not fit.
"""

from __future__ import annotations

import contextlib
import os
import resource
import sys
from importlib.util import find_spec

from trajstore.errors import InstallationError, OutOfMemoryError, TrajstoreError

_MIB = 1 << 20
_AMPLE_BYTES, _AMPLE_BYTES_PER_CORE = 4096 * _MIB, 512 * _MIB
# The address space that each takes when it is loaded, and that the work on a small store then takes.
_LIBRARY_BYTES = {"duckdb": 90 * _MIB, "numpy": 85 * _MIB, "pyarrow": 95 * _MIB, "pyarrow.compute": 50 * _MIB}
_WORK_BYTES = 120 * _MIB
_BYTES_PER_THREAD = 1024 * _MIB
_BLAS_BYTES = 40 * _MIB  # For each core.
_M_ARENA_MAX = -8
# How DuckDB, Python's threads, the loader of libraries and the C library say that an allocation failed.
_FAILED_ALLOCATION = (
    *("out of memory", "bad_alloc", "failed to allocate", "cannot allocate memory"),
    *("can't start new thread", "failed to map segment", "cannot map zero-fill pages"),
)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def tight_limit() -> int | None:
    """The limit of `ulimit -v` in bytes, if the libraries' defaults could exceed it."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return limit if 0 <= limit < _AMPLE_BYTES + _AMPLE_BYTES_PER_CORE * (os.cpu_count() or 1) else None


def _threads_within(limit: int) -> int:
    return max(1, min(limit // _BYTES_PER_THREAD, os.cpu_count() or 1))


def economise() -> None:
    """Under a tight limit, keep the libraries from reserving what they do not use. Call it before they are loaded."""
    if (limit := tight_limit()) is None:
        return
    import ctypes

    threads = _threads_within(limit)
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # This one slows the user's own NumPy too, so it is set only if its threads could take half of the room.
    if "OMP_NUM_THREADS" not in os.environ and limit < _BYTES_PER_THREAD + 2 * _BLAS_BYTES * (os.cpu_count() or 1):
        os.environ.setdefault("OPENBLAS_NUM_THREADS", str(threads))
    if "MALLOC_ARENA_MAX" not in os.environ:
        os.environ["MALLOC_ARENA_MAX"] = str(threads)  # For the DuckDB shell. This process has read its own already.
        with contextlib.suppress(AttributeError):  # Only glibc has the call. It takes 64 MiB for each arena.
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, threads)


def duckdb_settings(wanted: dict[str, str | int]) -> dict[str, str | int]:
    """The wanted settings, less what a tight limit has no room for. DuckDB itself sees only the machine's memory."""
    if (limit := tight_limit()) is None:
        return wanted
    threads = _threads_within(limit)
    room = max((limit - _in_use() - _bytes_to_load()) // 2, _WORK_BYTES)
    return wanted | {
        "threads": min(threads, int(wanted.get("threads", threads))),
        "async_threads": 0,
        "memory_limit": wanted["memory_limit"] if "memory_limit" in wanted and room > 2048 * _MIB else f"{room}B",
    }


def _bytes_to_load() -> int:
    absent = (name for name in _LIBRARY_BYTES if name not in sys.modules and find_spec(name.partition(".")[0]))
    return sum(map(_LIBRARY_BYTES.__getitem__, absent))


def _in_use() -> int:
    with contextlib.suppress(OSError), open("/proc/self/statm", "rb") as file:
        return int(file.read().split()[0]) * resource.getpagesize()
    return 0


def check_libraries() -> None:
    """Raise if DuckDB and PyArrow could not be loaded and used. Usually this loads neither."""
    from importlib import metadata

    if (limit := tight_limit()) is not None:
        economise()
        if (needed := _in_use() + _bytes_to_load() + _WORK_BYTES) > limit:
            raise out_of_memory(needed)
    with contextlib.suppress(metadata.PackageNotFoundError):
        if "pyarrow" not in sys.modules and metadata.version("numpy").startswith("1."):
            try:
                import pyarrow  # noqa: F401
            except ImportError as error:
                raise _unusable_pyarrow(error) from None


def _unusable_pyarrow(error: ImportError) -> InstallationError:
    cause = str(error).strip().partition("\n")[0]
    cure = "pip install 'pyarrow<26'" if "numpy" in cause.lower() else "pip install --force-reinstall pyarrow"
    return InstallationError(f"pyarrow cannot be imported ({cause}); run `{cure}`")


def is_over_limit(error: BaseException) -> bool:
    """Whether a library's error comes from `ulimit -v`."""
    return tight_limit() is not None and any(words in str(error).lower() for words in _FAILED_ALLOCATION)


def explained(error: Exception) -> TrajstoreError | None:
    """What to tell the user instead of an error that comes from too little memory or from a broken PyArrow."""
    if isinstance(error, InstallationError | OutOfMemoryError):
        return error
    if isinstance(error, MemoryError) or is_over_limit(error):
        return out_of_memory()
    if isinstance(error, ImportError) and "pyarrow" in f"{error.name} {error}" and "pyarrow" not in sys.modules:
        return _unusable_pyarrow(error)
    return None


def out_of_memory(needed: int | None = None) -> OutOfMemoryError:
    """Without the `needed` bytes, twice the limit is taken to be needed."""
    if (limit := tight_limit()) is None:
        return OutOfMemoryError("out of memory. What was stored is intact; run the command again with more")
    suggested = ((needed or 2 * limit) // (100 * _MIB) + 2) * 100 * 1024  # In KiB, rounded up, with some to spare.
    return OutOfMemoryError(
        f"out of memory under `ulimit -v {limit // 1024}`. What was stored is intact; "
        f"run it again under `ulimit -v {suggested}` or more"
    )
