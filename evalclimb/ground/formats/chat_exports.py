"""What chat products export: Claude Code's sessions, and ChatGPT's and Claude's conversations.

Each is a tree, in which an edited prompt or a regenerated reply leaves a branch behind.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from evalclimb.ground.formats.blocks import is_media, text_of
from evalclimb.ground.formats.conversation import (
    Conversation,
    Format,
    Found,
    OneByOne,
    as_object,
    attempt,
    collect,
)
from evalclimb.ground.formats.fields import as_list, as_text, as_time, field, first, has
from evalclimb.ground.formats.messages import read_messages
from evalclimb.ground.formats.record import BadRecordError, Note, Record
from evalclimb.ground.formats.threads import branch
from evalclimb.ground.spec.cases import SourceSpec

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


def _is_session_line(line: Line) -> bool:
    is_message = line.get("type") in ("user", "assistant") and isinstance(line.get("message"), dict)
    is_bookkeeping = "leafUuid" in line or line.get("type") == "file-history-snapshot"
    return is_bookkeeping or (is_message and any(k in line for k in ("uuid", "sessionId")))


def _read_sessions(records: Iterable[Record], _: SourceSpec) -> Iterator[Found]:
    """Most of a session's user lines were not typed by a person."""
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
        messages=read_messages(messages),
        group=as_text(opening.get("sessionId")),
        created_at=as_time(opening.get("timestamp")),
        fields=opening,
    )


def _abandoned(lines: dict[Any, Line]) -> set[Any]:
    """A prompt that was edited or rewound leaves a branch that the last line does not lead to."""
    spoken = [key for key, line in lines.items() if line.get("type") in ("user", "assistant")]
    parents = {k: v.get("parentUuid") or v.get("logicalParentUuid") for k, v in lines.items()}
    followed = set(branch(parents, spoken[-1] if spoken else None))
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


def _typed(line: Line) -> str | list[Any]:
    if line.get("isMeta") or line.get("isCompactSummary"):
        return ""
    if any(map(is_media, blocks := _blocks(line))):
        return [it if is_media(it) else _INJECTED.sub("", text_of([it])).strip() for it in blocks]
    text = _INJECTED.sub("", text_of(blocks or "")).strip()
    command = {part: value.strip() for part, value in _COMMAND.findall(text)}
    if "name" not in command:
        return text
    name = f"/{command['name'].removeprefix('/')}"
    return "" if name in _HOUSEKEEPING else f"{name} {command.get('args', '')}".strip()


CLAUDE_CODE = Format("claude_code", "transcript", _is_session_line, _read_sessions)


def _read_chatgpt(record: Record) -> Conversation:
    data = as_object(record)
    nodes = data["mapping"]
    leaf = data.get("current_node")
    if leaf not in nodes:
        leaf = [key for key, node in nodes.items() if not node.get("children")][-1]
    parents = {key: node.get("parent") for key, node in nodes.items()}
    messages = (nodes[key].get("message") for key in branch(parents, leaf))
    return Conversation(
        place=record.place,
        messages=read_messages([_chatgpt_message(one) for one in messages if _is_shown(one)]),
        created_at=as_time(data.get("create_time")),
        fields=data,
    )


def _is_shown(message: Line | None) -> bool:
    """Custom instructions are logged as a user's message, and thinking as the assistant's."""
    is_hidden = field(message, "metadata.is_visually_hidden_from_conversation")
    content = field(message, "content") or {}
    return not is_hidden and any(key in content for key in ("parts", "text", "result"))


def _chatgpt_message(message: Line) -> Line:
    role, content = message["author"]["role"], message["content"]
    parts = content.get("parts") or [first(content, "text", "result")]
    text = text_of(blocks := list(map(_chatgpt_block, parts)))
    if role == "assistant" and (tool := message.get("recipient") or "all") != "all":
        return {"role": role, "tool_calls": [{"name": tool, "arguments": text}]}
    return {"role": role, "content": blocks if any(map(is_media, blocks)) else text}


def _chatgpt_block(part: Any) -> Line:
    if not isinstance(part, dict):
        return {"text": part}
    medium = as_text(part.get("content_type")).partition("_")[0]  # as in image_asset_pointer
    return {"text": part["text"]} if "text" in part else {"type": medium}


def _is_chatgpt(data: dict[str, Any]) -> bool:
    nodes = data.get("mapping")
    return isinstance(nodes, dict) and any(has(node, "message") for node in nodes.values())


CHATGPT = Format("chatgpt_export", "transcript", _is_chatgpt, OneByOne(_read_chatgpt))


def _read_claude(record: Record) -> Conversation:
    data = as_object(record)
    messages = as_list(data["chat_messages"])
    if messages and messages[-1].get("parent_message_uuid"):
        leaf = data.get("current_leaf_message_uuid") or messages[-1]["uuid"]
        shown = set(branch({one["uuid"]: one.get("parent_message_uuid") for one in messages}, leaf))
        messages = [message for message in messages if message["uuid"] in shown]
    return Conversation(
        place=record.place,
        messages=read_messages(list(map(_claude_message, messages))),
        created_at=as_time(data.get("created_at")),
        fields=data,
    )


def _claude_message(message: Line) -> Line:
    """What a person pastes is kept as an attachment's text, and is part of what they said."""
    blocks = as_list(message.get("content")) or [message.get("text")]
    uploads = as_list(message.get("attachments")) or as_list(message.get("files"))
    if message["sender"] != "assistant":
        blocks = blocks + [one.get("extracted_content") or {"type": "file"} for one in uploads]
    return {"role": message["sender"], "content": blocks}


def _is_claude(data: dict[str, Any]) -> bool:
    return any(has(message, "sender") for message in as_list(data.get("chat_messages")))


CLAUDE = Format("claude_export", "transcript", _is_claude, OneByOne(_read_claude))
