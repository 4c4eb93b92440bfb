"""Signs that a source is not what it was taken for, and what to do about them."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from evalclimb.ground.base.case import Kind
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.formats.column_names import ANSWER_MEANINGS, meaning
from evalclimb.ground.formats.columns import named_columns, unused_note
from evalclimb.ground.formats.conversation import Conversation
from evalclimb.ground.formats.fields import REPLIES, as_text, by_name, decoded, fold, is_empty
from evalclimb.ground.formats.messages import read_messages, role_of
from evalclimb.ground.formats.payloads import HISTORIES, as_messages, looks_serialised, opened, said
from evalclimb.ground.formats.record import AS_IT_IS, BadRecordError, Note
from evalclimb.ground.spec.cases import SourceSpec

_OF_TRAFFIC = re.compile(
    r"(trace|span|request|session|sourcerun)id|latency\w*|(total|prompt)tokens"
)
_OF_A_CALL = re.compile(
    r"timestamp|created(at)?|start(time|edat)|model(id|name)?|(user|conversation|thread|chat)id"
)
_SHORT = ("gold", "answer", "label", "options")
_MAX_PATH, _COMPARED_CHARS = 4, 100


def is_logged(data: dict[str, Any], is_authored: bool) -> bool:
    """Says whether a record is logged traffic, and not a case written by hand."""
    filled = {key: value for key, value in by_name(data).items() if not is_empty(value)}
    has_reply = not filled.keys().isdisjoint(REPLIES)
    return any(
        _OF_TRAFFIC.fullmatch(key)
        or (has_reply and _OF_A_CALL.fullmatch(key))
        or ((has_reply or not is_authored) and key not in HISTORIES and _is_answered(value))
        for key, value in filled.items()
    )


def _is_answered(value: Any) -> bool:
    """Messages that end in a question may well be a handwritten input."""
    if messages := as_messages(value):
        return role_of(messages[-1]) == "assistant"
    return looks_serialised(as_text(value))


def with_plain_input(conversation: Conversation, source: SourceSpec) -> Conversation:
    """Unwraps an input that is a serialised message or request, or else refuses its record."""
    turns, messages = conversation.user_turns, conversation.messages
    if source.turn != "each":
        turns = turns[-1:] if conversation.is_case or source.turn == "last" else turns[:1]
    for at in reversed(turns) if source.kind != "handwritten" else ():
        message = messages[at]
        inner = (
            ()
            if message.attachments
            else read_messages(opened(message.text, not conversation.is_case))
        )
        if any(map(looks_serialised, said(inner) or [message.text])):
            key = _key_of_messages(conversation.fields) or "FIELD"
            raise BadRecordError(
                "its input looks like serialised chat messages, and not like what a person typed. "
                f"Name the field that holds the messages or the words with `input: {key}`. "
                + AS_IT_IS
            )
        if said(inner):
            messages = (*messages[:at], *inner, *messages[at + 1 :])
    is_plain = messages is conversation.messages
    return conversation if is_plain else conversation.model_copy(update={"messages": messages})


@dataclass
class Doubts:
    """What the conversations of an export leave out."""

    conversations: int = 0
    unanswered: Counter[str] = field(default_factory=Counter)
    """Logs with no answer, by the key that may hold it; empty if none does."""
    unused: dict[str, None] = field(default_factory=dict)
    """Fields with text or an answer that no conversation holds."""

    def count(self, conversation: Conversation, kind: Kind, source: SourceSpec) -> None:
        self.conversations += 1
        if self.conversations == 1:  # of a batch, as looking at all would be slow
            self.unused |= dict.fromkeys(_left_out(conversation, source))
        messages = conversation.messages
        is_open = (
            messages and messages[-1].role == "user" and "logged:error" not in conversation.tags
        )
        if is_open and kind == "transcript" and not conversation.answers:
            keys = (key for key, _ in _filled(conversation) if meaning(key) in ANSWER_MEANINGS)
            key = next((key for key in keys if fold(key) not in named_columns(source)), "")
            if key or not any(message.role == "assistant" for message in messages):
                self.unanswered[key] += 1

    def add(self, other: "Doubts") -> None:
        self.conversations += other.conversations
        self.unanswered += other.unanswered
        self.unused |= other.unused

    def notes(self, source: SourceSpec) -> Iterator[Note]:
        """Raises an error if most conversations lack an answer that their records seem to hold."""
        for key, count in self.unanswered.items():
            where = f"{source.path or source.block}: {count:,} of {self.conversations:,}"
            if count > self.conversations / 2 and key:
                raise InputError(
                    f"{where} conversations end with no answer, and {key!r} may hold it. On the "
                    f"source, set `expected: {key}` if it is the right answer, `logged: {key}` if "
                    f"it is what the app answered, or `metadata: {key}` if it is neither."
                )
            if count > self.conversations / 2:
                yield Note(
                    text=f"{where} logged conversations have no answer. If the log holds the "
                    "answers, name their field with `logged`."
                )
        if self.unused:
            yield unused_note(source, self.unused)


def _left_out(conversation: Conversation, source: SourceSpec) -> Iterator[str]:
    """Yields the fields that hold sentences, of which the conversation has none."""
    held, named = conversation.model_dump_json(), {"title", "messages", *named_columns(source)}
    for key, value in _filled(conversation):
        pattern = r"\w+" if meaning(key) in _SHORT else r"\w+ \w+"
        texts = [it for text in _texts(value) for it in re.findall(pattern, text[:_COMPARED_CHARS])]
        is_read = any(text in held for text in texts)
        if texts and not is_read and meaning(key) != "detail" and fold(key) not in named:
            yield key


def _filled(conversation: Conversation) -> list[tuple[str, Any]]:
    fields = conversation.fields if isinstance(conversation.fields, dict) else {}
    return [(str(key), value) for key, value in fields.items() if not is_empty(value)]


def _texts(value: Any) -> Iterator[str]:
    value = decoded(value)
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif not is_empty(value):
        yield as_text(value).strip()


def _key_of_messages(data: Any, depth: int = 0) -> str:
    for key, value in data.items() if isinstance(data, dict) and depth < _MAX_PATH else ():
        if depth and as_messages(value):
            return str(key)
        if inner := _key_of_messages(decoded(value), depth + 1):
            return f"{key}.{inner}"
    return ""
