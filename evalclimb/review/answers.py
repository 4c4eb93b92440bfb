"""What reviewers have said. Nothing is overwritten: a later row replaces or undoes an earlier."""

import re
import uuid
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from pydantic import Field

from evalclimb.frozen import Frozen, fingerprint, now
from evalclimb.graders.text import normalise
from evalclimb.project import Project
from evalclimb.spec.graders import JudgeSpec
from evalclimb.store.table import Table

OVERALL = "This is a good answer."
_MODEL_NAME = re.compile(
    r"(?:the )?(?:model|judge|llm|ai|bot|claude|gemini|llama|mistral|haiku|sonnet|opus|gpt)"
    r"(?:[-_:/].*| ?\d.*| (?:judge|model|haiku|sonnet|opus).*)?|chatgpt.*|local:.*"
)


class Question(NamedTuple):
    """Whether a case is clear, or whether one of its outputs meets a criterion."""

    case_id: str
    output: str = ""
    criterion: str = ""

    @property
    def id(self) -> str:
        return f"q-{fingerprint(*self)}"  # the letter keeps spreadsheets from reading a number


class Review(Frozen):
    """One reviewer's answer to one question."""

    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    at: datetime = Field(default_factory=now)
    reviewer: str
    by_model: bool = False
    case_id: str
    output: str = ""
    """The id of the output; empty when the question is whether the case is clear."""
    criterion: str = ""
    verdict: bool | None
    """Null withdraws the review named by `undoes`."""
    answer: str | None = None
    """The right answer to a clear case."""
    note: str = ""
    settling: bool = False
    """Given with the disputed answers in view, so not blind."""
    undoes: str | None = None

    @property
    def person(self) -> str:
        return person(self.reviewer)

    @property
    def question(self) -> Question:
        return Question(self.case_id, self.output, self.criterion)

    @property
    def position(self) -> tuple[bool | None, str]:
        """Two reviewers agree when their positions are equal."""
        return self.verdict, normalise(self.answer or "").removesuffix(".")


REVIEWS = Table("reviews", Review)


def person(name: str) -> str:
    """`Ada` and ` ada ` are one reviewer."""
    return normalise(name)


def names_a_model(project: Project, name: str) -> bool:
    graders = project.spec.graders
    models = [project.spec.app.model, *(g.model for g in graders if isinstance(g, JudgeSpec))]
    known = {person(model) for model in models if model}
    return person(name) in known or _MODEL_NAME.fullmatch(person(name)) is not None


def in_force(reviews: Iterable[Review]) -> list[Review]:
    """The reviews that are not undone, oldest first."""
    reviews = list(reviews)
    undone = {review.undoes for review in reviews}
    return [review for review in reviews if review.verdict is not None and review.id not in undone]


def by_question(reviews: Iterable[Review]) -> dict[Question, list[Review]]:
    """Each person's latest answer to each question. A model's answers are left out."""
    latest = {(r.question, r.person): r for r in in_force(reviews) if not r.by_model}
    questions: dict[Question, list[Review]] = {}
    for review in latest.values():
        questions.setdefault(review.question, []).append(review)
    return questions


def majority(reviews: list[Review]) -> list[Review]:
    """The reviews that share a position held by more than half, if there is one."""
    for review in reviews:
        agreeing = [other for other in reviews if other.position == review.position]
        if 2 * len(agreeing) > len(reviews):
            return agreeing
    return []
