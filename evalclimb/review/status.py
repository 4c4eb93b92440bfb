"""Where the review stands, and how far reviewers agree."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from typing import get_args

from evalclimb.frozen import Frozen, Result
from evalclimb.graders.agreement import Pair, agreement, wilson
from evalclimb.review.admit import Standing, case_reviews, standing
from evalclimb.review.answers import Review, by_question, in_force
from evalclimb.review.desk import Desk
from evalclimb.stats.interval import Estimate


class ReviewerAgreement(Frozen):
    """On the questions that both answered blind."""

    reviewers: tuple[str, str]
    cases: Estimate | None
    """The share of cases on which they agreed about both clarity and the answer."""
    outputs: Estimate | None
    outputs_kappa: Estimate | None


class ReviewStatus(Result):
    cases: dict[Standing, int]
    disputed: list[str]
    rejected: list[str]
    """Cases that reviewers agreed are unclear."""
    answers: dict[str, int]
    """By reviewer."""
    model_answers: int
    """Stored, and never counted."""
    agreement: list[ReviewerAgreement]
    exported: int | None = None
    imported: int | None = None


def review_status(desk: Desk) -> ReviewStatus:
    reviews = [review for review in desk.reviews if review.case_id in desk.cases]
    of_cases = case_reviews(reviews)
    standings = {case_id: standing(of_cases.get(case_id, [])) for case_id in desk.cases}
    counts = Counter(standings.values())
    names = _names(reviews)
    counted = [review for answers in by_question(reviews).values() for review in answers]
    return ReviewStatus(
        cases={name: counts[name] for name in get_args(Standing)},
        disputed=[case_id for case_id in standings if standings[case_id] == "disputed"],
        rejected=[case_id for case_id in standings if standings[case_id] == "rejected"],
        answers=Counter(names[review.person] for review in counted),
        model_answers=sum(review.by_model for review in in_force(reviews)),
        agreement=reviewer_agreement(reviews),
    )


def reviewer_agreement(reviews: Sequence[Review]) -> list[ReviewerAgreement]:
    names = _names(reviews)
    shared: dict[tuple[str, str], list[tuple[Review, Review]]] = {}
    for answers in by_question(review for review in reviews if not review.settling).values():
        for one, other in combinations(sorted(answers, key=lambda review: review.person), 2):
            shared.setdefault((names[one.person], names[other.person]), []).append((one, other))
    return [_agreement(pair, both) for pair, both in sorted(shared.items())]


def _names(reviews: Sequence[Review]) -> dict[str, str]:
    """Each person's name, as they first spelt it."""
    return {review.person: review.reviewer for review in reversed(reviews)}


def _agreement(reviewers: tuple[str, str], both: list[tuple[Review, Review]]) -> ReviewerAgreement:
    same = [one.position == other.position for one, other in both if not one.output]
    outputs = agreement(
        Pair(one.case_id, bool(one.verdict), other.verdict) for one, other in both if one.output
    )
    return ReviewerAgreement(
        reviewers=reviewers,
        cases=wilson(sum(same), len(same)),
        outputs=outputs.accuracy,
        outputs_kappa=outputs.kappa,
    )
