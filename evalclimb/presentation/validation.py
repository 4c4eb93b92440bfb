"""A validation as people read it, in the terminal and in Prefect."""

from collections.abc import Iterable, Iterator

from evalclimb.ground.base.figures import counted, percent, percent_range
from evalclimb.ground.stats.agreement import Agreement
from evalclimb.ground.stats.interval import Estimate
from evalclimb.stages.cases.review.notes import ENOUGH_WITHOUT_NEWS, NoteProgress
from evalclimb.stages.cases.review.status import ReviewerAgreement
from evalclimb.stages.validation.findings import ANSWERS, Validation

SHOWN_PLACES = 8


def describe(result: Validation) -> str:
    return "\n".join(
        [*findings(result), *(f"Note: {note}" for note in result.notes), *verdict(result)]
    )


def findings(result: Validation) -> Iterator[str]:
    for tally in result.known_answers:
        share = f"{tally.graded - len(tally.misgraded)} of {tally.graded}"
        outcome = "pass" if tally.should_pass else "fail"
        credit = "" if tally.mean_score is None else f" (mean score {tally.mean_score:.2f})"
        yield f"{share:>10} {ANSWERS[tally.kind]} {outcome}{credit}"
    if result.criteria:
        yield "\nOutputs     Met  Changed when graded again  Criterion"
    for row in result.criteria:
        yield f"{row.outputs:>7} {row.met:>7} {row.flips:>26}  {row.grader}: {row.criterion}"
    for comparison in result.against_people:
        yield f"\nAgreement on {comparison.subject}"
        yield from _agreement(comparison.agreement)
    yield ""
    for grader, bias in result.position_bias.items():
        yield f"Position bias of {grader}: {bias}."
    if result.drift:
        yield f"Drift: {result.drift}."


def verdict(result: Validation) -> list[str]:
    if result.trusted and not result.saw_right_answers:
        return ["The graders fail wrong answers. Nothing shows yet that they pass right ones."]
    if result.trusted:
        return ["The graders are trusted."]
    return ["The graders are not trusted:", *(f"- {problem}" for problem in result.problems)]


def between_reviewers(pairs: Iterable[ReviewerAgreement]) -> Iterator[str]:
    for pair in pairs:
        names = " and ".join(pair.reviewers)
        if pair.cases:
            yield f"{names} agree on {show_rate(pair.cases)} of {pair.cases.n:,} cases."
        if pair.outputs:
            yield (
                f"{names} agree on {show_rate(pair.outputs)} of {pair.outputs.n:,} questions "
                f"about outputs; kappa {show_kappa(pair.outputs_kappa)}."
            )


def describe_notes(progress: NoteProgress) -> str:
    if not progress.conversations:
        return f"Read until {ENOUGH_WITHOUT_NEWS} conversations in a row show no new problem."
    found = (
        f"{counted(len(progress.problems), 'problem')} noted in "
        f"{counted(progress.conversations, 'conversation')}."
    )
    if not progress.saturated:
        more = ENOUGH_WITHOUT_NEWS - progress.since_new_problem
        return f"{found} You can stop after {more} more with nothing new."
    stop = f"{found} The last {progress.since_new_problem} showed nothing new, so you can stop."
    return f"{stop} Next, run `evalclimb draft`." if progress.problems else stop


def show_kappa(kappa: Estimate | None) -> str:
    return f"{kappa.mean:.2f} ({kappa.low:.2f} to {kappa.high:.2f})" if kappa else "unknown"


def _agreement(found: Agreement) -> Iterator[str]:
    if found.cut_off is not None:
        yield f"  AUC of the scores   {show_kappa(found.auc)}"
        yield f"  Below, {found.cut_off:.2f} or more is a yes. That fits best, so it flatters."
    yield "              verdict yes  verdict no"
    yield f"  label yes   {found.true_positives:>11} {found.false_negatives:>11}"
    yield f"  label no    {found.false_positives:>11} {found.true_negatives:>11}"
    if found.no_verdict:
        yield f"  no verdict, or a tie: {found.no_verdict}"
    yield f"  agreement           {show_rate(found.accuracy)}"
    yield f"  true-positive rate  {show_rate(found.true_positive_rate)}"
    yield f"  true-negative rate  {show_rate(found.true_negative_rate)}"
    yield f"  kappa               {show_kappa(found.kappa)}"
    for title, places in (("failed", found.wrongly_failed), ("passed", found.wrongly_passed)):
        more = len(places) - SHOWN_PLACES
        rest = f", and {more} more (--json lists all)" if more > 0 else ""
        if places:
            yield f"  wrongly {title}: {'; '.join(places[:SHOWN_PLACES])}{rest}"


def show_rate(rate: Estimate | None) -> str:
    return f"{percent(rate.mean)} ({percent_range(rate.interval)})" if rate else "unknown"
