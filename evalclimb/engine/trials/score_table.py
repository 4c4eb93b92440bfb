"""The score table: trials added up by variant and case, from which every figure is taken.

`VariantScores` holds one variant's sums, and a `ScoreTable` those of every variant on one list of
cases. `trials.score` says what a single trial counts for.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from evalclimb.engine.trials.score import Score
from evalclimb.engine.trials.trial import TrialKey
from evalclimb.ground.base.case import Case, Kind, Split
from evalclimb.ground.base.frozen import Frozen
from evalclimb.ground.stats.interval import ROUNDING, Floats, mean_score

Counts = NDArray[np.int64]
Mask = NDArray[np.bool_]


class Metric(NamedTuple):
    """One grader's own result. The type keeps a grader named `cost` apart from the cost."""

    grader: str


Measure = Literal["quality", "passed", "cost", "latency", "tokens"] | Metric
"""`quality` is the score with partial credit, `passed` is 1 or 0, and `cost` is at steady state."""


class CaseFacts(NamedTuple):
    """All that statistics need of a case."""

    id: str
    split: Split = "train"
    kind: Kind = "handwritten"
    group: str = ""
    must_pass: bool = False

    @classmethod
    def of(cls, case: Case) -> Self:
        return cls(case.id, case.split, case.kind, case.group, case.must_pass)


def real_cases(cases: Collection[CaseFacts]) -> list[CaseFacts]:
    """Returns the cases behind a headline: synthetic ones only if there is no real one."""
    return [case for case in cases if case.kind != "synthetic"] or list(cases)


class CaseIndex:
    """The cases that a table's arrays stand for, in order.

    Those in `checked_only` are run because they must pass, and count in no mean.
    """

    def __init__(self, cases: Iterable[CaseFacts], checked_only: Iterable[CaseFacts] = ()) -> None:
        counted = list(cases)
        self.facts = [*counted, *checked_only]
        self.ids = [case.id for case in self.facts]
        self.must_pass = np.array([case.must_pass for case in self.facts], bool)
        self._counted = len(counted)
        groups = [case.group or case.id for case in counted]
        self.units = len(set(groups))
        shared = self.units < len(counted)
        self._group = np.unique(groups, return_inverse=True)[1] if shared else None

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def position(self) -> dict[str, int]:
        return {case_id: index for index, case_id in enumerate(self.ids)}

    def named(self, chosen: Mask) -> tuple[str, ...]:
        return tuple([self.ids[index] for index in chosen.nonzero()[0].tolist()])

    def by_unit(self, *sides: Floats) -> list[Floats]:
        """Returns each side's means by independent unit, over the cases that all sides have.

        A unit is a group of cases, such as the turns of one conversation.
        """
        sides = tuple(side[: self._counted] for side in sides)
        known = ~np.isnan(sum(sides))
        if self._group is None:
            return [side[known] for side in sides]
        group = self._group[known]
        sizes = np.bincount(group)
        return [np.bincount(group, side[known])[sizes > 0] / sizes[sizes > 0] for side in sides]


class Sums(NamedTuple):
    """One measure of a variant's trials. Each array has an entry for each case."""

    totals: Floats
    squares: Floats
    counts: Floats
    unknown: Floats
    """Trials that should have a value and lack it, for want of a grade or a price."""

    @property
    def is_steady(self) -> Mask:
        """By case, whether all of its trials gave the same value."""
        return np.isclose(self.squares * self.counts, self.totals**2)


class PassRate(Frozen):
    score: float | None
    interval: tuple[float, float] | None
    cases: int
    scored: int
    attempted: int


