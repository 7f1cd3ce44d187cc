"""Slurm's commands for CloudAI, on a cluster where every job ends at once. `install` puts them into a folder.

A job is not run: its script is only read, and an NCCL test "measures" a latency that follows from its --iters.
"""

import json
import re
import sys
import time
from pathlib import Path

REPLIES = {
    "scontrol": "GresTypes = gpu",
    "srun": "--mpi --gpus-per-node --ntasks-per-node --container-image --container-mounts",
    **dict.fromkeys(("sinfo", "squeue", "scancel"), ""),
}
NCCL_OUTPUT = """\
#  Rank  0 Group  0 Pid 1 on n1 device  0 [0x1b] NVIDIA H100
  1024  256  float  sum  -1  {0}  1.0  1.0  0  {0}  1.0  1.0  0
# Out of bounds values : 0 OK
# Avg bus bandwidth : 1
"""


def install(folder):
    (folder / "jobs").mkdir(parents=True)
    commands = {name: f"echo '{reply}'" for name, reply in REPLIES.items()}
    commands |= {
        name: f'exec "{sys.executable}" -S "{__file__}" {name} "{folder}/jobs" "$@"' for name in ("sbatch", "sacct")
    }
    for name, command in commands.items():
        (folder / name).write_text(f"#!/bin/sh\n{command}\n")
        (folder / name).chmod(0o755)


def sbatch(jobs, script):
    text, job = Path(script).read_text(), time.time_ns() // 1000
    output, now = re.search(r"#SBATCH --output=(\S+)", text)[1], time.strftime("%Y-%m-%dT%H:%M:%S")
    rows = [f"{job}|job|COMPLETED|0:0|{now}|{now}|120|sbatch|"]
    for number, line in enumerate(re.findall(r"(?m)^ *(srun .*--iters .*)", text)):
        own, iterations = re.search(r"--output=(\S+)", line), int(re.search(r"--iters (\d+)", line)[1])
        Path(own[1] if own else output).write_text(NCCL_OUTPUT.format(3600 / iterations))
        state = "OUT_OF_MEMORY" if iterations > 1000 else "COMPLETED"
        rows.append(f"{job}.{number}|bash|{state}|0:0|{now}|{now}|{iterations}|{line}|")
    Path(jobs, str(job)).write_text(json.dumps(rows))
    print(f"Submitted batch job {job}")


def sacct(jobs, _, job, *options):
    rows, asked = json.loads(Path(jobs, job).read_text()), " ".join(options)
    print("\n".join(rows) if "SubmitLine" in asked else "n1|" if "NodeList" in asked else "COMPLETED")


if __name__ == "__main__":
    {"sbatch": sbatch, "sacct": sacct}[sys.argv[1]](*sys.argv[2:])
