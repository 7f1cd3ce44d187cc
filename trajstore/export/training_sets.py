"""Rollouts as rows in TRL's conversational layouts. A rollout that is in no row is counted with its reason."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from trajstore import values
from trajstore.export import chats
from trajstore.export.dataset_files import Row, Spool
from trajstore.export.samples import Sample, Samples, field
from trajstore.report.wording import number
from trajstore.text.phrases import plural

_TRUTHS = ("ground_truth", "gts", "label", "solution", "answer")


class _Answer(NamedTuple):
    reward: float
    sample: Sample
    exchange: chats.Exchange


class TrainingSet:
    """`min_reward` is the least reward of a rollout that is learnt from. `with_ids` adds the origin of each row."""

    def __init__(self, samples: Samples, min_reward: float | None, *, with_ids: bool) -> None:
        self._samples, self._min_reward, self._with_ids = samples, min_reward, with_ids
        self._left_out = samples.left_out
        self._disputed: set[bytes] = set()
        self._largest_undivided = 0

    def notes(self) -> list[str]:
        notes = list(self._samples.notes())
        if left_out := +self._left_out:
            reasons = "; ".join(f"{count:,} {why}" for why, count in left_out.most_common())
            notes.append(f"left out {left_out.total():,} of {plural(self._samples.count, 'rollout')}: {reasons}")
        if self._disputed:
            notes.append(f"the ground truths of {plural(len(self._disputed), 'prompt')} disagree; the first is kept")
        if self._largest_undivided > 2:
            notes.append(
                "slime's items do not say where an epoch ends, so all answers to a prompt, up to "
                f"{self._largest_undivided:,}, were one group; if they are of several epochs, give --group-size"
            )
        return notes

    def sft(self) -> Iterator[Row]:
        for session in self._samples.by_session():
            for sample in self._whole(session):
                if why := self._unworthy(sample):
                    self._left_out[why] += 1
                else:
                    yield self._row(sample, {"messages": sample.messages}, uid=sample.uid, reward=sample.reward)

    def dpo(self) -> Iterator[Row]:
        """One pair for each group, or for each of its prompts if it has several."""
        for group in self._samples.by_group():
            if self._samples.may_span_epochs(group):
                self._largest_undivided = max(self._largest_undivided, len(group))
            by_opening: dict[bytes, list[list[_Answer]]] = defaultdict(list)
            for sample in self._whole(group):
                exchanges = [found for found in chats.exchanges(sample.messages, sample.tools) if found.answer]
                if sample.reward is None:
                    self._left_out["without a finite reward"] += 1
                elif not exchanges:
                    self._left_out["without both a prompt and an answer"] += 1
                else:
                    by_opening[exchanges[0].prompt].append([_Answer(sample.reward, sample, one) for one in exchanges])
            for rivals in by_opening.values():
                yield from self._pair(rivals)

    def _pair(self, rivals: list[list[_Answer]]) -> Iterator[Row]:
        """The two that are furthest apart in reward, of those that answer one prompt in different words."""
        by_prompt: dict[bytes, list[_Answer]] = defaultdict(list)
        for answer in itertools.chain(*rivals):
            by_prompt[answer.exchange.prompt].append(answer)
        pairs = [pair for answers in by_prompt.values() for pair in self._widest(answers)]
        if not pairs:
            self._left_out[self._why_no_pair([answers[0] for answers in rivals], by_prompt.values())] += len(rivals)
            return
        self._left_out["not needed for their group's pair"] += len(rivals) - 2
        (_, chosen, exchange), (_, rejected, _) = max(pairs, key=lambda pair: pair[0].reward - pair[1].reward)
        yield self._row(
            chosen,
            {
                "prompt": chosen.messages[: exchange.length],
                "chosen": chosen.messages[exchange.length :],
                "rejected": rejected.messages[exchange.length :],
            },
            chosen_uid=chosen.uid,
            rejected_uid=rejected.uid,
            chosen_reward=chosen.reward,
            rejected_reward=rejected.reward,
        )

    def _widest(self, answers: list[_Answer]) -> Iterator[tuple[_Answer, _Answer]]:
        """Candidates for the pair with the largest gap in reward. That pair includes the best or the worst answer."""
        worthy = sorted((one for one in answers if not self._unworthy(one.sample)), key=lambda one: -one.reward)
        rising = sorted(answers, key=lambda one: one.reward)
        for candidates in (itertools.product(worthy[:1], rising), itertools.product(worthy, rising[:1])):
            differing = (pair for pair in candidates if pair[0].exchange.answer != pair[1].exchange.answer)
            yield from (pair for pair in itertools.islice(differing, 1) if pair[0].reward > pair[1].reward)

    def _why_no_pair(self, rivals: list[_Answer], by_prompt: Iterable[list[_Answer]]) -> str:
        if len(rivals) == 1:
            return "with no other answer to the same prompt in their group"
        if len({rival.reward for rival in rivals}) == 1:
            return "in groups with equal rewards"
        if all(len({answer.exchange.answer for answer in answers}) == 1 for answers in by_prompt):
            return "in groups whose answers to a shared prompt are identical"
        why = self._unworthy(max(rivals, key=lambda rival: rival.reward).sample)
        return f"in groups whose best is {why}" if why else "in groups whose different answers have equal rewards"

    def grpo(self) -> Iterator[Row]:
        """The rows wait in a spool, because a later rollout of the same prompt may know its ground truth."""
        truths: dict[bytes, str | None] = {}
        with Spool() as spool:
            for group in self._samples.by_group():
                for sample, exchange in self._prompts(group):
                    if exchange.prompt in truths:
                        self._left_out["whose prompt is in the file already"] += 1
                    else:
                        spool.add(self._row(sample, {"prompt": sample.messages[: exchange.length]}, uid=sample.uid))
                    truth, known = _ground_truth(sample.item), truths.get(exchange.prompt)
                    truths[exchange.prompt] = truth if known is None else known
                    if None not in (truth, known) and truth != known:
                        self._disputed.add(exchange.prompt)
            is_known = any(truth is not None for truth in truths.values())
            for row, truth in zip(spool.rows(), truths.values(), strict=True):
                yield row | {"ground_truth": truth} if is_known else row

    def _prompts(self, group: list[Sample]) -> Iterator[tuple[Sample, chats.Exchange]]:
        """A prompt ends where the group's answers begin to differ, so worked examples before that are a part of it."""
        firsts = [next(steps) for _, steps in itertools.groupby(group, key=lambda sample: sample.thread)]
        self._left_out["that are later steps of a session"] += len(group) - len(firsts)
        asked = [list(chats.exchanges(sample.messages, sample.tools)) for sample in firsts]
        answers = Counter(prompt for prompt, _ in {(one.prompt, one.answer) for one in itertools.chain(*asked)})
        for sample, exchanges in zip(firsts, asked, strict=True):
            if why := self._too_low(sample) if exchanges else "without a prompt":
                self._left_out[why] += 1
                continue
            given = field(sample.item, "prompt")  # slime keeps the prompt that it started from.
            ends = [one for one in exchanges if type(given) is list and one.length == len(given)]
            ends = ends or [one for one in exchanges if answers[one.prompt] > 1] or exchanges[-1:]
            yield sample, ends[0]

    def _whole(self, samples: list[Sample]) -> Iterator[Sample]:
        """All but the steps of a session that a later step repeats in full."""
        for _, thread in itertools.groupby(samples, key=lambda sample: sample.thread):
            steps = list(thread)
            for place, step in enumerate(steps, 1):
                if any(later.messages[: len(step.messages)] == step.messages for later in steps[place:]):
                    self._left_out["that a later step of their session repeats"] += 1
                else:
                    yield step

    def _unworthy(self, sample: Sample) -> str | None:
        """Why a model should not learn to answer like this."""
        return self._too_low(sample) if chats.says_something(sample.messages) else "without an answer"

    def _too_low(self, sample: Sample) -> str | None:
        if self._min_reward is None:
            return None
        if sample.reward is None:
            return "without a finite reward"
        return f"below a reward of {number(self._min_reward)}" if sample.reward < self._min_reward else None

    def _row(self, sample: Sample, row: Row, **origin: Any) -> Row:
        if sample.tools:
            row["tools"] = sample.tools
        return row | {"run": sample.run, **origin} if self._with_ids else row


def _ground_truth(item: dict[str, Any]) -> str | None:
    """It is always text, so that the column has one type."""
    model = field(item, "reward_model")
    truth = model.get("ground_truth") if type(model) is dict else None
    truth = field(item, *_TRUTHS) if truth is None else truth
    return truth if truth is None or type(truth) is str else values.to_json(truth)
