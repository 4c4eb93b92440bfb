"""Which cases run: those that the reviews let in, and that can be graded."""

import logging
from collections.abc import Iterable, Iterator
from typing import Literal

from evalclimb.engine.dataset.case_sets import successors
from evalclimb.engine.dataset.reviews import Review, by_question, load_reviews, majority
from evalclimb.engine.graders.text import normalise
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.figures import counted, listed
from evalclimb.ground.spec.evalfile import EvalFile
from evalclimb.ground.spec.graders import gradable_without_answer
from evalclimb.ground.store.history import History

log = logging.getLogger("evalclimb")

Standing = Literal["unreviewed", "pending", "trusted", "disputed", "rejected"]
TRUSTED_BY = 2


def standing(reviews: list[Review]) -> Standing:
    """Returns where a case stands, given each person's latest answer about it."""
    if len(reviews) < TRUSTED_BY:
        return "pending" if reviews else "unreviewed"
    agreeing = majority(reviews)
    if not agreeing:
        return "disputed"
    return "trusted" if agreeing[0].verdict else "rejected"


def case_reviews(reviews: Iterable[Review]) -> dict[str, list[Review]]:
    questions = by_question(reviews).items()
    return {case_id: answers for (case_id, output, _), answers in questions if not output}


def admit(eval_file: EvalFile, history: History, cases: Iterable[Case]) -> Iterator[Case]:
    """Yields the cases that run, each with the answer that its reviewers agreed on."""
    required = eval_file.spec.review.required
    reviews = case_reviews(load_reviews(history))
    seen = admitted = 0
    for case in cases:
        seen += 1
        answers = reviews.get(case.id, [])
        support = [review for review in majority(answers) if review.verdict]
        if standing(answers) in ("disputed", "rejected") or len(support) < required:
            continue
        # One reviewer's answer is better than none, and `unreviewed` marks the result provisional.
        needed = required or (1 if case.expected is None else TRUSTED_BY)
        admitted += 1
        yield with_agreed_answer(case, answers, needed)
    if seen and not admitted:
        raise InputError(
            f"{eval_file.path}: review: none of the {seen:,} cases is admitted, with "
            f"`required: {required}`. Review or settle them with `evalclimb review`."
        )


def gradable(eval_file: EvalFile, cases: Iterable[Case]) -> Iterator[Case]:
    """Leaves out the cases that could get no score for want of an expected answer."""
    kept, left_out, strays = 0, [], []
    labels = set(map(normalise, eval_file.spec.app.labels))
    for case in _fully_checked(eval_file, cases):
        answers = [it for it in (case.expected, *case.also_accepted) if it]
        if labels and answers and labels.isdisjoint(map(normalise, answers)):
            strays.append(f"{case.source} has {answers[0]!r:.40}")
        has_answer = case.expected is not None or case.expects_refusal
        # A must-pass case stays, so that its missing verdict holds a result back.
        if (
            has_answer
            or case.must_pass
            or gradable_without_answer(eval_file.spec.graders, case.tags)
        ):
            kept += 1
            yield case
        else:
            left_out.append(case.source)
    if left_out and not kept:
        raise InputError(
            f"{eval_file.path}: no case has the expected answer that the graders need, so nothing "
            "was run. Name the source's `expected` column, give answers in `evalclimb review`, set "
            "build.suggest_labels, or use a grader that needs none, such as a rubric."
        )
    if left_out:
        log.warning(
            "Left out %s with no expected answer: %s. Fill those in, there or with `evalclimb "
            "review`, or set build.suggest_labels.",
            *(counted(len(left_out), "case"), listed(left_out, 3)),
        )
    if strays:
        log.warning(
            "The expected answer is not one of app.labels in %s: %s. No reply can match it.",
            *(counted(len(strays), "case"), listed(strays, 3)),
        )


def _fully_checked(eval_file: EvalFile, cases: Iterable[Case]) -> Iterator[Case]:
    """Leaves out the cases that could pass without meeting one of their assertions."""
    kept, left_out = 0, []
    for case in cases:
        if case.unchecked:
            left_out.append(case.source)
        else:
            kept += 1
            yield case
    why = f"assertions that no grader checks: {listed(left_out, 3)}. A preview names them."
    if left_out and not kept:
        raise InputError(f"{eval_file.path}: nothing was run, since all cases have {why}")
    if left_out:
        log.warning("Left out %s with %s", counted(len(left_out), "case"), why)


def unreviewed(history: History, case_ids: Iterable[str]) -> int:
    """Returns how many of the cases are not trusted yet. Any at all make a result provisional."""
    reviews = case_reviews(load_reviews(history))
    today = successors(history)
    return sum(standing(reviews.get(today.get(name, name), [])) != "trusted" for name in case_ids)


def with_agreed_answer(case: Case, reviews: list[Review], needed: int) -> Case:
    """Returns the case with the answer that so many reviewers agree on, in each one's spelling."""
    written = [review.answer for review in majority(reviews) if review.answer]
    if len(written) < needed:
        return case
    on_file = list(filter(None, (case.expected, *case.also_accepted)))
    known = set(map(normalise, on_file))
    new = {normalise(text): text for text in reversed(written) if normalise(text) not in known}
    if not new:
        return case
    still_right = on_file if known & set(map(normalise, written)) else []
    expected, *others = [*still_right, *sorted(new.values(), key=written.index)]
    return case.model_copy(update={"expected": expected, "also_accepted": tuple(others)})
