"""Baseline against winner on cases that decided nothing: the gain that a climb reports."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Literal, Self

from pydantic import computed_field

from evalclimb.engine.dataset.case_sets import case_groups
from evalclimb.engine.trials.run import RUN_CASES
from evalclimb.engine.trials.score_table import real_cases
from evalclimb.engine.verdicts.comparison import RESOURCES, Comparison
from evalclimb.engine.verdicts.decide import Policy, verdicts, worst_case
from evalclimb.engine.verdicts.verdict import Finding, Outcome, Verdict
from evalclimb.ground.base.frozen import Frozen
from evalclimb.ground.base.next_step import NextStep
from evalclimb.ground.spec.climb import ClimbSpec
from evalclimb.ground.stats import floor
from evalclimb.ground.stats.interval import Estimate
from evalclimb.ground.store.runs import RUNS, load_result
from evalclimb.ground.store.store import Store
from evalclimb.ground.store.table import Table
from evalclimb.stages.climb.gaming import Gaming
from evalclimb.stages.climb.rounds import Stop

SealedFinding = Literal[
    "unchanged",
    "unconfirmed",
    "gain",
    "unproven",
    "worse",
    "held",
    "loss_not_ruled_out",
    "vetoed",
    "too_many_unscored",
    "gamed",
    "gaming_unchecked",
    "second_judge_disagrees",
]
"""A verdict in short, as `sealed.finding` gives it."""
_IN_SHORT: dict[Finding, SealedFinding] = {
    "nothing_kept": "unchanged",
    "unconfirmed": "unconfirmed",
    "improved": "gain",
    "saved": "held",
    "fell": "worse",
    "loss_not_ruled_out": "loss_not_ruled_out",
    "too_many_unscored": "too_many_unscored",
    "unscored": "too_many_unscored",
    "gamed": "gamed",
    "gaming_unchecked": "gaming_unchecked",
    "second_judge_disagrees": "second_judge_disagrees",
}
_NEXT_STEPS: dict[Finding | Outcome, NextStep] = {
    "pass": "apply",
    "no_gain": "add_cases",
    "no_saving": "other_models",
    "over_limit": "raise_limit",
    "loss_not_ruled_out": "add_cases",
    "too_many_unscored": "resume_or_end",
    "unscored": "resume_or_end",
}
ANSWERS_IN_REACH = Verdict(finding="answers_in_reach", next_step="use_sandbox")
UNCONFIRMED = Verdict(finding="unconfirmed", next_step="confirm")


class Earlier(Frozen):
    """An earlier opening of the same sealed cases."""

    run: str
    gain: float | None
    interval: tuple[float, float] | None


class Sealed(Frozen):
    """Baseline against winner. If no patch was kept, the gain is 0 and nothing is run."""

    baseline: float | None = None
    best: float | None = None
    gain: float | None = 0
    interval: tuple[float, float] | None = (0, 0)
    decided_by: Verdict = Verdict(finding="nothing_kept")
    level: float = 0.95
    cases: int = 0
    repeats: int = 0
    scored: int = 0
    attempted: int = 0
    app_failures: int = 0
    """The winner's trials that crashed, were cut off or timed out. They count as failures."""
    fixed: tuple[str, ...] = ()
    broken: tuple[str, ...] = ()
    """Ids of the cases that mostly pass on one side only."""
    objection: Verdict | None = None
    """A must-pass case or a guardrail that stands against the winner, whatever it gains."""
    worst_low: float | None = None
    """The lower bound with the winner's unscored trials failed and the baseline's passed."""
    saving: Estimate | None = None
    """For cost and latency: the share saved."""
    cases_needed: int | None = None
    """About how many sealed cases would settle an open question."""
    opening: int = 0
    """How often these sealed cases have now been used."""
    earlier: list[Earlier] = []
    gaming: Gaming | None = None
    second_judge: "Sealed | None" = None
    """The same trials under `climb.second_judge`. Only a likely winner gets these two checks."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def finding(self) -> SealedFinding:
        verdict = self.decided_by
        if verdict.is_guardrail and not verdict.is_incomplete:
            return "vetoed"
        return _IN_SHORT.get(verdict.finding, "unproven")

    @property
    def is_settled(self) -> bool:
        """If not, the climb stays open, and a resume fills the gaps."""
        return not self.decided_by.is_incomplete

    @property
    def recommend(self) -> bool:
        return self.decided_by.passed

    def with_gaming(self, gaming: Gaming) -> Self:
        """Returns this result once the winner has been checked for gaming."""
        verdict = Verdict(finding="gaming_unchecked", next_step="resume_or_end")
        if gaming.outcome == "clear":
            verdict = self.decided_by
        elif gaming.outcome == "gamed":
            verdict = Verdict(finding="gamed", next_step="tighten_graders")
        return self.model_copy(update={"gaming": gaming, "decided_by": verdict})

    def with_second_judge(self, second: "Sealed") -> Self:
        """Returns this result once the second judge has given its own."""
        verdict = self.decided_by if second.recommend else second.decided_by
        if second.is_settled and not second.recommend:
            verdict = Verdict(finding="second_judge_disagrees", next_step="confirm")
        return self.model_copy(update={"second_judge": second, "decided_by": verdict})


def level_after(openings: int) -> float:
    """Returns the level of the next opening: 95% at first, and then half the error each time.

    Only an interval's lower end recommends. So the chances of a false recommendation are 2.5%,
    1.25% and so on, which add up to 5% over any number of openings.
    """
    return 1 - 0.05 * 0.5**openings


def sealed_policy(spec: ClimbSpec, guardrails: Sequence[str], max_unscored: float) -> Policy:
    return Policy(
        spec.objective,
        spec.margin,
        guardrails={**dict.fromkeys(guardrails), **spec.guardrails},
        max_unscored=max_unscored,
        next_steps=_NEXT_STEPS,
    )


def sealed_result(
    comparison: Comparison, policy: Policy, earlier: Sequence[Earlier] = ()
) -> Sealed:
    """Returns what the comparison of baseline and winner shows, at this opening's level."""
    level = level_after(len(earlier))
    comparison = replace(comparison, level=level)
    gain, old, new = comparison.change, comparison.before, comparison.after
    found, needed = verdicts(comparison, policy), None
    if found[0].finding == "loss_not_ruled_out" and policy.margin:
        needed = floor.cases_for_margin(policy.margin, comparison.variance, level)
    elif found[0].finding == "no_gain" and gain.mean > 0:
        needed = floor.cases_needed(gain.mean, comparison.variance, level)
    before, after = comparison.means()
    return Sealed(
        baseline=before,
        best=after,
        gain=gain.mean if gain.n else None,
        interval=gain.interval if gain.n else None,
        decided_by=found[0],
        level=level,
        cases=len({case.id for case in real_cases(new.cases.facts)} & {*comparison.shared}),
        repeats=int(new.attempts.max(initial=0)),
        scored=old.scored + new.scored,
        attempted=old.attempted + new.attempted,
        app_failures=int(new.app_failures.sum()),
        fixed=comparison.fixed,
        broken=comparison.broken,
        objection=next((verdict for verdict in found if verdict.is_guardrail), None),
        worst_low=min((worst_case(comparison, policy) or gain).low, gain.low),
        saving=comparison.saving(policy.objective) if policy.objective in RESOURCES else None,
        # If the present number should have done, the observed loss is what stands in the way.
        cases_needed=needed and (needed if needed > gain.n else 2 * gain.n),
        opening=len(earlier) + 1,
        earlier=list(earlier),
    )


