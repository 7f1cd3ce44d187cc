"""Joining an iteration's sidecar files to its rows.

A fact is tied to a row's chain and not to its step number, so an overwritten file's earlier rows keep theirs.
What the store knows is carried over where a file has gone, so deleting step folders loses nothing.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import asdict, replace

from trajstore import identity, values
from trajstore.errors import InvalidValueError
from trajstore.events import RowAnnotated, SourceDescribed
from trajstore.ingest.blocks import BlockReader, FileChangedError, chain_id
from trajstore.ingest.cloudai.definition import settings_digest
from trajstore.ingest.cloudai.env_files import Applied, EnvFile, Sample, read_env_file
from trajstore.ingest.cloudai.folder import Folder, Step
from trajstore.ingest.cloudai.toml_files import flatten
from trajstore.ingest.ledger import Version
from trajstore.ingest.reading import Reading, parse_block
from trajstore.ingest.text import printable

_T = TypeVar("_T")
_E = TypeVar("_E", RowAnnotated, SourceDescribed)
_OVERWRITTEN = "the file was overwritten before its sidecars were read"
_UNFINISHED = {"PENDING", "CONFIGURING", "RUNNING", "COMPLETING", "SUSPENDED", "REQUEUED", "RESIZING"}


class _Row(NamedTuple):
    chain: int
    step: int
    action: bytes
    env_digest: bytes | None
    result: tuple[bytes, str, bytes]  # Action digest, reward and observation.


def annotate(
    reading: Reading,
    folder: Folder,
    annotations: list[tuple[int | None, RowAnnotated]],
    descriptions: Mapping[Version, SourceDescribed],
    on_error: Callable[[Path, Exception], None],
) -> Iterator[RowAnnotated | SourceDescribed]:
    """The events that the sidecars add to the stored `annotations` and `descriptions` of a file just read."""
    rows = list(_rows(reading))
    stored = {annotation.chain: annotation for _, annotation in annotations}
    steps = folder.read_steps()
    rerun = _rerun_steps(steps, rows, stored)
    steps = {number: step for number, step in steps.items() if number not in rerun}
    env = None
    if folder.env_file is not None:
        try:
            env = read_env_file(folder.env_file, _applied(steps, rows, stored))
        except (OSError, InvalidValueError) as error:
            on_error(folder.env_file, error)
            env = EnvFile(declares_env=True)
    env_path = printable(folder.env_file) if folder.env_file else None
    annotator = _Annotator(
        reading.source.id, _Sidecars(steps, folder.read_root(), env, env_path, folder.has_slurm_files, rerun)
    )
    yield from annotator.annotations(rows, stored)

    # A stale copy lacks the version's later rows, but the description holds for them too.
    present, version = {row.chain for row in rows}, reading.version
    for generation, annotation in annotations:
        if generation == version.generation and annotation.chain not in present:
            annotator.count(annotation)
    description = annotator.description(version, descriptions.get(version))
    yield from changed(description, descriptions.get(version))
    # Rows shared with an earlier version stay in it. Its other rows may have had other settings, so it gets no scope.
    for earlier in reading.passed - {version, *descriptions}:
        if earlier.generation != version.generation:
            unscoped = replace(description, settings=None, settings_digest=None, note=_OVERWRITTEN, bad_lines=None)
            yield from changed(replace(unscoped, generation=earlier.generation, root=earlier.root), None)


def _rerun_steps(steps: Mapping[int, Step], rows: list[_Row], stored: Mapping[int, RowAnnotated]) -> set[int]:
    """The steps whose folder is no longer that of the finished job which gave their last row."""
    present = {row.chain for row in rows}
    # A new row that was copied in before its folder has an overwritten row's job, and must let go of it.
    earlier_jobs = {(known.ended_at, known.elapsed_s) for chain, known in stored.items() if chain not in present}
    rerun = set()
    for number, row in {row.step: row for row in rows}.items():
        known, step = stored.get(row.chain), steps.get(number)
        if known is None or step is None or known.ended_at is None or known.elapsed_s is None:
            continue
        if known.job_state in _UNFINISHED or (known.ended_at, known.elapsed_s) in earlier_jobs:
            continue
        if step.job is None:  # The folder was emptied, and the new job has not ended.
            if known.settings_digest:
                rerun.add(number)
        elif step.job.ended_at != known.ended_at:
            rerun.add(number)
    return rerun


def _applied(steps: Mapping[int, Step], rows: list[_Row], stored: Mapping[int, RowAnnotated]) -> Applied:
    applied = Applied()
    for row in rows:
        known = stored.get(row.chain)
        if known is not None and (known.nodes is not None or known.settings_digest):  # It has had a test-run.toml.
            applied.exists = True
            if known.env_params is not None and known.env_sure:
                env = values.from_json(known.env_params)
                applied.arguments[row.step] = flatten(env)
                applied.declared.update(env)
    for number, step in steps.items():
        if step.definition:
            applied.exists = True
            applied.arguments[number] = step.definition.arguments
            applied.declared.update(step.definition.env_names)
    return applied


def _rows(reading: Reading) -> Iterator[_Row]:
    """The file's rows, read again. If it was rewritten meanwhile, its sidecars are not those of the version read."""
    size = identity.DIGEST_SIZE
    count, last_chain = reading.end
    same = not count
    for block in BlockReader(reading.source, reading.parser):
        if block.ordinal < count <= block.ordinal + len(block.lines):
            same = block.chains[count - block.ordinal - 1] == last_chain
        if block.lines:
            rows = parse_block(reading.parser, block)
            actions, observations, envs = (
                text.split(b"\n") if text else [b""] * len(block.lines)
                for text in (rows.action, rows.observation, rows.env_params)
            )
            for index, step in enumerate(rows.step):
                if step is not None:
                    part = slice(index * size, (index + 1) * size)
                    env_digest = rows.env_digest[part] if envs[index] else None
                    result = (rows.action_digest[part], repr(rows.reward[index]), observations[index])
                    yield _Row(chain_id(block.chains[index]), step, actions[index], env_digest, result)
    if not same:
        raise FileChangedError


