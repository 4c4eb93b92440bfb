"""Replaces personal data and secrets with placeholders."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import regex

from evalclimb.conversation import Message
from evalclimb.errors import InputError
from evalclimb.formats.conversation import Conversation

_PATTERN_TIMEOUT_S = 2
# A number right after one of these words is that thing, whatever it looks like.
_NAMED_OTHER = re.compile(
    r"(?i)\b(order|invoice|tracking|ticket|reference|ref|case|booking|confirmation|serial|sku|isbn"
    r"|imei|rma|transaction|parcel|shipment|receipt)[\s_]?(number|no|id|code)?(\W|is|was){0,8}$"
)
_SECRET_KEY = r"(?:pass(?:word|wd|code|phrase)|pwd|secret|token|(?:api|access|private)[_ -]?key)"
_ACCOUNT_KEY = r"(?:account|acct|a/c|routing|sort[ _-]?code|iban|ssn|social security)"
_PHONE_KEY = r"(?:(?:tele|cell)?phone|tel|mobile|cell|fax|whatsapp|call|text|reach|ring)"
_BETWEEN = r"(?:[\s_:=#.\"'-]|number|num|no|nr|is|me|us|at|on|back){0,12}"


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdecimal()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * d, 10)) for d in digits[1::2])) % 10 == 0


def _is_card(number: str) -> bool:
    return _passes_luhn(number) or bool(re.fullmatch(r"[3-6]\d{3}([ -]\d{4}){3}", number))


def _is_phone(number: str) -> bool:
    is_date = re.match(r"\d{4}-\d\d-\d\d\b|\d\d?[.-]\d\d?[.-](19|20)\d\d\b", number)
    return 7 <= sum(map(str.isdecimal, number)) <= 15 and not is_date


def _is_secret(value: str) -> bool:
    """Tells `password is hunter2` from `password is wrong`."""
    return not re.fullmatch(r"[A-Z]?[a-z'-]+|[A-Z]+|\[\w+\]?", value)


class _Rule(NamedTuple):
    name: str
    clue: str
    """A cheap search, in lower case, that rules out most texts."""
    pattern: str
    """Its group `value`, or else all of it, is replaced."""
    accepts: Callable[[str], bool] = bool
    by_shape: bool = False
    """It goes by the number's shape alone, so a word such as `order` overrules it."""


