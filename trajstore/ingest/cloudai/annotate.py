"""Joining an iteration's sidecar files to its rows.

A fact is tied to a row's chain and not to its step number, so an overwritten file's earlier rows keep theirs.
What the store knows is carried over where a file has gone, so deleting step folders loses nothing.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import asdict, replace

from trajstore import identity, values
from trajstore.events import RowAnnotated, SourceDescribed
from trajstore.ingest.blocks import BlockReader, chain_id
from trajstore.ingest.cloudai.definition import settings_digest
from trajstore.ingest.cloudai.env_files import EnvFile, Sample
from trajstore.ingest.cloudai.folder import Job, Step
from trajstore.ingest.formats.protocol import Parser
from trajstore.ingest.ledger import Version
from trajstore.ingest.reading import parse_block
from trajstore.ingest.sources import Source

_T = TypeVar("_T")
_E = TypeVar("_E", RowAnnotated, SourceDescribed)


class _Row(NamedTuple):
    chain: int
    step: int
    action: bytes
    env_digest: bytes | None
    result: tuple[bytes, str, bytes]  # Action digest, reward and observation.


def _rows(source: Source, parser: Parser) -> Iterator[_Row]:
    size = identity.DIGEST_SIZE
    for block in BlockReader(source, parser):
        if block.lines:
            rows = parse_block(parser, block)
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


@dataclass
class Sidecars:
    steps: dict[int, Step]
    root: Step
    env: EnvFile | None
    env_path: str | None
    on_slurm: bool


class Annotator:
    def __init__(self, source: Source, parser: Parser, sidecars: Sidecars, stored: Mapping[int, RowAnnotated]) -> None:
        self._source = source
        self._parser = parser
        self._sidecars = sidecars
        self._stored = stored
        self._settings: dict[str, dict[str, Any]] = {}
        self._digests: set[str] = set()
        self._systems: set[str] = set()

    def annotations(self) -> Iterator[RowAnnotated]:
        """The annotations that differ from the stored ones."""
        totals = Counter(row.step for row in _rows(self._source, self._parser))
        counts: Counter[int] = Counter()
        originals: dict[object, RowAnnotated] = {}
        for row in _rows(self._source, self._parser):
            stored = self._stored.get(row.chain) or RowAnnotated(time_ns=0, source=self._source.id, chain=row.chain)
            counts[row.step] += 1
            new = self._with_env(stored, row, counts[row.step], totals[row.step])
            new = self._with_folder(new, row, displaced=counts[row.step] < totals[row.step])
            key = (row.result, row.env_digest or new.env_digest)
            if new.has_folder:
                originals.setdefault(key, new)
            elif key in originals:
                new = replace(new, copy_of=originals[key].chain, job_state=originals[key].job_state)
            else:
                new = replace(new, copy_of=None, job_state=(self._sidecars.root.job or Job()).state)
            self._digests.update(filter(None, [new.settings_digest]))
            self._systems.update(filter(None, [new.system]))
            yield from changed(new, stored)

    def _with_env(self, stored: RowAnnotated, row: _Row, occurrence: int, occurrences: int) -> RowAnnotated:
        env = self._sidecars.env
        if env is None or row.env_digest is not None:
            return stored
        samples = env.samples.get(row.step, [])
        if occurrence > len(samples):
            return stored if stored.env_sure else replace(stored, env_params=None, env_digest=None, env_sure=True)
        sample: Sample = samples[occurrence - 1]
        # Lines pair up in order. If a step's counts differ, one side lost a line and the pairing is a guess.
        paired = len(samples) == occurrences or (
            len(samples) > occurrences and all(other == sample for other in samples)
        )
        sure = sample.sure and paired
        text = values.to_json(sample.values) if sample.values or env.declares_env else None
        folder_gone = (stored.has_folder or stored.copy_of) and row.step not in self._sidecars.steps
        if sample.guessed and folder_gone and stored.env_params is not None and stored.env_sure:
            return stored  # It was typed from a step folder that has gone since.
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
            time_ns=0, source=self._source.id, generation=version.generation, root=version.root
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
            env_declared=new.env_declared
            or bool(env and env.declares_env)
            or any(item.env_names for item in definitions),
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
