"""Reads a source: recognises each file's format, and gives its conversations."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import PurePath
from typing import Any, NamedTuple

from evalclimb.ground.base.batches import batched_within
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.workers import Workers
from evalclimb.ground.formats import chat_exports, chat_logs, telemetry, tickets, trace_exports
from evalclimb.ground.formats.case_files import with_files
from evalclimb.ground.formats.cautions import Doubts, is_logged, with_plain_input
from evalclimb.ground.formats.column_names import meaning
from evalclimb.ground.formats.columns import (
    Guess,
    by_column,
    input_column,
    named_columns,
    no_column,
    with_lists_read,
)
from evalclimb.ground.formats.conversation import Conversation, Format, OneByOne, attempt
from evalclimb.ground.formats.data_sets import INSPECT_LOG, LANGSMITH_DATASET
from evalclimb.ground.formats.documents import (
    lists_inside,
    records_at,
    records_in_order,
    with_implied_records,
)
from evalclimb.ground.formats.fields import fold, has
from evalclimb.ground.formats.files import File
from evalclimb.ground.formats.marks import Marks
from evalclimb.ground.formats.message_rows import MESSAGE_ROWS
from evalclimb.ground.formats.personal import personal_values
from evalclimb.ground.formats.plugin_evals import PLUGIN_EVAL, case_files
from evalclimb.ground.formats.promptfoo import PROMPTFOO
from evalclimb.ground.formats.record import MAX_RECORD_CHARS, MISSHAPEN, Note, Record, Skipped
from evalclimb.ground.formats.records import read_records
from evalclimb.ground.formats.skill_creator import SKILL_CREATOR
from evalclimb.ground.formats.table import (
    GRADING_KEYS,
    HANDWRITTEN,
    INSPECT,
    TABLE,
    Rows,
    is_authored,
    misspelt,
    with_columns,
)
from evalclimb.ground.formats.threads import Part, as_part
from evalclimb.ground.spec.cases import SourceSpec

# They are tried in this order, the most particular first.
_FORMATS = (
    PROMPTFOO,
    SKILL_CREATOR,
    chat_exports.CLAUDE_CODE,
    chat_exports.CHATGPT,
    chat_exports.CLAUDE,
    trace_exports.SNOWFLAKE,
    telemetry.OPENINFERENCE,
    telemetry.OTEL_GENAI,
    trace_exports.LANGSMITH,
    trace_exports.LANGFUSE,
    trace_exports.BRAINTRUST,
    INSPECT_LOG,
    LANGSMITH_DATASET,
    chat_logs.BEDROCK,
    chat_logs.BATCHES,
    chat_logs.RESPONSE_CHAINS,
    chat_logs.SHAREGPT,
    chat_logs.ANTHROPIC_MESSAGES,
    chat_logs.OPENAI_CHAT,
    tickets.INTERCOM,
    MESSAGE_ROWS,
    tickets.ZENDESK,
    tickets.JIRA,
    tickets.GITHUB,
    chat_logs.CHAT_LOG,
    INSPECT,
    HANDWRITTEN,
    TABLE,
)
_TELLING_RECORDS = 200
_EMPTY = "it is empty, or has a header and no rows"
_NO_INPUT = "no known format, and no column with a usual name for an input"
_NOT_DATA = (".md", ".rst", ".py", ".html", ".crc", "license", "_success")
_ATTACHMENTS = (".pdf", ".png", ".jpg", ".jpeg", ".gif", ".webp")


class _Reading(NamedTuple):
    found: list[Part | Skipped | Note]
    doubts: Doubts
    columns_seen: dict[str, None]
    columns_missing: dict[str, str]
    """The names that the source gives and no record has, each with its key."""


def sort_by_format(
    files: Sequence[File], source: SourceSpec
) -> tuple[dict[Format, list[File]], list[Skipped]]:
    """Also gives the files that hold no records, such as a folder's README."""
    plugin_cases = case_files(files)
    by_format: dict[Format, list[File]] = {PLUGIN_EVAL: plugin_cases} if plugin_cases else {}
    # The folders of a suite of skill evals hold its inputs, graders and results.
    suites = {PurePath(file.url).parents[1] for file in plugin_cases}
    suites |= {it.parent for file in files if (it := PurePath(file.url)).match("evals/evals.json")}
    passed_over = []
    readers: dict[object, Format] = {}
    for file in files:
        if suites and not suites.isdisjoint(PurePath(file.url).parents[1:]):
            continue
        if len(files) > 1 and file.name.lower().endswith(_ATTACHMENTS):
            continue  # a case may name it
        if len(files) > 1 and file.name.lower().endswith(_NOT_DATA):
            passed_over.append(Skipped(place=file.name, reason="it is not a data file"))
        elif isinstance(found := _recognise(file, source, alone=len(files) == 1), str):
            passed_over.append(Skipped(place=file.name, reason=found))
        else:
            # Formats that share a reader go together: a trace may have spans in files of each.
            reader = found if isinstance(found.read, OneByOne) else (found.read, found.source)
            by_format.setdefault(readers.setdefault(reader, found), []).append(file)
    return by_format, passed_over


