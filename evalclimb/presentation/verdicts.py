"""Why a verdict is what it is, in the same words wherever it is shown."""

from typing import Literal, NamedTuple

from evalclimb.engine.verdicts.comparison import RESOURCES
from evalclimb.engine.verdicts.verdict import MUST_PASS, SCORE, Finding, Verdict
from evalclimb.ground.base.figures import counted, listed, percent, points, points_range, size

Tone = Literal["good", "caution", "bad", "neutral"]

_CLAUSES: dict[Finding, str] = {
    "scored": "enough trials were scored",
    "no_change": "the difference is not statistically significant",
    "no_gain": "there is no statistically significant gain",
    "improved": "the gain is statistically significant",
    "nothing_kept": "no round was kept",
    "gamed": "the winner may be gaming the graders",
    "no_better_than_chance": "the judge still does no better than one that passes everything",
    "answers_in_reach": "with no sandbox, the gain could have come from reading the answers",
    "gaming_unchecked": "the winner could not be checked for gaming",
    "second_judge_disagrees": "the second judge does not confirm the result",
    "judge_drift": "the judge no longer grades as it did",
    "too_many_unscored": "too many trials are unscored",
    "unfinished": "not every trial has run",
    "unlabelled": "some pairs of answers have no label yet. The gain is shown once all have "
    "one, because the first to be labelled may not be a fair sample",
    "no_answers": "the app gave no answer in any trial",
    "unusable_reference": "the run that it is compared with has too few scored answers",
    "other_graders": "the graders have changed since the baseline, which has not been regraded",
    "nothing_shared": "too few cases can be compared to see any drop",
    "unconfirmed": "the winner has not been tested on fresh traffic",
}


# Findings that rest on a number of cases, and not on the size of a change.
_CASES: dict[Finding, str] = {
    "must_pass_failed": "Must-pass cases that failed",
    "more_failures": "Cases on which the app now crashes, is cut off or times out",
    "unscored": "Cases that lack a result",
    "too_many_unscored": "Cases with unscored trials",
    "depends_on_unscored": "Cases with unscored trials",
}


class Figure(NamedTuple):
    """A number that a result leads with."""

    title: str
    value: str
    unit: str = ""
    note: str = ""

    def __str__(self) -> str:
        amount = f"{self.value} {self.unit}".strip()
        return f"{self.title}: {amount} ({self.note})." if self.note else f"{self.title}: {amount}."


def confidence(level: float) -> str:
    """Returns an interval's level, with the digits that keep it from reading as 100%."""
    return f"{100 * level:.{3 if level < 0.999 else 6}g}%"


def deciding_figure(verdict: Verdict, level: float | None = None) -> Figure | None:
    """Returns the figure that decided, unless it is the score. `level` adds its interval."""
    change, name = verdict.change, verdict.metric
    if verdict.finding in _CASES and verdict.cases:
        return Figure(_CASES[verdict.finding], f"{len(verdict.cases):,}")
    if name == SCORE or change is None:
        return None
    if name in RESOURCES:  # the verdict holds the share saved
        figure = Figure(f"Change in {name}", f"{-change.mean:+.1%}")
        interval = f"{-change.high:+.1%} to {-change.low:+.1%}"
    else:
        figure = Figure(f"Change in the guardrail {name}", points(change.mean), "points")
        interval = points_range(change.interval)
    return figure._replace(note=f"{confidence(level)} interval {interval}") if level else figure


def sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}."


def reason(verdict: Verdict) -> str:
    """Returns what was found, with the figure that decided it, as a clause."""
    if verdict.finding in _CLAUSES:
        return _CLAUSES[verdict.finding]
    if verdict.metric == MUST_PASS:
        cases = f"the must-pass case{'s' * (len(verdict.cases) > 1)} {listed(verdict.cases)}"
        return f"{cases} {'could not be scored' if verdict.is_incomplete else 'failed'}"
    return _of_amount(verdict) if verdict.metric in RESOURCES else _of_score(verdict)


def _of_score(verdict: Verdict) -> str:
    """Words a finding on the score, or on a grader that is a guardrail."""
    subject = f"the guardrail {verdict.metric}" if verdict.is_guardrail else "the score"
    cases, change = counted(len(verdict.cases), "case"), verdict.change
    if change is None:
        return f"{subject} gave no result on {cases}"
    fell = f"{subject} fell by {size(-change.mean)}"
    if verdict.cases:
        fell += f", with {cases} worse"
    match verdict.finding:
        case "loss_not_ruled_out":
            return (
                f"a loss of up to {size(-change.low)} is not ruled out, and the margin is "
                f"{size(verdict.limit or 0)}"
            )
        case "depends_on_unscored":
            return (
                f"the result depends on the unscored trials of {cases}. With those counted "
                f"against it, the change is {points(change.mean)} points"
            )
        case "more_failures":
            return (
                f"the app now crashes, is cut off or times out on {cases}. That is more than "
                "chance explains, though the score did not change significantly"
            )
        case "large_drop":
            return f"{fell}. That is too large to pass, though it could still be chance"
    if verdict.limit is not None and (verdict.is_guardrail or -change.mean > verdict.limit):
        bound = "limit" if verdict.is_guardrail else "margin"
        return f"{fell}; the {bound} is {size(verdict.limit)}"
    return fell


def _of_amount(verdict: Verdict) -> str:
    """Words a finding on cost or latency."""
    name, saving = verdict.metric, verdict.change
    if verdict.finding == "over_limit":
        rose = f" by {percent(-saving.mean)}" if saving else ""
        return f"{name} rose{rose}; the limit is {verdict.limit:.0%}"
    if saving is None:
        return f"the change in {name} is unknown"
    moved = f"{name} {'fell' if saving.mean >= 0 else 'rose'} by {percent(abs(saving.mean))}"
    if verdict.passed:
        return f"{moved}, and quality held within {size(verdict.limit or 0)}"
    return f"quality held, but no saving is shown ({moved})"


def tone(verdict: Verdict) -> Tone:
    if verdict.finding in ("scored", "no_change", "nothing_kept"):
        return "neutral"
    if verdict.outcome == "inconclusive" or verdict.finding in ("no_gain", "no_saving"):
        return "caution"
    return "good" if verdict.passed else "bad"
