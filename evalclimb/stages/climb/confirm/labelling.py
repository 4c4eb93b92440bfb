"""Blind labelling of a confirmation's pairs, on the review page and in a sheet.

Labellers are told a pair's id, its input and two sides. Nothing that leaves this module names a
variant, a stratum or a grade, or depends on which side is the winner.
"""

import logging
from pathlib import Path

from aiohttp import web

from evalclimb.engine.dataset.reviews import Question, check_person, known_label, person, to_undo
from evalclimb.engine.graders.material import conversation
from evalclimb.ground.base.conversation import Message, Output
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.frozen import Frozen, fingerprint
from evalclimb.presentation.review.server import (
    MOST_CHOICES,
    Answering,
    Asking,
    Choice,
    View,
    note_of,
)
from evalclimb.stages.cases.review.queue import reply_of
from evalclimb.stages.cases.review.sheet import Row, input_cell, read_rows, write_sheet
from evalclimb.stages.climb.confirm.confirmation import Confirmation, Label, Pair

log = logging.getLogger("evalclimb")
UNNAMED = "sheet"
NO_ANSWER = "(The app gave no answer.)"
_SIDES = {"A": (True, False), "B": (False, True), "both": (True, True)}


def _find(confirmation: Confirmation, pair_id: str) -> Pair | None:
    return next((pair for pair in confirmation.pairs if pair.id == pair_id), None)