@dataclass
class _Sidecars:
    steps: dict[int, Step]
    root: Step
    env: EnvFile | None
    env_path: str | None
    on_slurm: bool
    rerun: set[int]


class _Annotator:
    def __init__(self, source: int, sidecars: _Sidecars) -> None:
        self._source = source
        self._sidecars = sidecars
        self._settings: dict[str, dict[str, Any]] = {}
        self._digests: set[str] = set()
        self._systems: set[str] = set()

    def annotations(self, rows: list[_Row], known: Mapping[int, RowAnnotated]) -> Iterator[RowAnnotated]:
        """The annotations that differ from the stored ones."""
        totals = Counter(row.step for row in rows)
        counts: Counter[int] = Counter()
        originals: dict[object, RowAnnotated] = {}
        for row in rows:
            stored = known.get(row.chain) or RowAnnotated(time_ns=0, source=self._source, chain=row.chain)
            counts[row.step] += 1
            new = self._with_env(stored, row, counts[row.step], totals[row.step])
            new = self._with_folder(new, row, displaced=counts[row.step] < totals[row.step])
            key = (row.result, row.env_digest or new.env_digest)
            if new.has_folder:
                originals.setdefault(key, new)
            elif key in originals:
                new = replace(new, copy_of=originals[key].chain, job_state=originals[key].job_state)
            else:
                own_state = new.job_state if new.copy_of is None else None
                root_job = self._sidecars.root.job
                new = replace(new, copy_of=None, job_state=root_job.state if root_job else own_state)
            self.count(new)
            yield from changed(new, stored)

    def count(self, annotation: RowAnnotated) -> None:
        """Take a row's settings and system into account for the description."""
        self._digests.update(filter(None, [annotation.settings_digest]))
        self._systems.update(filter(None, [annotation.system]))

    def _with_env(self, stored: RowAnnotated, row: _Row, occurrence: int, occurrences: int) -> RowAnnotated:
        env = self._sidecars.env
        if env is None or row.env_digest is not None:
            return stored
        if row.step in self._sidecars.rerun and stored.env_params is not None and stored.env_sure:
            return stored
        samples = env.samples.get(row.step, [])
        if occurrence > len(samples):
            return stored if stored.env_sure else replace(stored, env_params=None, env_digest=None, env_sure=True)
        sample: Sample = samples[occurrence - 1]
        # Lines pair up in order. If a step's counts differ, one side lost a line and the pairing is a guess.
        paired = len(samples) == occurrences or (
            len(samples) > occurrences and all(other == sample for other in samples)
        )
        if not sample.whole and stored.env_params is not None and stored.env_sure:
            return stored  # A stale copy, cut within a line that was read whole before.
        sure = sample.sure and sample.whole and paired
        text = values.to_json(sample.values) if sample.values or env.declares_env else None
        extra = values.to_json(sample.extra) if sample.extra else None
        return replace(stored, env_params=text, env_digest=identity.digest(sample.values), env_sure=sure, extra=extra)

    def _with_folder(self, known: RowAnnotated, row: _Row, *, displaced: bool) -> RowAnnotated:
        step, root = self._sidecars.steps.get(row.step), self._sidecars.root
        if step is None:
            return known
        facts: dict[str, Any] = {}
        if step.job:
            facts |= {"job_state": step.job.state, "elapsed_s": step.job.elapsed_s, "ended_at": step.job.ended_at}
        elif root.job:
            facts |= {"job_state": root.job.state, "ended_at": root.job.ended_at}
        node = step.node or root.node
        if node:
            facts |= node._asdict()
        if step.definition:
            facts["nodes"] = step.definition.nodes
            settings = step.definition.settings(values.from_json(row.action))
            if settings is not None:
                facts["settings_digest"] = settings_digest(settings)
                self._settings[facts["settings_digest"]] = settings
        new = replace(
            known, has_folder=True, copy_of=None, **{name: fact for name, fact in facts.items() if fact is not None}
        )
        # When a step number repeats, the folder is the last job's: it says nothing about how the earlier ones went.
        return replace(new, job_state=None, elapsed_s=None, ended_at=None) if displaced else new

    def description(self, version: Version, stored: SourceDescribed | None) -> SourceDescribed:
        """To be called after `annotations`."""
        sidecars = self._sidecars
        new = stored or SourceDescribed(
            time_ns=0, source=self._source, generation=version.generation, root=version.root
        )
        definitions = [step.definition for step in sidecars.steps.values() if step.definition]
        if definitions:
            names = next((definition.metric_names for definition in definitions if definition.metric_names), None)
            new = replace(
                new,
                workload=definitions[0].workload,
                metric_names=values.to_json(_distinct(names)) if names else None,
                failure_value=definitions[0].failure_value,
            )
        digest = _only(self._digests)
        note = None
        if len(self._digests) > 1:
            note = "the steps' test-run.toml files disagree on the workload or its fixed arguments"
        elif definitions and not digest:
            note = "no row has a test-run.toml that gives the workload, the metrics and the node count"
        settings = (
            values.to_json(self._settings[digest]) if digest in self._settings else new.settings if digest else None
        )
        env = sidecars.env
        bad_lines = [{"path": sidecars.env_path, **line} for line in env.bad_lines] if env else []
        return replace(
            new,
            env_declared=(env.declares_env if env else new.env_declared) or any(item.env_names for item in definitions),
            slurm=new.slurm or sidecars.on_slurm or any(item.on_slurm for item in definitions),
            system=_only(self._systems),
            settings=settings,
            settings_digest=digest,
            note=note,
            bad_lines=values.to_json(bad_lines) if bad_lines else None if env else new.bad_lines,
        )


def changed(new: _E, stored: _E | None) -> list[_E]:
    """`new`, stamped later than `stored` whatever this host's clock says, if it says anything else."""
    if stored is not None and repr(asdict(new)) == repr(asdict(stored)):  # By repr, so that NaN equals NaN.
        return []
    return [replace(new, time_ns=max(time.time_ns(), new.time_ns + 1))]


def _only(items: set[_T]) -> _T | None:
    return next(iter(items)) if len(items) == 1 else None


def _distinct(names: list[str]) -> list[str]:
    return [name if name not in names[:index] else f"{name}#{index + 1}" for index, name in enumerate(names)]
