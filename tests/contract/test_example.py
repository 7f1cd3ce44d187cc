from helpers import PROJECT


def test_the_example_sweep_shows_what_its_readme_says(store):
    summary = store.ingest(PROJECT / "examples/results", config=PROJECT / "examples/config")
    assert (summary.warnings, summary.problems, summary.bad_lines) == ([], [], 0)
    trials = store.sql("SELECT step, status, cached FROM trials WHERE run LIKE '%/llama-8b/0' ORDER BY step")
    assert trials.fetchall() == [
        (1, "ok", False),
        (2, "ok", False),
        (3, "failed", False),
        (5, "ok", False),
        (6, "ok", True),
        (7, "ok", False),
    ]
    best = store.sql("SELECT step, (metrics ->> 'step-time')::DOUBLE FROM best_trials ORDER BY run")
    assert best.fetchall() == [(2, 6.25), (7, 1.25)]
