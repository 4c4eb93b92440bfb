"""Rounds, the sealed result and a confirmation in words."""

from collections import defaultdict

from evalclimb.engine.verdicts.verdict import SCORE, Verdict
from evalclimb.ground.base.figures import (
    counted,
    dollars,
    listed,
    percent,
    points,
    points_range,
    size,
)
from evalclimb.ground.base.next_step import NextStep
from evalclimb.ground.spec.climb import Objective
from evalclimb.presentation.validation import show_rate
from evalclimb.presentation.verdicts import confidence, reason, sentence
from evalclimb.stages.climb.confirm.result import ConfirmResult
from evalclimb.stages.climb.gaming import describe_gaming
from evalclimb.stages.climb.proposers.workspace import TRIED
from evalclimb.stages.climb.result import ClimbResult
from evalclimb.stages.climb.reuse import Reused
from evalclimb.stages.climb.rounds import Change, Flag, Round, Stop
from evalclimb.stages.climb.sealed import Sealed

STOPS: dict[Stop, str] = {
    "stalled": "its last rounds kept no change",
    "max_rounds": "it reached its limit of rounds",
    "budget": "the budget had no room for another round",
    "nothing_to_try": "there was nothing more to try",
    "finished": "it was told to finish",
}
_MOST_SETBACKS = 3
FLAGS: dict[Flag, str] = {
    "widening_gap": "train keeps gaining more than held-out, so the patches may be overfitting",
    "implausible_jump": "the gain is unusually large. Read some of the cases that now pass, in "
    "case the patch only fools a grader",
    "drafts_fail": "with every draft the app crashed, timed out or was cut off on every case. "
    "`evalclimb show` gives a case's errors",
}


def subject(played: Round) -> str:
    """What the round tried, on one line."""
    option = " at ".join(filter(None, [played.model, played.effort])) or "the app"
    why = " ".join(played.patch.why.split()) if played.patch else ""
    if played.move == "switch":
        return f"Switch to {option}"
    return f"Repair {option}: {why}".rstrip(": ") if played.move == "repair" else why


def moved(change: Change | None) -> str:
    if change is None:
        return "not run"
    if change.n == 0:
        return "unscored"
    saved = f", saves {percent(change.saving.mean)}" if change.saving else ""
    failed = f", {_unfinished(change.app_failures)}" if change.app_failures else ""
    interval, cases = points_range(change.interval), counted(change.n, "case")
    return f"{points(change.mean)} ({interval}) on {cases}{saved}{failed}"


def _unfinished(trials: int) -> str:
    return f"the app crashed, was cut off or timed out in {counted(trials, 'trial')}"


def brief(change: Change | None) -> str:
    """For a table's narrow cell."""
    if change is None or change.n == 0:
        return "-"
    saved = f"\nsaves {change.saving.mean:.0%}" if change.saving else ""
    return points(change.mean) + saved


def outcome(played: Round) -> str:
    if played.declined:
        return "declined by a person"
    return f"{played.decision} (overfit?)" if played.overfit else played.decision


def round_reason(played: Round) -> str:
    """Returns why the keep rule decided as it did, or else why the round never reached it."""
    verdict, train, heldout = played.decided_by, played.train, played.heldout
    if verdict is None or train is None or played.declined:
        return played.reason
    if verdict.finding == "improved":
        return "The score rose on both train and held-out."
    if verdict.passed:
        return sentence(f"{verdict.metric} fell and quality held, on both train and held-out")
    why = "the score did not rise" if verdict.finding == "no_gain" else reason(verdict)
    if heldout and verdict.is_guardrail:
        return f"On held-out {_achieved(heldout)}, but {why}."
    if heldout:
        return f"On train {_achieved(train)}, but on held-out {why}."
    if train.saving and train.saving.mean > 0 and verdict.metric == SCORE:
        return f"On train {_achieved(train)}, but {why}."
    return f"On train, {why}."


def _achieved(change: Change) -> str:
    if change.saving:
        return f"the change saved {percent(change.saving.mean)}"
    return f"the score rose by {size(change.mean)}"


