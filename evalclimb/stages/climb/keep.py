"""The keep rule. It selects a winner and proves nothing; the sealed result does that."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from evalclimb.engine.trials.score_table import ScoreTable, VariantScores
from evalclimb.engine.verdicts.comparison import Comparison, Resource
from evalclimb.engine.verdicts.decide import Policy, decide, objections
from evalclimb.engine.verdicts.verdict import Outcome, Verdict
from evalclimb.ground.spec.climb import ClimbSpec
from evalclimb.ground.stats.interval import Estimate
from evalclimb.stages.climb.rounds import Change, Decision
from evalclimb.stages.climb.state import Climb

_GUARDRAIL_LEVEL = 0.8  # a one-sided test at 90%
_DECISIONS: dict[Outcome, Decision] = {
    "pass": "kept",
    "fail": "reverted",
    "inconclusive": "inconclusive",
}


class Ruling(NamedTuple):
    verdict: Verdict
    train: Change
    heldout: Change | None = None

    @property
    def decision(self) -> Decision:
        return _DECISIONS[self.verdict.outcome]

    @property
    def overfit(self) -> bool:
        return bool(self.heldout) and self.decision == "reverted" and not self.verdict.is_guardrail


def round_policy(spec: ClimbSpec, max_unscored: float) -> Policy:
    return Policy(
        spec.objective,
        spec.margin,
        needs_proof=False,
        excuses_old_failures=True,
        max_unscored=max_unscored,
    )


def keep_rule(climb: Climb, candidate: str) -> Ruling:
    """Keeps a change that is up on train and on held-out, and to which nothing objects."""
    verdict, train = on_split(climb, climb.train, candidate)
    if not verdict.passed:
        return Ruling(verdict, train)
    verdict, heldout = on_split(climb, climb.heldout, candidate)
    if verdict.passed:
        verdict = next(iter(_objections(climb, candidate)), verdict)
    return Ruling(verdict, train, heldout)


def on_split(climb: Climb, table: ScoreTable, candidate: str) -> tuple[Verdict, Change]:
    comparison = _AgainstIncumbent(
        table[climb.reference], table[candidate], incumbent=table[climb.incumbent]
    )
    policy = round_policy(climb.spec, climb.max_unscored)
    return decide(comparison, policy), Change.of(comparison, policy)


@dataclass(frozen=True, kw_only=True)
class _AgainstIncumbent(Comparison):
    """For cost and latency, quality is held to the start, and the saving to the best so far."""

    incumbent: VariantScores

    def saving(self, resource: Resource) -> Estimate | None:
        return Comparison(self.incumbent, self.after).saving(resource)


def _objections(climb: Climb, candidate: str) -> list[Verdict]:
    """Checks guardrails and must-pass cases on train and held-out together."""
    limits, splits = climb.spec.guardrails, (climb.train, climb.heldout)
    if not (limits or climb.guardrails or any(s.cases.must_pass.any() for s in splits)):
        return []
    after = climb.train[candidate] + climb.heldout[candidate]
    policy = round_policy(climb.spec, climb.max_unscored)

    def against(reference: str, guardrails: dict[str, float | None]) -> list[Verdict]:
        before = (climb.train[reference] + climb.heldout[reference]).on(after.cases)
        comparison = Comparison(before, after, _GUARDRAIL_LEVEL)
        return objections(comparison, replace(policy, guardrails=guardrails))

    # Against the start as well, so that losses too small to see cannot add up.
    unlimited = dict.fromkeys(name for name in climb.guardrails if name not in limits)
    found = against(climb.baseline, {**limits, **unlimited}) + against(climb.incumbent, unlimited)
    return sorted(found, key=lambda verdict: verdict.outcome != "fail")
