"""Reads the files of `validation.labels`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from evalclimb.errors import InputError
from evalclimb.project import Project
from evalclimb.review.rows import Row, read_rows
from evalclimb.spec.review import LabelsSpec, RecordedVerdicts

_PREFERENCES = {"1": True, "a": True, "2": False, "b": False, "tie": None, "0": None, "": None}


@dataclass(frozen=True)
class LabelRow:
    """For a pair, a label or verdict says whether the answer beat its rival; None is a tie."""

    place: str
    input: str
    answer: str
    rival: str | None
    expected: str | None
    context: str | None
    label: bool | None
    reviewers: dict[str, bool | None]
    recorded: tuple[bool | None, ...]
    """The recorded verdict, then the swapped one. Empty if no recorded row matches."""


def read_labels(project: Project, spec: LabelsSpec) -> list[LabelRow]:
    rows = read_rows(spec.path, project.root, (spec.input, spec.answer, spec.label))
    if empty := next((row for row in rows if not row.cell(spec.input).strip()), None):
        raise InputError(
            f"{empty.place}: {spec.input}: it is empty. Fill it in, or remove the row."
        )
    matches: Sequence[Row | None] = rows
    if spec.recorded and spec.recorded.path:
        others = read_rows(spec.recorded.path, project.root, spec.recorded.join)
        matches = list(_join(rows, others, spec.recorded))
    recorded = [spec.recorded.verdict, spec.recorded.swapped] if spec.recorded else []
    return [
        LabelRow(
            place=row.place,
            input=row.cell(spec.input),
            answer=row.cell(spec.answer),
            rival=row.cell(spec.rival) if spec.rival else None,
            expected=row.cell(spec.expected) or None if spec.expected else None,
            context=row.cell(spec.context) if spec.context else None,
            label=_verdict(row, spec.label, spec),
            reviewers={column: _verdict(row, column, spec) for column in spec.reviewers},
            recorded=tuple(_verdict(match, key, spec) for key in recorded if key and match),
        )
        for row, match in zip(rows, matches, strict=True)
    ]


def _join(rows: list[Row], others: list[Row], spec: RecordedVerdicts) -> Iterator[Row | None]:
    """Rows that share a key are matched in order, so a doubled key multiplies nothing."""
    by_key: dict[tuple[str, ...], list[Row]] = {}
    for other in others:
        by_key.setdefault(_key(other, spec), []).append(other)
    for row in rows:
        waiting = by_key.get(_key(row, spec))
        yield waiting.pop(0) if waiting else None


def _key(row: Row, spec: RecordedVerdicts) -> tuple[str, ...]:
    """Without quotation marks, which a trip through another program's CSV often loses."""
    return tuple(row.cell(column).replace('"', "") for column in spec.join)


def _verdict(row: Row, column: str, spec: LabelsSpec) -> bool | None:
    if not spec.rival:
        return row.yes_or_no(column)
    text = row.cell(column)
    if text.strip().lower() not in _PREFERENCES:
        raise InputError(f"{row.place}: {column}: {text!r:.80} is not 1, 2 or tie.")
    return _PREFERENCES[text.strip().lower()]
