"""CloudAI sweeps through the store: `python -m trajstore.integrations.cloudai run ...`, or the class on its own."""

from trajstore.integrations.cloudai.trajectory import Trajectory

__all__ = ["Trajectory"]
