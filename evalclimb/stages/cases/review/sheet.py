"""Sheets that people fill in: reading their rows, and exporting and importing reviews."""

import csv
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalclimb.engine.dataset.reviews import (
    Question,
    Review,
    by_question,
    check_name,
    comments,
    in_force,
    person,
)
from evalclimb.engine.graders.material import conversation
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.conversation import Message
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.formats.fields import MISSING, as_text, field
from evalclimb.ground.formats.files import find_files
from evalclimb.ground.formats.record import Record, Skipped
from evalclimb.ground.formats.records import read_records
from evalclimb.stages.cases.review.queue import ReviewQueue, reply_of

CASE_QUESTION = "Is this case clear? If `expected` is wrong or missing, fill in right_answer."
TO_READ = ("question", "conversation", "context", "reply", "expected")
COLUMNS = ("id", "case_id", "reviewer", *TO_READ, "verdict", "right_answer", "note")
MOST_CELL_CHARACTERS = 32_000  # Excel splits the row at 32,767
# Text that starts with an apostrophe gets another, so that importing can always take one off.
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n']")
_YES = {"yes", "y", "true", "pass", "passed", "correct", "1", "1.0"}
_NO = {"no", "n", "false", "fail", "failed", "incorrect", "0", "0.0"}


@dataclass(frozen=True)
class Row:
    place: str
    cells: dict[str, Any]

    def cell(self, column: str, default: str | None = None) -> str:
        value = field(self.cells, column, MISSING if default is None else default)
        if value is MISSING:
            found = ", ".join(map(repr, self.cells))
            raise InputError(f"{self.place}: there is no column {column!r}. Found: {found}.")
        return as_text(value)

    def typed(self, column: str) -> str:
        """Returns a cell that may be absent, without the apostrophe that an export put first."""
        text = self.cell(column, default="")
        return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text

    def yes_or_no(self, column: str) -> bool | None:
        word = self.cell(column).strip().lower()
        if word and word not in _YES | _NO:
            raise InputError(
                f"{self.place}: {column}: {self.cell(column)!r:.80} is no verdict. Write yes or "
                "no, or leave it empty."
            )
        return word in _YES if word else None


def read_rows(path: str, root: Path, wanted: Collection[str]) -> list[Row]:
    """Returns a sheet's rows, or refuses the whole file if one cannot be read.

    `wanted` names columns that help to find the header.
    """
    rows = []
    for file in find_files(path, root):
        for item in read_records(file, wanted):
            if isinstance(item, Skipped) and not item.is_heading:
                raise InputError(f"{item.place}: {item.reason.rstrip('.')}.")
            if isinstance(item, Record):
                if not isinstance(item.data, dict):
                    raise InputError(f"{item.place}: expected named fields, not {item.data!r:.60}.")
                rows.append(Row(item.place, item.data))
    if not rows:
        raise InputError(f"{path}: there is no row under a header of {', '.join(wanted)}.")
    return rows


def write_sheet(file: Path, columns: Sequence[str], rows: Iterable[dict[str, str]]) -> None:
    """Writes a new CSV file in which no cell can act as a formula."""
    try:
        with file.open("x", newline="", encoding="utf-8-sig") as out:
            table = csv.DictWriter(out, columns, quoting=csv.QUOTE_ALL)
            table.writeheader()
            table.writerows({key: _inert(text) for key, text in row.items()} for row in rows)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}. Export to a new file.") from None


def input_cell(case: Case) -> str:
    """Returns all that the app is told in a case, as one text."""
    turns = [Message(role="user", text=text) for text in (case.input, *case.follow_ups)]
    said = conversation([*case.history, *turns]) if case.history or case.follow_ups else case.input
    return f"{said}\n\nScenario: {case.scenario}".lstrip() if case.scenario else said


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
    for question in asked:
        given = answers.get(question, [])
        shown = [r for r in given if reviewer is None or r.person == person(reviewer)]
        blank = _question_cells(queue, question) | {"reviewer": reviewer or ""}
        rows += [blank | _answer_cells(queue, review) for review in shown] or [blank]
    write_sheet(file, COLUMNS, rows)
    return len(rows)


def import_sheet(queue: ReviewQueue, file: Path, reviewer: str | None) -> int:
    """Saves the new and changed answers, or none if any row is wrong."""
    known = {(r.question, r.person): r for r in in_force(queue.reviews)}
    read: dict[tuple[Question, str], tuple[Row, Review]] = {}
    for row in read_rows(str(file), Path.cwd(), ("verdict", "reviewer", "right_answer")):
        if review := _review(queue, row, reviewer):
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
    queue.save(new)
    return len(new)


def _question_cells(queue: ReviewQueue, question: Question) -> dict[str, str]:
    case = queue.cases[question.case_id]
    output = queue.outputs[question.output].output if question.output else None
    to_read = (
        f"Is this true of the reply? {question.criterion}" if output else CASE_QUESTION,
        input_cell(case),
        "\n\n".join(output.context) if output else "",
        "" if output is None else conversation(reply_of(output)),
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


def _review(queue: ReviewQueue, row: Row, reviewer: str | None) -> Review | None:
    verdict, answer = row.yes_or_no("verdict"), row.typed("right_answer")
    if verdict is None and not answer:
        return None
    named = row.typed("id") or Question(row.typed("case_id")).id
    if named not in queue.questions:
        raise InputError(
            f"{row.place}: no question of this eval has the id "
            f"{row.typed('id') or row.typed('case_id')!r:.80}. Keep the `id` column as it "
            "was exported, or remove the row if its case or criterion has gone."
        )
    question, name = queue.questions[named], row.typed("reviewer") or reviewer
    if not name:
        raise InputError(f"{row.place}: reviewer: it is empty. Fill it in, or pass --reviewer.")
    if verdict is False and answer and not question.output:
        raise InputError(
            f"{row.place}: the verdict `no` says that the case is unclear, yet it has a "
            "right_answer. Write `yes` to correct the answer, or empty right_answer."
        )
    try:
        review = queue.review(name, question, verdict is not False, answer, row.typed("note"))
    except InputError as error:
        raise InputError(f"{row.place}: {error}") from None
    if verdict is None and question.output:
        raise InputError(f"{row.place}: verdict: it is empty. Write yes or no.")
    return review


def _inert(text: str) -> str:
    return (f"'{text}" if _FORMULA.match(text) else text)[:MOST_CELL_CHARACTERS]
