"""Which cases the reviews let into the eval."""

from collections.abc import Iterable, Iterator
from typing import Literal

from evalclimb.cases.case import Case
from evalclimb.errors import InputError
from evalclimb.graders.text import normalise
from evalclimb.project import Project
from evalclimb.review.answers import REVIEWS, Review, by_question, majority

Standing = Literal["unreviewed", "pending", "trusted", "disputed", "rejected"]
TRUSTED_BY = 2


def standing(reviews: list[Review]) -> Standing:
    """From each person's latest answer about one case."""
    if len(reviews) < TRUSTED_BY:
        return "pending" if reviews else "unreviewed"
    agreeing = majority(reviews)
    if not agreeing:
        return "disputed"
    return "trusted" if agreeing[0].verdict else "rejected"


def case_reviews(reviews: Iterable[Review]) -> dict[str, list[Review]]:
    questions = by_question(reviews).items()
    return {case_id: answers for (case_id, output, _), answers in questions if not output}


def admit(project: Project, cases: Iterable[Case]) -> Iterator[Case]:
    """The cases that run, each with the answer that its reviewers agreed on."""
    required = project.spec.review.required
    reviews = case_reviews(project.store.read(REVIEWS))
    seen = admitted = 0
    for case in cases:
        seen += 1
        answers = reviews.get(case.id, [])
        support = [review for review in majority(answers) if review.verdict]
        if standing(answers) in ("disputed", "rejected") or len(support) < required:
            continue
        settled = len(support) >= (required or TRUSTED_BY)
        admitted += 1
        yield _with_answer(case, support[0].answer) if settled else case
    if seen and not admitted:
        raise InputError(
            f"{project.path}: review: none of the {seen:,} cases is admitted, with "
            f"`required: {required}`. Review or settle them with `evalclimb review`."
        )


def unreviewed(project: Project, case_ids: Iterable[str]) -> int:
    """How many of the cases are not trusted yet. Any at all make a result provisional."""
    reviews = case_reviews(project.store.read(REVIEWS))
    return sum(standing(reviews.get(case_id, [])) != "trusted" for case_id in case_ids)


def _with_answer(case: Case, answer: str | None) -> Case:
    accepted = [normalise(text) for text in (case.expected or "", *case.also_accepted)]
    if not answer or normalise(answer) in accepted:
        return case
    return case.model_copy(update={"expected": answer, "also_accepted": ()})
