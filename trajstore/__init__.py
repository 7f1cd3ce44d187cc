"""An event-sourced trajectory store: one append-only log, queried with SQL."""

from trajstore.errors import TrajstoreError
from trajstore.record.components import EnvParamsSample, TrialResult
from trajstore.record.entry import Entry
from trajstore.record.episode import Episode
from trajstore.record.team import Team
from trajstore.record.trajectory import Trajectory
from trajstore.store import Store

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
