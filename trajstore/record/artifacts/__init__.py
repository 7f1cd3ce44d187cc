"""Files and folders that are saved with a run, such as checkpoints."""

from trajstore.record.artifacts.fetching import fetch
from trajstore.record.artifacts.saving import save

__all__ = ["fetch", "save"]