_RULES = (
    _Rule(
        "secret",
        "private key-",
        r"-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)",
    ),
    _Rule(
        "secret",
        r"k[-_]|gh[pousr]_|_pat_|glpat|xox|a[ks]ia|aiza|hf_|eyj|whsec",
        r"(?<![\w-])(?:sk-[\w-]{16,}|[sr]k_(?:live|test)_\w{10,}|gh[pousr]_\w{20,}|whsec_\w{16,}"
        r"|github_pat_\w{20,}|glpat-[\w-]{16,}|xox[a-z]-[\w-]{10,}|A[KS]IA[A-Z0-9]{16}"
        r"|AIza[\w-]{30,}|hf_[A-Za-z0-9]{30,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
    ),
    _Rule("secret", "://", r"://[^\s:/@]{0,100}:(?P<value>[^\s/@]{1,200})@"),
    _Rule(
        "secret",
        "bearer|basic",
        r"(?i:bearer|authorization: basic) (?P<value>[\w.~+/=-]{12,})",
        _is_secret,
    ),
    _Rule(
        "secret",
        "pass|pwd|secret|token|key",
        rf"(?i:{_SECRET_KEY})(?:\\?[\"']?\s?[:=]\s{{0,3}}| is:? )\\?[\"']?"
        r"(?P<value>[^\s\"'\\]{3,200}[^\s\"'\\.,;)}])",
        _is_secret,
    ),
    _Rule("secret", "password", r"(?i:password)(?:=|\": ?\")(?P<value>[^\s\"&\[]{3,200})"),
    _Rule("email", "@", r"(?<![\w.%+-])\w[\w.%+'-]{0,63}@(?:[\w-]{1,63}\.){1,8}[^\W\d_]{2,24}\b"),
    _Rule(
        "account",
        r"\d\d ?[a-z0-9]{4}",
        r"\b[A-Z]{2}\d{2}(?: ?[A-Z0-9]{4}){2,7}(?: ?\d{1,3})?\b",
        lambda value: len(value) >= 15 and sum(map(str.isdecimal, value)) >= 10,
        by_shape=True,
    ),
    _Rule(
        "card",
        r"\d{4}[ -]?\d{4}",
        r"(?<![\w.-])(?:[2-6]\d{12,18}|[2-6]\d{3}(?:[ -]\d{4}){3}"
        r"|3\d{3}[ -]\d{6}[ -]\d{4,5})(?!\w)",
        _is_card,
        by_shape=True,
    ),
    _Rule("card", "card", rf"(?i:card{_BETWEEN})(?P<value>\d{{13,19}})(?!\w)"),
    _Rule(
        "account",
        r"acc|a/c|routing|sort|iban|ssn|social",
        rf"(?i:\b{_ACCOUNT_KEY}(?:[ _]id)?{_BETWEEN})"
        r"(?P<value>(?:[A-Z]{1,4}-?)?\d(?:-?\d| (?=\d{3})){5,24})(?![\w]|[.,]\d)",
        lambda value: not re.fullmatch(r"\d{4}-\d\d-\d\d|\d\d-\d\d-\d{4}", value),
    ),
    _Rule("account", r"\d-\d\d-\d", r"(?<![\w-])\d{3}-\d{2}-\d{4}(?![\w-])", by_shape=True),
    _Rule(
        "phone",
        r"\+\d",
        r"(?<![\w+])\+[1-9]\d{0,14}(?:[ .-]?\(\d{1,4}\) ?\d{0,8})?(?:[ .-]\d{1,10}){0,5}(?<=\d\d)",
        lambda value: _is_phone(value) and not re.fullmatch(r"\+\d+\.\d\d", value),
    ),
    _Rule(
        "phone",
        r"\d\d[ .)-]+\d\d",
        r"(?<![\w.,$€£#/-])(?:(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}"
        r"|\(?0[1-9]\d{1,3}\)?[ -]\d{3,4}[ -]?\d{3,4}|0[1-9](?:[ .]\d\d){4})(?![\w]|[.,-]\d)",
        _is_phone,
        by_shape=True,
    ),
    _Rule(
        "phone",
        r"\d{3}[ .-]?\d{4}",
        rf"(?i:\b(?:{_PHONE_KEY}|my number){_BETWEEN})"
        r"(?P<value>\d{7,15}|\d{3,5}[ .-]\d{4,8})(?![\w]|[.,-]\d)",
        _is_phone,
    ),
)
_COMPILED = [(rule, re.compile(rule.clue), re.compile(rule.pattern)) for rule in _RULES]
_PLACEHOLDER = regex.compile(r"(\[\w+_[0-9a-f]{6}\])")


class Redactor:
    """One value always gets one placeholder, so a conversation still makes sense."""

    def __init__(self, patterns: Mapping[str, str] | None = None) -> None:
        self.counts: Counter[str] = Counter()
        self._patterns = {name: regex.compile(text) for name, text in (patterns or {}).items()}

    def text(self, text: str) -> str:
        lowered = text.lower()
        for rule, clue, pattern in _COMPILED:
            if clue.search(lowered):
                text = pattern.sub(lambda match: self._replace(rule, match), text)  # noqa: B023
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
        label = f'{key}": "' if re.fullmatch(r"[A-Za-z_ -]+", key) else ""
        redacted = self.text(f"{label}{value}").removeprefix(label)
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
        calls = tuple(
            call.model_copy(
                update={"arguments": self.value(call.arguments), "result": self.value(call.result)}
            )
            for call in message.tool_calls
        )
        return Message(role=message.role, text=self.text(message.text), tool_calls=calls)

    def _replace(self, rule: _Rule, match: re.Match[str]) -> str:
        start, end = match.span("value" if "value" in match.re.groupindex else 0)
        text = match.string
        named_other = rule.by_shape and _NAMED_OTHER.search(text, max(0, start - 40), start)
        if named_other or not rule.accepts(text[start:end]):
            return match[0]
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
