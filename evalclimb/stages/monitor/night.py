"""What a night's scores mean. Pure, so that the flow and the simulation decide alike."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from evalclimb.engine.verdicts.decide import Policy, decide, decide_alone, verdicts
from evalclimb.engine.verdicts.verdict import MUST_PASS, Finding, Outcome, Verdict
from evalclimb.ground.base.frozen import Result
from evalclimb.ground.base.next_step import NextStep
from evalclimb.ground.spec.service import NightFinding
from evalclimb.ground.stats.interval import unpaired
from evalclimb.ground.store.runs import Unstored
from evalclimb.stages.monitor.compare import Difference, difference, smallest_drop
from evalclimb.stages.monitor.run_scores import MIX_SIGNIFICANCE, Pairing, RunScores, topics_moved

SUSPECT_LEVEL = 0.90
"""The first run, and then the rerun, must each be below a reference at this level."""
ALARM_LEVEL = 0.99
"""Both together must be below it at this level, as there are two references and many nights."""
MIX_SHARE = 0.25
"""The share of cases that may come or go from one good night to the next without remark."""
FAILURE = "failure"
"""The step under which a night that failed is stored. It stays unfinished, so it can resume."""

Reference = Literal["baseline", "last_good"]
REFERENCES: dict[Reference, str] = {"baseline": "the baseline", "last_good": "the last good night"}
_DROPS: tuple[Finding, ...] = (
    "must_pass_failed",
    "fell",
    "large_drop",
    "more_failures",
    "no_answers",
)
_NEXT_STEPS: dict[Finding | Outcome, NextStep] = {
    "fail": "fix_or_pin",
    "large_drop": "fix_or_pin",
    "more_failures": "fix_or_pin",
    "unusable_reference": "pin",
}
_IN_SHORT: dict[Outcome, NightFinding] = {
    "pass": "steady",
    "fail": "regression",
    "inconclusive": "inconclusive",
}


class NightResult(Result):
    run: str | None
    """Null if the night failed before its first trial."""
    verdict: NightFinding
    """The gravest of the findings."""
    decided_by: Verdict
    findings: dict[NightFinding, str]
    """Each with its reason. The presenter gives that of `decided_by`."""
    score: float | None = None
    scored: int = 0
    attempted: int = 0
    reran: bool = False
    pinned: bool = False
    """This night became the baseline."""
    baseline: Difference | None = None
    last_good: Difference | None = None
    fell_from: Reference | None = None
    """The reference that the night fell from."""
    cost_usd: float | None = None
    notes: list[str] = []
    errors: Unstored = {}
    """One error for each class of the app's new failures."""
    report: str | None = None
    """The address of the night's HTML report."""

    @property
    def differences(self) -> dict[Reference, Difference]:
        """The one that raised the alarm comes first."""
        names = sorted(REFERENCES, key=lambda name: name != self.fell_from)
        return {name: found for name in names if (found := getattr(self, name))}

    @property
    def app_failures(self) -> set[str]:
        return {case_id for found in self.differences.values() for case_id in found.app_failures}

    @property
    def exit_code(self) -> int:
        return self.decided_by.exit_code


def failed_night(run: str | None, reason: str, next_step: NextStep | None = None) -> NightResult:
    return NightResult(
        run=run,
        verdict="inconclusive",
        decided_by=Verdict(finding="unfinished", next_step=next_step),
        findings={"inconclusive": reason},
    )


def night_policy(gate: Policy) -> Policy:
    return replace(gate, excuses_old_failures=True, next_steps=_NEXT_STEPS)