def read_parts(
    form: Format,
    files: Sequence[File],
    source: SourceSpec,
    workers: Workers,
    marks: dict[File, Marks] | None = None,
    spool: str | None = None,
) -> Iterator[Part | Skipped | Note]:
    """Gives the files' conversations, packed, and then all that their owner should know.

    `marks`, if given, gets those of each file's records. The folder `spool` gets their attachments.
    """
    yield from _note_choices(source, form.source or source)
    source = form.source or source
    remarks: list[Skipped | Note] = []

    def records() -> Iterator[Record]:
        for file in files:
            marked = Marks()
            whole = [Record(file.name, {}, file.url)]  # a case of several files
            for item in whole if form is PLUGIN_EVAL else source_records(file, source):
                if isinstance(item, Record):
                    if marks is not None:
                        marks.setdefault(file, marked).add(item)
                    yield item
                else:
                    remarks.append(item)

    read = partial(_read_batch, form, source, spool)
    apart = isinstance(form.read, OneByOne)
    doubts = Doubts()
    seen: dict[str, None] = {}
    missing: dict[str, str] | None = None
    for reading in workers.in_batches(read, records(), _chars) if apart else map(read, [records()]):
        yield from reading.found
        doubts.add(reading.doubts)
        seen |= reading.columns_seen
        so_far = reading.columns_missing if missing is None else missing
        missing = {name: key for name, key in so_far.items() if name in reading.columns_missing}
    if missing and seen:
        name, key = next(iter(missing.items()))
        raise no_column(files[0].name, f"{key}: there is no column {name!r}", [seen])
    yield from doubts.notes(source)
    yield from remarks


def _note_choices(given: SourceSpec, chosen: SourceSpec) -> Iterator[Note]:
    keys = {"records": (chosen.records,)} if chosen.records and not given.records else {}
    added = {key: names for key, names in chosen.columns.items() if key not in given.columns}
    told = [f"{key}: {' + '.join(it)}" for key, it in {**keys, **added}.items() if it != (key,)]
    if listed := ", ".join(told):
        yield Note(text=f"Columns chosen by their names ({listed}). Name others to override.")


def _read_batch(
    form: Format, source: SourceSpec, spool: str | None, records: Iterable[Record]
) -> _Reading:
    """Runs in any process."""
    columns = {key: names for key, names in source.columns.items() if key != "input"}
    missing = {name: key for key, names in columns.items() for name in names}
    seen: dict[str, None] = {}
    parts: list[Part | Skipped | Note] = []
    doubts = Doubts()
    for found in form.read(records, source):
        if isinstance(found, Conversation) and columns:
            if missing:
                seen |= dict.fromkeys(map(str, found.fields or ()))
                missing = {
                    name: key for name, key in missing.items() if not has(found.fields, name)
                }
            found = attempt(found.place, with_columns, found, columns, source.first_option)
        if isinstance(found, Conversation):
            found = attempt(found.place, with_plain_input, found, source)
        if isinstance(found, Conversation):
            if form.kind != "handwritten" and not isinstance(form.read, Rows):
                attempt(found.place, doubts.count, found, form.kind, source)
            if personal := personal_values(found.fields):
                found = found.model_copy(update={"personal": personal | found.personal})
            found = attempt(found.place, with_files, found, source, form.kind, spool)
        parts.append(as_part(found, form.kind) if isinstance(found, Conversation) else found)
    return _Reading(parts, doubts, seen, missing)


def source_records(
    file: File, source: SourceSpec
) -> Generator[Record | Skipped | Note, None, None]:
    """Yields a file's records, or those of the list inside it that the source names."""
    path = source.records.split(".") if source.records else []
    wanted = [*path[:1], *(name for names in source.columns.values() for name in names)]
    for item in read_records(file, wanted, source.sheet, source.encoding):
        if not (path and isinstance(item, Record)):
            yield item
            continue
        place, number = item.place.removesuffix(", item 1"), 0
        for number, (data, turns) in enumerate(records_in_order(item.data, path), 1):
            yield Record(f"{place}, {path[-1]} item {number}", data, item.url, turns=turns)
        if not number:
            yield Skipped(place=item.place, reason=f"it has no records under {source.records!r}")


def _chars(item: Record | Skipped | Note) -> int:
    return item.chars if isinstance(item, Record) else 0