class VariantScores:
    """One variant's trials, added up by case."""

    def __init__(self, cases: CaseIndex, scores: Iterable[Score] = ()) -> None:
        self.cases = cases
        self.attempts: Counts = np.zeros(len(cases), np.int64)
        self.app_failures: Counts = np.zeros(len(cases), np.int64)
        """Trials in which the app crashed, was cut off or timed out. Each scores 0."""
        self._sums: dict[Measure, Floats] = {}
        self.record(scores)

    def record(self, scores: Iterable[Score]) -> None:
        """Adds the scores that are of these cases."""
        # A fixed order makes sums of costs come out the same after a resume.
        ours = sorted(
            (score for score in scores if score.key.case_id in self.cases.position),
            key=lambda score: score.key,
        )
        values: dict[Measure, list[tuple[int, float | None]]] = defaultdict(list)
        for score in ours:
            index = self.cases.position[score.key.case_id]
            self.attempts[index] += 1
            self.app_failures[index] += score.fault == "app"
            for measure, value in _measures(score):
                values[measure].append((index, value))
        for measure, pairs in values.items():
            places, found = np.array(pairs, float).T
            known, value = ~np.isnan(found), np.nan_to_num(found)
            for sums, more in zip(
                self.sums(measure), (value, value**2, known, ~known), strict=True
            ):
                sums += np.bincount(places.astype(int), more, len(self.cases))

    def sums(self, measure: Measure = "quality") -> Sums:
        if measure not in self._sums:
            self._sums[measure] = np.zeros((len(Sums._fields), len(self.cases)))
        return Sums(*self._sums[measure])

    def has(self, measure: Measure) -> Mask:
        """Returns the cases on which a trial was to have a value, such as a grader's."""
        sums = self.sums(measure)
        return sums.counts + sums.unknown > 0

    def means(self, measure: Measure = "quality", failing: Mask | bool = False) -> Floats:
        """Returns each case's mean over the trials that have a value, or NaN if none has.

        No grader sees a trial that the app failed. On the cases in `failing` it gives it 0.
        """
        sums = self.sums(measure)
        return per_trial(sums.totals, sums.counts + self.app_failures * failing)

    def mean(self, measure: Measure = "quality") -> float | None:
        (units,) = self.cases.by_unit(self.means(measure))
        return float(units.mean()) if len(units) else None

    def rate(self, measure: Measure = "quality") -> PassRate:
        """Returns the mean score with its interval, and the counts that it stands on."""
        attempts, failing = self.attempts, np.zeros(len(self.cases), bool)
        if isinstance(measure, Metric):
            # A grader that applies to some cases alone has not missed the others.
            answered, failing = self.sums().counts > self.app_failures, self.has(measure)
            if failing[answered].all():
                failing = attempts > 0
            attempts = attempts * failing
        estimate = mean_score(self.cases.by_unit(self.means(measure, failing))[0])
        return PassRate(
            score=estimate.mean if estimate.n else None,
            interval=estimate.interval if estimate.n else None,
            cases=int((attempts > 0).sum()),
            scored=int((self.sums(measure).counts + self.app_failures * failing).sum()),
            attempted=int(attempts.sum()),
        )

    @property
    def failure_rates(self) -> Floats:
        """By case, the share of its scored trials that the app failed."""
        return per_trial(self.app_failures.astype(float), self.sums().counts)

    @property
    def unscored_share(self) -> float:
        return 1 - self.scored / self.attempted if self.attempted else 0

    def lacks_scores(self, max_unscored: float) -> bool:
        return not self.scored or self.unscored_share > max_unscored + ROUNDING

    @property
    def unscored_cases(self) -> tuple[str, ...]:
        return self.cases.named(self.attempts > self.sums().counts)

    @property
    def metrics(self) -> list[Metric]:
        found = (key for key, sums in self._sums.items() if isinstance(key, Metric) and sums.any())
        return sorted(found)

    @property
    def attempted(self) -> int:
        return int(self.attempts.sum())

    @property
    def scored(self) -> int:
        return int(self.sums().counts.sum())

    @property
    def scored_cases(self) -> int:
        return int((self.sums().counts > 0).sum())

    def on(self, cases: CaseIndex, without: Collection[str] = ()) -> "VariantScores":
        """Returns the same trials laid out for another list of cases."""
        if cases is self.cases and not without:
            return self
        known = self.cases.position
        places = np.array([-1 if i in without else known.get(i, -1) for i in cases.ids], int)
        moved = VariantScores(cases)
        if len(self.cases):
            here = places >= 0
            moved.attempts = self.attempts[places] * here
            moved.app_failures = self.app_failures[places] * here
            moved._sums = {key: sums[:, places] * here for key, sums in self._sums.items()}
        return moved

    def __add__(self, other: "VariantScores") -> "VariantScores":
        """Returns the trials of both together, on the cases of both."""
        new = [case for case in other.cases.facts if case.id not in self.cases.position]
        both = VariantScores(CaseIndex([*self.cases.facts, *new]) if new else self.cases)
        for part in (self.on(both.cases), other.on(both.cases)):
            both.attempts += part.attempts
            both.app_failures += part.app_failures
            for key, sums in part._sums.items():
                both._sums[key] = both._sums.get(key, 0) + sums
        return both


def per_trial(totals: Floats, counts: Floats | Counts) -> Floats:
    """Divides by case, and gives NaN where there is no trial."""
    return totals / np.where(counts > 0, counts, np.nan)


def _measures(score: Score) -> Iterator[tuple[Measure, float | None]]:
    if score.value is not None:
        yield "quality", score.value
        yield "passed", score.passed
    if score.billed:
        yield "cost", score.cost_usd and score.cost_usd - score.above_steady_usd
    if score.latency_s is not None:
        yield "latency", score.latency_s
    if score.tokens:
        yield "tokens", score.tokens
    for grader, value in score.metrics.items():
        yield Metric(grader), value


class ScoreTable:
    """Every variant's scores on one list of cases, such as a split."""

    def __init__(self, cases: CaseIndex, scores: Iterable[Score] = ()) -> None:
        self.cases = cases
        self.variants: dict[str, VariantScores] = {}
        self.record(scores)

    def __len__(self) -> int:
        return len(self.cases)

    def __getitem__(self, variant: str) -> VariantScores:
        if variant not in self.variants:
            self.variants[variant] = VariantScores(self.cases)
        return self.variants[variant]

    @property
    def attempted(self) -> int:
        return sum(scores.attempted for scores in self.variants.values())

    def record(self, scores: Iterable[Score]) -> None:
        by_variant = defaultdict(list)
        for score in scores:
            by_variant[score.key.variant].append(score)
        for variant, its in by_variant.items():
            self[variant].record(its)

    def next_keys(self, wanted: Mapping[str, Counts]) -> list[TrialKey]:
        """Returns so many more trials of each variant, interleaved so that drift hits all alike."""
        return [
            TrialKey(variant, case_id, int(self[variant].attempts[index]) + repeat)
            for repeat in range(max(int(more.max(initial=0)) for more in wanted.values()))
            for index, case_id in enumerate(self.cases.ids)
            for variant, more in list(wanted.items())[:: -1 if (index + repeat) % 2 else 1]
            if repeat < more[index]
        ]