@dataclass(frozen=True)
class Watch:
    """What a night is held against. The baseline moves only when a person pins another."""

    baseline: RunScores | None
    last_good: RunScores | None
    pairing: Pairing

    @property
    def references(self) -> Mapping[Reference, RunScores]:
        return {name: run for name in REFERENCES if (run := getattr(self, name))}

    def wants_rerun(self, first: RunScores) -> bool:
        """A drop needs confirming. A first baseline is run twice: its luck would stay for good."""
        if self._obstacle(first):
            return False
        references = self.references.values()
        return not self.baseline or any(self._drops(it, first, SUSPECT_LEVEL) for it in references)

    def decide(self, first: RunScores, rerun: RunScores | None) -> tuple[Reference | None, Verdict]:
        """Returns the verdict, after the reference that the night fell from if there is one."""
        if obstacle := self._obstacle(first) or (rerun and self._obstacle(rerun)):
            return None, obstacle
        if drops := list(self._confirmed_drops(first, rerun)) if rerun else []:
            return min(drops, key=lambda drop: drop[1].outcome != "fail")
        tonight = first.pooled(rerun) if rerun else first
        for reference in self.references.values():
            found = decide(self.pairing.compare(reference, tonight, ALARM_LEVEL), self._policy)
            if found.finding == "depends_on_unscored":
                return None, found
        return None, Verdict(finding="no_change")

    def result(self, first: RunScores, rerun: RunScores | None, drift: str | None) -> NightResult:
        """A drop under a drifted judge may be the judge's, so it is no regression."""
        fell_from, verdict = self.decide(first, rerun)
        tonight = first.pooled(rerun) if rerun else first
        findings: dict[NightFinding, str] = {"judge_drift": drift} if drift else {}
        if not verdict.passed:
            findings[_IN_SHORT[verdict.outcome]] = ""
        if verdict.outcome != "inconclusive" and (mix := self._case_mix(first)):
            findings["case_mix"] = mix

        def against(name: Reference) -> Difference | None:
            run = self.references.get(name)
            if not (run and run.panel == tonight.panel and tonight.scores.scored):
                return None
            return difference(run, tonight, self.pairing, verdict if name == fell_from else None)

        return NightResult(
            run=tonight.run,
            verdict=next(iter(findings), "steady"),
            decided_by=Verdict(finding="judge_drift") if drift else verdict,
            findings=findings or {"steady": ""},
            score=tonight.scores.mean(),
            scored=tonight.scores.scored,
            attempted=tonight.scores.attempted,
            reran=rerun is not None,
            pinned=not (findings or self.baseline),
            baseline=against("baseline"),
            last_good=against("last_good"),
            fell_from=fell_from,
        )

    @property
    def _policy(self) -> Policy:
        return night_policy(self.pairing.policy)

    def _obstacle(self, run: RunScores) -> Verdict | None:
        """Returns what keeps a run from being held against the baseline, or from becoming it."""
        alone = decide_alone(run.scores, self._policy.max_unscored)
        if alone.is_incomplete or not (alone.passed or self.baseline):
            return self._policy.advising(alone)
        if self.baseline and self.baseline.panel != run.panel:
            return Verdict(finding="other_graders", next_step="pin")
        comparison = self.pairing.compare(self.baseline or run, run)
        for found in verdicts(comparison, self._policy):
            if found.is_incomplete or found.finding == "unusable_reference":
                return found
        if self.baseline and not smallest_drop(comparison.change):
            # Logged answers that were too few stay new, and add to the next night's.
            return Verdict(
                finding="nothing_shared", next_step=None if self.pairing.logged else "pin"
            )
        return None

    def _drops(self, reference: RunScores, run: RunScores, level: float) -> dict[str, Verdict]:
        """Returns the verdict on each metric that fell, the deciding one first."""
        found = verdicts(self.pairing.compare(reference, run, level), self._policy)
        return {verdict.metric: verdict for verdict in found if verdict.finding in _DROPS}

    def _confirmed_drops(
        self, first: RunScores, rerun: RunScores
    ) -> Iterator[tuple[Reference, Verdict]]:
        """Yields what fell in the first run, again in the rerun, and in both together."""
        for name, reference in self.references.items():
            once, again = (self._drops(reference, run, SUSPECT_LEVEL) for run in (first, rerun))
            for metric, verdict in self._drops(reference, first.pooled(rerun), ALARM_LEVEL).items():
                if metric not in once or metric not in again:
                    continue
                if metric != MUST_PASS:
                    yield name, verdict
                elif twice := sorted({*once[metric].cases} & {*again[metric].cases}):
                    yield name, verdict.model_copy(update={"cases": tuple(twice)})

    def _case_mix(self, first: RunScores) -> str | None:
        previous = self.last_good or self.baseline
        if not previous:
            return None
        if self.pairing.logged:
            moved = topics_moved(previous, first)
            return (
                "The shares of the tags moved; scores are compared within tags." if moved else None
            )
        added = [id_ for id_ in first.ids if id_ not in previous.ids]
        gone = sum(id_ not in first.ids for id_ in previous.ids)
        if not added and not gone:
            return None
        kept = first.units(self.pairing.compare(previous, first).shared)
        gap = unpaired([(kept, first.units(added))], 1 - MIX_SIGNIFICANCE)
        counts = f"Since {previous.run}, {len(added)} cases came and {gone} went."
        if gap.high < 0 or gap.low > 0:
            return f"{counts} The new ones score {gap.mean * 100:+.0f} points against the others."
        return counts if max(len(added), gone) > MIX_SHARE * len(previous.ids) else None
