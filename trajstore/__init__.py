"""An event-sourced trajectory store: one append-only log, queried with SQL."""

from trajstore.errors import TrajstoreError
from trajstore.store import Store

__version__ = "0.1.0"
__all__ = ["Store", "TrajstoreError", "__version__"]
