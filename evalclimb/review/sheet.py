"""Reviews as CSV, out and back in."""

import csv
import re
from pathlib import Path

from evalclimb.conversation import Message
from evalclimb.errors import InputError
from evalclimb.graders.material import conversation
from evalclimb.review.answers import Question, Review, by_question, in_force, person
from evalclimb.review.desk import Desk
from evalclimb.review.rows import Row, read_rows
from evalclimb.review.view import reply_of

CASE_QUESTION = "Is this case clear? If the expected answer is wrong, fill in right_answer."
TO_READ = ("question", "conversation", "context", "reply", "expected")
COLUMNS = ("id", "case_id", "reviewer", *TO_READ, "verdict", "right_answer", "note")
MOST_CELL_CHARACTERS = 32_000  # Excel splits the row at 32,767
# Text that starts with an apostrophe gets another, so that importing can always take one off.
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n']")


def export_sheet(desk: Desk, file: Path, reviewer: str | None) -> int:
    """With a reviewer, a blind sheet of that person's own answers; else everyone's."""
    reviewer = desk.check_name(reviewer) if reviewer is not None else None
    queue, answers = desk.queue(), by_question(desk.reviews)
    rows = []
    for question in queue:
        given = answers.get(question, [])
        shown = [r for r in given if reviewer is None or r.person == person(reviewer)]
        blank = _question_cells(desk, question) | {"reviewer": reviewer or ""}
        rows += [blank | _answer_cells(desk, review) for review in shown] or [blank]
    try:
        with file.open("x", newline="", encoding="utf-8-sig") as out:
            table = csv.DictWriter(out, COLUMNS, quoting=csv.QUOTE_ALL)
            table.writeheader()
            table.writerows({key: _inert(text) for key, text in row.items()} for row in rows)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}. Export to a new file.") from None
    return len(rows)


def import_sheet(desk: Desk, file: Path, reviewer: str | None) -> int:
    """Saves the new and changed answers, or none if any row is wrong."""
    known = {(r.question, r.person): r for r in in_force(desk.reviews)}
    read: dict[tuple[Question, str], tuple[Row, Review]] = {}
    for row in read_rows(str(file), Path.cwd(), ("verdict", "reviewer", "right_answer")):
        if review := _review(desk, row, reviewer):
            earlier, first = read.setdefault((review.question, review.person), (row, review))
            if first.position != review.position:
                raise InputError(
                    f"{row.place}: {review.reviewer} answers this differently at {earlier.place}. "
                    "Keep one of the two."
                )
    new = [
        review
        for key, (_, review) in read.items()
        if key not in known
        or (known[key].position, known[key].note) != (review.position, review.note)
    ]
    desk.save(new)
    return len(new)


def _question_cells(desk: Desk, question: Question) -> dict[str, str]:
    case = desk.cases[question.case_id]
    output = desk.outputs[question.output].output if question.output else None
    turns = [Message(role="user", text=text) for text in (case.input, *case.follow_ups)]
    to_read = (
        f"Is this true of the reply? {question.criterion}" if output else CASE_QUESTION,
        conversation([*case.history, *turns]) if case.history or case.follow_ups else case.input,
        "\n\n".join(output.context) if output else "",
        "" if output is None else conversation(reply_of(output)),
        case.expected or "",
    )
    cells = {key: text[:MOST_CELL_CHARACTERS] for key, text in zip(TO_READ, to_read, strict=True)}
    return {"id": question.id, "case_id": case.id, **cells}


def _answer_cells(desk: Desk, review: Review) -> dict[str, str]:
    # A confirmed answer stays out, since a spreadsheet would turn 007 into 7 and so change it.
    corrected = review.answer != desk.cases[review.case_id].expected
    return {
        "reviewer": review.reviewer,
        "verdict": "yes" if review.verdict else "no",
        "right_answer": review.answer or "" if corrected else "",
        "note": review.note,
    }


def _review(desk: Desk, row: Row, reviewer: str | None) -> Review | None:
    verdict, answer = row.yes_or_no("verdict"), _typed(row, "right_answer")
    if verdict is None and not answer:
        return None
    named = _typed(row, "id") or Question(_typed(row, "case_id")).id
    if named not in desk.questions:
        raise InputError(
            f"{row.place}: no question of this eval has the id "
            f"{_typed(row, 'id') or _typed(row, 'case_id')!r:.80}. Keep the `id` column as it "
            "was exported, or remove the row if its case or criterion has gone."
        )
    question, name = desk.questions[named], _typed(row, "reviewer") or reviewer
    if not name:
        raise InputError(f"{row.place}: reviewer: it is empty. Fill it in, or pass --reviewer.")
    if verdict is False and answer and not question.output:
        raise InputError(
            f"{row.place}: the verdict `no` says that the case is unclear, yet it has a "
            "right_answer. Write `yes` to correct the answer, or empty right_answer."
        )
    try:
        review = desk.review(name, question, verdict is not False, answer, _typed(row, "note"))
    except InputError as error:
        raise InputError(f"{row.place}: {error}") from None
    if verdict is None and question.output:
        raise InputError(f"{row.place}: verdict: it is empty. Write yes or no.")
    return review


def _inert(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def _typed(row: Row, column: str) -> str:
    text = row.cell(column, default="")
    return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text
