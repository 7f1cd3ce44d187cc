"""When stored samples count as a hit. Noisy workloads want several, or recent ones, or none."""

from __future__ import annotations

import os
import time
from typing import NamedTuple

from trajstore.errors import InvalidValueError
from trajstore.query.stored_trials import Trial
from trajstore.record.trial_values import seconds


class CachePolicy(NamedTuple):
    enabled: bool = True
    min_samples: int = 1
    max_age_s: float | None = None

    @classmethod
    def of(cls, enabled: bool, min_samples: int, max_age: object) -> CachePolicy:
        """`TRAJSTORE_CACHE=off` turns every cache off without a change to the code."""
        setting = os.environ.get("TRAJSTORE_CACHE", "").lower() or "on"
        if setting not in ("on", "off"):
            raise InvalidValueError(f"TRAJSTORE_CACHE must be on or off, got {setting!r}")
        return cls(enabled and setting == "on").overridden(min_samples, max_age)

    def overridden(self, min_samples: int | None, max_age: object) -> CachePolicy:
        if min_samples is None and max_age is None:
            return self
        if min_samples is not None and (type(min_samples) is not int or min_samples < 1):
            raise InvalidValueError(f"min_samples must be a whole number of at least 1, got {min_samples!r}")
        max_age_s = self.max_age_s if max_age is None else seconds(max_age, "max_age")
        return CachePolicy(self.enabled, min_samples or self.min_samples, max_age_s)

    def fresh(self, samples: list[Trial]) -> list[Trial]:
        """A sample of unknown age is not fresh."""
        if self.max_age_s is None:
            return samples
        oldest = time.time_ns() - self.max_age_s * 1e9
        return [sample for sample in samples if sample.measured_at is not None and sample.measured_at >= oldest]

    def hit(self, samples: list[Trial]) -> Trial | None:
        if self.max_age_s is not None:
            samples = self.fresh(samples)
        return samples[0] if len(samples) >= self.min_samples else None
