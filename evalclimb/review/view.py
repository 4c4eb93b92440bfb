"""All that the page is told about a question. No grade, variant, split or other name is in it."""

from collections import Counter

from evalclimb.conversation import Message, Output
from evalclimb.frozen import Frozen
from evalclimb.review.answers import Question, by_question
from evalclimb.review.desk import Desk

MOST_CHOICES = 9
MOST_CHOICE_CHARACTERS = 40


class Choice(Frozen):
    verdict: bool | None
    answer: str | None
    note: str = ""


class View(Frozen):
    id: str
    case_id: str
    tags: tuple[str, ...]
    conversation: tuple[Message, ...]
    """Up to the case's input."""
    follow_ups: tuple[str, ...]
    fixtures: dict[str, str]
    reply: tuple[Message, ...]
    """The output in question, or for a case what production answered."""
    later_turns: tuple[Message, ...]
    context: tuple[str, ...]
    output: str
    criterion: str
    expected: str | None
    also_accepted: tuple[str, ...]
    expects_refusal: bool
    own: Choice | None
    disputed: list[Choice]
    """Only when settling: the answers given, without names or counts."""


def reply_of(output: Output) -> tuple[Message, ...]:
    if output.transcript and output.transcript[-1].text == output.answer:
        return output.transcript
    return (*output.transcript, Message(role="assistant", text=output.answer))


def view_of(desk: Desk, question: Question, reviewer: str) -> View:
    case = desk.cases[question.case_id]
    output = desk.outputs[question.output].output if question.output else case.logged
    own = desk.answers_of(reviewer).get(question)
    given = by_question(desk.reviews).get(question, []) if desk.settling else []
    notes: dict[tuple[bool | None, str], list[str]] = {}
    for review in given:
        notes.setdefault(review.position, []).extend(filter(None, [review.note]))
    sides = {review.position: review for review in given}
    return View(
        id=question.id,
        case_id=case.id,
        tags=(*case.tags, "model-written, model-labelled")
        if case.kind == "synthetic"
        else case.tags,
        conversation=(*case.history, Message(role="user", text=case.input)),
        follow_ups=() if question.output else case.follow_ups,
        fixtures=case.fixtures,
        reply=reply_of(output) if output else (),
        later_turns=() if question.output else case.later_turns,
        context=output.context if output else (),
        output=question.output,
        criterion=question.criterion,
        expected=case.expected,
        also_accepted=case.also_accepted,
        expects_refusal=case.expects_refusal,
        own=Choice(verdict=own.verdict, answer=own.answer, note=own.note) if own else None,
        disputed=[
            Choice(verdict=side.verdict, answer=side.answer, note=" / ".join(notes[position]))
            for position, side in sorted(sides.items(), key=lambda item: item[0][1])
        ],
    )


def answer_choices(desk: Desk) -> list[str]:
    """The app's labels, or the expected answers if they are a few short ones that repeat."""
    counts = Counter(case.expected for case in desk.cases.values() if case.expected)
    few = len(counts) <= min(MOST_CHOICES, counts.total() / 2)
    are_labels = few and all(len(answer) <= MOST_CHOICE_CHARACTERS for answer in counts)
    return list(desk.project.spec.app.labels) or (sorted(counts) if are_labels else [])
