"""All that a comparison needs of one run."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from operator import attrgetter
from statistics import fmean

from evalclimb.cases.case import Case
from evalclimb.stats.units import unit_means
from evalclimb.trials.trial import Score

# A case's id comes from its input alone. If one of these changed, so did what passing means.
_demands = attrgetter(
    "expected", "also_accepted", "expects_refusal", "graders", "fixtures", "follow_ups"
)


@dataclass(frozen=True)
class Scorecard:
    run: str
    panel: str
    cases: Mapping[str, Case]
    """The cases that were attempted."""
    rates: Mapping[str, float]
    """The pass rate of each case with a scored trial."""
    scored: int
    attempted: int

    @classmethod
    def of(
        cls, run: str, panel: str, cases: Mapping[str, Case], scores: Collection[Score]
    ) -> "Scorecard":
        scores = [score for score in scores if score.key.case_id in cases]
        return cls(
            run=run,
            panel=panel,
            cases={score.key.case_id: cases[score.key.case_id] for score in scores},
            rates=unit_means(scores, {}),
            scored=sum(score.passed is not None for score in scores),
            attempted=len(scores),
        )

    def pooled(self, rerun: "Scorecard") -> "Scorecard":
        """This run and its rerun as one."""
        rates = {id_: (rate + self.rates.get(id_, rate)) / 2 for id_, rate in rerun.rates.items()}
        return replace(
            self,
            cases={**self.cases, **rerun.cases},
            rates={**self.rates, **rates},
            scored=self.scored + rerun.scored,
            attempted=self.attempted + rerun.attempted,
        )

    def shared_with(self, other: "Scorecard") -> list[str]:
        """The cases that both scored, and that asked the same of both."""
        return [
            id_
            for id_ in self.rates
            if id_ in other.rates and _demands(self.cases[id_]) == _demands(other.cases[id_])
        ]

    def units(self, ids: Collection[str]) -> list[float]:
        """The pass rate of each group among these cases, in the order of `ids`."""
        return self.by_group({id_: self.rates[id_] for id_ in ids})

    def by_group(self, values: Mapping[str, float]) -> list[float]:
        groups: dict[str, list[float]] = defaultdict(list)
        for id_, value in values.items():
            groups[self.cases[id_].group or id_].append(value)
        return [sum(group) / len(group) for group in groups.values()]

    def score(self, ids: Collection[str]) -> float | None:
        return fmean(self.units(ids)) if ids else None

    def must_pass(self) -> dict[str, bool | None]:
        """Whether each such case passed every repeat; None if it was not scored."""
        return {
            id_: self.rates[id_] == 1 if id_ in self.rates else None
            for id_, case in self.cases.items()
            if case.must_pass
        }

    def shortfall(self, max_unscored: float) -> str | None:
        """Why too little was scored to conclude anything, if so."""
        if not self.scored or 1 - self.scored / self.attempted > max_unscored + 1e-9:
            return f"{self.run} scored only {self.scored} of {self.attempted} trials."
        return None
