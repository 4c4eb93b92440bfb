"""What a night's scores mean. Pure, so that the flow and the simulation decide alike."""

from collections.abc import Mapping
from dataclasses import dataclass

from evalclimb.errors import EvalclimbError
from evalclimb.frozen import Result
from evalclimb.monitor.change import MIX_SIGNIFICANCE, change, smallest_drop, topics_moved, unpaired
from evalclimb.monitor.comparison import Difference, difference
from evalclimb.monitor.scorecard import Scorecard
from evalclimb.spec.service import Finding

SUSPECT_LEVEL = 0.90
"""The first run, and then the rerun, must each be below a reference at this level."""
ALARM_LEVEL = 0.99
"""Both together must be below it at this level, as there are two references and many nights."""
MIX_SHARE = 0.25
"""The share of cases that may come or go from one good night to the next without remark."""


class NightResult(Result):
    run: str | None
    """Null if the night failed before its first trial."""
    verdict: Finding
    """The gravest of the findings."""
    findings: dict[Finding, str]
    """Each with its reason."""
    score: float | None = None
    scored: int = 0
    attempted: int = 0
    reran: bool = False
    pinned: bool = False
    """This night became the baseline."""
    baseline: Difference | None = None
    last_good: Difference | None = None
    cost_usd: float | None = None
    notes: list[str] = []
    report: str | None = None
    """The address of the night's HTML report."""

    @property
    def is_good(self) -> bool:
        return self.verdict in ("steady", "case_mix")

    @property
    def exit_code(self) -> int:
        return 0 if self.is_good else 3 if self.verdict == "inconclusive" else 1


def failed_night(error: EvalclimbError) -> NightResult:
    findings: dict[Finding, str] = {"inconclusive": str(error)}
    return NightResult(run=error.details.get("run"), verdict="inconclusive", findings=findings)


@dataclass(frozen=True)
class Watch:
    """What a night is held against. The baseline moves only when a person pins another."""

    baseline: Scorecard | None
    last_good: Scorecard | None
    max_unscored: float
    logged: bool = False

    @property
    def references(self) -> Mapping[str, Scorecard]:
        named = {"the baseline": self.baseline, "the last good night": self.last_good}
        return {name: card for name, card in named.items() if card}

    def wants_rerun(self, first: Scorecard) -> bool:
        """A drop needs confirming. A first baseline is run twice: its luck would stay for good."""
        if self._obstacle(first):
            return False
        return not self.baseline or any(
            self._is_below(card, first, SUSPECT_LEVEL) or _broken(card, first)
            for card in self.references.values()
        )

    def findings(
        self, first: Scorecard, rerun: Scorecard | None, drift: str | None = None
    ) -> dict[Finding, str]:
        """The gravest first. A drop under a drifted judge may be the judge's, so it is no alarm."""
        found: dict[Finding, str] = {"judge_drift": drift} if drift else {}
        if obstacle := self._obstacle(first) or (rerun and rerun.shortfall(self.max_unscored)):
            return found | {"inconclusive": obstacle}
        if rerun and not drift and (regression := self._regression(first, rerun)):
            found["regression"] = regression
        if mix := self._case_mix(first):
            found["case_mix"] = mix
        return found or {"steady": "No drop beyond noise was confirmed."}

    def result(self, first: Scorecard, rerun: Scorecard | None, drift: str | None) -> NightResult:
        findings = self.findings(first, rerun, drift)
        verdict, tonight = next(iter(findings)), first.pooled(rerun) if rerun else first

        def against(card: Scorecard | None) -> Difference | None:
            comparable = card and card.panel == tonight.panel and tonight.scored
            return difference(card, tonight, self.logged) if card and comparable else None

        return NightResult(
            run=tonight.run,
            verdict=verdict,
            findings=findings,
            score=tonight.score(tonight.rates),
            scored=tonight.scored,
            attempted=tonight.attempted,
            reran=rerun is not None,
            pinned=verdict == "steady" and not self.baseline,
            baseline=against(self.baseline),
            last_good=against(self.last_good),
        )

    def _obstacle(self, first: Scorecard) -> str | None:
        if shortfall := first.shortfall(self.max_unscored):
            return shortfall
        if self.baseline and self.baseline.panel != first.panel:
            problem = f"The graders changed since the baseline, so regrade {self.baseline.run}"
        elif self.baseline and not smallest_drop(change(self.baseline, first, 0.95, self.logged)):
            if self.logged:
                return "Too few new answers to see any drop. They stay new for the next night."
            problem = (
                f"Too few cases are shared with the baseline, {self.baseline.run}; add some back"
            )
        else:
            return None
        return f"{problem}. Or go on from tonight: `evalclimb pin EVAL {first.run}`."

    def _regression(self, first: Scorecard, rerun: Scorecard) -> str | None:
        both = first.pooled(rerun)
        for name, card in self.references.items():
            if broken := sorted(_broken(card, first) & _broken(card, rerun)):
                return (
                    f"Cases that must pass, and did in {name}, failed twice: {', '.join(broken)}."
                )
            if self._is_below(card, both, ALARM_LEVEL) and all(
                self._is_below(card, run, SUSPECT_LEVEL) for run in (first, rerun)
            ):
                drop = -change(card, both, ALARM_LEVEL, self.logged).mean
                return f"The score is {drop * 100:.1f} points below {name}; a rerun confirmed it."
        return None

    def _case_mix(self, first: Scorecard) -> str | None:
        previous = self.last_good or self.baseline
        if not previous:
            return None
        if self.logged:
            moved = topics_moved(previous, first)
            return (
                "The shares of the tags moved; scores are compared within tags." if moved else None
            )
        added = [id_ for id_ in first.rates if id_ not in previous.cases]
        gone = len(previous.cases.keys() - first.cases.keys())
        if not added and not gone:
            return None
        kept = first.units(first.shared_with(previous))
        gap = unpaired([(kept, first.units(added))], 1 - MIX_SIGNIFICANCE)
        counts = f"Since {previous.run}, {len(added)} cases came and {gone} went."
        if gap.high < 0 or gap.low > 0:
            return f"{counts} The new ones score {gap.mean * 100:+.0f} points against the others."
        return counts if max(len(added), gone) > MIX_SHARE * len(previous.cases) else None

    def _is_below(self, reference: Scorecard, card: Scorecard, level: float) -> bool:
        return change(reference, card, level, self.logged).high < 0


def _broken(reference: Scorecard, card: Scorecard) -> set[str]:
    failed = {id_ for id_, passed in card.must_pass().items() if passed is False}
    return {id_ for id_ in failed if reference.rates.get(id_) == 1}
