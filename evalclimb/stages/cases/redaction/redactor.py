"""Replaces personal data and secrets with placeholders, in every part of a conversation."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import pairwise
from typing import Any, Self

import regex

from evalclimb.ground.base.case import Case
from evalclimb.ground.base.conversation import Message, ToolCall
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.formats.conversation import Conversation
from evalclimb.ground.formats.fields import unpacked
from evalclimb.ground.formats.personal import PersonalKind, personal_values
from evalclimb.ground.formats.record import BadRecordError
from evalclimb.ground.spec.cases import BuildSpec
from evalclimb.stages.cases.redaction.details import BIRTH_WORD, DATE, LONG_AGO
from evalclimb.stages.cases.redaction.finding import find_private, masked, replaced
from evalclimb.stages.cases.redaction.names import KnownNames, find_people, load_pipeline
from evalclimb.stages.cases.redaction.rule import Private

_PATTERN_TIMEOUT_S = 2
_WORDY_KEY = re.compile(r"[A-Za-z_ -]+")
PLACEHOLDER = regex.compile(r"(\[\w+_[0-9a-f]{6}\])")
_HASHED_PLACEHOLDER = re.compile(r"\[(\w+)_(?!000\d{3})[0-9a-f]{6}\]")
_REMEMBERED_KINDS = ("secret", "phone", "card", "account", "birth_date", "ip")
_SHORTEST_REMEMBERED = 6
"""A shorter value, such as a PIN, may turn up again as an amount."""
_DIGIT = re.compile(r"\d")
_OTHER_PARTS = (
    "follow_ups",
    "fixtures",
    "scenario",
    "answers",
    "metadata",
    "tags",
    "graders",
    "unchecked",
)
_TEXTS_OF_A_CASE = (
    "input",
    "expected",
    "also_accepted",
    *(it for it in _OTHER_PARTS if it != "answers"),
)


class Redactor:
    """Within a conversation one value gets one placeholder, so that it still makes sense.

    `names` is a spaCy pipeline that finds people. The kinds of value that are `kept` are left.
    """

    def __init__(
        self,
        patterns: Mapping[str, str] | None = None,
        names: str | None = None,
        kept: Collection[str] = (),
    ) -> None:
        self.counts: Counter[str] = Counter()
        self._patterns = {name: regex.compile(text) for name, text in (patterns or {}).items()}
        self._pipeline = load_pipeline(names) if names else None
        self._kept = kept
        self._start(())

    @classmethod
    def of(cls, spec: BuildSpec) -> Self:
        return cls(spec.redact_patterns, spec.redact_names, spec.redact_except)

    def _start(
        self, messages: Collection[Message], personal: Mapping[str, PersonalKind] | None = None
    ) -> None:
        """Forgets the last conversation, and learns what this one says of its customer."""
        personal = {**_told_in(messages), **(personal or {})}
        said = "\n".join(it.text for it in messages if it.role == "user") if personal else ""
        self._names = KnownNames(personal, said)
        self._known: dict[str, str] = {
            text: kind for text, kind in personal.items() if not kind.endswith("name")
        }
        self._numbers: dict[str, dict[str, int]] = defaultdict(dict)

    def text(self, text: str) -> str:
        if found := self._outside_placeholders(text):
            text = replaced(text, found, lambda it: self._placeholder(it.name, it.value))
        for name in self._patterns:
            # Odd pieces are placeholders, which a user's pattern must not eat into.
            pieces = PLACEHOLDER.split(text)
            pieces[::2] = [self._apply_own(name, piece) for piece in pieces[::2]]
            text = "".join(pieces)
        return text

    def value(self, value: Any, key: str = "") -> Any:
        """JSON. A value is read with its key, which may be all that says what it is."""
        if isinstance(value, dict):
            return {self.text(name): self.value(item, name) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(self.value(item, key) for item in value)
        if isinstance(value, bool) or not isinstance(value, str | int):
            return value
        label = f'{key}": "' if _WORDY_KEY.fullmatch(key) else ""
        redacted = self.text(f"{label}{value}")
        if label:  # a user's pattern may have changed it
            redacted = redacted.partition('": "')[2] or self.text(str(value))
        return value if redacted == str(value) else redacted

    def conversation(self, conversation: Conversation) -> Conversation:
        self._start(conversation.messages, conversation.personal)
        # What makes the id is numbered first, so that correcting an answer or a tag keeps it.
        changes: dict[str, Any] = {"messages": tuple(map(self.message, conversation.messages))}
        for name in _OTHER_PARTS:
            if value := getattr(conversation, name):
                changes[name] = self.value(value)
        changes["context"] = {turn: self.value(text) for turn, text in conversation.context.items()}
        return conversation.model_copy(update=changes)

    def case(self, case: Case) -> Case:
        """Redacts a stored case once more, around the placeholders that it has."""
        self._start(case.messages)
        stored = case.model_dump_json()
        for placeholder in PLACEHOLDER.findall(stored):
            self._renumbered(placeholder)
        if _HASHED_PLACEHOLDER.search(stored):  # as releases wrote them
            stored = _HASHED_PLACEHOLDER.sub(lambda match: self._renumbered(match[0]), stored)
            case = type(case).model_validate_json(stored)
        changes: dict[str, Any] = {"history": tuple(map(self.message, case.history))}
        changes |= {name: self.value(getattr(case, name)) for name in _TEXTS_OF_A_CASE}
        changes["later_turns"] = tuple(map(self.message, case.later_turns))
        if logged := case.logged:
            reply = {it: self.value(getattr(logged, it)) for it in ("answer", "context", "diff")}
            reply["transcript"] = tuple(map(self.message, logged.transcript))
            changes["logged"] = logged.model_copy(update=reply)
        return case.model_copy(update=changes)

    def message(self, message: Message) -> Message:
        text, calls = self.text(message.text), tuple(map(self._call, message.tool_calls))
        if (text, calls) == (message.text, message.tool_calls):
            return message
        return message.model_copy(update={"text": text, "tool_calls": calls})

    def _renumbered(self, placeholder: str) -> str:
        label = placeholder[1:].rpartition("_")[0]
        return f"[{label}_{self._tag(label.lower(), placeholder)}]"

    def _call(self, call: ToolCall) -> ToolCall:
        arguments, result = self.value(call.arguments), self.value(call.result)
        if (arguments, result) == (call.arguments, call.result):
            return call
        return call.model_copy(update={"arguments": arguments, "result": result})

    def _outside_placeholders(self, text: str) -> list[Private]:
        found = self.find(text)
        taken = [match.span() for match in PLACEHOLDER.finditer(text)] if found else []
        return [it for it in found if all(it.end <= a or b <= it.start for a, b in taken)]

    def find(self, text: str) -> list[Private]:
        found = find_private(text)
        # A value that only a word beside it gave away may come again without that word.
        for value, name in self._known.items():
            if value in text:
                again = re.finditer(
                    rf"(?<![A-Za-z\d]){re.escape(value)}(?![A-Za-z\d])", masked(text, found)
                )
                found += [Private(*match.span(), name, value) for match in again]
        found += self._names.find(masked(text, found) if found else text)
        if self._pipeline:
            found += find_people(self._pipeline, text, masked(text, found))
        return [it for it in found if it.name not in self._kept] if self._kept else found

    def _apply_own(self, name: str, text: str) -> str:
        def replace(match: Any) -> str:
            return self._placeholder(name, match[0]) if match[0] else ""

        try:
            return str(self._patterns[name].sub(replace, text, timeout=_PATTERN_TIMEOUT_S))
        except TimeoutError:
            raise InputError(
                f"build.redact_patterns.{name}: took over {_PATTERN_TIMEOUT_S} s on one text. "
                "Simplify it: a repeat inside a repeat is the usual cause."
            ) from None

    def _placeholder(self, name: str, value: str) -> str:
        self.counts[name] += 1
        if name in _REMEMBERED_KINDS and len(value) >= _SHORTEST_REMEMBERED:
            self._known[value] = name
        if name in ("phone", "card", "account"):
            value = re.sub(r"\W", "", value)[-10 if name == "phone" else 0 :]
        label = re.sub(r"[^0-9A-Z]+", "_", name.upper())
        return f"[{label}_{self._tag(name, value.casefold())}]"

    def _tag(self, name: str, value: str) -> str:
        """Numbers the values as they appear, since any hash could be tested against a list."""
        numbers = self._numbers[name]
        return f"{numbers.setdefault(value, len(numbers) + 1):06}"


def _told_in(messages: Collection[Message]) -> dict[str, PersonalKind]:
    """Returns what the tools say of a person, and a date given when a birth date was asked for."""
    told: dict[str, PersonalKind] = {}
    for call in (call for message in messages for call in message.tool_calls):
        told |= personal_values(call.arguments)
        if call.result and 'ame"' in call.result:
            with suppress(BadRecordError):
                told |= personal_values(unpacked(call.result))
    for question, reply in pairwise(messages):
        if reply.role == "user" and _DIGIT.search(reply.text) and BIRTH_WORD.search(question.text):
            dates = filter(LONG_AGO.search, DATE.findall(reply.text))
            told |= dict.fromkeys(dates, "birth_date")
    return told