def headline(sealed: Sealed) -> str:
    if sealed.finding == "unconfirmed":
        return "No gain is claimed yet, because the search used every case."
    if sealed.finding == "unchanged":
        return "The sealed cases were not used."
    failed = sealed.app_failures
    return (
        f"On the sealed cases: {percent(sealed.baseline)} -> {percent(sealed.best)}, a change of "
        f"{points(sealed.gain)} points ({confidence(sealed.level)} interval "
        f"{points_range(sealed.interval)}; {counted(sealed.cases, 'case')}, "
        f"{sealed.scored:,} of {sealed.attempted:,} trials scored)."
    ) + (f" With the change {_unfinished(failed)}, counted as failures." if failed else "")


def judge_rates(result: ClimbResult) -> list[str]:
    """Returns a judge's error rates before and after, each with its 95% interval."""
    judge = result.judge
    if not (judge and (before := judge.before) and (after := judge.after)):
        return []
    rates = {
        "True-positive rate": (before.true_positive_rate, after.true_positive_rate),
        "True-negative rate": (before.true_negative_rate, after.true_negative_rate),
    }
    return [
        f"{name}: {show_rate(old)} -> {show_rate(new)}, "
        f"on {counted(new.n if new else 0, 'sealed label')}."
        for name, (old, new) in rates.items()
    ]


def confirmed_headline(result: ConfirmResult) -> str:
    labels = f"{result.labelled:,} of {counted(result.sampled, 'pair')} labelled"
    basis = f"{counted(result.inputs, 'fresh input')}, {labels if result.sampled else 'no labels'}"
    if result.gain is None:
        within = (
            f" Its margin of error should be {size(result.floor)} or less." if result.floor else ""
        )
        return f"No gain is measured yet ({basis}).{within}"
    return (
        f"On fresh traffic: a change of {points(result.gain)} points "
        f"({confidence(result.level)} interval {points_range(result.interval)}; {basis})."
    )


def code_note(result: ClimbResult | ConfirmResult) -> str:
    """Returns a warning if the winner edits code, which can also add model calls."""
    if not result.edited_code:
        return ""
    cost = "Its effect on cost is unknown."
    if result.trial_cost_usd:
        before, after = result.trial_cost_usd
        change = f" ({after / before - 1:+.0%})" if before else ""
        cost = f"A trial costs {dollars(after)} with it and {dollars(before)} without{change}."
    files = counted(len(result.edited_code), "file")
    return f"The change edits code in {files}, so review it as code. {cost}"


def sealed_grounds(sealed: Sealed) -> str:
    """Returns why the winner is or is not recommended, as a clause that quotes no case."""
    verdict = sealed.decided_by
    if sealed.second_judge and not sealed.recommend:
        return f"under the second judge, {sealed_grounds(sealed.second_judge)}"
    if sealed.gaming and verdict.finding == "gaming_unchecked":
        return describe_gaming(sealed.gaming)
    clause = reason(verdict)
    if verdict.finding == "improved":
        return f"{clause} on test cases that the search never saw"
    if verdict.is_guardrail:
        return f"on the sealed cases, {clause}"
    if sealed.saving and sealed.saving.mean > 0 and verdict.metric == SCORE:
        clause = f"the change saves {percent(sealed.saving.mean)}, but {clause}"
    needed = sealed.cases_needed
    return f"{clause}; about {needed:,} sealed cases would settle it" if needed else clause


def confirmed_grounds(result: ConfirmResult) -> str:
    clause = reason(result.decided_by)
    return clause if result.decided_by.is_incomplete else f"on fresh traffic, {clause}"


def setbacks(result: ClimbResult) -> list[list[Round]]:
    """Returns the rounds, grouped by why they kept nothing, with each group's best round first.

    The group that says most comes first: changes that only a guardrail stopped, then in a cost or
    latency climb those that were measured, and then the largest group.
    """
    groups = defaultdict(list)
    for played in sorted(result.rounds, key=_last_change, reverse=True):
        verdict = played.decided_by
        groups[played.decision, verdict and (verdict.finding, verdict.metric)].append(played)

    def rank(rounds: list[Round]) -> tuple[bool, bool, int]:
        verdict = rounds[0].decided_by
        is_vetoed = bool(verdict and verdict.is_guardrail)
        return is_vetoed, bool(verdict) and result.objective != "quality", len(rounds)

    return sorted(groups.values(), key=rank, reverse=True)


