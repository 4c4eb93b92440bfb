"""What a confirmation shows, in figures and in words, and what may follow from it."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Literal

from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.verdicts.comparison import Objection
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.errors import InconclusiveError, InputError
from evalclimb.ground.base.figures import counted, listed, points, points_range
from evalclimb.ground.base.frozen import Result
from evalclimb.ground.stats.interval import Estimate
from evalclimb.ground.store.runs import load_result
from evalclimb.presentation import climb as wording
from evalclimb.stages.climb.confirm.confirmation import CONFIRM, Confirmation, Label, Pair
from evalclimb.stages.climb.confirm.sample import StratumName
from evalclimb.stages.climb.result import ClimbResult
from evalclimb.stages.climb.sealed import Earlier, Finding, Sealed


class ConfirmResult(Result):
    run: str
    climb: str
    finding: Finding | Literal["unfinished", "unlabelled"]
    gain: float | None = None
    interval: tuple[float, float] | None = None
    """Both are null until every pair has a label, so that nobody can stop while it looks good."""
    level: float
    recommend: bool
    recommendation: str
    inputs: int
    """Those on which the two variants are compared."""
    sampled: int
    labelled: int
    strata: dict[StratumName, int]
    app_failures: int | None
    """The winner's trials that crashed, were cut off or timed out. They count as wrong answers.

    It is null until there is a gain, since it could tell labellers which side is the winner.
    """
    saving: Estimate | None = None
    objection: Objection | None = None
    opening: int
    earlier: list[Earlier]
    warnings: list[str]
    calls: int
    cost_usd: float | None
    exported: int | None = None
    imported: int | None = None
    added: int | None = None
    """Rows written to a sheet, labels read from one, and inputs that joined the cases."""
    report: str | None = None

    @property
    def is_settled(self) -> bool:
        return self.finding not in ("unfinished", "unlabelled", "too_many_unscored")

    @property
    def exit_code(self) -> int:
        return 0 if self.is_settled or self.exported else InconclusiveError.exit_code

    @property
    def headline(self) -> str:
        labels = f"{self.labelled:,} of {counted(self.sampled, 'pair')} labelled"
        basis = f"{counted(self.inputs, 'fresh input')}, {labels if self.sampled else 'no labels'}"
        if self.gain is None:
            return f"No gain is measured yet ({basis})."
        return (
            f"On fresh traffic: a change of {points(self.gain)} points "
            f"({wording.confidence(self.level)} interval {points_range(self.interval)}; {basis})."
        )


def confirm_result(confirmation: Confirmation) -> ConfirmResult:
    run, design, pairs = confirmation.run, confirmation.design, confirmation.pairs
    labels, found = confirmation.labels(), confirmation.before_labels()
    labelled = sum(pair.case_id in labels for pair in pairs)
    is_measured = confirmation.is_ready and labelled == len(pairs)
    if is_measured and design.labels:
        found = confirmation.after_labels(labels)

    finding: Finding | Literal["unfinished", "unlabelled"] = found.finding
    if not confirmation.has_run or (found.is_settled and not confirmation.is_ready):
        finding = "unfinished"
    elif not is_measured and found.finding not in ("vetoed", "too_many_unscored"):
        finding = "unlabelled"
    gain, spend = found.gain if is_measured else None, run.spend
    return ConfirmResult(
        run=run.id,
        climb=design.climb,
        finding=finding,
        gain=gain,
        interval=found.interval if is_measured else None,
        level=found.level,
        recommend=is_measured and found.recommend,
        recommendation=_recommendation(confirmation, finding, found, len(pairs) - labelled),
        inputs=found.cases,
        sampled=len(pairs),
        labelled=labelled,
        strata=Counter(confirmation.strata.values()),
        app_failures=found.app_failures if is_measured else None,
        saving=found.saving,
        objection=found.objection,
        opening=len(design.earlier) + confirmation.batches,
        earlier=found.earlier,
        warnings=list(_warnings(confirmation, found, gain)),
        calls=spend.calls,
        cost_usd=spend.usd,
    )


def result_of_climb(context: RunContext, climb: str) -> ConfirmResult | None:
    """Returns where the climb's latest confirmation stands now, if it has one."""
    confirmation = Confirmation.of_climb(context, climb)
    return confirm_result(confirmation) if confirmation else None


def as_confirmed(context: RunContext, climb: ClimbResult) -> ClimbResult:
    """Returns a climb's result with the verdict of its confirmation, if one has been begun."""
    found = result_of_climb(context, climb.run)
    verdict = found.model_dump(include={"recommend", "recommendation"}) if found else {}
    return climb.model_copy(update=verdict)


