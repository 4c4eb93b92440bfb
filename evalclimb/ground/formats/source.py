"""Reads a source: recognises each file's format, and gives its conversations."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import Any, NamedTuple

from evalclimb.ground.base.batches import batched_within
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.workers import Workers
from evalclimb.ground.formats import chat_exports, chat_logs, telemetry, tickets, trace_exports
from evalclimb.ground.formats.case_files import with_files
from evalclimb.ground.formats.cautions import Doubts, sign_of_a_log
from evalclimb.ground.formats.conversation import Conversation, Format, OneByOne, attempt
from evalclimb.ground.formats.fields import fold, has
from evalclimb.ground.formats.files import File
from evalclimb.ground.formats.handwritten import (
    HANDWRITTEN,
    INSPECT,
    INSPECT_LOG,
    LANGSMITH_DATASET,
    is_authored,
    read_cases,
)
from evalclimb.ground.formats.marks import Marks
from evalclimb.ground.formats.message_rows import MESSAGE_ROWS
from evalclimb.ground.formats.personal import personal_values
from evalclimb.ground.formats.plugin_evals import PLUGIN_EVAL, case_files
from evalclimb.ground.formats.promptfoo import PROMPTFOO
from evalclimb.ground.formats.record import MAX_RECORD_CHARS, MISSHAPEN, Note, Record, Skipped
from evalclimb.ground.formats.records import read_records
from evalclimb.ground.formats.skill_creator import SKILL_CREATOR
from evalclimb.ground.formats.table import TABLE, read_rows, with_columns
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
# In a log, a column such as `response` is the logged answer.
_LOG_READERS = {
    TABLE: partial(read_rows, is_log=True),
    HANDWRITTEN: partial(read_cases, is_log=True),
}
_TELLING_RECORDS = 200
_EMPTY = "it is empty, or has a header and no rows"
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
            by_format.setdefault(found, []).append(file)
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
    remarks: list[Skipped | Note] = []

    def records() -> Iterator[Record]:
        for file in files:
            marked = Marks()
            whole = [Record(file.name, {}, file.url)]  # a case of several files
            for item in whole if form is PLUGIN_EVAL else _records(file, source):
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
        raise _no_column(files[0], f"{key}: there is no column {name!r}", list(seen))
    if form.sign_of_a_log and source.redact is None:
        yield Note(
            text=f"{files[0].name}: its {form.sign_of_a_log!r} makes it look like a log, so it is "
            "redacted. If it is none, set `kind: handwritten`."
        )
    yield from doubts.notes(source)
    yield from remarks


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
            found = attempt(found.place, with_columns, found, columns)
        if isinstance(found, Conversation):
            attempt(found.place, doubts.count, found, form.kind)
            if personal := personal_values(found.fields):
                found = found.model_copy(update={"personal": personal | found.personal})
            found = attempt(found.place, with_files, found, source, form.kind, spool)
        parts.append(as_part(found, form.kind) if isinstance(found, Conversation) else found)
    return _Reading(parts, doubts, seen, missing)


def _records(file: File, source: SourceSpec) -> Any:
    wanted = [name for names in source.columns.values() for name in names]
    return read_records(file, wanted, source.sheet, source.encoding)


def _chars(item: Record | Skipped | Note) -> int:
    return item.chars if isinstance(item, Record) else 0


def _recognise(file: File, source: SourceSpec, alone: bool) -> Format | str:
    """Returns the file's format, or the reason why it gives nothing."""
    with closing(_records(file, source)) as items:
        top = next(batched_within(items, _TELLING_RECORDS, MAX_RECORD_CHARS, _chars), [])
    values = [item.data for item in top if isinstance(item, Record)]
    objects = [data for data in values if isinstance(data, dict)]
    if not objects:
        if not values and (bad := next((item for item in top if isinstance(item, Skipped)), None)):
            raise InputError(f"{bad.place}: {bad.reason}. No record of this file can be read.")
        return HANDWRITTEN if any(isinstance(value, str) for value in values) else _EMPTY
    found = next((form for form in _FORMATS if _first_found(form.recognises, objects)), None)
    if found is PROMPTFOO or (found is SKILL_CREATOR and has(objects[0], "evals")):
        return found
    if source.input or (source.scenario and not found):
        found = _by_column(file, source, found, objects)
    elif not found and alone:
        problem = "no known format, and no column has a usual name for an input"
        raise _no_column(file, problem, _names(objects))
    if not found:
        return "it has no known format, and no column with a usual name for an input"
    return (
        found if found.kind != "handwritten" or source.kind else _if_a_log(found, source, objects)
    )


def _by_column(
    file: File, source: SourceSpec, found: Format | None, objects: list[dict[str, Any]]
) -> Format:
    for name in source.input:
        if not any(has(data, name) for data in objects):
            raise _no_column(file, f"input: there is no column {name!r}", _names(objects))
    if found in (HANDWRITTEN, INSPECT) and list(map(fold, source.input)) == ["input"]:
        return found
    # An export read by column is still an export, and is redacted as one.
    return replace(TABLE, kind=found.kind) if found else TABLE


def _if_a_log(form: Format, source: SourceSpec, objects: list[dict[str, Any]]) -> Format:
    def sign(data: dict[str, Any]) -> str | None:
        return sign_of_a_log(data, bool(source.expected) or is_authored(data))

    if not (key := _first_found(sign, objects)):
        return form
    read = _LOG_READERS.get(form, form.read)
    return replace(form, kind="transcript", read=read, sign_of_a_log=key)


def _first_found(find: Callable[[dict[str, Any]], Any], objects: list[dict[str, Any]]) -> Any:
    for data in objects:
        with suppress(*MISSHAPEN):  # the reader reports it
            if found := find(data):
                return found
    return None


def _names(objects: list[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(str(name) for data in objects for name in data))


def _no_column(file: File, problem: str, names: list[str]) -> InputError:
    shown = ", ".join(f"{name!r:.60}" for name in names[:60])
    return InputError(
        f"{file.name}: {problem}. The columns found: {shown}. "
        "Name one of them in the eval file, or to `preview`, as `input` and `expected`."
    )
