"""Replaces personal data and secrets with placeholders."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any

import regex

from evalclimb.cases.sensitive import Rule, rules_for
from evalclimb.conversation import Message, ToolCall
from evalclimb.errors import InputError
from evalclimb.formats.conversation import Conversation

_PATTERN_TIMEOUT_S = 2
_WORDY_KEY = re.compile(r"[A-Za-z_ -]+")
_PLACEHOLDER = regex.compile(r"(\[\w+_[0-9a-f]{6}\])")


class Redactor:
    """One value always gets one placeholder, so a conversation still makes sense."""

    def __init__(self, patterns: Mapping[str, str] | None = None) -> None:
        self.counts: Counter[str] = Counter()
        self._patterns = {name: regex.compile(text) for name, text in (patterns or {}).items()}

    def text(self, text: str) -> str:
        for rule in rules_for(text):
            text = rule.pattern.sub(partial(self._replace, rule), text)
        for name in self._patterns:
            # Odd pieces are placeholders, which a user's pattern must not eat into.
            pieces = _PLACEHOLDER.split(text)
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
        changes: dict[str, Any] = {
            name: self.value(value)
            for name in ("tags", "answers", "follow_ups", "fixtures", "graders", "unchecked")
            if (value := getattr(conversation, name))
        }
        changes["messages"] = tuple(map(self._message, conversation.messages))
        changes["context"] = {turn: self.value(text) for turn, text in conversation.context.items()}
        return conversation.model_copy(update=changes)

    def _message(self, message: Message) -> Message:
        text, calls = self.text(message.text), tuple(map(self._call, message.tool_calls))
        if (text, calls) == (message.text, message.tool_calls):
            return message
        return Message(role=message.role, text=text, tool_calls=calls)

    def _call(self, call: ToolCall) -> ToolCall:
        arguments, result = self.value(call.arguments), self.value(call.result)
        if (arguments, result) == (call.arguments, call.result):
            return call
        return call.model_copy(update={"arguments": arguments, "result": result})

    def _replace(self, rule: Rule, match: re.Match[str]) -> str:
        if not (span := rule.span(match)):
            return match[0]
        text, (start, end) = match.string, span
        placeholder = self._placeholder(rule.name, text[start:end])
        return text[match.start() : start] + placeholder + text[end : match.end()]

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
        if name in ("phone", "card", "account"):
            value = re.sub(r"\W", "", value)[-10 if name == "phone" else 0 :]
        # Short on purpose: many numbers share each digest, so it does not give the number back.
        digest = hashlib.sha256(value.casefold().encode(errors="replace")).hexdigest()[:6]
        return f"[{re.sub(r'[^0-9A-Z]+', '_', name.upper())}_{digest}]"
