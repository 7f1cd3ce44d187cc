"""Turning an iteration's sidecar files into the events that the store lacks.

A fact is tied to a row's chain and not to its step number, so an overwritten file's earlier rows keep theirs.
What the store knows is carried over where a file has gone, so deleting step folders loses nothing.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TypeVar

from msgspec.structs import replace

from trajstore import identity
from trajstore.events import RowAnnotated, SourceDescribed
from trajstore.ingest.formats.cloudai import reruns
from trajstore.ingest.formats.cloudai.describe import OVERWRITTEN, describe
from trajstore.ingest.formats.cloudai.folder import Folder
from trajstore.ingest.formats.cloudai.join import Join
from trajstore.ingest.formats.cloudai.rows import Row
from trajstore.ingest.formats.protocol import OnError
from trajstore.ingest.resume.chains import BlockReader, FileChangedError, chain_id, parse_block
from trajstore.ingest.resume.stored import AnnotatedRow, Version
from trajstore.ingest.resume.versions import Reading
from trajstore.ingest.sources import Source
from trajstore.log import clock

_E = TypeVar("_E", RowAnnotated, SourceDescribed)
_READ = "with job scripts"  # Change it when more is taken from sidecars, so that stored trees are read again.


class FolderSidecars:
    def __init__(self, source: Source, on_error: OnError) -> None:
        self._folder = folder = Folder(source.path.parent, on_error)
        marks = [_READ, *folder.steps.values()] if folder.has_sidecars else []
        self.statuses = folder.files | dict.fromkeys(marks, (0, 0, 0, 0))

    def events(self, reading: Reading, *, is_new: bool) -> Iterator[RowAnnotated | SourceDescribed]:
        if is_new:
            return _annotate(reading, self._folder, [], {})
        source, ledger = reading.source.id, reading.ledger
        return _annotate(reading, self._folder, ledger.annotations(source), ledger.descriptions(source))


def _annotate(
    reading: Reading, folder: Folder, stored: list[AnnotatedRow], descriptions: Mapping[Version, SourceDescribed]
) -> Iterator[RowAnnotated | SourceDescribed]:
    """The events that the sidecars add to the `stored` annotations and the `descriptions` of a file just read."""
    source, version = reading.source.id, reading.version
    written_at = reading.source.path.stat().st_mtime_ns
    rows = list(_rows(reading))
    known = {row.facts.chain: row.facts for row in stored}
    present = {row.chain for row in rows}
    absent = [row for row in stored if row.facts.chain not in present]
    inherited = {row.facts.chain for row in stored if row.generation != version.generation}
    own, overwritten = present - inherited, inherited - present

    # Rows that were copied in ahead of their folders were given the old jobs, and must let go of them. But a job's
    # test-run.toml is written before its row, so one that is newer than the file may be yet another run's.
    suspect = reruns.suspects(list(_claims(stored)), own, overwritten)
    last = {row.step: row.chain for row in rows}
    unbound = {chain for step, chain in last.items() if chain in suspect and folder.defined_at(step) <= written_at}
    join = Join(source, rows, folder, known, unbound)

    claims = [(row.step, row.result, join.facts[row.chain]) for row in rows]
    suspect = reruns.suspects([*claims, *_claims(absent)], own, overwritten) if absent else set()
    for chain, facts in join.facts.items():
        yield from _changed(replace(facts, disputed=True) if chain in suspect else facts, known.get(chain))
    for row in absent:
        # Once a row is overwritten, a folder that contradicted it is explained: it is the rerun's.
        disputed = row.facts.chain in suspect or (row.facts.disputed and row.generation >= version.generation)
        yield from _changed(replace(row.facts, disputed=disputed), row.facts)

    # A stale copy lacks the version's later rows, but the description holds for them too.
    members = [facts for chain, facts in join.facts.items() if chain in own or not facts.disputed]
    members += [row.facts for row in absent if row.generation == version.generation]
    blank = SourceDescribed(time_ns=0, source=source, generation=version.generation, root=version.root)
    reused = join.repeats_steps or any(facts.chain in suspect for facts in members)
    rewritten = any(folder.defined_at(step) > written_at for step in last)
    description = describe(descriptions.get(version, blank), join, members, reused=reused, rewritten=rewritten)
    yield from _changed(description, descriptions.get(version))
    # Rows shared with an earlier version stay in it. Its other rows may have had other settings, so it gets no scope.
    for earlier in reading.passed - {version, *descriptions}:
        if earlier.generation != version.generation:
            unscoped = replace(
                description, settings=None, settings_digest=None, job_source=None, note=OVERWRITTEN, bad_lines=None
            )
            yield from _changed(replace(unscoped, generation=earlier.generation, root=earlier.root), None)


def _claims(stored: list[AnnotatedRow]) -> Iterator[reruns.Claim]:
    """A line that was cut short is no rival of the line that it became."""
    return ((row.step, row.result, row.facts) for row in stored if row.whole)


def _rows(reading: Reading) -> Iterator[Row]:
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
                    yield Row(chain_id(block.chains[index]), step, actions[index], env_digest, result)
    if not same:
        raise FileChangedError


def _changed(new: _E, stored: _E | None) -> list[_E]:
    """`new`, stamped later than `stored` whatever this host's clock says, if it says anything else."""
    if stored is not None and (new == stored or repr(new) == repr(stored)):  # By repr, NaN equals NaN.
        return []
    return [replace(new, time_ns=clock.after(new.time_ns))]
