"""Blind labelling of a confirmation's pairs: what a label says, and the sheet of pairs.

Labellers are told a pair's id, its input and two sides. Nothing that leaves this module names a
variant, a stratum or a grade, or depends on which side is the winner.
"""

from pathlib import Path

from evalclimb.engine.dataset.reviews import check_person, known_label, person
from evalclimb.engine.dataset.sheets import Row, input_cell, read_rows, write_sheet
from evalclimb.engine.dataset.shown_outputs import reply_of
from evalclimb.engine.graders.material import conversation
from evalclimb.ground.base.conversation import Output
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.store.exports import note_exports
from evalclimb.stages.climb.confirm.confirmation import AnswerPair, Confirmation, Label

UNNAMED = "sheet"
NO_ANSWER = "(The app gave no answer.)"


def find_pair(confirmation: Confirmation, pair_id: str) -> AnswerPair | None:
    return next((pair for pair in confirmation.pairs if pair.id == pair_id), None)


def label_pair(
    confirmation: Confirmation,
    pair: AnswerPair,
    reviewer: str,
    right: tuple[bool, bool],
    right_label: str | None = None,
    note: str = "",
) -> Label:
    """A side with no answer is wrong, whatever is said of it."""
    a, b = confirmation.sides(pair)
    return Label(
        run=pair.run,
        case_id=pair.case_id,
        reviewer=reviewer,
        a_right=right[0] and a is not None,
        b_right=right[1] and b is not None,
        right_label=right_label,
        note=note.strip(),
    )


def choices_given(confirmation: Confirmation, pair: AnswerPair) -> list[str]:
    """Returns the labels that the sides gave, or none unless every answer is one label."""
    given = [confirmation.choice_in(side.answer) for side in confirmation.sides(pair) if side]
    labels = sorted(filter(None, given))
    return labels if len(set(labels)) == len(given) else []


def right_sides(
    confirmation: Confirmation, pair: AnswerPair, right_label: str
) -> tuple[bool, bool]:
    a, b = (
        side is not None and confirmation.choice_in(side.answer) == right_label
        for side in confirmation.sides(pair)
    )
    return a, b


def export_pairs(confirmation: Confirmation, file: Path) -> int:
    """Writes the latest batch, with no one's labels, and returns its row count."""
    labels, rows = confirmation.labels(), []
    for pair in confirmation.pairs:
        if pair.batch == confirmation.batches:
            a, b = map(_answer_cell, confirmation.sides(pair))
            asked = input_cell(confirmation.run.cases[pair.case_id])
            done = "labelled" if pair.case_id in labels else ""
            rows.append({"id": pair.id, "input": asked, "answer_a": a, "answer_b": b, "done": done})
    # Expected answers may look like labels though the app's answers are free text.
    gives_labels = all(choices_given(confirmation, pair) for pair in confirmation.pairs)
    to_fill = ["a_right", "b_right"]
    if confirmation.design.choices and (confirmation.context.spec.app.labels or gives_labels):
        to_fill.append("right_label")
    write_sheet(file, ["id", "input", "answer_a", "answer_b", *to_fill, "done"], rows)
    note_exports(confirmation.store, [file], confirmation.run.id)
    return len(rows)


def _answer_cell(output: Output | None) -> str:
    if output is None:
        return NO_ANSWER
    reply = reply_of(output)
    return conversation(reply) if reply[1:] or output.tool_calls else output.answer


def import_labels(confirmation: Confirmation, file: Path, reviewer: str | None) -> int:
    """Saves the new and changed labels, or none if any row is wrong."""
    name = check_person(confirmation.context.spec, reviewer or UNNAMED)
    read: dict[str, tuple[Row, Label]] = {}
    for row in read_rows(str(file), Path.cwd(), ("id", "a_right", "b_right")):
        if label := _read_label(confirmation, row, name):
            earlier, first = read.setdefault(label.case_id, (row, label))
            if _said(first) != _said(label):
                raise InputError(
                    f"{row.place}: this pair is labelled differently at {earlier.place}. "
                    "Keep one of the two."
                )
    known = own_labels(confirmation, name)
    said = {case_id: _said(label) for case_id, label in known.items()}
    new = [label for _, label in read.values() if said.get(label.case_id) != _said(label)]
    confirmation.save_labels(new)
    return len(new)


def _said(label: Label) -> tuple[bool | None, bool | None, str | None]:
    return label.a_right, label.b_right, label.right_label


def own_labels(confirmation: Confirmation, reviewer: str) -> dict[str, Label]:
    labels = (label for each in confirmation.labels().values() for label in each)
    return {label.case_id: label for label in labels if label.person == person(reviewer)}


def _read_label(confirmation: Confirmation, row: Row, reviewer: str) -> Label | None:
    a, b, typed = row.yes_or_no("a_right"), row.yes_or_no("b_right"), row.typed("right_label")
    choices = confirmation.design.choices
    typed = typed.strip() if choices else ""
    if a is None and b is None and not typed:
        return None
    if not (pair := find_pair(confirmation, row.cell("id").strip())):
        raise InputError(
            f"{row.place}: no pair of {confirmation.run.id} has the id {row.cell('id')!r:.80}. "
            "Keep the `id` column as it was exported, and import the sheet of this confirmation."
        )
    try:
        right_label = known_label(choices, typed) if typed else None
    except InputError as error:
        raise InputError(f"{row.place}: right_label: {error}") from None
    if right_label and choices_given(confirmation, pair):
        right = right_sides(confirmation, pair, right_label)
        if any(said not in (None, implied) for said, implied in zip((a, b), right, strict=True)):
            raise InputError(f"{row.place}: a_right or b_right contradicts right_label. Fix one.")
    elif a is None or b is None:
        empty = "a_right" if a is None else "b_right"
        why = ", and right_label is not enough unless the answers are two labels" if typed else ""
        raise InputError(
            f"{row.place}: {empty}: it is empty{why}. Write yes or no for both answers."
        )
    else:
        right = a, b
    return label_pair(confirmation, pair, reviewer, right, right_label)
