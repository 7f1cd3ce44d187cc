"""The events of the log. They are immutable, named in the past tense and tagged with stable strings.

A released event only ever gains fields with defaults. `schemas/` is generated from this module.
Times are nanoseconds since the Unix epoch. Fields typed `str` and described as JSON hold the text that
`values.JsonWriter` writes.
"""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from enum import StrEnum
from typing import Any, ClassVar, get_args

import msgspec


class _Event(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="type"):
    table: ClassVar[str]  # Where it is projected. Lines and steps are spread over several tables by code of their own.
    changes_lookups: ClassVar[bool] = False  # Whether a process must ask SQL again before its next cache lookup.

    time_ns: int


class Cursor(msgspec.Struct, frozen=True, kw_only=True):
    """How far one version of a source file has been read.

    `size` bytes were seen and hash to `digest`. Reading resumes at `offset`, which is less than `size`
    when the last line had no newline. The other fields count what lies before `offset`.
    """

    size: int
    digest: bytes
    offset: int
    line: int
    ordinal: int
    position: int
    chain: bytes


class Rows(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Consecutive non-blank lines of a file, by column. A bad line has an entry in `bad` and no values.

    JSON columns hold one value per line of text, and an empty line for none. Digests are concatenated.
    Mappings are keyed by index into the columns. An empty column stands for no value in any row.
    `facts` is the JSON of what another tool says about its trial: see the view internal.current_lines.
    Trials are `masked` if credentials were looked for in them, which earlier versions did not do.
    `alike` is empty, or has a sample of every good row: for each sample, how many rows have an action with its keys and
    kinds of value. It only saves the projector from finding that out.
    """

    step: Sequence[int | None] = []
    reward: Sequence[float | None] = []
    action: bytes = b""
    action_digest: bytes = b""
    observation: bytes = b""
    env_params: bytes = b""
    env_digest: bytes = b""
    extra: bytes = b""
    facts: bytes = b""
    exact: dict[int, bytes] = {}
    bad: dict[int, tuple[str, str]] = {}
    masked: bool = False
    alike: dict[int, int] = {}


class Trait(StrEnum):
    """What shared code needs to know about a format. It never asks for the format's name."""

    JOBS = "jobs"  # The trials are cluster jobs, which sidecars and `--config` can describe.
    OVER_TIME = "over-time"  # The rows are stages of one training, not independent trials.
    ONE_TRIAL = "one-trial"  # The run is one trial of its experiment, and its last row is that trial's result.
    PREFERRED = "preferred"  # If a run has several files, this one counts.
    ROLLOUTS = "rollouts"  # Each good line is also a `RolloutWritten`, which has its values.
    SUPPLEMENT = "supplement"  # The file adds to another one, and is no run without it.


class LinesRead(_Event, tag="lines_read", frozen=True, kw_only=True):
    """Lines were read from a result file, the first being its `ordinal`-th non-blank line after the header.

    `generation` counts the times the file was overwritten and `root` is the chain of that version's first
    finished line. `chains` has 8 bytes per line. `tail` is the text of the last line if it had no newline,
    and `whole` says that its syntax proves it complete. `kind` says what the rows are: see `Parser.kind`.
    The first lines of a version name the root of the `parent` version that holds the lines before them.
    `traits` are those of the format, separated by spaces. Earlier versions wrote none: see `upgrades`.
    `experiment` and `setting` are as in `Parser`.

    `reading` is the `Parser.reading` that made the rows. A line that is stored more than once has the row of its
    highest reading. `checked` says that the file's earlier lines have been held against that reading too.
    If the parser's `context` has changed since lines were stored, `reading` is the time of that change instead.
    """

    changes_lookups = True

    source: int
    run_id: str
    run: str
    path: str
    format: str
    kind: str = "trials"
    traits: str | None = None
    started_at: int | None = None
    generation: int
    root: int
    parent: int | None = None
    ordinal: int
    position: int
    lines: Sequence[int]
    chains: bytes
    rows: Rows
    tail: bytes | None = None
    whole: bool = True
    has_sidecars: bool = False
    experiment: str | None = None
    setting: str | None = None
    reading: int = 0
    checked: bool = False
    context: str | None = None
    cursor: Cursor


class FileChecked(_Event, tag="file_checked", frozen=True, kw_only=True):
    """A file and its sidecars were read to the end while their sizes, inodes and times hashed to `signature`."""

    table = "checks"

    path: str
    source: int
    signature: bytes


class SourceDescribed(_Event, tag="source_described", frozen=True, kw_only=True):
    """What the sidecar files say about all rows of one version of a file. The latest description holds.

    `settings` is the JSON of everything in the scope but the system, or None with the cause in `note`.
    `metric_names` is a JSON list, and so is `bad_lines`, which has the sidecars' unreadable lines.
    `job_source` is that of the rows which gave the settings: see `RowAnnotated`. Without one, no row has a job key.
    """

    table = "descriptions"
    changes_lookups = True

    source: int
    generation: int
    root: int
    workload: str | None = None
    metric_names: str | None = None
    failure_value: float | None = None
    env_declared: bool = False
    slurm: bool = False
    system: str | None = None
    settings: str | None = None
    settings_digest: str | None = None
    note: str | None = None
    bad_lines: str | None = None
    reward_function: str | None = None
    job_source: str | None = None


class RowAnnotated(_Event, tag="row_annotated", frozen=True, kw_only=True):
    """What the sidecar files say about the row whose chain is `chain`. The latest holds.

    `copy_of` is the chain of the row that an upstream cache hit repeats. `stamp` has the size, hash and modification
    time of the test-run.toml that was read. The facts are `disputed` while they may be those of another row's job,
    and `unproven` while Slurm's records do not show how this row's job went. `job_stamps` is a MessagePack map with the
    stamps of the job's other files.

    `config` is the JSON of all that the step's files say ran, and `job_digest` its hash. `job_source` is "script" if a
    job script was among those files, else "definition". Earlier versions wrote none of the three. `settings_digest`
    and `script_digest` hash what stays fixed over the sweep in test-run.toml and in the scripts.
    """

    table = "annotations"
    changes_lookups = True

    source: int
    chain: int
    has_folder: bool = False
    copy_of: int | None = None
    env_params: str | None = None
    env_digest: bytes | None = None
    env_sure: bool = True
    extra: str | None = None
    job_state: str | None = None
    elapsed_s: float | None = None
    ended_at: int | None = None
    nodes: int | None = None
    gpu: str | None = None
    system: str | None = None
    settings_digest: str | None = None
    stamp: bytes | None = None
    disputed: bool = False
    job_digest: str | None = None
    job_source: str | None = None
    script_digest: str | None = None
    config: str | None = None
    path: str | None = None
    job_id: int | None = None
    node_info: str | None = None
    job_stamps: bytes | None = None
    unproven: bool = False


class RunConfigured(_Event, tag="run_configured", frozen=True, kw_only=True):
    """The user supplied what a run's results lack. For each field, the latest value given holds.

    `labels` is as `labels.parse` spells them. `job_settings` is the JSON of what CloudAI's system and scenario files
    say about a job, which stands in for a job script that the results lack. `objectives`, a JSON list of
    `objectives.Objective`, and `tags`, a JSON object, are what the run's own files say.
    """

    table = "configurations"
    changes_lookups = True

    run_id: str
    system: str | None = None
    gpus_per_node: int | None = None
    space: str | None = None
    space_size: float | None = None
    env_declared: bool | None = None
    direction: str | None = None
    read_options: str | None = None
    roles_id: str | None = None
    labels: str | None = None
    job_settings: str | None = None
    encoding: str | None = None
    objectives: str | None = None
    tags: str | None = None


class RunTagged(_Event, tag="run_tagged", frozen=True, kw_only=True):
    """A user gave a run's tag `key` the JSON `value`, or with no value removed it. With no key, it is the run's note.

    The latest holds, also over a tag that the run's files have. The key "experiment" moves the run to that experiment.
    """

    table = "taggings"

    run_id: str
    key: str | None = None
    value: str | None = None
    author: str | None = None


class RunOpened(_Event, tag="run_opened", frozen=True, kw_only=True):
    """A run was started or resumed from Python. `mirror` is the id that its mirror file would have as a run."""

    table = "openings"

    run_id: str
    run: str
    scope: str
    kind: str = "sweep"
    direction: str = "maximize"
    mirror: str | None = None
    writer: int | None = None


class WriterSeen(_Event, tag="writer_seen", frozen=True, kw_only=True):
    """A recording process was alive, or has `finished`. Silent past `alive_until`, it is presumed dead.

    `process` tells it from any other process that has the same `pid`.
    """

    table = "sightings"

    writer: int
    host: str
    pid: int
    process: str | None = None
    alive_until: int
    finished: bool = False


class TrialRecorded(_Event, tag="trial_recorded", frozen=True, kw_only=True):
    """A trial was appended from Python. It repeats its run's name and scope, so it is usable on its own.

    `extra` is the JSON of its components' fields and `components` their type names, separated by commas.
    `exact` is the MessagePack of all four JSON fields if JSON lost something. A digest is None for an empty part.
    A trial that is not `settled` has a result that could not be vouched for, and is never a hit.
    Only a CloudAI trial has a `job_key` and a `config` here; those of others follow from their scope and identity.
    `outdated` is never written: see `upgrades`.

    `time_ns` orders the run's trials, so it is never before that of the last one, even if that came from a clock that
    was ahead. Where it is therefore not the time of recording, `measured_ns` is. Earlier versions did not write that.
    """

    table = "recordings"

    run_id: str
    run: str
    scope: str
    trial: int
    step: int
    status: str = "ok"
    reward: float | None = None
    action: str
    action_digest: bytes
    observation: str | None = None
    env_params: str | None = None
    env_digest: bytes | None = None
    extra: str | None = None
    components: str = ""
    components_digest: bytes | None = None
    exact: bytes | None = None
    cached: bool = False
    copy_of: int | None = None
    copy_of_run: str | None = None
    elapsed_s: float | None = None
    error: str | None = None
    settled: bool = True
    job_state: str | None = None
    nodes: int | None = None
    gpu: str | None = None
    job_key: str | None = None
    config: str | None = None
    reward_function: str | None = None
    path: str | None = None
    job_id: int | None = None
    node_info: str | None = None
    outdated: bool = False
    measured_ns: int | None = None

    # As the view internal.recorded_trials derives them, so that an event can stand in for a row of it.
    order_within: ClassVar[int] = 0

    @property
    def order_ns(self) -> int:
        return self.time_ns

    @property
    def measured_at(self) -> int:
        return self.time_ns if self.measured_ns is None else self.measured_ns


class TrialCompleted(_Event, tag="trial_completed", frozen=True, kw_only=True):
    """The folder of a CloudAI trial that an earlier version recorded has shown which job it ran. The latest holds."""

    table = "completions"
    changes_lookups = True

    trial: int
    scope: str
    job_key: str | None = None
    config: str | None = None
    reward_function: str | None = None
    path: str | None = None
    job_id: int | None = None
    node_info: str | None = None
    nodes: int | None = None


class ComponentRegistered(_Event, tag="component_registered", frozen=True, kw_only=True):
    """A component became known. Its id is a hash of its content, so repeats are the same component.

    A typed component has no `kind`. `sources` is a JSON list of path and hash, and `dependencies` one of attribute,
    name and id. The latest registration of a name from a `manifest` is that manifest's present version.
    """

    table = "registrations"

    component_id: str
    name: str
    class_name: str | None = None
    version: str | None = None
    published: bool = False
    spec: str
    kind: str | None = None
    package: str | None = None
    manifest: str | None = None
    sources: str | None = None
    dependencies: str | None = None


class RunDeclared(_Event, tag="run_declared", frozen=True, kw_only=True):
    """A run named what produces its results. `setup` hashes the agent, hyperparameters, purpose and parent.

    `hyperparameters`, the backing `files` and the `code` around the agent are JSON.
    """

    table = "declarations"

    run_id: str
    setup: str
    agent_id: str | None = None
    hyperparameters: str = "{}"
    purpose: str | None = None
    parent_id: str | None = None
    files: str = "[]"
    code: str = "{}"


class Retracted(_Event, tag="retracted", frozen=True, kw_only=True):
    """A trial, or with no `trial` a whole run, was withdrawn or (`undo`) restored. The latest word holds.

    With `cache_only` it is no longer reused, but stays in the rankings.
    """

    table = "withdrawals"
    changes_lookups = True

    run_id: str
    trial: int | None = None
    reason: str | None = None
    undo: bool = False
    author: str | None = None
    cache_only: bool = False


class ItemRetracted(_Event, tag="item_retracted", frozen=True, kw_only=True):
    """An episode or a rollout was withdrawn or (`undo`) restored. The latest word holds.

    `kind` is "episode" or "rollout", and `key` the episode's id or the rollout's key. It is not a `Retracted`, which
    an earlier version would take for the retraction of the whole run.
    """

    table = "item_withdrawals"

    run_id: str
    kind: str
    key: str
    reason: str | None = None
    undo: bool = False
    author: str | None = None


class ArtifactSaved(_Event, tag="artifact_saved", frozen=True, kw_only=True):
    """A file was attached to a run. Its content was on disk under its `hash` before this event was written."""

    table = "artifact_saves"

    run_id: str
    run: str
    name: str
    step: int | None = None
    size: int
    hash: str


class RolesDeclared(_Event, tag="roles_declared", frozen=True, kw_only=True):
    """A roles table came into use. `spec` is its JSON, and `roles_id` a hash of it."""

    table = "role_declarations"

    roles_id: str
    spec: str


class EpisodeStarted(_Event, tag="episode_started", frozen=True, kw_only=True):
    """An episode began. Its first observation is the step at position -1. `seed` is a whole number in decimal."""

    table = "episode_starts"

    episode: int
    run_id: str
    roles_id: str | None = None
    seed: str | None = None
    metadata: str | None = None


class Step(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One call in an episode. The values are as `values.pack` writes them, and the reward is the raw one."""

    episode: int
    position: int
    step: int
    agent: str | None
    action: msgspec.Raw
    observation: msgspec.Raw
    reward: float | None
    terminated: bool
    truncated: bool
    ends: bool
    rejection: str | None
    info: msgspec.Raw


class StepsRecorded(_Event, tag="steps_recorded", frozen=True, kw_only=True):
    """Env steps were taken. `steps` is a MessagePack list of `Step`, compressed with zlib.

    That is not zstd, because recording must not load PyArrow. `address` names the frame that holds this event,
    and `size` is the length of `steps` before compression.
    """

    batch: int
    count: int
    steps: bytes
    address: str = ""
    size: int = 0

    def decode(self) -> list[Step]:
        return msgspec.msgpack.decode(zlib.decompress(self.steps), type=list[Step])


class Logged(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One call of `Store.log`."""

    run_id: str
    step: int
    time_ns: int
    values: dict[str, float]


class ValuesLogged(_Event, tag="values_logged", frozen=True, kw_only=True):
    """Points were added to curves. `calls` is a MessagePack list of `Logged`, compressed with zlib."""

    batch: int
    calls: bytes
    size: int

    def decode(self) -> list[Logged]:
        return msgspec.msgpack.decode(zlib.decompress(self.calls), type=list[Logged])


class RolloutWritten(_Event, tag="rollout_written", frozen=True, kw_only=True):
    """An item reached a rollout buffer. `key` is the hash of its uid in hex; of several with one key, the latest holds.

    `item` is its JSON as written, and `readable` stands in where DuckDB could not parse that. `instance` is the JSON
    of its group's id. A row of the database `source` hashes to `digest`, and has a `problem` if it is no item.
    An item of the dump `source` has no digest, and is never `trainable`, which means that a server may serve it.
    """

    table = "rollout_writes"

    run_id: str
    key: str
    uid: str
    instance: str | None = None
    reward: float | None = None
    weight_version: int | None = None
    session: str | None = None
    step: int | None = None
    completes: bool = False
    trainable: bool = True
    item: str
    readable: str | None = None
    source: str | None = None
    digest: bytes | None = None
    problem: str | None = None


class GroupMoved(_Event, tag="group_moved", frozen=True, kw_only=True):
    """A group left the buffer in a batch: "served", "unacknowledged" until the batch is marked, or "dropped".

    `keys` are its items', separated by commas, and `version` is the newest weight version known at the time.
    """

    table = "rollout_moves"

    run_id: str
    batch: str
    state: str
    keys: str
    reason: str | None = None
    version: int | None = None


class BatchMarked(_Event, tag="batch_marked", frozen=True, kw_only=True):
    """A batch was "acknowledged" or "requeued". Requeueing wins, and the items leave again in another batch."""

    table = "batch_marks"

    run_id: str
    batch: str
    mark: str


class BufferStarted(_Event, tag="buffer_started", frozen=True, kw_only=True):
    """A server took up a run with the JSON `settings`, or a trainer announced itself with the JSON `request`."""

    table = "buffer_starts"

    run_id: str
    group_size: int | None = None
    settings: str
    request: str | None = None


Event = (
    LinesRead
    | FileChecked
    | SourceDescribed
    | RowAnnotated
    | RunConfigured
    | RunTagged
    | RunOpened
    | WriterSeen
    | TrialRecorded
    | TrialCompleted
    | ComponentRegistered
    | RunDeclared
    | Retracted
    | ItemRetracted
    | ArtifactSaved
    | RolesDeclared
    | EpisodeStarted
    | StepsRecorded
    | ValuesLogged
    | RolloutWritten
    | GroupMoved
    | BatchMarked
    | BufferStarted
)


def schemas() -> dict[str, dict[str, Any]]:
    """The JSON Schema of each event, by tag."""
    return {kind.__struct_config__.tag: msgspec.json.schema(kind) for kind in get_args(Event)}
