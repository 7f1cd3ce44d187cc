"""The rules for when stored samples count as a hit. A noisy workload may need several, recent ones, or no cache."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable
from typing import NamedTuple

from trajstore.errors import InvalidValueError
from trajstore.query.cache.follower import Follower
from trajstore.query.cache.stored_trials import Key, Trial, failures
from trajstore.values import seconds

_DURATION = re.compile(r"(\d+\.?\d*|\.\d+) ?([smhdw]?)", re.ASCII)
_CLOCK_SKEW_S = 60  # How far the clock of the host that measured a sample may be ahead of this one's.
_UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def parse_duration(text: str) -> float:
    """The seconds in a text such as `90`, `30m`, `12h` or `7d`."""
    match = _DURATION.fullmatch(text.strip())
    if match is None:
        raise InvalidValueError(f"expected seconds, or a number with s, m, h, d or w, such as 12h; got {text!r}")
    return float(match[1]) * _UNIT_SECONDS[match[2]]


class CachePolicy(NamedTuple):
    enabled: bool = True
    min_samples: int = 1
    max_age_s: float | None = None
    reuse_failures: bool = False

    @classmethod
    def of(cls, enabled: bool, min_samples: int, max_age: object, reuse_failures: bool = False) -> CachePolicy:
        """`TRAJSTORE_CACHE=off` turns every cache off without a change to the code."""
        setting = os.environ.get("TRAJSTORE_CACHE", "").lower() or "on"
        if setting not in ("on", "off"):
            raise InvalidValueError(f"TRAJSTORE_CACHE must be on or off, got {setting!r}")
        return cls(enabled and setting == "on", reuse_failures=reuse_failures).overridden(min_samples, max_age)

    def overridden(self, min_samples: int | None, max_age: object) -> CachePolicy:
        if min_samples is None and max_age is None:
            return self
        if min_samples is not None and (type(min_samples) is not int or min_samples < 1):
            raise InvalidValueError(f"min_samples must be a whole number of at least 1, got {min_samples!r}")
        max_age_s = self.max_age_s if max_age is None else seconds(max_age, "max_age")
        return CachePolicy(self.enabled, min_samples or self.min_samples, max_age_s, self.reuse_failures)

    def fresh(self, samples: list[Trial]) -> list[Trial]:
        """The samples that are no older than `max_age_s`, if it is set. A sample of unknown age counts as too old.

        A time in the future comes from a wrong clock, and says nothing about the sample's age.
        """
        if self.max_age_s is None:
            return samples
        now = time.time_ns()
        oldest, newest = now - self.max_age_s * 1e9, now + min(self.max_age_s, _CLOCK_SKEW_S) * 1e9
        return [sample for sample in samples if (at := sample.measured_at) is not None and oldest <= at <= newest]

    def hit(self, samples: list[Trial]) -> Trial | None:
        if self.max_age_s is not None:
            samples = self.fresh(samples)
        return samples[0] if len(samples) >= self.min_samples else None

    def find(
        self, follower: Follower, scope: str, key: Key, fits: Callable[[Trial], bool] | None = None
    ) -> Trial | None:
        """The stored trial to reuse for a key, or None if the job has to run. `fits` filters the candidates.

        With `reuse_failures`, failed trials count towards `min_samples`, and a failed trial is returned if there is no
        successful one.
        """
        if not self.enabled:
            return None
        choose = self.hit if fits is None else lambda samples: self.hit(list(filter(fits, samples)))
        found = follower.hit(scope, key, choose)
        if found is None and self.reuse_failures:
            failed = failures(follower.database, scope, key)
            (good,) = follower.samples_of_many(scope, [key])
            return choose([*good, *failed])
        return found
