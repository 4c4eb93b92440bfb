"""The one decision. Rounds, the sealed result, the CI gate and nights differ only in `Policy`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from evalclimb.engine.trials.score_table import Measure, Metric, VariantScores, per_trial
from evalclimb.engine.verdicts.comparison import RESOURCES, Comparison, Resource
from evalclimb.engine.verdicts.verdict import MUST_PASS, Finding, Outcome, Verdict
from evalclimb.ground.base.next_step import NextStep
from evalclimb.ground.spec.climb import Objective
from evalclimb.ground.stats.interval import ROUNDING, Estimate, Floats, falls_more_often

LARGE_DROP = 0.1
"""A fall of this size never passes, even where the cases are too few to rule out noise."""


@dataclass(frozen=True)
class Policy:
    """What a change has to show in order to pass."""

    objective: Objective | None = None
    """What must improve. With none, it is enough that nothing gets worse."""
    margin: float | None = None
    """How far the score may fall, unless it is the objective."""
    needs_proof: bool = True
    """Whether the whole interval must clear the bar. A round only selects, and goes by the mean."""
    guardrails: Mapping[str, float | None] = field(default_factory=dict)
    """How far a grader may fall (None: not beyond noise), or cost or latency may rise."""
    excuses_old_failures: bool = False
    """Whether a must-pass case may go on failing if it did before."""
    max_unscored: float = 0.1
    next_steps: Mapping[Finding | Outcome, NextStep] = field(default_factory=dict)
    """By finding, or else by outcome."""

    def advising(self, verdict: Verdict) -> Verdict:
        """Returns the verdict with this policy's next step."""
        step = self.next_steps.get(verdict.finding) or self.next_steps.get(verdict.outcome)
        return verdict.model_copy(update={"next_step": step})


def decide(comparison: Comparison, policy: Policy) -> Verdict:
    return verdicts(comparison, policy)[0]


def verdicts(comparison: Comparison, policy: Policy) -> list[Verdict]:
    """Returns a verdict on the score and each objection to the change, the deciding one first.

    What is known to be bad comes before what is unknown, and that before a score that would do.
    """
    gap = _gap(comparison, policy)
    score = gap or _on_score(comparison, policy)

    def rank(verdict: Verdict) -> int:
        if verdict.finding == "must_pass_failed":
            return 0
        if verdict is score:
            return 1 if verdict.finding == "fell" else 3 if gap else 5
        return 2 if verdict.outcome == "fail" else 4

    return [*map(policy.advising, sorted([score, *objections(comparison, policy)], key=rank))]


def decide_alone(scores: VariantScores, max_unscored: float) -> Verdict:
    """Returns whether a run has a score that can be used, on its own or as a reference."""
    if scores.lacks_scores(max_unscored):
        return Verdict(finding="too_many_unscored", cases=scores.unscored_cases, next_step="resume")
    if scores.scored == scores.app_failures.sum():
        return Verdict(finding="no_answers", next_step="fix_app")
    return Verdict(finding="scored")


def _gap(comparison: Comparison, policy: Policy) -> Verdict | None:
    """Returns what is missing, if that leaves the score inconclusive whatever its sign."""
    before, after = (
        decide_alone(side, policy.max_unscored) for side in (comparison.before, comparison.after)
    )
    if after.is_incomplete:
        return after
    if not comparison.before.attempted:
        return Verdict(finding="nothing_shared")
    if policy.objective and before.is_incomplete:
        return before
    # Nothing is worse than a reference that never answered, so it would let anything pass.
    if not (policy.objective or before.passed):
        return Verdict(finding="unusable_reference", cases=before.cases)
    return None if comparison.change.n else Verdict(finding="nothing_shared")


def _on_score(comparison: Comparison, policy: Policy) -> Verdict:
    """A pass must also hold with the unscored trials counted against it."""
    found = _weigh(comparison, comparison.change, policy)
    alone = decide_alone(comparison.after, policy.max_unscored)
    if found.passed and not alone.passed:  # against a low score, failing always is a small fall
        return alone
    at_worst = worst_case(comparison, policy) if found.passed else None
    if at_worst and not _weigh(comparison, at_worst, policy).passed:
        cases = {*comparison.before.unscored_cases, *comparison.after.unscored_cases}
        return Verdict(
            finding="depends_on_unscored",
            change=at_worst,
            limit=policy.margin,
            cases=tuple(sorted(cases)),
        )
    return found


def worst_case(comparison: Comparison, policy: Policy) -> Estimate | None:
    """Returns the change with unscored trials counted against it, or None if none need be.

    The proof of a gain doubts them all. Otherwise it is the side that lost the larger share, though
    a round never holds its incumbent's losses against every later patch.
    """
    before, after = comparison.before.unscored_share, comparison.after.unscored_share
    proves_gain = bool(policy.objective and policy.needs_proof)
    doubt_before = before > 0 and policy.needs_proof and (proves_gain or before > after)
    doubt_after = after > 0 and (proves_gain or after >= before)
    return comparison.worst_case(doubt_before, doubt_after) if doubt_before or doubt_after else None


