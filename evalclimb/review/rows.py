"""Rows of a file of reviews or labels. One that cannot be read refuses the whole file."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalclimb.errors import InputError
from evalclimb.formats.fields import MISSING, as_text, field
from evalclimb.formats.files import find_files
from evalclimb.formats.record import Record, Skipped
from evalclimb.formats.records import read_records

_YES = {"yes", "y", "true", "pass", "passed", "correct", "1", "1.0"}
_NO = {"no", "n", "false", "fail", "failed", "incorrect", "0", "0.0"}
_HARMLESS = ("it is above the header", "it repeats the header")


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

    def yes_or_no(self, column: str) -> bool | None:
        word = self.cell(column).strip().lower()
        if word and word not in _YES | _NO:
            raise InputError(
                f"{self.place}: {column}: {self.cell(column)!r:.80} is no verdict. Write yes or "
                "no, or leave it empty."
            )
        return word in _YES if word else None


def read_rows(path: str, root: Path, wanted: Collection[str]) -> list[Row]:
    """`wanted` names columns that help to find the header."""
    rows = []
    for file in find_files(path, root):
        for item in read_records(file, wanted):
            if isinstance(item, Skipped) and item.reason not in _HARMLESS:
                raise InputError(f"{item.place}: {item.reason.rstrip('.')}.")
            if isinstance(item, Record):
                if not isinstance(item.data, dict):
                    raise InputError(f"{item.place}: expected named fields, not {item.data!r:.60}.")
                rows.append(Row(item.place, item.data))
    if not rows:
        raise InputError(f"{path}: there is no row under a header of {', '.join(wanted)}.")
    return rows
