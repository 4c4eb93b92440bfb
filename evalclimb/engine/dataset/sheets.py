"""Reads and writes the sheets that people fill in with reviews and labels."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalclimb.engine.graders.material import conversation
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.conversation import Message
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.formats.fields import MISSING, as_text, field
from evalclimb.ground.formats.files import find_files
from evalclimb.ground.formats.record import Record, Skipped
from evalclimb.ground.formats.records import read_records
from evalclimb.ground.formats.sheets import write_workbook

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
    """Writes a new CSV file or xlsx workbook, by its name, in which no cell acts as a formula.

    A text that is too long for one cell goes on in further columns, after the others.
    """
    cells = [dict(_cells(row)) for row in rows]
    columns = list(dict.fromkeys([*columns, *(column for row in cells for column in row)]))
    table = [columns, *([row.get(column, "") for column in columns] for row in cells)]
    try:
        if file.suffix.lower() == ".xlsx":
            with file.open("xb") as content:
                write_workbook(content, table)
        else:
            with file.open("x", newline="", encoding="utf-8-sig") as out:
                csv.writer(out, quoting=csv.QUOTE_ALL).writerows(table)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}. Export to a new file.") from None


def input_cell(case: Case) -> str:
    """Returns all that the app is told in a case, as one text."""
    turns = [Message(role="user", text=text) for text in (case.input, *case.follow_ups)]
    said = conversation([*case.history, *turns]) if case.history or case.follow_ups else case.input
    if labels := [attachment.label for attachment in case.all_attachments]:
        said = f"{said}\n\nAttached: {', '.join(labels)}".lstrip()
    return f"{said}\n\nScenario: {case.scenario}".lstrip() if case.scenario else said


def _cells(row: dict[str, str]) -> Iterator[tuple[str, str]]:
    for column, text in row.items():
        for number, start in enumerate(range(0, len(text), MOST_CELL_CHARACTERS), 1):
            part = text[start : start + MOST_CELL_CHARACTERS]
            name = f"{column}, part {number}" if start else column
            yield name, f"'{part}" if _FORMULA.match(part) else part
