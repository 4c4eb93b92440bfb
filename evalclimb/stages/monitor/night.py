"""What a night's scores mean. Pure, so that the flow and the simulation decide alike."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from evalclimb.engine.verdicts.comparison import Guardrails, Objection
from evalclimb.ground.base.figures import listed
from evalclimb.ground.base.frozen import Result
from evalclimb.ground.spec.service import Finding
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
    fell_from: Reference | None = None
    """The reference that raised the alarm of a regression."""
    cost_usd: float | None = None
    notes: list[str] = []
    errors: Unstored = {}
    """One error for each class of the app's new failures."""
    report: str | None = None
    """The address of the night's HTML report."""

    @property
    def differences(self) -> dict[Reference, Difference]:
        """The one that raised the alarm comes first. Where none is stored, that is the lowest."""
        found = {name: getattr(self, name) for name in REFERENCES if getattr(self, name)}
        if self.verdict != "regression":
            return found
        order = sorted(found, key=lambda name: (name != self.fell_from, found[name].change or 0))
        return {name: found[name] for name in order}

    @property
    def app_failures(self) -> set[str]:
        return {case_id for found in self.differences.values() for case_id in found.app_failures}

    @property
    def is_good(self) -> bool:
        return self.verdict in ("steady", "case_mix")

    @property
    def exit_code(self) -> int:
        return 0 if self.is_good else 3 if self.verdict == "inconclusive" else 1


def failed_night(run: str | None, reason: str) -> NightResult:
    return NightResult(run=run, verdict="inconclusive", findings={"inconclusive": reason})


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
        return not self.baseline or any(
            self._is_below(run, first, SUSPECT_LEVEL) or self._faults(run, first, SUSPECT_LEVEL)
            for run in self.references.values()
        )

    def findings(
        self, first: RunScores, rerun: RunScores | None, drift: str | None = None
    ) -> dict[Finding, str]:
        """The gravest first. A drop under a drifted judge may be the judge's, so it is no alarm."""
        found: dict[Finding, str] = {"judge_drift": drift} if drift else {}
        if obstacle := self._obstacle(first) or (rerun and self._gap(rerun)):
            return found | {"inconclusive": obstacle}
        if rerun and not drift and (regression := self._regression(first, rerun)):
            found["regression"] = regression[1]
        if mix := self._case_mix(first):
            found["case_mix"] = mix
        return found or {"steady": "No drop beyond noise was confirmed."}

    def result(self, first: RunScores, rerun: RunScores | None, drift: str | None) -> NightResult:
        findings = self.findings(first, rerun, drift)
        verdict, tonight = next(iter(findings)), first.pooled(rerun) if rerun else first

        alarm = rerun and verdict == "regression" and self._regression(first, rerun)

        def against(run: RunScores | None) -> Difference | None:
            comparable = run and run.panel == tonight.panel and tonight.scores.finished.any()
            return difference(run, tonight, self.pairing) if run and comparable else None

        return NightResult(
            run=tonight.run,
            verdict=verdict,
            findings=findings,
            score=tonight.scores.mean(),
            scored=tonight.scores.scored,
            attempted=tonight.scores.attempted,
            reran=rerun is not None,
            pinned=verdict == "steady" and not self.baseline,
            baseline=against(self.baseline),
            last_good=against(self.last_good),
            fell_from=alarm[0] if alarm else None,
        )

    def _obstacle(self, first: RunScores) -> str | None:
        if gap := self._gap(first):
            return gap
        if self.baseline and self.baseline.panel != first.panel:
            problem = f"The graders changed since the baseline, so regrade {self.baseline.run}"
        elif self.baseline and self.pairing.shortfall(self.baseline, first):
            problem = f"The baseline, {self.baseline.run}, lacks too many scores; pin another run"
        elif self.baseline and not smallest_drop(self.pairing.change(self.baseline, first)):
            if self.pairing.logged:
                return "Too few new answers to see any drop. They stay new for the next night."
            problem = (
                f"Too few cases are shared with the baseline, {self.baseline.run}; add some back"
            )
        else:
            return None
        return f"{problem}. Or go on from tonight: `evalclimb pin EVAL {first.run}`."

    def _gap(self, run: RunScores) -> str | None:
        """Returns what is missing from a run, if that leaves the night inconclusive."""
        unknown = [
            found for found in self._objections(self.baseline or run, run) if found.is_unknown
        ]
        return self.pairing.shortfall(run, self.baseline) or next(
            (f.sentence for f in unknown), None
        )

    def _regression(self, first: RunScores, rerun: RunScores) -> tuple[Reference, str] | None:
        """Returns the first reference that the night fell from, and how."""
        both = first.pooled(rerun)
        for key, reference in self.references.items():
            name = REFERENCES[key]
            once, again = (self._faults(reference, run, SUSPECT_LEVEL) for run in (first, rerun))
            if broken := sorted(_named_cases(once) & _named_cases(again)):
                cases = listed(broken)
                return key, f"Cases that must pass, and did in {name}, failed twice: {cases}."
            if self._is_below(reference, both, ALARM_LEVEL) and all(
                self._is_below(reference, run, SUSPECT_LEVEL) for run in (first, rerun)
            ):
                drop = -100 * self.pairing.change(reference, both).mean
                return key, f"The score is {drop:.1f} points below {name}; a rerun confirmed it."
            twice = {found.guardrail for found in once} & {found.guardrail for found in again}
            for found in self._faults(reference, both, ALARM_LEVEL):
                if found.kind == "fell" and found.guardrail in twice:
                    return key, f"Since {name}, {found}; a rerun confirmed it."
        return None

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

    def _is_below(self, reference: RunScores, run: RunScores, level: float) -> bool:
        return self.pairing.change(reference, run, level).high < 0

    def _objections(
        self, reference: RunScores, run: RunScores, level: float = 0.95
    ) -> list[Objection]:
        guardrails = Guardrails(self.pairing.guardrails)
        return self.pairing.compare(reference, run, level).objections(
            guardrails, only_if_passing=True
        )

    def _faults(self, reference: RunScores, run: RunScores, level: float) -> list[Objection]:
        """Returns the must-pass cases that broke and the guardrails that fell."""
        return [found for found in self._objections(reference, run, level) if not found.is_unknown]


def _named_cases(objections: list[Objection]) -> set[str]:
    return {case_id for objection in objections for case_id in objection.cases}
