"""Trial counts and totals by variant and case: all that a climb decides on."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from evalclimb.cases.case import SPLITS, Case
from evalclimb.stats.interval import Floats
from evalclimb.trials.trial import Score, TrialKey

Counts = NDArray[np.int64]
Mask = NDArray[np.bool_]
QUALITY = "quality"


def grader_measure(name: str) -> str:
    """Keeps a grader that is called `cost` or `quality` apart from those measures."""
    return f"grader {name}"


@dataclass
class Entry:
    """One variant's trials. Each array has an entry for each case."""

    attempts: Counts
    totals: dict[str, Floats] = field(default_factory=dict)
    counts: dict[str, Floats] = field(default_factory=dict)
    """By measure. A trial without a value, such as an unscored one, is in neither."""

    def measured(self, measure: str = QUALITY) -> tuple[Floats, Floats]:
        if measure not in self.totals:
            self.totals[measure], self.counts[measure] = np.zeros((2, len(self.attempts)))
        return self.totals[measure], self.counts[measure]

    def means(self, measure: str = QUALITY) -> Floats:
        """NaN where a case has no value."""
        totals, counts = self.measured(measure)
        return totals / np.where(counts > 0, counts, np.nan)

    def means_if_unscored(self, value: float) -> Floats:
        passes, scored = self.measured()
        filled = passes + value * (self.attempts - scored)
        return filled / np.where(self.attempts > 0, self.attempts, np.nan)

    @property
    def attempted(self) -> int:
        return int(self.attempts.sum())

    @property
    def scored(self) -> int:
        return int(self.measured()[1].sum())


class Board:
    """The trials of one split."""

    def __init__(
        self, ids: Sequence[str], groups: Sequence[str] = (), must_pass: Collection[str] = ()
    ) -> None:
        self.ids = ids
        self.must_pass = must_pass
        self.entries: dict[str, Entry] = {}
        self.attempted = 0
        self.units = len(set(groups or ids))
        shared = self.units < len(ids)
        self._group = np.unique(groups, return_inverse=True)[1] if shared else None

    @classmethod
    def of(cls, cases: Iterable[Case]) -> Self:
        ordered = sorted(cases, key=lambda case: case.id)
        return cls(
            [case.id for case in ordered],
            [case.group or case.id for case in ordered],
            {case.id for case in ordered if case.must_pass},
        )

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, variant: str) -> Entry:
        if variant not in self.entries:
            self.entries[variant] = Entry(np.zeros(len(self), np.int64))
        return self.entries[variant]

    def named(self, chosen: Mask) -> tuple[str, ...]:
        return tuple([self.ids[index] for index in chosen.nonzero()[0].tolist()])

    def pair(self, before: Floats, after: Floats) -> tuple[Floats, Floats]:
        """Both sides' means by unit, over the cases that have a value on both."""
        both = ~np.isnan(before + after)
        if self._group is None:
            return before[both], after[both]
        group = self._group[both]
        sizes = np.bincount(group)

        def by_group(values: Floats) -> Floats:
            return np.bincount(group, values[both])[sizes > 0] / sizes[sizes > 0]

        return by_group(before), by_group(after)

    def keys(self, wanted: dict[str, Counts]) -> list[TrialKey]:
        """The next trials of each variant, interleaved so that drift hits all alike."""
        return [
            TrialKey(variant, case_id, int(self[variant].attempts[index]) + repeat)
            for repeat in range(max(int(more.max(initial=0)) for more in wanted.values()))
            for index, case_id in enumerate(self.ids)
            for variant, more in list(wanted.items())[:: -1 if (index + repeat) % 2 else 1]
            if repeat < more[index]
        ]

    def record(self, scores: Iterable[Score]) -> None:
        """Adds the trials that belong to this split."""
        position = {case_id: index for index, case_id in enumerate(self.ids)}
        # A fixed order makes sums of costs come out the same after a resume.
        for score in sorted(scores, key=lambda score: score.key):
            if (index := position.get(score.key.case_id)) is None:
                continue
            entry = self[score.key.variant]
            entry.attempts[index] += 1
            self.attempted += 1
            if score.passed is None:
                continue
            values = {QUALITY: score.passed, "cost": score.cost_usd, "latency": score.latency_s}
            values |= {grader_measure(name): passed for name, passed in score.metrics.items()}
            for measure, value in values.items():
                if value is not None:
                    totals, counts = entry.measured(measure)
                    totals[index] += value
                    counts[index] += 1


class Boards(NamedTuple):
    train: Board
    heldout: Board
    sealed: Board

    @classmethod
    def of(cls, cases: Collection[Case]) -> Self:
        """The sealed board holds real cases only, where there are any."""
        train, heldout, sealed = ([c for c in cases if c.split == split] for split in SPLITS)
        real = [case for case in sealed if case.kind != "synthetic"]
        return cls(Board.of(train), Board.of(heldout), Board.of(real or sealed))

    def record(self, scores: Collection[Score]) -> None:
        for board in self:
            board.record(scores)
