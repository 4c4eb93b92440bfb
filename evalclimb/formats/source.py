"""Reads a source: recognises each file's format, and gives its conversations."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import islice
from typing import Any

from evalclimb.cases.workers import Workers
from evalclimb.errors import InputError
from evalclimb.formats.conversation import Format, OneByOne
from evalclimb.formats.fields import fold, has
from evalclimb.formats.files import File
from evalclimb.formats.handwritten import HANDWRITTEN
from evalclimb.formats.known import FORMATS
from evalclimb.formats.promptfoo import PROMPTFOO
from evalclimb.formats.reading import read_batch
from evalclimb.formats.record import MISSHAPEN, Note, Record, Skipped
from evalclimb.formats.records import read_records
from evalclimb.formats.table import TABLE
from evalclimb.formats.threads import Part
from evalclimb.spec.cases import SourceSpec

_TELLING_RECORDS = 200
_EMPTY = "it is empty, or has a header and no rows"
_NOT_DATA = (".md", ".rst", ".py", ".html", ".pdf", ".png", ".jpg", ".crc", "license", "_success")


def sort_by_format(
    files: Sequence[File], source: SourceSpec
) -> tuple[dict[Format, list[File]], list[Skipped]]:
    """Also gives the files that hold no records, such as a folder's README."""
    by_format: dict[Format, list[File]] = {}
    passed_over = []
    for file in files:
        if len(files) > 1 and file.name.lower().endswith(_NOT_DATA):
            passed_over.append(Skipped(place=file.name, reason="it is not a data file"))
        elif isinstance(found := _recognise(file, source, alone=len(files) == 1), str):
            passed_over.append(Skipped(place=file.name, reason=found))
        else:
            by_format.setdefault(found, []).append(file)
    return by_format, passed_over


def read_parts(
    form: Format, files: Sequence[File], source: SourceSpec, workers: Workers
) -> Iterator[Part | Skipped | Note]:
    remarks: list[Skipped | Note] = []

    def records() -> Iterator[Record]:
        for file in files:
            for item in _records(file, source):
                if isinstance(item, Record):
                    yield item
                else:
                    remarks.append(item)

    read = partial(read_batch, form, source)
    apart = isinstance(form.read, OneByOne)
    seen: dict[str, None] = {}
    missing: dict[str, str] | None = None
    for reading in workers.in_batches(read, records()) if apart else map(read, [records()]):
        yield from reading.found
        seen |= reading.columns_seen
        so_far = reading.columns_missing if missing is None else missing
        missing = {name: key for name, key in so_far.items() if name in reading.columns_missing}
    if missing and seen:
        name, key = next(iter(missing.items()))
        raise _no_column(files[0], f"{key}: there is no column {name!r}", list(seen))
    yield from remarks


def _records(file: File, source: SourceSpec) -> Any:
    wanted = [name for names in source.columns.values() for name in names]
    return read_records(file, wanted, source.sheet, source.encoding)


def _recognise(file: File, source: SourceSpec, alone: bool) -> Format | str:
    """The file's format, or the reason why it gives nothing."""
    with closing(_records(file, source)) as items:
        top = list(islice(items, _TELLING_RECORDS))
    values = [item.data for item in top if isinstance(item, Record)]
    objects = [data for data in values if isinstance(data, dict)]
    if not objects:
        if not values and (bad := next((item for item in top if isinstance(item, Skipped)), None)):
            raise InputError(f"{bad.place}: {bad.reason}. No record of this file can be read.")
        return HANDWRITTEN if any(isinstance(value, str) for value in values) else _EMPTY
    found = next((form for form in FORMATS if _fits(form, objects)), None)
    names = list(dict.fromkeys(str(name) for data in objects for name in data))
    if found is PROMPTFOO or (found and not source.input):
        return found
    if not source.input:
        if not alone:
            return "it has no known format, and no column with a usual name for an input"
        raise _no_column(
            file, "no known format, and no column has a usual name for an input", names
        )
    for name in source.input:
        if not any(has(data, name) for data in objects):
            raise _no_column(file, f"input: there is no column {name!r}", names)
    if found and found.kind == "handwritten" and list(map(fold, source.input)) == ["input"]:
        return found
    # An export read by column is still an export, and is redacted as one.
    return Format(TABLE.name, found.kind if found else TABLE.kind, TABLE.recognises, TABLE.read)


def _fits(form: Format, objects: list[dict[str, Any]]) -> bool:
    for data in objects:
        with suppress(*MISSHAPEN):  # the reader reports it
            if form.recognises(data):
                return True
    return False


def _no_column(file: File, problem: str, names: list[str]) -> InputError:
    shown = ", ".join(f"{name!r:.60}" for name in names[:60])
    return InputError(
        f"{file.name}: {problem}. The columns found: {shown}. "
        "Name one of them in the eval file, or with preview's --input and --expected."
    )