def _recommendation(confirmation: Confirmation, finding: str, found: Sealed, open_: int) -> str:
    goal = confirmation.design.goal
    match finding:
        case "unfinished":
            return "Inconclusive: not every trial has run. `evalclimb confirm` goes on."
        case "unlabelled":
            return (
                f"Inconclusive: {counted(open_, 'pair')} still to label. There is no gain until "
                "all are, since the easy ones may not be a fair sample."
            )
        case "too_many_unscored":
            cause = found.objection or "too many trials are unscored"
            return f"Inconclusive: {cause}. Mend the cause, and run `evalclimb confirm` again."
        case "vetoed":
            return f"Not recommended: on fresh traffic, {found.objection}."
        case "gain":
            return "Recommended: the gain is beyond noise on fresh traffic."
        case "unproven" if found.interval and found.interval[0] > 0 and not found.saving:
            return "Not recommended: the unscored trials could explain the gain."
    more = finding != "worse" and not found.recommend and confirmation.undrawn > 0
    verdict = found.model_copy(update={"cases_needed": None})
    return wording.recommendation(verdict, goal.objective, goal.margin) + (
        " `evalclimb confirm --more` draws a further batch to label." if more else ""
    )


def _warnings(confirmation: Confirmation, found: Sealed, gain: float | None) -> Iterator[str]:
    design = confirmation.design
    if gain is not None and found.earlier:
        results = "; ".join(f"{points(e.gain)} ({points_range(e.interval)})" for e in found.earlier)
        yield f"This is opening {found.opening}, so its interval is wider. Earlier: {results}."
    if gain is not None and found.app_failures:
        yield (
            f"With the change the app crashed, was cut off or timed out in "
            f"{counted(found.app_failures, 'trial')}, counted as wrong answers."
        )
    if lost := len(confirmation.run.facts) - found.cases:
        yield f"Left out for want of a result: {counted(lost, 'input')}."
    if design.unchecked:
        yield (
            "These guardrails need expected answers, so only the climb has checked them: "
            f"{listed(design.unchecked)}."
        )
    first = confirmation.run.result(ConfirmResult, _first_result(confirmation))
    if first and gain is not None and first.gain != gain:
        yield f"Labels have changed since a result of {points(first.gain)} points was shown."


def _first_result(confirmation: Confirmation) -> str:
    return f"batch {confirmation.batches}"


def conclude(confirmation: Confirmation) -> ConfirmResult:
    """Returns the result, and stores it if it has a gain. A batch's first is kept apart."""
    run, result = confirmation.run, confirm_result(confirmation)
    if result.gain is not None:
        if not run.result(ConfirmResult, _first_result(confirmation)):
            run.save(result, _first_result(confirmation))
        if run.result(ConfirmResult) != result:
            run.finish(result)
    return result


def earlier_confirmations(
    context: RunContext, climb: str, inputs: Collection[str]
) -> list[Earlier]:
    """Returns each result shown so far for this climb, or on most of these inputs."""
    earlier = []
    for run in context.history.runs(CONFIRM):
        other = Confirmation(context, run.id)
        if other.design.climb == climb or 2 * len(other.run.facts.keys() & inputs) > len(inputs):
            steps = (f"batch {number}" for number in range(1, other.batches + 1))
            results = (load_result(context.store, run.id, ConfirmResult, step) for step in steps)
            earlier += [Earlier(run=run.id, gain=r.gain, interval=r.interval) for r in results if r]
    return earlier


def draw_more(confirmation: Confirmation) -> None:
    if conclude(confirmation).gain is None:
        raise InputError(f"{confirmation.run.id} has no result yet. Finish it before --more.")
    if confirmation.undrawn <= 0:
        raise InputError(
            f"{confirmation.run.id} has no more inputs on which a label would tell. Add traffic, "
            "raise confirm.inputs, and start again with --afresh."
        )
    confirmation.draw_batch()


def labelled_cases(confirmation: Confirmation) -> list[Case]:
    """Returns the labelled inputs as cases that can join the eval's own."""
    labels = confirmation.labels()
    if not confirmation.pairs or any(pair.case_id not in labels for pair in confirmation.pairs):
        raise InputError(f"{confirmation.run.id} has no finished labels to make cases of.")
    cases = (_as_case(confirmation, pair, labels[pair.case_id]) for pair in confirmation.pairs)
    return list(filter(None, cases))


def _as_case(confirmation: Confirmation, pair: Pair, labels: list[Label]) -> Case | None:
    """Returns None if the graders need an answer, and the labellers have not agreed on one."""
    case, sides = confirmation.run.cases[pair.case_id], confirmation.sides(pair)
    design = confirmation.design

    def right_answers(label: Label) -> tuple[str, ...]:
        marked = zip(sides, (label.a_right, label.b_right), strict=True)
        answers = [side.answer for side, is_right in marked if side and is_right]
        named = [label.right_label] if label.right_label else answers
        return tuple(confirmation.choice_in(answer) or answer for answer in named)

    if not (design.choices or design.needs_answers):
        return case
    agreed, *others = set(map(right_answers, labels))
    if others or not agreed:
        return None
    return case.model_copy(update={"expected": agreed[0], "also_accepted": agreed[1:]})
