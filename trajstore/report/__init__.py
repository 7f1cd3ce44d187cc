"""Reports: one model built from the documented SQL macros (`model`), and its lines for a terminal (`text`)."""

LARGE_RUN = 20_000  # Above this many trials, analyses that must read every action are skipped or sampled.
