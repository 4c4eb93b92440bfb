"""The records of delimited text and of workbooks, wherever their header is."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from evalclimb.figures import counted
from evalclimb.formats.fields import ANSWERS, INPUTS, TITLES, Repeated, fold
from evalclimb.formats.files import File
from evalclimb.formats.record import MAX_RECORD_CHARS, Record, Skipped

HEADER_ROWS = 30
_USUAL = {*INPUTS, *TITLES, *ANSWERS, "id", "issuekey", "recordattributes", "traceid"}
_TOTALS = re.compile(r"(?i)(grand |sub)?totals?:?[\d.,%$€£-]*")
_SEPARATORS = (",", "\t", ";", "|")


class Row(NamedTuple):
    place: str
    cells: list[str]


class Header(NamedTuple):
    """The fields are in the order that ranks one reading of a table against another."""

    wanted: int
    usual: int
    has_columns: bool
    fitting_rows: int
    width: int
    position: int


def read_delimited(file: File, text: str, wanted: Collection[str]) -> Iterator[Record | Skipped]:
    csv.field_size_limit(MAX_RECORD_CHARS)
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    declared = re.match(r'"?sep=(.)"?.*\n', text, re.IGNORECASE)

    def rows(separator: str) -> Iterator[Row | Skipped]:
        return islice(_split(file, text, separator), bool(declared), None)

    def fit(separator: str) -> tuple[int, ...]:
        return find_header(list(islice(rows(separator), HEADER_ROWS)), wanted)[:-1]

    return below_header(rows(declared[1] if declared else max(_SEPARATORS, key=fit)), wanted)


def _split(file: File, text: str, separator: str) -> Iterator[Row | Skipped]:
    lines = _Lines(text)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    number = width = 0
    while lines.position < len(text):
        number, line, start = number + 1, lines.count + 1, lines.position
        # A spreadsheet's row number, and the line too once a cell has held a line break.
        place = f"{file.name}, row {number}" + (f" (line {line})" if line != number else "")
        try:
            cells = next(reader)
        except csv.Error:
            end = text.find("\n", start) + 1 or len(text)
            cells = text[start:end].split(separator)
            if len(cells) == width:  # a whole row, so a stray quote must not swallow the next ones
                lines.position, lines.count = end, line
            if separator != "\t" or len(cells) != width:  # tab-separated files rarely quote
                lost = f" (lines {line} to {lines.count})" if lines.count > line else ""
                advice = "Put the cell in quotes, and double the quotes inside it"
                yield Skipped(place=place, reason=f"its quotes do not pair up{lost}. {advice}")
                continue
        if any(cells := [cell.strip() for cell in cells]):
            width = len(cells)
            yield Row(place, cells)


class _Lines:
    """The lines of a text, from a position that can be set back."""

    def __init__(self, text: str) -> None:
        self.text, self.position, self.count = text, 0, 0

    def __iter__(self) -> Iterator[str]:
        return self

    def __next__(self) -> str:
        start = self.position
        if start == len(self.text):
            raise StopIteration
        self.position = self.text.find("\n", start) + 1 or len(self.text)
        self.count += 1
        return self.text[start : self.position]


def find_header(top: Sequence[Row | Skipped], wanted: Collection[str]) -> Header:
    """The row that names most of the wanted columns; else the first that is as full as the data."""
    rows = {at: row.cells for at, row in enumerate(top) if isinstance(row, Row)}
    if not rows:
        return Header(0, 0, False, 0, 0, 0)
    filled = {at: sum(map(bool, cells)) for at, cells in rows.items()}
    counts = Counter(filled.values())
    typical = max(counts, key=lambda count: (counts[count], count))
    first_full = next(at for at in rows if filled[at] >= max(typical - 1, min(typical, 2)))
    names = {fold(part) for name in wanted for part in (name, name.partition(".")[0])}

    def score(at: int) -> Header:
        cells = set(map(fold, rows[at]))
        usual = len(cells & _USUAL)
        # One usual name is as likely a title above the table, or a label inside it.
        if usual == 1 and at != first_full and (at > first_full or filled[at] > 1 or typical > 1):
            usual = 0
        fitting = sum(len(row) == len(rows[at]) for row in rows.values())
        return Header(len(cells & names), usual, filled[at] > 1, fitting, filled[at], at)

    return max(map(score, rows), key=lambda row: (*row[:2], row.position == first_full))


def below_header(
    rows: Iterable[Row | Skipped], wanted: Collection[str], padded: bool = False
) -> Iterator[Record | Skipped]:
    """`padded` says that a short row only lacks empty cells, as in a workbook."""
    rows = iter(rows)
    top = list(islice(rows, HEADER_ROWS))
    at = find_header(top, wanted).position
    if not top or not isinstance(header := top[at], Row):
        yield from (row for row in chain(top, rows) if isinstance(row, Skipped))
        return
    for row in top[:at]:
        yield Skipped(place=row.place, reason="it is above the header")
    width = max(column for column, name in enumerate(header.cells, 1) if name)
    for row in chain(top[at + 1 :], rows):
        if isinstance(row, Skipped):
            yield row
        elif row.cells[:width] == header.cells[:width]:
            yield Skipped(place=row.place, reason="it repeats the header")
        elif _TOTALS.fullmatch("".join(row.cells)):
            yield Skipped(place=row.place, reason="it is a row of totals")
        elif not padded and (len(row.cells) < width or any(row.cells[len(header.cells) :])):
            counts = f"it has {counted(len(row.cells), 'cell')}, and the header has {width}"
            yield Skipped(place=row.place, reason=f"{counts}. Check its separators and quotes")
        else:
            yield Record(row.place, _by_name(header.cells, row.cells + [""] * width))


def _by_name(names: list[str], cells: list[str]) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for name, cell in zip(names, cells, strict=False):
        if isinstance(data.get(name), Repeated):
            data[name].append(cell)
        elif name:
            data[name] = Repeated([data[name], cell]) if name in data else cell
    return data
