"""Claude Code session logs. Most of their user lines were not typed by a person."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from evalclimb.formats.conversation import Conversation, Format, Found, as_object, attempt, collect
from evalclimb.formats.fields import as_text, as_time
from evalclimb.formats.messages import Chat, text_of
from evalclimb.formats.record import BadRecordError, Note, Record
from evalclimb.spec.cases import SourceSpec

Line = dict[str, Any]

_INJECTED = re.compile(
    r"<(system-reminder|ide_\w+|local-command-\w+|bash-\w+|command-message|task-notification"
    r"|[\w-]+-hook)>.*?(?:</\1>|\Z)|^\[Request interrupted by user[^\]]*\]",
    re.DOTALL,
)
_COMMAND = re.compile(r"<command-(name|args)>(.*?)(?:</command-\1>|\Z)", re.DOTALL)
# These act on the tool itself, and ask the model nothing.
_HOUSEKEEPING = {"/clear", "/compact", "/config", "/cost", "/exit", "/login", "/model", "/resume"}
_LEFT_OUT = (
    "Claude Code: subagents, abandoned branches and text that the tool injects are not read."
)


def _recognises(line: Line) -> bool:
    is_message = line.get("type") in ("user", "assistant") and isinstance(line.get("message"), dict)
    is_bookkeeping = "leafUuid" in line or line.get("type") == "file-history-snapshot"
    return is_bookkeeping or (is_message and any(k in line for k in ("uuid", "sessionId")))


def _read(records: Iterable[Record], _: SourceSpec) -> Iterator[Found]:
    sessions: dict[str, list[Record]] = {}

    def add(record: Record) -> None:
        line = as_object(record)
        if line.get("type") in ("user", "assistant") and "content" not in line["message"]:
            raise BadRecordError("its message has no content")
        sessions.setdefault(as_text(line.get("sessionId")), []).append(record)

    for _url, of_file in groupby(records, key=lambda record: record.url):
        yield from collect(of_file, add)
        for name, lines in sessions.items():
            if name or len(sessions) == 1 or any("message" in line.data for line in lines):
                yield attempt(lines[0].place, _session, lines)
        sessions.clear()
    yield Note(text=_LEFT_OUT)


def _session(records: list[Record]) -> Conversation:
    every = {record.data.get("uuid") or at: record.data for at, record in enumerate(records)}
    lines = {key: line for key, line in every.items() if not line.get("isSidechain")}
    if not lines:
        raise BadRecordError("it is a subagent's log, whose prompts no person typed")
    abandoned = _abandoned(lines)
    replies: dict[str, list[Any]] = {}
    messages = []
    for line in (line for key, line in lines.items() if key not in abandoned):
        if line.get("type") == "user":
            messages.append({"role": "user", "content": _results(line) or _typed(line)})
        elif line.get("type") == "assistant" and not line.get("isApiErrorMessage"):
            # One reply is logged a block at a time.
            reply = line["message"].get("id") or str(len(messages))
            if reply not in replies:
                messages.append({"role": "assistant", "content": replies.setdefault(reply, [])})
            replies[reply] += [block for block in _blocks(line) if block not in replies[reply]]
    opening: Line = next((line for line in lines.values() if line.get("type") == "user"), {})
    return Conversation(
        place=records[0].place,
        messages=Chat().extend(messages).messages,
        group=as_text(opening.get("sessionId")),
        created_at=as_time(opening.get("timestamp")),
        fields=opening,
    )


def _abandoned(lines: dict[Any, Line]) -> set[Any]:
    """A prompt that was edited or rewound leaves a branch that the last line does not lead to."""
    spoken = [key for key, line in lines.items() if line.get("type") in ("user", "assistant")]
    key, followed = spoken[-1] if spoken else None, set()
    while key in lines and key not in followed:
        followed.add(key)
        key = lines[key].get("parentUuid") or lines[key].get("logicalParentUuid")
    abandoned = set()
    for key, line in lines.items():
        parent = line.get("parentUuid")
        is_prompt = line.get("type") == "user" and not _results(line) and _typed(line)
        if key not in followed and (parent in abandoned or (is_prompt and parent in followed)):
            abandoned.add(key)
    return abandoned


def _blocks(line: Line) -> list[Any]:
    content = line["message"]["content"]
    blocks = content if isinstance(content, list) else [content]
    return [b if isinstance(b, dict) else {"type": "text", "text": as_text(b)} for b in blocks]


def _results(line: Line) -> list[Any]:
    return [block for block in _blocks(line) if block.get("type") == "tool_result"]


def _typed(line: Line) -> str:
    if line.get("isMeta") or line.get("isCompactSummary"):
        return ""
    text = _INJECTED.sub("", text_of(_blocks(line) or "")).strip()
    command = {part: value.strip() for part, value in _COMMAND.findall(text)}
    if "name" not in command:
        return text
    name = f"/{command['name'].removeprefix('/')}"
    return "" if name in _HOUSEKEEPING else f"{name} {command.get('args', '')}".strip()


CLAUDE_CODE = Format("claude_code", "transcript", _recognises, _read)