SEALED = "sealed"


class Opening(Frozen):
    """Stored before the first sealed call, so that a resume can only fill gaps."""

    run: str
    stop: Stop
    winner: str
    repeats: int
    cases: tuple[str, ...]
    """Empty if nothing was kept, or if a confirmation is to prove the gain."""


OPENINGS = Table("openings", Opening)


def earlier_openings(store: Store, run: str, cases: Collection[str]) -> list[Earlier]:
    """Returns the other climbs, and runs with `--sealed`, that used most of these cases.

    It goes by their groups, which stay when a new export changes their text and ids.
    """
    used: dict[str, Collection[str]] = {row.run: row.cases for row in store.read(OPENINGS)}
    groups, earlier = case_groups(store), []
    for other in store.read(RUNS):
        if other.options.get("sealed"):
            used[other.id] = store.arrow(RUN_CASES, other.id, ["case_id"])["case_id"].to_pylist()
        opened = {groups.get(name, name) for name in used.get(other.id, ())}
        again = sum(groups.get(name, name) in opened for name in cases) if opened else 0
        if other.id != run and 2 * again > len(cases):
            found = load_result(store, other.id, Sealed, SEALED)
            gain, interval = (found.gain, found.interval) if found else (None, None)
            earlier.append(Earlier(run=other.id, gain=gain, interval=interval))
    return earlier
