"""Ray Tune's results: a folder for the experiment, and in it a folder for each trial."""

from trajstore.ingest.formats.ray_tune.results import has_result_json

__all__ = ["has_result_json"]
