"""Every expected failure is a `TrajstoreError` whose message says what happened and what to do."""


class TrajstoreError(Exception):
    """The root of all errors that trajstore raises on purpose."""


class StorageError(TrajstoreError):
    """The store could not be read or written: a full disk, missing permissions, a vanished mount."""


class StoreRemovedError(StorageError):
    """The store that this process opened is no longer at its path."""


class NewerFormatError(TrajstoreError):
    """The store was written by a later trajstore. Nothing in it has been changed."""


class QueryError(TrajstoreError):
    """DuckDB refused a query."""


class NotFoundError(TrajstoreError, LookupError):
    """A name matches nothing in the store, or more than one thing."""


class InvalidValueError(TrajstoreError, ValueError):
    """A value is malformed or exceeds a limit."""


class InvalidTypeError(TrajstoreError, TypeError):
    """A value or a component has a type that cannot be stored."""


class InstallationError(TrajstoreError, ImportError):
    """trajstore cannot run on this platform, or with the packages that are installed."""


class OutOfMemoryError(TrajstoreError, MemoryError):
    """The process may not have the memory that the work needs."""


def needs_extra(what: str, package: str | None, extra: str) -> TrajstoreError:
    """The error for an optional package that is not installed."""
    return TrajstoreError(f"{what} needs {package}: run `pip install '.[{extra}]'` in trajstore's source folder")


def reason(error: BaseException) -> str:
    """The cause of an error in a few words, without errno or a repeated path."""
    return error.strerror if isinstance(error, OSError) and error.strerror else str(error)