def _weigh(comparison: Comparison, change: Estimate, policy: Policy) -> Verdict:
    low, high = change.interval if policy.needs_proof else (change.mean, change.mean)
    margin = policy.margin if policy.objective != "quality" else None

    def verdict(finding: Finding, cases: tuple[str, ...] = ()) -> Verdict:
        return Verdict(finding=finding, change=change, limit=margin, cases=cases)

    if policy.objective is None and (drop := _drop(comparison, "quality", change)):
        return verdict(drop, comparison.worse())
    if policy.objective and high < 0 and change.mean < -(margin or 0) - ROUNDING:
        return verdict("fell", comparison.worse())
    if margin is not None and low < -margin - ROUNDING:
        return verdict("loss_not_ruled_out", comparison.worse())
    if policy.objective in RESOURCES:
        return _on_saving(comparison, policy.objective, policy)
    if low > 0:
        return verdict("improved", comparison.better())
    if policy.objective:
        return verdict("no_gain")
    if comparison.fails_more_often:
        return verdict("more_failures", comparison.newly_failing)
    return verdict("no_change")


def _drop(comparison: Comparison, measure: Measure, change: Estimate) -> Finding | None:
    """Returns `fell` for a fall beyond noise, or `large_drop` for a large one within noise."""
    if change.high < 0:
        return "fell"
    if change.mean > -LARGE_DROP + ROUNDING:
        return None
    return "fell" if comparison.falls_on_every_repeat(measure) else "large_drop"


def _on_saving(comparison: Comparison, resource: Resource, policy: Policy) -> Verdict:
    saving = comparison.saving(resource)
    if saving is None:
        return Verdict(finding="unknown_amount", metric=resource)
    is_shown = (saving.low if policy.needs_proof else saving.mean) > 0
    finding: Finding = "saved" if is_shown else "no_saving"
    return Verdict(finding=finding, metric=resource, change=saving, limit=policy.margin)


def objections(comparison: Comparison, policy: Policy) -> list[Verdict]:
    """Returns all that speaks against a change beside its score: must-pass cases and guardrails."""
    found = [*_on_must_pass(comparison, policy)]
    for name, limit in policy.guardrails.items():
        if name in RESOURCES and limit is not None:
            found += _on_resource_limit(comparison, name, limit)
        else:
            found += _on_guardrail(comparison, name, policy)
    return sorted(found, key=lambda verdict: verdict.outcome != "fail")


def _on_must_pass(comparison: Comparison, policy: Policy) -> Iterator[Verdict]:
    results = comparison.must_pass(policy.excuses_old_failures).items()
    objection = partial(Verdict, metric=MUST_PASS, is_guardrail=True)
    if failed := tuple(case for case, passed in results if passed is False):
        yield objection(finding="must_pass_failed", cases=failed)
    if unscored := tuple(case for case, passed in results if passed is None):
        yield objection(finding="unscored", cases=unscored)


def _on_resource_limit(comparison: Comparison, name: Resource, limit: float) -> Iterator[Verdict]:
    before, after = comparison.spent(name)
    objection = partial(Verdict, metric=name, is_guardrail=True, limit=limit)
    if comparison.lacks(name):
        yield objection(finding="unknown_amount")
    elif after.sum() > (1 + limit) * before.sum() + ROUNDING:
        yield objection(finding="over_limit", change=comparison.saving(name))


def _on_guardrail(comparison: Comparison, name: str, policy: Policy) -> Iterator[Verdict]:
    """A guardrail must hold with the app's failures as zeros, and also on the answers alone.

    Else a change that stops some crashes could break the guardrail on as many other cases.
    """
    metric, limit, cases = Metric(name), policy.guardrails[name], comparison.after.cases
    objection = partial(Verdict, metric=name, is_guardrail=True, limit=limit)

    def fall(before: Floats, after: Floats) -> Verdict | None:
        differences = np.subtract(*cases.by_unit(after, before))
        change = comparison.estimate(before, after)
        finding: Finding | None
        if limit is not None:
            finding = "fell" if change.mean < -limit - ROUNDING else None
        elif change.mean < 0 and falls_more_often(differences, comparison.level):
            finding = "fell"
        else:
            finding = _drop(comparison, metric, change)
        worse = cases.named(after < before - ROUNDING)
        return objection(finding=finding, change=change, cases=worse) if finding else None

    was, now = comparison.before.sums(metric), comparison.after.sums(metric)
    answered = comparison.before.means(metric), comparison.after.means(metric)
    if falls := [it for it in (fall(*comparison.case_means(metric)), fall(*answered)) if it]:
        yield min(falls, key=lambda verdict: verdict.outcome != "fail")
        return
    # It must also hold if each result that is missing now was a failure, and before a pass.
    asked = now.counts + now.unknown
    at_best = np.where(was.counts > 0, answered[0], np.where(was.unknown, 1, np.nan))
    too_many = now.unknown.sum() > policy.max_unscored * asked.sum()
    if too_many or fall(at_best, per_trial(now.totals, asked)):
        yield objection(finding="unscored", cases=cases.named(now.unknown + was.unknown > 0))
