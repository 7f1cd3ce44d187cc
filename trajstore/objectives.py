"""What a run optimises, and which way a metric is better if nobody has said so."""

from __future__ import annotations

import re
from collections.abc import Mapping

import msgspec

from trajstore.errors import InvalidValueError

DIRECTIONS = ("maximize", "minimize")

# The macro internal.assumed_direction has the same patterns, and a test holds the two equal.
_INVERTED = re.compile(" (neg|negative|inverse|inv) ")
_RATE = re.compile(" per (sec|secs|seconds|ms|us|ns|cost|time) ")  # Tokens per second are no time.
_LOWER = (
    "loss|losses|error|errors|err|latency|latencies|lat|time|runtime|walltime|duration|elapsed|delay|cost|regret|"
    "seconds|secs|sec|ms|us|ns|mse|rmse|rmsle|msle|mae|mape|smape|nll|logloss|perplexity|ppl|bpb|bpc|wer|cer|fid|"
    "ttft|tpot|itl|cross entropy|crossentropy|xent|bce"
)
_HIGHER = (
    "reward|rew|return|score|accuracy|acc|precision|recall|auc|f1|throughput|bandwidth|bw|fps|speedup|success|"
    "timesteps|reduction|improvement|saved|savings|explained"
)
_LAST_KNOWN_WORD = re.compile(f".* ({_LOWER}|{_HIGHER}) ")


class Objective(msgspec.Struct, frozen=True):
    """A metric's name, and "maximize" or "minimize". It is `assumed` if the direction was guessed from the name."""

    name: str
    direction: str
    assumed: bool = False


def assumed_direction(name: str) -> str:
    """A loss, an error, a latency, a time or a cost is minimised, and anything else is maximised.

    The last word that means either decides, so that score_time is a time and latency_score is a score.
    """
    spaced = re.sub("([a-z])([A-Z])", r"\1 \2", re.sub(r"/(sec|ms)\b", " ", name, flags=re.ASCII))
    words = _RATE.sub(" ", f" {re.sub('[^a-z0-9]+', ' ', spaced.lower())} ")
    last = _LAST_KNOWN_WORD.match(words)
    return "minimize" if last and last[1] in _LOWER.split("|") and not _INVERTED.search(words) else "maximize"


def objective(name: str, direction: str | None) -> Objective:
    """The objective with this direction, or without one with the assumed direction."""
    return Objective(name, direction or assumed_direction(name), assumed=direction is None)


def declared_objectives(directions: Mapping[str, str], direction: str | None) -> tuple[str, str]:
    """The JSON of the objectives that a user gave, as directions by name, and the direction of the reward."""
    pairs = list(directions.items()) if isinstance(directions, Mapping) else []
    if not pairs or not all(isinstance(name, str) and goal in DIRECTIONS for name, goal in pairs):
        raise InvalidValueError(f"objectives must map each metric's name to maximize or minimize, got {directions!r}")
    name, goal = pairs[0]
    if direction not in (None, goal):
        raise InvalidValueError(
            f"the first objective is the reward, but {name!r} is to {goal} and the direction is {direction}; "
            "if the reward is something else, list it first, as 'reward'"
        )
    return msgspec.json.encode([Objective(*pair) for pair in pairs]).decode(), goal
