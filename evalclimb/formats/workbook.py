"""The records of an xlsx sheet, with each cell as the spreadsheet shows it."""

import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from datetime import datetime, time
from itertools import islice
from typing import IO, Any
from xml.etree.ElementTree import ParseError

import openpyxl
from openpyxl.utils.escape import unescape

from evalclimb.errors import InputError
from evalclimb.formats.files import File
from evalclimb.formats.record import Note, Record, Skipped
from evalclimb.formats.sheets import HEADER_ROWS, Row, below_header, find_header


def read_workbook(
    file: File, content: IO[bytes], wanted: Collection[str], name: str | None
) -> Iterator[Record | Skipped | Note]:
    try:
        with zipfile.ZipFile(content) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        file.check_unpacked(unpacked, content.seek(0, 2))
        with warnings.catch_warnings(action="ignore"):  # about styles, which do not matter here
            book = openpyxl.load_workbook(content, read_only=True, data_only=True)
        sheet = _choose(file, book.worksheets, wanted, name)
        if name is None and len(book.worksheets) > 1:
            yield Note(text=f"{file.name}: read the sheet {sheet.title!r}. `sheet` names another.")
        yield from below_header(_rows(file, sheet), wanted, padded=True)
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError, ParseError) as error:
        raise InputError(
            f"{file.name}: not a readable xlsx workbook ({error}). Save it as xlsx or CSV, "
            "or unpack it if it is a zip archive."
        ) from None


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
    sheet.reset_dimensions()  # some programs declare a smaller sheet than they write
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = [_shown(cell.value, cell.number_format or "").strip() for cell in row]
        if any(cells):
            yield Row(f"{file.name}, row {number}", cells)


def _shown(value: Any, pattern: str) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime):
        return value.date().isoformat() if value.time() == time() else value.isoformat(" ")
    if isinstance(value, int | float):
        return _number(value, pattern)
    text = "" if value is None else unescape(str(value))
    return text.replace("\r\n", "\n")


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
