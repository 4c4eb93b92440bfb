"""What a confirmation shows, and what may follow from it."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Literal

from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.dataset.reviews import comments
from evalclimb.engine.verdicts.verdict import Verdict
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.errors import InconclusiveError, InputError
from evalclimb.ground.base.figures import counted, listed, points, points_range
from evalclimb.ground.base.frozen import Frozen, Result
from evalclimb.ground.stats.interval import Estimate
from evalclimb.ground.stats.strata import Stratum, stratified
from evalclimb.ground.store.runs import load_result
from evalclimb.stages.climb.confirm.confirmation import CONFIRM, AnswerPair, Confirmation, Label
from evalclimb.stages.climb.confirm.sample import StratumName
from evalclimb.stages.climb.result import ClimbResult
from evalclimb.stages.climb.sealed import Earlier, Sealed, SealedFinding

ConfirmFinding = SealedFinding | Literal["unfinished", "unlabelled"]


class PairComment(Frozen):
    case: str
    input: str
    reviewer: str
    text: str


class ConfirmResult(Result):
    run: str
    climb: str
    finding: ConfirmFinding
    decided_by: Verdict
    gain: float | None = None
    interval: tuple[float, float] | None = None
    """Both are null until every pair has a label, so that nobody can stop while it looks good."""
    level: float
    floor: float | None = None
    """Until then, the widest half-width to expect, from the share of answers that changed."""
    recommend: bool
    recommendation: str = ""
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
    objection: Verdict | None = None
    opening: int
    earlier: list[Earlier]
    forced: list[str] = []
    edited_code: list[str] = []
    trial_cost_usd: tuple[float, float] | None = None
    """These three are the climb's, and qualify the verdict as they do there."""
    warnings: list[str]
    calls: int
    cost_usd: float | None
    exported: int | None = None
    imported: int | None = None
    added: int | None = None
    """Rows written to a sheet, labels read from one, and inputs that joined the cases."""
    comments: list[PairComment] = []
    """What labellers wrote beside pairs. They are kept with the labels, and not in a result."""
    report: str | None = None

    @property
    def is_settled(self) -> bool:
        return not self.decided_by.is_incomplete

    @property
    def exit_code(self) -> int:
        return 0 if self.is_settled or self.exported else InconclusiveError.exit_code


def confirm_result(confirmation: Confirmation) -> ConfirmResult:
    run, design, pairs = confirmation.run, confirmation.design, confirmation.pairs
    labels, found = confirmation.labels(), confirmation.before_labels()
    labelled = sum(pair.case_id in labels for pair in pairs)
    is_measured = confirmation.is_ready and labelled == len(pairs)
    if is_measured and design.labels:
        found = confirmation.after_labels(labels)

    finding: ConfirmFinding = found.finding
    verdict = found.decided_by
    if not confirmation.has_run or (found.is_settled and not confirmation.is_ready):
        finding, verdict = "unfinished", Verdict(finding="unfinished", next_step="confirm")
    elif not is_measured and found.finding not in ("vetoed", "too_many_unscored"):
        finding, verdict = "unlabelled", Verdict(finding="unlabelled", next_step="label")
    gain, spend = found.gain if is_measured else None, run.spend
    climb = load_result(run.store, design.climb, ClimbResult)
    return ConfirmResult(
        run=run.id,
        climb=design.climb,
        finding=finding,
        decided_by=verdict,
        gain=gain,
        interval=found.interval if is_measured else None,
        level=found.level,
        recommend=is_measured and found.recommend,
        floor=_floor(confirmation, found.level) if finding == "unlabelled" else None,
        inputs=found.cases,
        sampled=len(pairs),
        labelled=labelled,
        strata=Counter(confirmation.strata.values()),
        app_failures=found.app_failures if is_measured else None,
        saving=found.saving,
        objection=found.objection,
        opening=len(design.earlier) + confirmation.batches,
        earlier=found.earlier,
        **(climb.model_dump(include={"forced", "edited_code", "trial_cost_usd"}) if climb else {}),
        warnings=list(_warnings(confirmation, found, gain)),
        calls=spend.calls,
        cost_usd=spend.usd,
    )


def pair_comments(confirmation: Confirmation) -> list[PairComment]:
    cases = confirmation.run.cases
    return [
        PairComment(
            case=it.case_id, input=cases[it.case_id].subject, reviewer=it.reviewer, text=it.note
        )
        for it in comments(confirmation.entries()).values()
        if it.note and it.case_id in cases
    ]


def result_of_climb(context: RunContext, climb: str) -> ConfirmResult | None:
    """Returns where the climb's latest confirmation stands now, if it has one."""
    confirmation = Confirmation.of_climb(context, climb)
    return confirm_result(confirmation) if confirmation else None


def _floor(confirmation: Confirmation, level: float) -> float:
    """Returns the half-width if each changed answer was a fix or a break, which is the most."""
    sizes = Counter(confirmation.strata.values())
    drawn = Counter(confirmation.strata[pair.case_id] for pair in confirmation.pairs)
    strata = [Stratum(sizes[name], labels, 0, labels) for name, labels in drawn.items()]
    return stratified(strata, sizes.total(), level).high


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


def save_conclusion(confirmation: Confirmation, result: ConfirmResult) -> bool:
    """Stores the result if it has a gain, and returns whether it differs from the stored one.

    A batch's first is kept apart.
    """
    run = confirmation.run
    stored = run.result(ConfirmResult)
    if result.gain is None:
        return stored is not None
    if not run.result(ConfirmResult, _first_result(confirmation)):
        run.save(result, _first_result(confirmation))
    if stored != result:
        run.finish(result)
    return stored != result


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
    if confirm_result(confirmation).gain is None:
        raise InputError(f"{confirmation.run.id} has no result yet. Finish its labels first.")
    if confirmation.undrawn <= 0:
        raise InputError(
            f"{confirmation.run.id} has no more inputs on which a label would tell. Add traffic "
            "and raise confirm.inputs.",
            next_step="confirm_afresh",
        )
    confirmation.draw_batch()


def labelled_cases(confirmation: Confirmation) -> list[Case]:
    """Returns the labelled inputs as cases that can join the eval's own."""
    labels = confirmation.labels()
    if not confirmation.pairs or any(pair.case_id not in labels for pair in confirmation.pairs):
        raise InputError(f"{confirmation.run.id} has no finished labels to make cases of.")
    cases = (_as_case(confirmation, pair, labels[pair.case_id]) for pair in confirmation.pairs)
    return list(filter(None, cases))


def _as_case(confirmation: Confirmation, pair: AnswerPair, labels: list[Label]) -> Case | None:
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
