"""An event-sourced trajectory store: one append-only log, queried with SQL."""

import importlib
import sys
from typing import TYPE_CHECKING

from trajstore.errors import InstallationError, TrajstoreError

if sys.platform == "win32":
    _UNSUPPORTED = "trajstore does not support Windows; run it on Linux or macOS, or in WSL"
    # The command imports this package before it can catch anything.
    if sys.argv[0].removesuffix(".exe").endswith("trajstore") or sys.orig_argv[1:3] == ["-m", "trajstore"]:
        sys.exit(f"error: {_UNSUPPORTED}")
    raise InstallationError(_UNSUPPORTED)
else:
    importlib.import_module("trajstore.host").economise()

if TYPE_CHECKING:
    from trajstore.record.components import EnvParamsSample, TrialResult
    from trajstore.record.entry import Entry
    from trajstore.record.episode import Episode
    from trajstore.record.team import Team
    from trajstore.record.trajectory import Trajectory
    from trajstore.store import Store
else:
    # Loaded on first use, since commands and helper processes import this package and need few of them.
    _MODULES = {
        "Entry": "record.entry",
        "EnvParamsSample": "record.components",
        "Episode": "record.episode",
        "Store": "store",
        "Team": "record.team",
        "Trajectory": "record.trajectory",
        "TrialResult": "record.components",
    }

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'trajstore' has no attribute {name!r}")
        return getattr(importlib.import_module(f"trajstore.{_MODULES[name]}"), name)

    def __dir__():
        return __all__


__version__ = "0.1.0"
__all__ = [
    "Entry",
    "EnvParamsSample",
    "Episode",
    "Store",
    "Team",
    "Trajectory",
    "TrajstoreError",
    "TrialResult",
    "__version__",
]
