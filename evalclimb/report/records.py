"""What the store holds of one run, read once for all parts of a page."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Literal

from evalclimb.cases.case import Case
from evalclimb.monitor.stored import run_of
from evalclimb.project import RunRef
from evalclimb.stats.units import unit_means
from evalclimb.store.runs import load_variants
from evalclimb.trials.stored import counted_trials, load_scores, run_cases
from evalclimb.trials.trial import GRADES, Score, Trial, TrialKey

Measure = Literal["quality", "cost", "latency", "tokens"]
SPLIT_NAMES = {"train": "Train", "heldout": "Held-out", "sealed": "Sealed"}


class Records:
    def __init__(self, ref: RunRef, show_sealed: bool = False) -> None:
        self.ref, self.store, self.show_sealed = ref, ref.store, show_sealed
        self.run, self.cases = run_of(ref), dict(run_cases(ref))
        self.variants = load_variants(self.store, ref.run)
        scores = load_scores(self.store, ref.run)
        self.scores = [scores[key] for key in sorted(scores) if key.case_id in self.cases]

    @cached_property
    def readable(self) -> dict[str, Case]:
        """The only cases whose text may reach the page."""
        return {
            case.id: case
            for case in self.cases.values()
            if case.split != "sealed" or self.show_sealed
        }

    @cached_property
    def groups(self) -> dict[str, str]:
        return {case.id: case.group for case in self.cases.values()}

    @cached_property
    def trials(self) -> dict[TrialKey, Trial]:
        return counted_trials(self.store, self.run.id)

    @cached_property
    def reasons(self) -> dict[TrialKey, dict[str, str]]:
        """By grader, why it did not pass a trial."""
        reasons: dict[TrialKey, dict[str, str]] = defaultdict(dict)
        columns = [*TrialKey._fields, "grader", "passed", "reason"]
        for row in self.store.arrow(GRADES, self.run.id, columns).to_pylist():
            if not row["passed"]:
                key = TrialKey(row["variant"], row["case_id"], row["repeat"])
                reasons[key].setdefault(row["grader"], row["reason"])
        return dict(reasons)

    def side(self, name: str, variant: str) -> "Side":
        return Side(name, self, [score for score in self.scores if score.key.variant == variant])

    def ids(self, *splits: str) -> set[str]:
        return {case.id for case in self.cases.values() if case.split in splits}

    def real(self, ids: Collection[str]) -> set[str]:
        """Headlines leave out synthetic cases where there are real ones."""
        return {id_ for id_ in ids if self.cases[id_].kind != "synthetic"} or set(ids)


@dataclass(frozen=True)
class Side:
    """One variant's trials in one run: the before or the after of a page."""

    name: str
    records: Records
    scores: Sequence[Score]

    @cached_property
    def by_case(self) -> Mapping[str, Sequence[Score]]:
        by_case = defaultdict(list)
        for score in self.scores:
            by_case[score.key.case_id].append(score)
        return dict(by_case)

    def on(self, ids: Collection[str]) -> "Side":
        scores = [score for id_ in sorted(ids) for score in self.by_case.get(id_, ())]
        return Side(self.name, self.records, scores)

    def case_means(self, measure: Measure = "quality") -> dict[str, float]:
        return unit_means(self.scores, {}, self._value(measure))

    def unit_means(self, measure: Measure = "quality") -> dict[str, float]:
        return unit_means(self.scores, self.records.groups, self._value(measure))

    def mean(self, measure: Measure = "quality") -> float | None:
        means = self.unit_means(measure)
        return fmean(means.values()) if means else None

    def _value(self, measure: Measure) -> Callable[[Score], float | None]:
        def value(score: Score) -> float | None:
            if score.passed is None or measure == "quality":
                return score.passed
            if measure == "tokens":
                return _tokens(self.records.trials[score.key])
            return score.cost_usd if measure == "cost" else score.latency_s

        return value


def shared(sides: Sequence[Side], measure: Measure = "quality") -> list[Side]:
    """The sides on the cases that have a value in all of them, so that they pair."""
    ids = set.intersection(*(set(side.case_means(measure)) for side in sides))
    return [side.on(ids) for side in sides]


def _tokens(trial: Trial) -> int | None:
    counts = (
        trial.input_tokens,
        trial.output_tokens,
        trial.cache_read_tokens,
        trial.cache_write_tokens,
    )
    return sum(filter(None, counts)) or None
