"""The questions of one eval, and the taking of answers. The page and the CSV both use it."""

from collections.abc import Sequence

from evalclimb.cases.case import Case
from evalclimb.cases.stored import load_cases
from evalclimb.errors import InputError
from evalclimb.frozen import fingerprint
from evalclimb.graders.roster import applies
from evalclimb.graders.text import normalise
from evalclimb.project import Project
from evalclimb.review.admit import Standing, case_reviews, standing
from evalclimb.review.answers import (
    OVERALL,
    REVIEWS,
    Question,
    Review,
    in_force,
    names_a_model,
    person,
)
from evalclimb.review.outputs import offer_outputs
from evalclimb.review.queue import FLAGS
from evalclimb.spec.graders import RubricSpec

PARTITION = "reviews"
MOST_NAME_CHARACTERS = 80
_URGENCY: list[Standing] = ["disputed", "pending", "unreviewed", "trusted", "rejected"]


class Desk:
    """When `settling`, only disputed cases are asked, and their answers are in view."""

    def __init__(self, project: Project, settling: bool = False) -> None:
        self.project, self.settling, self._store = project, settling, project.store
        self.cases = {case.id: case for case in load_cases(self._store)}
        self.outputs = offer_outputs(project, self.cases)
        asked = [Question(case_id) for case_id in self.cases] + [
            Question(shown.case_id, shown.id, criterion)
            for shown in self.outputs.values()
            for criterion in self._criteria(self.cases[shown.case_id])
        ]
        self.questions = {question.id: question for question in asked}
        self.reviews = self._store.read(REVIEWS)

    def _criteria(self, case: Case) -> list[str]:
        rubrics = [spec for spec in self.project.spec.graders if isinstance(spec, RubricSpec)]
        texts = [c.text for spec in rubrics if applies(spec, case) for c in spec.criteria]
        return list(dict.fromkeys([OVERALL, *texts]))

    def queue(self) -> list[Question]:
        """Every reviewer gets every question: flagged cases first, then those nearest to trust."""
        self.reviews = self._store.read(REVIEWS)  # an import may have added some
        reviews = case_reviews(self.reviews)
        standings = {case_id: standing(reviews.get(case_id, [])) for case_id in self.cases}
        flagged = {flag.case_id for flag in self._store.read(FLAGS)}
        order = sorted(
            self.cases,
            key=lambda c: (c not in flagged, _URGENCY.index(standings[c]), fingerprint(c)),
        )
        if self.settling:
            return [Question(case_id) for case_id in order if standings[case_id] == "disputed"]
        # By id, so that neither verdicts nor variants show in the order.
        of_outputs = sorted(
            (q for q in self.questions.values() if q.output), key=lambda q: q.output
        )
        return [*map(Question, order), *of_outputs]

    def answers_of(self, reviewer: str) -> dict[Question, Review]:
        return {review.question: review for review in self._own(reviewer)}

    def _own(self, reviewer: str) -> list[Review]:
        name = person(reviewer)
        own = in_force(review for review in self.reviews if review.person == name)
        return [review for review in own if review.settling or not self.settling]

    def check_name(self, reviewer: str) -> str:
        name = " ".join(reviewer.split())
        if not 0 < len(name) <= MOST_NAME_CHARACTERS or not name.isprintable():
            raise InputError(
                f"Give the reviewer's name, in 1 to {MOST_NAME_CHARACTERS} characters."
            )
        return name

    def review(
        self, reviewer: str, question: Question, verdict: bool, answer: str = "", note: str = ""
    ) -> Review:
        """A review that is not saved yet. A clear case with no `answer` keeps its expected one."""
        about_clear_case = verdict and not question.output
        return Review(
            reviewer=self.check_name(reviewer),
            by_model=names_a_model(self.project, reviewer),
            **question._asdict(),
            verdict=verdict,
            answer=self._right_answer(question, answer.strip()) if about_clear_case else None,
            note=note.strip(),
            settling=self.settling,
        )

    def _right_answer(self, question: Question, typed: str) -> str | None:
        case, labels = self.cases[question.case_id], self.project.spec.app.labels
        accepted = {normalise(text) for text in (case.expected or "", *case.also_accepted)}
        if not typed or normalise(typed) in accepted:
            return case.expected
        label = next((label for label in labels if normalise(label) == normalise(typed)), None)
        if labels and label is None:
            raise InputError(f"{typed!r:.80} is not one of the labels: {', '.join(labels)}.")
        return label or typed

    def save(self, reviews: Sequence[Review]) -> None:
        self._store.append(REVIEWS, reviews, PARTITION)
        self.reviews += reviews

    def undo(self, reviewer: str) -> Question:
        """Takes back the reviewer's latest answer. The one before it, if any, stands again."""
        own = [review for review in self._own(reviewer) if review.question.id in self.questions]
        if not own:
            raise InputError("There is nothing to undo.")
        last = own[-1]
        self.save(
            [
                Review(
                    reviewer=last.reviewer, **last.question._asdict(), verdict=None, undoes=last.id
                )
            ]
        )
        return last.question

    def close(self) -> None:
        """Each answer was a part of its own."""
        self._store.compact(PARTITION)
