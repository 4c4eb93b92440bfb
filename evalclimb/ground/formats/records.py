"""Reads the records of any file. Its type is recognised from its content."""

import json
import re
from collections.abc import Collection, Iterator
from itertools import chain, count
from typing import IO, Any

from ruamel.yaml.error import YAMLError

from evalclimb.ground.base.errors import InputError
from evalclimb.ground.formats.fields import INPUTS, field, fold
from evalclimb.ground.formats.files import File
from evalclimb.ground.formats.json_records import read_json
from evalclimb.ground.formats.messages import role_of
from evalclimb.ground.formats.record import (
    MAX_SHEET_BYTES,
    MAX_YAML_BYTES,
    TOO_DEEP,
    Note,
    Record,
    Skipped,
    too_deep,
)
from evalclimb.ground.formats.sheets import read_delimited, read_workbook
from evalclimb.ground.spec.load import parse_yaml

_HEAD_BYTES = 8192
_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*([\[{"\]]|$))|.*\n\{".*\}\s*\n\{"')
_YAML = re.compile(r"(\s*#.*\n)*\s*(---|%YAML|- +[\w\"'{&]|-\s*\n|\w+:\s*\n\s*(- |\w+:))")
_CONTROL = re.compile(r"[\x01-\x08\x0e-\x1a]")
_NOT_TEXT = (b"\x89PNG", b"%PDF-", b"\xd0\xcf\x11\xe0", b"SQLite format")
_LFS_POINTER = b"version https://git-lfs."
# As in `input: Order #12 is late`. A comment that is meant has a space after its #.
_CUT_BY_HASH = re.compile(r"""[ -]*(?:- |\w+: +)(?![ "'|>\[{]|\w+: )[^#]* #\w""")
_PAGES = {"cases", "tickets", "issues", "requests", "samples", "examples", "runs", "traces"}
_PAGES |= {"data", "items", "results", "rows", "records", "tests", "conversations", "evalcases"}
_RECORD_KEYS = {*INPUTS, "messages"} - {"description"}
_RECORD_KEYS |= {"prompts", "providers", "defaultTest", "assertionTemplates", "scenarios"}


def read_records(
    file: File, wanted: Collection[str] = (), sheet: str | None = None, encoding: str | None = None
) -> Iterator[Record | Skipped | Note]:
    """`wanted` names columns that help to find a table's header."""
    own_keys = _RECORD_KEYS | {fold(name.partition(".")[0]) for name in wanted}
    with file.open() as content:
        for item in _read(file, content, wanted, sheet, encoding):
            if isinstance(item, Record) and (page := _page(item.data, own_keys)):
                place = item.place.removesuffix(", item 1")
                for number, data in enumerate(item.data[page], 1):
                    yield Record(f"{place}, {page} item {number}", data, item.url)
            elif isinstance(item, Record) and _is_chat(item.data):
                yield Record(item.place, {"messages": item.data}, item.url)
            else:
                yield item


def _read(
    file: File, content: IO[bytes], wanted: Collection[str], sheet: str | None, encoding: str | None
) -> Iterator[Record | Skipped | Note]:
    head = content.read(_HEAD_BYTES)
    content.seek(0)
    if head.startswith(b"PAR1"):
        return _read_parquet(file, content)
    if head.startswith(b"PK\x03\x04"):
        return read_workbook(file, content, wanted, sheet)
    json_encoding = encoding or json.detect_encoding(head)
    start = head.decode(json_encoding, "replace").lstrip("\ufeff")
    if head.startswith(_LFS_POINTER):
        raise InputError(
            f"{file.name}: this is a Git LFS pointer, and not the file itself. Fetch the file with "
            "`git lfs pull`."
        )
    # Pasted text brings a few control characters with it. Binary data has one in twelve bytes.
    if head.startswith(_NOT_TEXT) or len(_CONTROL.findall(start)) > max(5, len(start) / 30):
        raise InputError(
            f"{file.name}: not a type of file that evalclimb reads. Save it as CSV, xlsx, JSON, "
            "JSON Lines, YAML or Parquet."
        )
    suffix = file.name.lower().removesuffix(".gz").rpartition(".")[2]
    is_yaml = suffix in ("yaml", "yml") or (suffix not in ("csv", "tsv") and _YAML.match(start))
    is_json = _JSON.match(start) or (suffix in ("json", "jsonl", "ndjson") and "{" in start)
    if is_json and not is_yaml:
        return read_json(file, content, json_encoding)
    text, used = file.read_text(content, MAX_YAML_BYTES if is_yaml else MAX_SHEET_BYTES, encoding)
    records = read_yaml(file, text) if is_yaml else read_delimited(file, text, wanted)
    if used.startswith("utf") or used == (encoding or "").lower():
        return records
    warning = f"{file.name}: read as {used}. If letters look wrong, set the source's `encoding`."
    return chain([Note(text=warning)], records)


def _read_parquet(file: File, content: IO[bytes]) -> Iterator[Record]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        packed, about = content.seek(0, 2), pq.read_metadata(content)
        groups = map(about.row_group, range(about.num_row_groups))
        chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
        stored = sum(max(it.total_uncompressed_size, it.num_values) for it in chunks)
        file.check_unpacked(stored, packed)
        # A dictionary stores a repeated text once, so it is measured before it is written out.
        encoded = {it.path_in_schema for it in chunks if it.has_dictionary_page}
        encoded -= {it.path_in_schema for it in chunks if "DELTA" in "".join(it.encodings)}
        numbers, unpacked = count(1), 0
        for batch in pq.ParquetFile(content, read_dictionary=[*encoded]).iter_batches(500):
            unpacked += sum(map(_unpacked_bytes, batch.columns))
            file.check_unpacked(unpacked, packed)
            for row in batch.to_pylist(maps_as_pydicts="lossy"):
                yield Record(f"{file.name}, row {next(numbers)}", row, file.url)
    except pa.ArrowException as error:
        raise InputError(f"{file.name}: not a readable Parquet file: {error}") from None


def _unpacked_bytes(array: Any) -> int:
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_dictionary(array.type) and not pa.types.is_primitive(array.type.value_type):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if pa.types.is_nested(array.type):
        inner = array.flatten() if pa.types.is_struct(array.type) else [array.values]
        return sum(map(_unpacked_bytes, inner))
    return int(array.nbytes)


def _is_chat(data: Any) -> bool:
    return isinstance(data, list) and any(map(role_of, data))


def _page(data: Any, own_keys: set[str]) -> str | None:
    """The key under which an API page or a wrapper object lists its records."""
    if not isinstance(data, dict):
        return None
    for key, value in data.items():
        if isinstance(value, list) and fold(key) in _PAGES:
            is_record = any(field(data, name) is not None for name in own_keys)
            is_record |= fold(key) == "conversations" and _is_chat(value)
            return None if is_record or not all(isinstance(v, dict | str) for v in value) else key
    return None


def read_yaml(file: File, text: str) -> Iterator[Record | Note]:
    """Every scalar stays the text that was typed."""
    try:
        documents = [document for document in parse_yaml(text, file.name) if document is not None]
        if too_deep(documents):
            raise RecursionError
    except RecursionError:
        raise InputError(f"{file.name}: {TOO_DEEP}.") from None
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{file.name}, line {mark.line + 1}" if mark else file.name
        raise InputError(
            f"{place}: not valid YAML: {getattr(error, 'problem', error)}. Indent with spaces, "
            "and quote text that holds a colon or starts with a symbol."
        ) from None
    for number, line in enumerate(text.split("\n"), 1):
        if _CUT_BY_HASH.match(line):
            problem = "YAML takes the text after ` #` for a comment. Quote the value to keep it"
            yield Note(text=f"{file.name}, line {number}: {problem}.")
    items = [item for doc in documents for item in (doc if isinstance(doc, list) else [doc])]
    for number, item in enumerate(items, 1):
        yield Record(f"{file.name}, item {number}", item, file.url)
