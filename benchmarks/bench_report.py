"""`trajstore report` as a whole process over an ingested store, beside the same figures by pandas from the files."""

import json
import subprocess
import sys
from pathlib import Path

import data
from harness import TRAJSTORE, duration, report, report_speedup, run_process

# CloudAI's loader, then the figures that the report has for a run of this size.
PANDAS = """
import ast, json, sys, pandas
frame = pandas.read_csv(sys.argv[1] + "/trajectory.csv", converters={"reward": float})
frame["action"] = frame["action"].map(ast.literal_eval)
frame["observation"] = frame["observation"].map(ast.literal_eval)
ranked = frame.dropna(subset="reward")
corners = ranked[~(ranked["reward"] <= ranked["reward"].cummax().shift())]
figures = {
    "trials": len(frame),
    "left_out": len(frame) - len(ranked),
    "top": ranked.nlargest(5, "reward")[["step", "reward", "action"]].to_dict("split")["data"],
    "best_so_far": corners[["step", "reward"]].to_dict("split")["data"],
}
open(sys.argv[2], "w").write(json.dumps(figures))
"""


def run(folder: Path, scale: float) -> None:
    rows = int(1_000_000 * scale)
    results, store, answer, page = (
        data.write_csv(folder / "csv", rows),
        folder / "store",
        folder / "json",
        folder / "html",
    )
    run_process(*TRAJSTORE, "ingest", results, "--store", store)
    command = [*TRAJSTORE, "report", "--store", store]
    (found,) = json.loads(subprocess.check_output([*command, "--format", "json"]))["runs"]
    theirs = run_process(sys.executable, "-c", PANDAS, results, answer)
    assert json.loads(answer.read_text()) == {
        "trials": found["trials"],
        "left_out": found["counts"]["left_out"],
        "top": [[trial["step"], trial["reward"], trial["action"]] for trial in found["top"]],
        "best_so_far": [[corner["step"], corner["value"]] for corner in found["best_so_far"]],
    }
    ours = sorted(run_process(*command).seconds for _ in range(3))[1]
    report_speedup(f"Report on {rows:,} trials", ours, theirs.seconds, "pandas", 20)
    for work, options in (("with --details", ["--details"]), ("as a page", ["--html", page])):
        usage = run_process(*command, *options)
        size = f"{page.stat().st_size / 1e6:.1f} MB of HTML" if page.exists() else ""
        report(f"The same {work}", f"{duration(usage.seconds)}, {usage.peak_gb:.2f} GB", size, "", "none", True)
