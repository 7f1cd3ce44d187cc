"""What an iteration's sidecars say about each of its rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from trajstore import credentials, identity, values
from trajstore.errors import InvalidValueError
from trajstore.events import RowAnnotated
from trajstore.ingest.formats.cloudai import reruns
from trajstore.ingest.formats.cloudai.definition import Definition
from trajstore.ingest.formats.cloudai.env_files import Applied, EnvFile, read_env_file
from trajstore.ingest.formats.cloudai.folder import Folder, Step
from trajstore.ingest.formats.cloudai.rows import Row
from trajstore.ingest.formats.cloudai.slurm import Job
from trajstore.jobs import flatten
from trajstore.text.lines import printable

# What a hit in CloudAI's own cache has from the row that it repeats.
_REPEATED = ("job_state", "unproven", "job_digest", "job_source", "config")
_NOTHING = RowAnnotated(time_ns=0, source=0, chain=0)


class Join:
    """`facts` has an annotation for each row, by chain: the `known` one, with what the folder adds to it.

    The `unbound` rows may have been given another job's facts, and take whatever the folder has now.
    """

    def __init__(
        self, source: int, rows: list[Row], folder: Folder, known: Mapping[int, RowAnnotated], unbound: Collection[int]
    ) -> None:
        self.folder = folder
        self.steps = folder.read_steps()
        self.settings: dict[tuple[str | None, str | None], str] = {}  # The JSON of a scope's, by their two digests.
        self.replaced: set[int] = set()  # The chains of the rows whose folder is now another job's.
        self.facts: dict[int, RowAnnotated] = {}
        self._rows = rows
        self._known = known
        self._unbound = unbound
        self._last = {row.step: row for row in rows}
        for row in rows:
            self.facts[row.chain] = self._with_folder(source, row)
        self.env = self._read_env()
        if self.env is not None:
            self._add_env(self.env)
        self._add_copies()
        self.repeats_steps = len(self._last) < len(rows) and any(facts.stamp for facts in self.facts.values())
        if self.repeats_steps:
            self._dispute_repeated_steps()

    @property
    def own_definitions(self) -> list[Definition]:
        """The test-run.toml files of the steps that have a row, if they are that row's."""
        return [
            step.definition
            for number, step in self.steps.items()
            if step.definition and number in self._last and self._last[number].chain not in self.replaced
        ]

    def _with_folder(self, source: int, row: Row) -> RowAnnotated:
        step = self.steps.get(row.step)
        known = self._known.get(row.chain) or RowAnnotated(time_ns=0, source=source, chain=row.chain)
        if known.disputed and (known.stamp is None or (step and step.test_run)):
            known = replace(known, disputed=False)  # To be judged anew, unless the evidence was deleted.
        if step is None:
            return known
        job = None if step.job and step.job.batch and reruns.had_own_job(known) else step.job
        offered = self._offered(known, row, step, job)
        if known.has_folder and row.chain not in self._unbound and reruns.is_replaced(known, step, job, offered):
            self.replaced.add(row.chain)
            return replace(known, disputed=known.disputed or reruns.contradicts(known, offered))
        if self.replaced and not known.has_folder and row.chain in self._known:
            self.replaced.add(row.chain)  # A rerun has made a folder where the first run had none.
            return known
        if self._last[row.step] is not row:  # The folder is the last job's: it does not say how earlier ones went.
            return replace(offered, job_state=None, elapsed_s=None, ended_at=None, job_id=None)
        return offered

    def _offered(self, known: RowAnnotated, row: Row, step: Step, job: Job | None) -> RowAnnotated:
        """The folder's facts, and the known ones where a file has gone."""
        anew = row.chain in self._unbound
        facts = replace(known, has_folder=True, copy_of=None, path=known.path or printable(step.path))
        config, scripts = step.job_config(row.action), None
        if step.test_run is not None and config is not None:
            scope = config.scope
            facts = replace(
                facts,
                settings_digest=scope.definition_digest if scope else None,
                stamp=step.test_run.file.stamp_after(None if anew else known.stamp),
            )
            if not reruns.lost_a_script(known, step):
                scripts = config.files
                facts = replace(
                    facts,
                    nodes=config.nodes,
                    script_digest=scope.script_digest if scope else None,
                    job_digest=config.digest,
                    job_source=config.source,
                    config=config.config,
                )
            if scope is not None:
                self.settings[scope.definition_digest, scope.script_digest] = scope.text
        if job is not None:
            facts = replace(
                facts,
                job_state=job.state,
                elapsed_s=known.elapsed_s if job.elapsed_s is None and not job.batch else job.elapsed_s,
                ended_at=known.ended_at if job.ended_at is None else job.ended_at,
                job_id=job.id,
                unproven=job.unproven,
            )
        if node := step.node:
            facts = replace(facts, gpu=node.gpu or known.gpu, system=node.system or known.system, node_info=node.info)
        return replace(facts, job_stamps=reruns.restamped(known, step, job, scripts, anew=anew))

    def _read_env(self) -> EnvFile | None:
        if self.folder.env_file is None:
            return None
        try:
            return read_env_file(self.folder.env_file, self._applied())
        except (OSError, InvalidValueError) as error:
            self.folder.on_error(self.folder.env_file, error)
            return EnvFile(declares_env=True)

    def _applied(self) -> Applied:
        applied = Applied()
        for row in self._rows:
            known = self._known.get(row.chain)
            if known is not None and (known.nodes is not None or known.settings_digest):  # It has had a test-run.toml.
                applied.exists = True
                if known.env_params is not None and known.env_sure:
                    env = values.from_json(known.env_params)
                    applied.arguments[row.step] = flatten(env)
                    applied.declared.update(env)
        for number, step in self.steps.items():
            if step.definition and not (number in self._last and self._last[number].chain in self.replaced):
                applied.exists = True
                applied.arguments[number] = step.definition.arguments
                applied.declared.update(step.definition.env_names)
        return applied

    def _add_env(self, env: EnvFile) -> None:
        totals = Counter(row.step for row in self._rows)
        counts: Counter[int] = Counter()
        for row in self._rows:
            counts[row.step] += 1
            if row.env_digest is None:
                known = self.facts[row.chain]
                offered = _with_env(known, env, row.step, counts[row.step], totals[row.step])
                if row.chain not in self._unbound and reruns.other_sample(known, offered, typed=env.typed):
                    self.facts[row.chain] = replace(known, disputed=True)
                elif row.chain not in self.replaced and not self._lost_its_check(known, offered, row):
                    self.facts[row.chain] = offered

    def _lost_its_check(self, known: RowAnnotated, offered: RowAnnotated, row: Row) -> bool:
        """Whether a sample in doubt only looks sure because the test-run.toml that it was checked against has gone."""
        if known.stamp is None or known.env_sure or known.env_digest != offered.env_digest:
            return False
        return row.step not in self.steps or self.steps[row.step].test_run is None

    def _add_copies(self) -> None:
        """A row with no folder is a hit in CloudAI's cache if an earlier one with a folder equals it."""
        originals: dict[object, RowAnnotated] = {}
        for row in self._rows:
            facts = self.facts[row.chain]
            key = (row.result, row.env_digest or facts.env_digest)
            if facts.has_folder:
                original = originals.setdefault(key, facts)
                if facts.job_state == "COMPLETED" and reruns.other_outcome(original, facts.job_state):
                    # CloudAI caches failures too, so this is the failed row again, and the folder is a rerun's.
                    self.facts[row.chain] = replace(facts, job_state=None)
            elif key in originals:
                self.facts[row.chain] = _repeating(facts, originals[key], originals[key].chain)
            else:
                if facts.copy_of is not None:
                    facts = _repeating(facts, _NOTHING, None)
                if (job := self.folder.batch_part(row.step)) is None:
                    self.facts[row.chain] = facts
                elif reruns.other_outcome(facts, job.state):
                    self.facts[row.chain] = replace(facts, disputed=True)
                else:
                    self.facts[row.chain] = replace(facts, job_state=job.state, job_id=job.id, unproven=job.unproven)

    def _dispute_repeated_steps(self) -> None:
        """A rerun that appends leaves one folder for several rows, and nothing proves whose it is."""
        totals = Counter(row.step for row in self._rows)
        for row in self._rows:
            if totals[row.step] > 1:
                self.facts[row.chain] = replace(self.facts[row.chain], disputed=True)


def _repeating(facts: RowAnnotated, original: RowAnnotated, chain: int | None) -> RowAnnotated:
    return replace(facts, copy_of=chain, **{name: getattr(original, name) for name in _REPEATED})


def _with_env(known: RowAnnotated, env: EnvFile, step: int, occurrence: int, occurrences: int) -> RowAnnotated:
    samples = env.samples.get(step, [])
    if occurrence > len(samples):
        return known if known.env_sure else replace(known, env_params=None, env_digest=None, env_sure=True)
    sample = samples[occurrence - 1]
    # Lines pair up in order. If a step's counts differ, one side lost a line and the pairing is a guess.
    paired = len(samples) == occurrences or (len(samples) > occurrences and all(other == sample for other in samples))
    if not sample.whole and known.env_params is not None and known.env_sure:
        return known  # A stale copy, cut within a line that was read whole before.
    sure = sample.sure and sample.whole and paired
    text = values.to_json(credentials.mask(sample.values)) if sample.values or env.declares_env else None
    extra = values.to_json(credentials.mask(sample.extra)) if sample.extra else None
    return replace(known, env_params=text, env_digest=identity.digest(sample.values), env_sure=sure, extra=extra)
