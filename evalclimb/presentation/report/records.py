"""What a page may show of one run, and the sides that it sets against each other."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from evalclimb.engine.graders.specs import GraderSpecs, eval_graders
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.engine.trials.score import Score
from evalclimb.engine.trials.score_table import CaseIndex, VariantScores, real_cases
from evalclimb.engine.trials.trial import Grade, Trial, TrialKey
from evalclimb.engine.verdicts.comparison import Comparison
from evalclimb.ground.base.case import Case, Split
from evalclimb.ground.spec.graders import CaseRubricSpec
from evalclimb.stages.monitor.compare import RERUNS, Difference, RunComparison, stored_rerun
from evalclimb.stages.monitor.run_scores import corrected_cases

SPLIT_NAMES: dict[Split, str] = {"train": "Train", "heldout": "Held-out", "sealed": "Sealed"}
_REPEATS_APART = 1_000_000
Row = TypeVar("Row")


class Records:
    """A run with its cases unpacked, and its transcripts and reasons read once.

    The trials of a gate's `reruns` count as further repeats, as they do in its verdict.
    """

    def __init__(
        self, run: LoadedRun, show_sealed: bool = False, reruns: Sequence[LoadedRun] = ()
    ) -> None:
        self.run, self.show_sealed, self.cases = run, show_sealed, dict(run.cases)
        self._reruns = reruns
        scores = sorted(self._pooled(lambda part: part.scores).items())
        self.scores = [it._replace(key=key) for key, it in scores if key.case_id in self.cases]

    def _pooled(self, read: Callable[[LoadedRun], Mapping[TrialKey, Row]]) -> dict[TrialKey, Row]:
        rows = dict(read(self.run))
        for number, rerun in enumerate(self._reruns, 1):
            first = number * _REPEATS_APART
            rows |= {key._replace(repeat=first + key.repeat): it for key, it in read(rerun).items()}
        return rows

    @cached_property
    def readable(self) -> dict[str, Case]:
        """The only cases whose text may reach the page."""
        return {
            case.id: case
            for case in self.cases.values()
            if case.split != "sealed" or self.show_sealed
        }

    @cached_property
    def trials(self) -> dict[TrialKey, Trial]:
        return self._pooled(lambda part: part.trials(files=False))

    @cached_property
    def grades(self) -> dict[TrialKey, list[Grade]]:
        return self._pooled(LoadedRun.grades)

    @cached_property
    def wordings(self) -> dict[tuple[str, str], str]:
        """The text of each named criterion, by grader and name, unless it may have changed."""
        if self.run.has_other_graders:
            return {}
        return wordings_of(eval_graders(self.run.spec.graders))

    def side(self, name: str, variant: str, until_round: float = math.inf) -> "Side":
        scores = [s for s in self.scores if s.key.variant == variant and s.round <= until_round]
        return Side(name, self, scores)

    def ids(self, *splits: Split) -> set[str]:
        return {case.id for case in self.run.in_splits(*splits)}

    def real(self, ids: Collection[str]) -> set[str]:
        return {case.id for case in real_cases([self.run.facts[id_] for id_ in ids])}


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

    @cached_property
    def summed(self) -> VariantScores:
        facts = self.records.run.facts
        return VariantScores(CaseIndex(facts[id_] for id_ in self.by_case), self.scores)

    def on(self, ids: Collection[str]) -> "Side":
        scores = [score for id_ in sorted(ids) for score in self.by_case.get(id_, ())]
        return Side(self.name, self.records, scores)


def wordings_of(graders: GraderSpecs) -> dict[tuple[str, str], str]:
    return {
        (grader, criterion.name): criterion.text
        for grader, spec in graders.items()
        if isinstance(spec, CaseRubricSpec)
        for criterion in spec.criteria
        if criterion.name
    }


def compared_sides(records: Records, against: Difference | None, *names: str) -> list[Side]:
    """Returns the run, after the one that it was held against if their cases can be paired."""
    run = records.run
    earlier = LoadedRun(run.context, against.before) if against and against.paired else None
    if earlier is None or earlier.panel != run.panel:
        return [records.side(names[-1], run.baseline)]

    def reruns(side: LoadedRun) -> list[LoadedRun]:
        was_rerun = isinstance(against, RunComparison) and against.rerun_cases
        found = (stored_rerun(name, side, earlier, run) for name in RERUNS if was_rerun)
        return list(filter(None, found))

    if own := reruns(run):
        records = Records(run, records.show_sealed, own)
    before, after = Records(earlier, reruns=reruns(earlier)), records.side(names[-1], run.baseline)
    alike = after.by_case.keys() - corrected_cases(before.cases, records.cases)
    return [before.side(names[0], earlier.baseline).on(alike), after]


def compare(sides: Sequence[Side]) -> Comparison:
    """Returns the comparison of the last side with the first, which may be the same."""
    after = sides[-1].summed
    return Comparison(sides[0].summed.on(after.cases), after)
