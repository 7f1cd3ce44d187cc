"""A CloudAI job's configuration: its key, and the part of it that stays fixed while some settings vary.

A configuration is a flat mapping. The workload's arguments have the names that actions give them, and everything
else that decides the job is under `cloudai.`. docs/identity.md lists those names.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from hashlib import md5
from typing import Any

from trajstore import identity

Config = dict[str, Any]
PREFIX = "cloudai."
NODES = "NUM_NODES"
COMMAND = "cloudai.command"
COMMAND_MARK = "<command>"  # Stands for the workload's command in the lines of a script.
SCRIPT_KEYS = ("cloudai.script", "cloudai.file.", "cloudai.full_command")  # Their values are lists of lines.
_VARIABLE = "extra_env_vars."
# NeMoRun sets these variables from these arguments: to this value, or with None to the argument's own.
_DERIVED_VARIABLES = {
    "task": ("CLOUDAI_NEMO_TASK", None),
    "recipe_name": ("CLOUDAI_NEMO_RECIPE", None),
    "trainer.strategy.pipeline_model_parallel_size": ("NCCL_P2P_NET_CHUNKSIZE", "2097152"),
    "extra_env_vars.CLOUDAI_ENABLE_FSDP": ("CLOUDAI_DISABLE_TP_COMM_OVERLAP", "1"),
}
_NEMO_FACTORS = ("data.global_batch_size", "trainer.max_steps")
_HOOK = re.compile(r"[/.](?:pre|post)_test/")  # A hook has settings of its own, which may have the same names.
_DEVICES = re.compile(r"(?<!\S)trainer\.devices=\S+")  # NeMoRun fills this in from the system's gpus_per_node.


def digest(value: Any) -> str:
    return identity.digest(value).hex()[:20]


def job_key(job_digest: str, system: str, labels: str, job_settings: str) -> str:
    """The Python twin of the column in the view internal.ingested_trials."""
    return text_hash("\n".join((job_digest, system, labels, job_settings)))


def text_hash(text: str) -> str:
    """As `md5` in SQL."""
    return md5(text.encode(), usedforsecurity=False).hexdigest()


def flatten(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Dotted keys, as CloudAI's actions have them. Empty tables vanish."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if type(value) is dict:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def fixed_arguments(workload: str | None, arguments: Mapping[str, Any], varying: Collection[object]) -> Config:
    """The arguments that neither vary nor follow from those that do."""
    fixed = {key: value for key, value in arguments.items() if key not in varying and not _is_under(key, varying)}
    derived = workload == "NeMoRun" and any(key in varying for key in _NEMO_FACTORS)
    if derived and all(type(arguments.get(key)) is int for key in _NEMO_FACTORS):
        fixed.pop("data.num_train_samples", None)  # CloudAI overwrites it with their product.
    return fixed


def _is_under(key: str, names: Collection[object]) -> bool:
    while "." in key:
        key = key.rpartition(".")[0]
        if key in names:
            return True
    return False


def fixed_surroundings(config: Mapping[str, Any], varying: Collection[object]) -> Config:
    """What the configuration has besides arguments, less the places where the `varying` settings show.

    The workload's command is left out, as it follows from the arguments. A place that is not recognised stays in,
    so it can make the steps of one sweep look different, but never two different jobs alike.
    """
    fixed = {key: value for key, value in config.items() if key.startswith(PREFIX) or key == NODES}
    command = fixed.pop(COMMAND, "")
    if "trainer.devices" not in varying and (devices := _DEVICES.search(command)):
        fixed[COMMAND] = devices[0]
    places = []
    for key in varying:
        if key == NODES:
            fixed.pop(NODES, None)
            fixed.pop("cloudai.sbatch.nodes", None)
            places.append(rf"(?<!\S)-N{config.get(NODES)}(?!\S)")
        elif key == "docker_image_url":
            places.append(rf"--container-image=\S+(?=.*{COMMAND_MARK})")
        elif type(key) is str and key in config:
            name = key.removeprefix(_VARIABLE) if key.startswith(_VARIABLE) else key.rpartition(".")[2]
            if key.startswith(_VARIABLE):
                fixed.pop(f"cloudai.env.{name}", None)
            option = "[-_]".join(map(re.escape, re.split("[-_]", name)))
            places.append(rf"""(?<![^\W_]){option}[= ]+["']?{re.escape(str(config[key]))}(?![\w.])""")
        if config.get("cloudai.workload") == "NeMoRun" and key in _DERIVED_VARIABLES:
            name, value = _DERIVED_VARIABLES[key]
            if value in (None, fixed.get(f"cloudai.env.{name}")):
                fixed.pop(f"cloudai.env.{name}", None)
    pattern = "|".join(sorted(places))
    for key, lines in fixed.items():
        if pattern and key.startswith(SCRIPT_KEYS):
            fixed[key] = [line if _HOOK.search(key + line) else re.sub(pattern, "<varies>", line) for line in lines]
    return fixed
