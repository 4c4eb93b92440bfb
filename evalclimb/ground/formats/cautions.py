"""Signs that a source is not what it was taken for, and what to tell its owner."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from evalclimb.ground.base.case import Kind
from evalclimb.ground.formats.conversation import Conversation
from evalclimb.ground.formats.fields import REPLIES, as_text, by_name, decoded, fold, is_empty
from evalclimb.ground.formats.messages import role_of
from evalclimb.ground.formats.payloads import HISTORIES, as_messages, looks_serialised
from evalclimb.ground.formats.record import Note
from evalclimb.ground.spec.cases import SourceSpec

_OF_TRAFFIC = re.compile(
    r"(trace|span|request|session|sourcerun)id|latency\w*|(total|prompt)tokens"
)
_OF_A_CALL = re.compile(
    r"timestamp|created(at)?|start(time|edat)|model(id|name)?|(user|conversation|thread|chat)id"
)
_LIKE_A_REPLY = re.compile(r"answer|reply|response|output|completion|result|generat")
_MAX_PATH = 4


def sign_of_a_log(data: dict[str, Any], is_authored: bool) -> str | None:
    """Returns the key that shows a record to be logged traffic, and not a case written by hand."""
    filled = {key: value for key, value in data.items() if not is_empty(value)}
    has_reply = not set(REPLIES).isdisjoint(by_name(filled))
    for key, value in filled.items():
        if _OF_TRAFFIC.fullmatch(fold(key)) or (has_reply and _OF_A_CALL.fullmatch(fold(key))):
            return key
        if (has_reply or not is_authored) and fold(key) not in HISTORIES and _is_logged(value):
            return key
    return None


def _is_logged(value: Any) -> bool:
    """Messages that end in a question may well be a handwritten input."""
    if messages := as_messages(value):
        return role_of(messages[-1]) == "assistant"
    return looks_serialised(as_text(value))


@dataclass
class Doubts:
    """Counts the conversations that may have been misread, and the keys that would settle it."""

    conversations: int = 0
    serialised: Counter[str] = field(default_factory=Counter)
    """Inputs that look like messages, by the key that holds those; empty if none does."""
    unanswered: Counter[str] = field(default_factory=Counter)
    """Logs with no answer, by the key that may hold it."""

    def count(self, conversation: Conversation, kind: Kind) -> None:
        self.conversations += 1
        messages = conversation.messages
        if any(looks_serialised(m.text) for m in messages if m.role == "user"):
            self.serialised[_key_of_messages(conversation.fields)] += 1
        is_open = (
            messages and messages[-1].role == "user" and "logged:error" not in conversation.tags
        )
        if is_open and kind == "transcript" and not conversation.answers:
            key = _key_of_reply(conversation.fields)
            if key or not (conversation.is_case or any(m.role == "assistant" for m in messages)):
                self.unanswered[key] += 1

    def add(self, other: "Doubts") -> None:
        self.conversations += other.conversations
        self.serialised += other.serialised
        self.unanswered += other.unanswered

    def notes(self, source: SourceSpec) -> Iterator[Note]:
        where, total = source.path or source.block, f"{self.conversations:,}"
        if self.serialised and source.kind != "handwritten":
            yield Note(
                text=f"{where}: {self.serialised.total():,} of {total} inputs look like serialised "
                "chat messages, and not like what a person typed. Name the field that holds the "
                f"messages or the person's words with `input: {_likeliest(self.serialised)}`. If "
                "the app takes them as they are, set `kind: handwritten`."
            )
        if self.unanswered.total() > self.conversations / 2:
            yield Note(
                text=f"{where}: {self.unanswered.total():,} of {total} logged conversations have "
                "no answer. If the log holds the answers, name their field with "
                f"`logged: {_likeliest(self.unanswered)}`."
            )


def _likeliest(keys: Counter[str]) -> str:
    return next((key for key, _ in keys.most_common() if key), "FIELD")


def _key_of_messages(data: Any, depth: int = 0) -> str:
    for key, value in data.items() if isinstance(data, dict) and depth < _MAX_PATH else ():
        if depth and as_messages(value):
            return str(key)
        if inner := _key_of_messages(decoded(value), depth + 1):
            return f"{key}.{inner}"
    return ""


def _key_of_reply(data: Any) -> str:
    fields = data.items() if isinstance(data, dict) else ()
    texts = (key for key, value in fields if isinstance(value, str | dict | list) and value)
    return next((key for key in texts if _LIKE_A_REPLY.search(fold(key))), "")
