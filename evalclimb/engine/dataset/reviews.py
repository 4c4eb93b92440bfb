"""What reviewers have said. Nothing is overwritten: a later row replaces or undoes an earlier."""

import re
import unicodedata
import uuid
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from datetime import datetime
from difflib import get_close_matches
from typing import NamedTuple, TypeVar

from pydantic import Field

from evalclimb.engine.dataset.case_sets import successors
from evalclimb.engine.graders.text import normalise
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.frozen import Frozen, fingerprint, now
from evalclimb.ground.spec.evalfile import EvalSpec
from evalclimb.ground.spec.graders import JudgeSpec
from evalclimb.ground.store.history import History
from evalclimb.ground.store.table import Table

OVERALL = "This is a good answer."
MOST_NAME_CHARACTERS = 80
_MOST_NAMED = 9
_INVISIBLE = "Cf"  # joiners and direction marks, which many scripts need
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


class Entry(Frozen):
    """One thing that a person did: an answer, a comment alone, or the undoing of an answer."""

    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    at: datetime = Field(default_factory=now)
    reviewer: str
    case_id: str
    note: str = ""
    undoes: str | None = None
    """The id of the answer that it withdraws."""

    @property
    def person(self) -> str:
        return person(self.reviewer)

    @property
    def question(self) -> Question:
        return Question(self.case_id)

    @property
    @abstractmethod
    def is_answer(self) -> bool: ...


AnyEntry = TypeVar("AnyEntry", bound=Entry)


class Review(Entry):
    """What one reviewer says of one question."""

    by_model: bool = False
    output: str = ""
    """The id of the output; empty when the question is whether the case is clear."""
    criterion: str = ""
    """The name that the criterion had then, or `OVERALL`."""
    verdict: bool | None
    answer: str | None = None
    """The right answer to a clear case."""
    settling: bool = False
    """Given with the disputed answers in view, so not blind."""

    @property
    def question(self) -> Question:
        return Question(self.case_id, self.output, self.criterion)

    @property
    def is_answer(self) -> bool:
        return self.verdict is not None

    @property
    def position(self) -> tuple[bool | None, str]:
        """Two reviewers agree when their positions are equal."""
        return self.verdict, normalise(self.answer or "").removesuffix(".")


REVIEWS = Table("reviews", Review)


def load_reviews(history: History) -> list[Review]:
    """Gives all reviews, each under the id that its case has today."""
    today = successors(history)
    return [
        review.model_copy(update={"case_id": today.get(review.case_id, review.case_id)})
        for review in history.store.read(REVIEWS)
    ]


def person(name: str) -> str:
    """Returns a name in the form that makes `Ada` and ` ada ` one reviewer."""
    return normalise("".join(char for char in name if unicodedata.category(char) != _INVISIBLE))


def names_a_model(spec: EvalSpec, name: str) -> bool:
    graders = spec.graders
    models = [spec.app.model, *(g.model for g in graders if isinstance(g, JudgeSpec))]
    known = {person(model) for model in models if model}
    return person(name) in known or _MODEL_NAME.fullmatch(person(name)) is not None


def check_name(reviewer: str) -> str:
    name = " ".join(reviewer.split())
    if not person(name) or len(name) > MOST_NAME_CHARACTERS or not person(name).isprintable():
        raise InputError(f"Give the reviewer's name, in 1 to {MOST_NAME_CHARACTERS} characters.")
    return name


def check_person(spec: EvalSpec, reviewer: str) -> str:
    if names_a_model(spec, name := check_name(reviewer)):
        raise InputError(
            f"{name!r} reads as a model's name, and a model's labels never count as a "
            "reviewer's. If it is your name, add your surname."
        )
    return name


def _spoken(label: str) -> str:
    return normalise(label.replace("_", " "))


def known_label(labels: Sequence[str], typed: str) -> str:
    """Returns the label that was meant, whatever its case, and with spaces for underscores."""
    for form in (normalise, _spoken):
        if found := [label for label in labels if form(label) == form(typed)]:
            return found[0]
    nearest = get_close_matches(typed[:200], labels, n=_MOST_NAMED, cutoff=0)
    more = ", and others" if len(labels) > _MOST_NAMED else ""
    raise InputError(f"{typed!r:.80} is not one of the labels: {', '.join(nearest)}{more}.")


def comments(entries: Iterable[AnyEntry]) -> dict[tuple[Question, str], AnyEntry]:
    """Returns the entry with each person's latest comment on each question, answered or not."""
    return {(entry.question, entry.person): entry for entry in entries if not entry.undoes}


def in_force(entries: Iterable[AnyEntry]) -> list[AnyEntry]:
    """Returns the answers that are not undone, oldest first, with their latest comments."""
    entries = list(entries)
    undone, latest = {entry.undoes for entry in entries}, comments(entries)
    answers = [entry for entry in entries if entry.is_answer and entry.id not in undone]
    notes = (latest[entry.question, entry.person].note for entry in answers)
    return [
        entry if entry.note == note else entry.model_copy(update={"note": note})
        for entry, note in zip(answers, notes, strict=True)
    ]


def to_undo(entries: Iterable[AnyEntry], reviewer: str, entry_id: str | None) -> AnyEntry:
    """Returns the reviewer's answer of this id, or else their latest. Undoing twice is harmless."""
    own = [entry for entry in entries if entry.person == person(reviewer)]
    if found := [it for it in own if it.id == entry_id] if entry_id else in_force(own):
        return found[-1]
    raise InputError("There is nothing to undo.")


def by_question(reviews: Iterable[Review]) -> dict[Question, list[Review]]:
    """Returns each person's latest answer to each question. A model's answers are left out."""
    latest = {(r.question, r.person): r for r in in_force(reviews) if not r.by_model}
    questions: dict[Question, list[Review]] = {}
    for review in latest.values():
        questions.setdefault(review.question, []).append(review)
    return questions


def majority(reviews: list[Review]) -> list[Review]:
    """Returns the reviews that share a position held by more than half, if there is one."""
    for review in reviews:
        agreeing = [other for other in reviews if other.position == review.position]
        if 2 * len(agreeing) > len(reviews):
            return agreeing
    return []
