"""Exports the questions of a review as a sheet, and imports the answers."""

from pathlib import Path

from evalclimb.engine.dataset.criteria import former_names
from evalclimb.engine.dataset.reviews import (
    Question,
    Review,
    by_question,
    check_name,
    comments,
    in_force,
    person,
)
from evalclimb.engine.dataset.sheets import Row, input_cell, read_rows, write_sheet
from evalclimb.engine.dataset.shown_outputs import reply_of
from evalclimb.engine.graders.material import conversation
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.store.exports import note_exports
from evalclimb.stages.cases.review.queue import ReviewQueue

CASE_QUESTION = "Is this case clear? If `expected` is wrong or missing, fill in right_answer."
NOTE_QUESTION = "Did the assistant do well? If not, say under note what went wrong."
TO_READ = ("question", "conversation", "context", "reply", "later_turns", "expected")
COLUMNS = ("id", "case_id", "reviewer", *TO_READ, "verdict", "right_answer", "note")


def export_sheet(queue: ReviewQueue, file: Path, reviewer: str | None) -> int:
    """Writes a sheet and returns its row count. With a reviewer, it hides all others' answers."""
    reviewer = check_name(reviewer) if reviewer is not None else None
    asked, answers = queue.in_order(), by_question(queue.reviews)
    for (question, name), latest in comments(queue.reviews).items():
        answered = any(review.person == name for review in answers.get(question, ()))
        if latest.note and not (answered or latest.by_model):
            alone = latest.model_copy(update={"verdict": None, "answer": None})
            answers.setdefault(question, []).append(alone)
    rows = []
    # Cases that have no answer to check or to give matter least.
    idle = {it for it in asked if not it.output and queue.cases[it.case_id].expected is None}
    for question in sorted(asked, key=lambda it: it in idle and not queue.needs_answer(it)):
        given = answers.get(question, [])
        shown = [r for r in given if reviewer is None or r.person == person(reviewer)]
        blank = _question_cells(queue, question) | {"reviewer": reviewer or ""}
        rows += [blank | _answer_cells(queue, review) for review in shown] or [blank]
    write_sheet(file, COLUMNS, rows)
    note_exports(queue.store, [file])
    return len(rows)


def import_sheet(queue: ReviewQueue, file: Path, reviewer: str | None) -> int:
    """Saves the new and changed answers, or none if any row is wrong."""
    known = {(r.question, r.person): r for r in in_force(queue.reviews)}
    notes = {key: entry.note for key, entry in comments(queue.reviews).items()}
    read: dict[tuple[Question, str], tuple[Row, Review]] = {}
    questions = _by_any_id(queue)
    for row in read_rows(str(file), Path.cwd(), ("verdict", "reviewer", "right_answer")):
        if review := _review(queue, questions, row, reviewer):
            earlier, first = read.setdefault((review.question, review.person), (row, review))
            if first.position != review.position:
                raise InputError(
                    f"{row.place}: {review.reviewer} answers this differently at {earlier.place}. "
                    "Keep one of the two."
                )
    new = [
        review
        for key, (_, review) in read.items()
        if notes.get(key) != review.note
        or (review.is_answer and (key not in known or known[key].position != review.position))
    ]
    queue.save(new)
    return len(new)


def _question_cells(queue: ReviewQueue, question: Question) -> dict[str, str]:
    case, output, later_turns = queue.subject(question)
    asked = NOTE_QUESTION if question in queue.for_notes else CASE_QUESTION
    if question.output and question not in queue.for_notes:
        asked = f"Is this true of the reply? {queue.wording(question)}"
    to_read = (
        asked,
        input_cell(case),
        "\n\n".join(output.context) if output else "",
        "\n\n".join(filter(None, [conversation(reply_of(output)), output.diff])) if output else "",
        conversation(later_turns),
        case.expected or "",
    )
    return {"id": question.id, "case_id": case.id, **dict(zip(TO_READ, to_read, strict=True))}


def _answer_cells(queue: ReviewQueue, review: Review) -> dict[str, str]:
    # A confirmed answer stays out, since a spreadsheet would turn 007 into 7 and so change it.
    corrected = review.answer != queue.cases[review.case_id].expected
    return {
        "reviewer": review.reviewer,
        "verdict": {True: "yes", False: "no", None: ""}[review.verdict],
        "right_answer": review.answer or "" if corrected else "",
        "note": review.note,
    }


def _by_any_id(queue: ReviewQueue) -> dict[str, Question]:
    """Adds the ids in sheets that were exported while a criterion had another name."""
    former = former_names(queue.context.history, queue.context.spec.graders)
    return queue.questions | {
        question._replace(criterion=old).id: question
        for old, new in former.items()
        for question in queue.questions.values()
        if question.criterion == new
    }


def _review(
    queue: ReviewQueue, questions: dict[str, Question], row: Row, reviewer: str | None
) -> Review | None:
    verdict, answer, note = row.yes_or_no("verdict"), row.typed("right_answer"), row.typed("note")
    if verdict is None and not answer and not note.strip():
        return None
    named = row.typed("id") or Question(row.typed("case_id")).id
    if named not in questions:
        raise InputError(
            f"{row.place}: no question of this eval has the id "
            f"{row.typed('id') or row.typed('case_id')!r:.80}. Keep the `id` column as it "
            "was exported, or remove the row if its case or criterion has gone."
        )
    question, name = questions[named], row.typed("reviewer") or reviewer
    if not name:
        raise InputError(
            f"{row.place}: reviewer: it is empty. Fill it in, or give the `reviewer` option."
        )
    if verdict is False and answer and not question.output:
        raise InputError(
            f"{row.place}: the verdict `no` says that the case is unclear, yet it has a "
            "right_answer. Write `yes` to correct the answer, or empty right_answer."
        )
    # A right answer accepts the case. A note alone is a comment.
    said = True if answer and verdict is None else verdict
    try:
        review = queue.review(name, question, said, answer, note)
    except InputError as error:
        raise InputError(f"{row.place}: {error}") from None
    if verdict is None and answer and question.output:
        raise InputError(f"{row.place}: verdict: it is empty. Write yes or no.")
    return review