def _last_change(played: Round) -> float:
    change = played.heldout or played.train
    return change.mean if change else -1


def why_nothing_was_kept(result: ClimbResult) -> tuple[str, NextStep | None]:
    if not result.rounds and result.stop != "nothing_to_try":
        return f"No round was played, because {STOPS[result.stop]}.", None
    if not result.rounds and result.objective == "quality":
        return "The proposer offered no patch, so no round was played.", "better_patches"
    if not result.rounds:
        none = f"No other model lowers the {result.objective}, and the proposer offered no patch."
        return none, "other_models"
    sentences, next_steps = ["No change was kept."], []
    for best, *others in setbacks(result)[:_MOST_SETBACKS]:
        why, next_step = _setback(best, result.objective)
        sentences.append(f"Round {best.number}: {why}")
        next_steps.append(next_step)
        if others:
            numbers = listed([str(number) for number in sorted(it.number for it in others)])
            sentences.append(f"Round{'s' * (len(others) > 1)} {numbers} ended in the same way.")
    return " ".join(sentences), next_steps[0]


def _setback(played: Round, objective: Objective) -> tuple[str, NextStep | None]:
    """Returns why a round kept nothing, and what to try. A stored reason may quote a case."""
    verdict = played.decided_by
    if played.declined:
        return "A person declined the patch.", "guide_proposer"
    if played.decision == "refused":
        return "The proposer gave no usable patch.", "better_patches"
    if verdict is None and played.decision == "inconclusive":
        return "The round could not be finished.", None
    if verdict is None:
        step: NextStep = "read_failures" if objective == "quality" else "other_models"
        return "No patch did better than the app already does.", step
    return round_reason(played), _remedy(verdict, objective)


def _remedy(verdict: Verdict, objective: Objective) -> NextStep | None:
    if verdict.finding == "unknown_amount":
        return "add_prices" if verdict.metric == "cost" else None
    if verdict.is_incomplete or verdict.finding == "depends_on_unscored":
        return "read_errors"
    if verdict.outcome != "fail" and verdict.finding != "loss_not_ruled_out":
        return None
    if verdict.is_guardrail:
        return "raise_limit" if verdict.finding == "over_limit" else "state_rules"
    if objective == "quality":
        return "read_failures"
    return "widen_margin" if verdict.metric == SCORE else "other_models"


def reused(source: Reused) -> str:
    return (
        f"The baseline reuses {counted(source.trials, 'trial')} of {source.run}, at no cost. "
        "The final test reuses nothing."
    )


def savings(result: ClimbResult) -> list[str]:
    """Returns a line for each way in which the climb did not pay twice."""
    lines = [reused(result.reused)] if result.reused else []
    if result.replayed_calls:
        lines.append(
            f"{counted(result.replayed_calls, 'more call')} repeated an earlier request, and got "
            "its reply at no cost."
        )
    return lines


def no_more_rounds(stop: Stop) -> str:
    return f"No further round can be played, because {STOPS[stop]}."


def workspace_task(stop: Stop | None) -> str:
    """Returns how to go on, for the index of a workspace."""
    play = (
        "First try them, which uses no round: run the command that wrote this folder again, with "
        f"`--try`, and perhaps `--case ID`. Read `{TRIED}/`, and revise. To play them, run it with "
        '`--why "TEXT"`.'
    )
    return f"{no_more_rounds(stop) if stop else play} With `--finish` it ends the climb."


def cautions(result: ClimbResult) -> list[str]:
    flagged = (f"Round {it.number}: {FLAGS[flag]}." for it in result.rounds for flag in it.flags)
    return [*filter(None, [wear(result.sealed)]), *flagged]


def wear(sealed: Sealed) -> str | None:
    if not sealed.earlier:
        return None
    results = "; ".join(
        f"{e.run}: {points(e.gain)} ({points_range(e.interval)})" if e.interval else e.run
        for e in sealed.earlier
    )
    worn = " Add new cases before the next climb." if sealed.opening > 2 else ""
    return (
        f"These sealed cases have now been used {sealed.opening} times, so the interval is wider. "
        f"Earlier results: {results}.{worn}"
    )
