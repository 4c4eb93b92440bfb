"""What counts as personal data or a secret. The rules apply in order."""

import re
from collections.abc import Callable
from typing import NamedTuple

# A number right after one of these words is that thing, whatever it looks like.
_NAMED_OTHER = re.compile(
    r"(?i)\b(order|invoice|tracking|ticket|reference|ref|case|booking|confirmation|serial|sku|isbn"
    r"|imei|rma|transaction|parcel|shipment|receipt)[\s_]?(number|no|id|code)?(\W|is|was){0,8}$"
)
_SECRET_KEY = (
    r"(?:pass(?:word|wd|code|phrase)|pwd|secret|token|(?:api|access|private|secret)[_ -]?key)"
)
_ACCOUNT_KEY = r"(?:account|acct|a/c|routing|sort[ _-]?code|iban|ssn|social security)"
_PHONE_WORDS = (
    "phone",
    "tel",
    "mobile",
    "cell",
    "fax",
    "whatsapp",
    "call",
    "text",
    "reach",
    "ring",
)
_PHONE_KEY = f"(?:telephone|cellphone|my number|{'|'.join(_PHONE_WORDS)})"
_BETWEEN = r"(?:[\s_:=#.\"'-]|number|num|no|nr|is|me|us|at|on|back){0,12}"
_SIX_DIGITS = re.compile(r"\d(?:[ .()-]{0,2}\d){5}")


class Rule(NamedTuple):
    name: str
    pattern: re.Pattern[str]
    """Its group `value`, or else all of it, is replaced."""
    clues: tuple[str, ...] = ("",)
    """Lower-case text that must be there, which is far quicker to look for than the pattern."""
    accepts: Callable[[str], bool] = bool
    by_shape: bool = False
    """It goes by a number's shape alone, so a word such as `order` overrules it."""

    def span(self, match: re.Match[str]) -> tuple[int, int] | None:
        start, end = match.span("value" if "value" in self.pattern.groupindex else 0)
        named_other = self.by_shape and _NAMED_OTHER.search(match.string, max(0, start - 40), start)
        return None if named_other or not self.accepts(match.string[start:end]) else (start, end)


def rules_for(text: str) -> list[Rule]:
    lowered = text.lower()
    clues = _ALL_CLUES if _SIX_DIGITS.search(text) else _WORD_CLUES
    return [_RULES[at] for at in sorted({at for clue, at in clues if clue in lowered})]


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdecimal()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * d, 10)) for d in digits[1::2])) % 10 == 0


def _is_card(number: str) -> bool:
    return _passes_luhn(number) or bool(re.fullmatch(r"[3-6]\d{3}([ -]\d{4}){3}", number))


def _is_phone(number: str) -> bool:
    is_date = re.match(r"\d{4}-\d\d-\d\d\b|\d\d?[.-]\d\d?[.-](19|20)\d\d\b", number)
    is_amount = re.fullmatch(r"\+?\d+\.\d\d", number)
    return 7 <= sum(map(str.isdecimal, number)) <= 15 and not is_date and not is_amount


def _is_secret(value: str) -> bool:
    """Tells `password is hunter2` from `password is wrong`."""
    return not re.fullmatch(r"[A-Z]?[a-z'-]{1,15}[!?]*|[A-Z]{1,15}|\[\w+\]?", value)