def _recognise(file: File, source: SourceSpec, alone: bool) -> Format | str:
    """Returns the file's format, or the reason why it gives nothing."""
    with closing(source_records(file, source)) as items:
        top = next(batched_within(items, _TELLING_RECORDS, MAX_RECORD_CHARS, _chars), [])
    values = [item.data for item in top if isinstance(item, Record)]
    objects = [data for data in values if isinstance(data, dict)]
    if not objects:
        if not values and (bad := next((item for item in top if isinstance(item, Skipped)), None)):
            raise InputError(f"{bad.place}: {bad.reason}. No record of this file can be read.")
        is_text = any(isinstance(value, str) for value in values)
        return replace(HANDWRITTEN, source=source) if is_text else _EMPTY
    found = _format_of(objects)
    if found is PROMPTFOO or (found is SKILL_CREATOR and has(objects[0], "evals")):
        return replace(found, source=source)
    if (inside := _with_records(file, source, found, objects)) is not source:
        return _recognise(file, inside, alone)
    if source.input or (source.scenario and not found):
        found = _by_column(file, source, found, objects)
    if found and isinstance(found.read, Rows):
        found = _with_columns_chosen(file, source, found, found.read, objects)
    if not found and alone:
        raise no_column(file.name, _NO_INPUT, objects)
    return replace(found, source=found.source or source) if found else f"it has {_NO_INPUT}"


def _format_of(objects: list[dict[str, Any]]) -> Format | None:
    return next((form for form in _FORMATS if _first_found(form.recognises, objects)), None)


def _with_records(
    file: File, source: SourceSpec, found: Format | None, objects: list[dict[str, Any]]
) -> SourceSpec:
    """Returns a source that names the list of records inside these objects, if they have one."""
    if any("." in name for name in source.input):
        return with_implied_records(source, objects[0])
    has_input = all(has(objects[0], name) for name in source.input) if source.input else False
    if source.records or has_input or found not in (None, TABLE) or _asks(objects[0]):
        return source
    paths: list[str] = []
    for path in lists_inside(objects[0]):
        items = islice(records_at(objects[0], path.split("."), inherit=False), _TELLING_RECORDS)
        inner = [item for item in items if isinstance(item, dict)]
        # A list of texts may be a ticket's comments, unless the file holds nothing else.
        is_all = len(objects) == 1 and "." not in path and not found
        form = _format_of(inner)
        is_evident = form and not found and (form is not TABLE or is_authored(inner[0]))
        holds_records = form and (is_all or _asks(inner[0]) or is_evident)
        if source.input:
            holds_records = has(inner[0], source.input[-1])
        is_new = not path.startswith(tuple(f"{outer}." for outer in paths))
        if holds_records and is_new and meaning(path) != "history":
            paths.append(path)
    if paths[1:]:
        choices = " or ".join(f"`records: {path}`" for path in paths[:10])
        raise InputError(f"{file.name}: several lists hold records. On the source, set {choices}.")
    return source.model_copy(update={"records": paths[0]}) if paths else source


def _asks(data: dict[str, Any]) -> bool:
    return fold(input_column(data) or "") in ("input", "question", "prompt", "query")


def _by_column(
    file: File, source: SourceSpec, found: Format | None, objects: list[dict[str, Any]]
) -> Format:
    for name in source.input:
        if not any(has(data, name) for data in objects):
            raise no_column(file.name, f"input: there is no column {name!r}", objects)
    if found in (HANDWRITTEN, INSPECT) and list(map(fold, source.input)) == ["input"]:
        return found
    # An export read by column is still an export.
    return replace(TABLE, kind=found.kind) if found else TABLE


def _with_columns_chosen(
    file: File, source: SourceSpec, form: Format, rows: Rows, objects: list[dict[str, Any]]
) -> Format | None:
    """Chooses the columns that the source leaves open. Returns None if no input is among them."""
    looks_logged = _first_found(
        lambda data: is_logged(data, bool(source.expected) or is_authored(data)), objects
    )
    columns, has_own_keys = by_column(objects), "input" in rows.keys
    read = {*named_columns(source), *map(fold, rows.columns(source))} - {"expected"}
    read -= set() if source.input else {"input"} if has(columns, "logged") else {"input", "context"}
    guess = Guess(
        file.name,
        source,
        unused={
            name: values
            for name, values in columns.items()
            if fold(name) not in read and not (has_own_keys and misspelt(name) not in (None, name))
        },
        is_log=looks_logged or source.kind == "transcript",
        is_authored=has_own_keys and any(has(columns, it) for it in ("expected", *GRADING_KEYS)),
    )
    if not source.input:
        guess.choose_input()
        is_unspoken = source.scenario or (has_own_keys and not has(columns, "input"))
        if "input" not in guess.chosen and not is_unspoken:
            return None
    elif form is INSPECT:
        guess.choose_options()
    if has_own_keys or not source.input:
        own = ("expected", "target") if form is INSPECT else ("expected",) * has_own_keys
        guess.choose_answer([name for key in own for name in columns if fold(name) == key][:1])
    source = with_lists_read(guess.settled(), objects, file.name)
    kind = "transcript" if looks_logged and form.kind == "handwritten" else form.kind
    return replace(form, kind=form.kind if source.kind else kind, source=source)


def _first_found(find: Callable[[dict[str, Any]], Any], objects: list[dict[str, Any]]) -> Any:
    for data in objects:
        with suppress(*MISSHAPEN):  # the reader reports it
            if found := find(data):
                return found
    return None
