"""Searching and exporting 100,000 rollouts of 4 kB, against a Python loop that only parses and lowers their file."""

import json
import random
import sys
from pathlib import Path

from harness import TRAJSTORE, duration, report, run_process

ROLLOUTS = 100_000
GROUP = 8
LOOP = """
import json, sys
chats = (json.loads(line)["messages"] for line in open(sys.argv[1]))
print(sum("answer key" in turn["content"].lower() for chat in chats for turn in chat))
"""


def write_items(path: Path, count: int) -> None:
    chance, words = random.Random(0), [f"w{number}" for number in range(5000)]
    with open(path, "w") as file:
        for number in range(count):
            question = " ".join(random.Random(number // GROUP).choices(words, k=70))
            answer = " ".join(chance.choices(words, k=600)) + " the Answer Key" * (number % 1000 == 0)
            messages = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
            item = {"uid": f"u{number}", "instance_id": number // GROUP, "messages": messages}
            print(json.dumps(item | {"reward": chance.random(), "extra_info": {"label": "4"}}), file=file)


def run(folder: Path, scale: float) -> None:
    count, items = max(int(ROLLOUTS * scale), GROUP), folder / "items.jsonl"
    write_items(items, count)
    command = [*TRAJSTORE, "--store", folder / "conversations"]
    run_process(*command, "ingest", items)
    loop = run_process(sys.executable, "-c", LOOP, items).seconds
    jobs = {"Search": (["search", "answer key"], 3)}
    for form, suffix in [("sft", "parquet"), ("dpo", "jsonl"), ("grpo", "jsonl")]:
        jobs[f"Export as {form}"] = ["export", "--format", form, "-o", folder / f"{form}.{suffix}"], 15
    for work, (arguments, limit) in jobs.items():
        usage = run_process(*command, *arguments)
        ours, ratio = f"{duration(usage.seconds)}, {usage.peak_gb:.2f} GB", usage.seconds / loop
        theirs = f"A loop over the file: {duration(loop)}"
        report(f"{work}, {count:,} rollouts", ours, theirs, f"{ratio:.1f}x", f"≤ {limit}x", ratio <= limit)