def _label(
    confirmation: Confirmation,
    pair: Pair,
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


def _choices_given(confirmation: Confirmation, pair: Pair) -> list[str]:
    """Returns the labels that the sides gave, or none unless every answer is one label."""
    given = [confirmation.choice_in(side.answer) for side in confirmation.sides(pair) if side]
    labels = sorted(filter(None, given))
    return labels if len(set(labels)) == len(given) else []


def _right_sides(confirmation: Confirmation, pair: Pair, right_label: str) -> tuple[bool, bool]:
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
    to_fill = ["a_right", "b_right", *["right_label"] * bool(confirmation.design.choices)]
    write_sheet(file, ["id", "input", "answer_a", "answer_b", *to_fill, "done"], rows)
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
    known = _own_labels(confirmation, name)
    said = {case_id: _said(label) for case_id, label in known.items()}
    new = [label for _, label in read.values() if said.get(label.case_id) != _said(label)]
    confirmation.save_labels(new)
    return len(new)


def _said(label: Label) -> tuple[bool | None, bool | None, str | None]:
    return label.a_right, label.b_right, label.right_label


def _own_labels(confirmation: Confirmation, reviewer: str) -> dict[str, Label]:
    labels = (label for each in confirmation.labels().values() for label in each)
    return {label.case_id: label for label in labels if label.person == person(reviewer)}


def _read_label(confirmation: Confirmation, row: Row, reviewer: str) -> Label | None:
    a, b, typed = row.yes_or_no("a_right"), row.yes_or_no("b_right"), row.typed("right_label")
    choices = confirmation.design.choices
    typed = typed.strip() if choices else ""
    if a is None and b is None and not typed:
        return None
    if not (pair := _find(confirmation, row.cell("id").strip())):
        raise InputError(
            f"{row.place}: no pair of {confirmation.run.id} has the id {row.cell('id')!r:.80}. "
            "Keep the `id` column as it was exported, and import the sheet of this confirmation."
        )
    try:
        right_label = known_label(choices, typed) if typed else None
    except InputError as error:
        raise InputError(f"{row.place}: right_label: {error}") from None
    if right_label and _choices_given(confirmation, pair):
        right = _right_sides(confirmation, pair, right_label)
        if any(said not in (None, implied) for said, implied in zip((a, b), right, strict=True)):
            raise InputError(f"{row.place}: a_right or b_right contradicts right_label. Mend one.")
    elif a is None or b is None:
        empty = "a_right" if a is None else "b_right"
        raise InputError(f"{row.place}: {empty}: it is empty. Write yes or no for both answers.")
    else:
        right = a, b
    return _label(confirmation, pair, reviewer, right, right_label)


class Side(Frozen):
    reply: tuple[Message, ...]
    context: tuple[str, ...]


class PairView(View):
    sides: list[Side]
    choices: list[str]
    """If there are any, one choice of the right label answers for both sides."""


class PairsApi:
    """Answers the review page. A pair that anyone labels is done, so people share the work."""

    def __init__(self, confirmation: Confirmation) -> None:
        self._confirmation, self.subject = confirmation, confirmation.run.id

    async def queue(self, request: web.Request) -> web.Response:
        confirmation, asking = self._confirmation, Asking.model_validate_json(await request.read())
        spec, labels = confirmation.context.spec, confirmation.labels()
        reviewer = person(check_person(confirmation.context.spec, asking.reviewer))
        # Each person has their own order, so that two seldom meet on one pair.
        pairs = sorted(confirmation.pairs, key=lambda p: (p.batch, fingerprint(reviewer, p.id)))
        return web.json_response(
            {
                "eval": spec.name,
                "instructions": spec.review.instructions,
                "only_choices": True,
                "choices": confirmation.design.choices,
                "pairs": [{"id": pair.id, "done": pair.case_id in labels} for pair in pairs],
            }
        )

    async def question(self, request: web.Request) -> web.Response:
        confirmation, asking = self._confirmation, Asking.model_validate_json(await request.read())
        pair, every = self._pair(asking.id), confirmation.design.choices
        case, given = confirmation.run.cases[pair.case_id], _choices_given(confirmation, pair)
        own = _own_labels(confirmation, asking.reviewer).get(pair.case_id)
        no_answer = Output(answer=NO_ANSWER)
        outputs = [] if given else [side or no_answer for side in confirmation.sides(pair)]
        view = PairView(
            id=pair.id,
            case_id=case.id,
            conversation=(*case.history, Message(role="user", text=case.input)),
            scenario=case.scenario,
            fixtures=case.fixtures,
            own=_as_choice(own) if own else None,
            note=note_of(confirmation.entries(), Question(case.id), asking.reviewer),
            sides=[Side(reply=reply_of(output), context=output.context) for output in outputs],
            choices=list(every) if given and len(every) <= MOST_CHOICES else given,
        )
        return web.json_response(text=view.model_dump_json())

    async def answer(self, request: web.Request) -> web.Response:
        confirmation, said = self._confirmation, Answering.model_validate_json(await request.read())
        pair, name = self._pair(said.id), check_person(confirmation.context.spec, said.reviewer)
        if said.verdict is None:
            comment = Label(run=pair.run, case_id=pair.case_id, reviewer=name, note=said.note)
            confirmation.save_labels([comment])
            return web.json_response({"id": said.id})
        right, right_label = (False, False), None
        if said.verdict and _choices_given(confirmation, pair):
            right_label = known_label(confirmation.design.choices, said.answer)
            right = _right_sides(confirmation, pair, right_label)
        elif said.verdict and said.answer not in _SIDES:
            raise InputError(f"answer: {said.answer!r:.80} is none of {', '.join(_SIDES)}.")
        elif said.verdict:
            right = _SIDES[said.answer]
        label = _label(confirmation, pair, name, right, right_label, said.note)
        confirmation.save_labels([said.named(label)])
        if len(confirmation.labels()) == len(confirmation.pairs):
            log.info("Every pair is labelled. Ctrl-C gives the result.")
        return web.json_response({"id": said.id})

    async def undo(self, request: web.Request) -> web.Response:
        confirmation, asking = self._confirmation, Asking.model_validate_json(await request.read())
        last = to_undo(confirmation.entries(), asking.reviewer, asking.entry)
        undoing = Label(run=last.run, case_id=last.case_id, reviewer=last.reviewer, undoes=last.id)
        confirmation.save_labels([undoing])
        pair = next(pair for pair in confirmation.pairs if pair.case_id == last.case_id)
        return web.json_response({"id": pair.id, "kind": "pairs"})

    def close(self) -> None:
        self._confirmation.store.compact(self._confirmation.run.id)

    def _pair(self, pair_id: str) -> Pair:
        if pair := _find(self._confirmation, pair_id):
            return pair
        raise InputError("That pair is not part of this confirmation. Reload the page.")


def _as_choice(label: Label) -> Choice:
    sides = next((name for name, right in _SIDES.items() if right == _said(label)[:2]), None)
    answer = label.right_label or sides
    return Choice(verdict=answer is not None, answer=answer, note=label.note)