_WORDS = (
    Rule(
        "secret",
        re.compile(
            r"-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)"
        ),
        ("private key-",),
    ),
    Rule(
        "secret",
        re.compile(
            r"(?<![\w-])(?:sk-[\w-]{16,}|[sr]k_(?:live|test)_\w{10,}|gh[pousr]_\w{20,}"
            r"|whsec_\w{16,}|github_pat_\w{20,}|glpat-[\w-]{16,}|xox[a-z]-[\w-]{10,}"
            r"|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{30,}|hf_[A-Za-z0-9]{30,}"
            r"|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"
        ),
        ("_", "sk-", "glpat-", "xox", "akia", "asia", "aiza", "eyj"),
    ),
    Rule("secret", re.compile(r"://[^\s:/@]{0,100}:(?P<value>[^\s/@]{1,200})@"), ("://",)),
    Rule(
        "secret",
        re.compile(r"(?i:bearer|authorization: basic) (?P<value>[\w.~+/=-]{12,})"),
        ("bearer", "basic"),
        _is_secret,
    ),
    Rule(
        "secret",
        re.compile(
            rf"(?i:{_SECRET_KEY})(?:\\?[\"']?\s?[:=]\s{{0,3}}| is:? )\\?[\"']?"
            r"(?P<value>[^\s\"'\\]{3,200}[^\s\"'\\.,;)}])"
        ),
        ("pass", "pwd", "secret", "token", "key"),
        _is_secret,
    ),
    Rule(
        "secret",
        re.compile(
            r"(?im)password(?:=|\": ?\"|: (?=\w+(?:[.,;]|\s*$)))(?P<value>[^\s\"&\[.,;]{3,200})"
        ),
        ("password",),
    ),
    Rule(
        "secret",
        re.compile(r"(?i:\b(?:cv[vc]2?|pin)(?:[ :=#\"]|code|number|is){1,6})(?P<value>\d{3,6})\b"),
        ("cvv", "cvc", "pin"),
    ),
    Rule(
        "email",
        re.compile(r"(?<!\w)\w[\w.%+'-]{0,63}@(?:[\w-]{1,63}\.){1,8}[^\W\d_]{2,24}(?![^\W_])"),
        ("@",),
    ),
)
_NUMBERS = (
    Rule(
        "account",
        re.compile(r"\b[A-Z]{2}\d{2}(?: ?[A-Z0-9]{4}){2,7}(?: ?\d{1,3})?\b"),
        accepts=lambda iban: len(iban) >= 15 and sum(map(str.isdecimal, iban)) >= 10,
        by_shape=True,
    ),
    Rule(
        "card",
        re.compile(
            r"(?<![\w-])(?<!\d\.)(?:[2-6]\d{12,18}|[2-6]\d{3}(?:[ -]\d{4}){3}"
            r"|3\d{3}[ -]\d{6}[ -]\d{4,5})(?!\w)"
        ),
        accepts=_is_card,
        by_shape=True,
    ),
    Rule("card", re.compile(rf"(?i:card{_BETWEEN})(?P<value>\d{{13,19}})(?!\w)"), ("card",)),
    Rule(
        "account",
        re.compile(
            rf"(?i:(?<![a-z\[]){_ACCOUNT_KEY}(?:[ _]id)?{_BETWEEN})"
            r"(?P<value>(?:[A-Z]{1,4}-?)?\d(?:-?\d| (?=\d{3})){5,24})(?!\w|[.,]\d)"
        ),
        ("acc", "a/c", "routing", "sort", "iban", "ssn", "social"),
        lambda value: not re.fullmatch(r"\d{4}-\d\d-\d\d|\d\d-\d\d-\d{4}", value),
    ),
    Rule("account", re.compile(r"(?<![\w-])\d{3}-\d{2}-\d{4}(?![\w-])"), ("-",), by_shape=True),
    Rule(
        "phone",
        re.compile(
            r"(?<![\w+])\+[1-9]\d{0,14}(?:[ .-]?\(\d{1,4}\) ?\d{0,8})?"
            r"(?:[ .-](?!\d{4}-\d\d-)\d{1,10}){0,5}(?<=\d\d)"
        ),
        ("+",),
        _is_phone,
    ),
    Rule(
        "phone",
        re.compile(
            r"(?<![\w$€£#/-])(?<!\d[.,])(?:(?:1[ .-])?(?:\(\d{3}\)[ -]?|\d{3}[ .-])\d{3}[ .-]\d{4}"
            r"|\(?0[1-9]\d{1,3}\)?[ -]\d{3,4}[ -]?\d{3,4}|0[1-9](?:[ .]\d\d){4})(?!\w|[.,-]\d)"
        ),
        accepts=_is_phone,
        by_shape=True,
    ),
    Rule(
        "phone",
        re.compile(
            rf"(?i:(?<![a-z\[]){_PHONE_KEY}{_BETWEEN})"
            r"(?P<value>\d{7,15}|\d{3,5}[ .-]\d{4,8})(?!\w|[.,-]\d)"
        ),
        (*_PHONE_WORDS, "my number"),
        _is_phone,
    ),
)
_RULES = _WORDS + _NUMBERS
_ALL_CLUES = [(clue, at) for at, rule in enumerate(_RULES) for clue in rule.clues]
_WORD_CLUES = [(clue, at) for clue, at in _ALL_CLUES if at < len(_WORDS)]
