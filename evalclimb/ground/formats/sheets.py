"""The records of delimited text and of workbooks, wherever their header is."""

import csv
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime, time
from itertools import chain, islice
from typing import IO, Any, NamedTuple
from xml.etree.ElementTree import ParseError

from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.figures import counted
from evalclimb.ground.formats.fields import ANSWERS, INPUTS, TITLES, Repeated, fold
from evalclimb.ground.formats.files import File
from evalclimb.ground.formats.record import MAX_RECORD_CHARS, Note, Record, Skipped

HEADER_ROWS = 30
_USUAL = {*INPUTS, *TITLES, *ANSWERS, "id", "issuekey", "recordattributes", "traceid"}
_TOTALS = re.compile(r"(?i)(grand |sub)?totals?:?[\d.,%$€£-]*")
_NOT_XML = re.compile(r"[\0-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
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

    return below_header(file, rows(declared[1] if declared else max(_SEPARATORS, key=fit)), wanted)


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
    file: File, rows: Iterable[Row | Skipped], wanted: Collection[str], padded: bool = False
) -> Iterator[Record | Skipped]:
    """`padded` says that a short row only lacks empty cells, as in a workbook."""
    rows = iter(rows)
    top = list(islice(rows, HEADER_ROWS))
    at = find_header(top, wanted).position
    if not top or not isinstance(header := top[at], Row):
        yield from (row for row in chain(top, rows) if isinstance(row, Skipped))
        return
    for row in top[:at]:
        yield Skipped(place=row.place, reason="it is above the header", is_heading=True)
    width = max(column for column, name in enumerate(header.cells, 1) if name)
    for row in chain(top[at + 1 :], rows):
        if isinstance(row, Skipped):
            yield row
        elif row.cells[:width] == header.cells[:width]:
            yield Skipped(place=row.place, reason="it repeats the header", is_heading=True)
        elif _TOTALS.fullmatch("".join(row.cells)):
            yield Skipped(place=row.place, reason="it is a row of totals")
        elif not padded and (len(row.cells) < width or any(row.cells[len(header.cells) :])):
            counts = f"it has {counted(len(row.cells), 'cell')}, and the header has {width}"
            yield Skipped(place=row.place, reason=f"{counts}. Check its separators and quotes")
        else:
            yield Record(row.place, _by_name(header.cells, row.cells + [""] * width), file.url)


def _by_name(names: list[str], cells: list[str]) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for name, cell in zip(names, cells, strict=False):
        if isinstance(data.get(name), Repeated):
            data[name].append(cell)
        elif name:
            data[name] = Repeated([data[name], cell]) if name in data else cell
    return data


def read_workbook(
    file: File, content: IO[bytes], wanted: Collection[str], name: str | None
) -> Iterator[Record | Skipped | Note]:
    import openpyxl  # slow to import, and most files are no workbook

    try:
        with zipfile.ZipFile(content) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        file.check_unpacked(unpacked, content.seek(0, 2))
        with warnings.catch_warnings(action="ignore"):  # about styles, which do not matter here
            book = openpyxl.load_workbook(content, read_only=True, data_only=True)
        sheet = _choose(file, book.worksheets, wanted, name)
        if name is None and len(book.worksheets) > 1:
            yield Note(text=f"{file.name}: read the sheet {sheet.title!r}. `sheet` names another.")
        yield from below_header(file, _rows(file, sheet), wanted, padded=True)
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError, ParseError) as error:
        raise InputError(
            f"{file.name}: not a readable xlsx workbook ({error}). Save it as xlsx or CSV, "
            "or unpack it if it is a zip archive. Convert an Inspect log with "
            "`inspect log convert --to json`."
        ) from None


def write_workbook(content: IO[bytes], rows: Iterable[Sequence[str]]) -> None:
    """Every cell is formatted as text, so that 007 also stays as it is when someone types it."""
    import openpyxl

    book = openpyxl.Workbook()
    sheet = book.worksheets[0]
    for row in rows:
        sheet.append([_NOT_XML.sub(lambda it: f"_x{ord(it[0]):04X}_", text) for text in row])
    for cell in chain.from_iterable(sheet.iter_rows()):
        cell.data_type, cell.number_format = "s", "@"
    sheet.freeze_panes = "A2"
    book.save(content)


def _choose(file: File, sheets: list[Any], wanted: Collection[str], name: str | None) -> Any:
    def fit(sheet: Any) -> tuple[int, ...]:
        header = find_header(list(islice(_rows(file, sheet), HEADER_ROWS)), wanted)
        visible = sheet.sheet_state == "visible"
        return header.wanted, visible, header.usual > 0, header.has_columns, header.width > 0

    if name is None:
        return max(sheets, key=fit)
    for sheet in sheets:
        if sheet.title.strip().casefold() == name.strip().casefold():
            return sheet
    titles = ", ".join(sheet.title for sheet in sheets)
    raise InputError(f"{file.name}: has no sheet {name!r}. Its sheets: {titles}.")


def _rows(file: File, sheet: Any) -> Iterator[Row]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # some programs declare a smaller sheet than they write
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = [unescape(_shown(cell.value, cell.number_format or "")) for cell in row]
        cells = [cell.replace("\r\n", "\n").strip() for cell in cells]
        if any(cells):
            yield Row(f"{file.name}, row {number}", cells)


def _shown(value: Any, pattern: str) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime):
        return value.date().isoformat() if value.time() == time() else value.isoformat(" ")
    if isinstance(value, int | float):
        return _number(value, pattern)
    return "" if value is None else str(value)


def _number(value: float, pattern: str) -> str:
    """Keeps the zeros of 007 and 1.10, and the sign of 15%. No digit is rounded away."""
    sign = "%" if pattern.endswith("%") else ""
    exact = str(value * 100 if sign else value) if isinstance(value, int) else ""
    exact = exact or f"{value * 100 if sign else value:.15g}"
    padding = re.fullmatch(r"(0+)(?:\.(0+))?%?", pattern)
    if not padding or "e" in exact:
        return exact + sign
    whole, _, fraction = exact.partition(".")
    fraction = fraction.ljust(len(padding[2] or ""), "0")
    return f"{whole.zfill(len(padding[1]))}.{fraction}".rstrip(".") + sign
