"""Reading episodes back as arrays: SQL selects the episodes, and the log provides their exact values."""

from importlib.util import find_spec

from trajstore.errors import TrajstoreError

if find_spec("numpy") is None:
    raise TrajstoreError("reading episodes back needs NumPy: pip install numpy")
