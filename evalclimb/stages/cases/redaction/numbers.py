"""Rules for card, account and phone numbers."""

import re
from functools import cache, lru_cache
from typing import Any

import regex

from evalclimb.stages.cases.redaction.rule import Rule, Span, after_cue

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
_BETWEEN = r"(?:[\s_:=#.\"'-]|number|num|no|nr|is|me|us|at|on|back){0,12}(?:\0{1,2}[ :]{0,2})?"

_DIGITS = r"(?:\d{3,5}/)?\(?\d(?:[ ()-]{0,3}\d){6,18}[\dX]?(?![.,]?\d)"
_CARD_GAP = r"[\s.\u00b7-]{1,3}"
_REGIONS = "US GB DE FR ES IT NL PL BR MX IN CN JP KR TW RU UA TR AU ID VN TH PH SA EG IL NG ZA"
_REGIONS_BY_SCRIPT = {
    "Han": "CN JP TW",
    "Hiragana": "JP",
    "Katakana": "JP",
    "Hangul": "KR",
    "Cyrillic": "RU UA",
    "Arabic": "SA EG IR",
    "Hebrew": "IL",
    "Devanagari": "IN",
    "Thai": "TH",
}
_SCRIPT = regex.compile("|".join(rf"(?P<{name}>\p{{{name}}})" for name in _REGIONS_BY_SCRIPT))


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdecimal()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * d, 10)) for d in digits[1::2])) % 10 == 0


def _is_card(number: str) -> bool:
    return _passes_luhn(number) or bool(re.fullmatch(r"[3-6]\d{3}([ -]\d{4}){3}", number))


def _is_long(number: str) -> bool:
    return sum(map(str.isdecimal, number)) >= 13


def _is_no_date(number: str) -> bool:
    return not re.fullmatch(r"\d{4}-\d\d-\d\d|\d\d-\d\d-\d{4}", number)


def _is_phone(number: str) -> bool:
    is_date = re.match(r"\d{4}-\d\d-\d\d\b|\d\d?[.-]\d\d?[.-](19|20)\d\d\b", number)
    is_amount = re.fullmatch(r"\+?\d+\.\d\d", number)
    return 7 <= sum(map(str.isdecimal, number)) <= 15 and not is_date and not is_amount


def _if_national_phone(text: str, start: int, end: int) -> Span | None:
    """Takes a number that is grouped as some country groups it.

    Bare digits could be anything, so they must be a mobile number where the script is written.
    """
    value = text[start:end]
    if value.isdecimal():
        nearby = _SCRIPT.finditer(text, max(0, start - 30), end + 30)
        regions = " ".join({_REGIONS_BY_SCRIPT[letter.lastgroup] for letter in nearby}).split()
    elif value.startswith("00"):
        regions = ["GB"]  # one of the many that dial abroad so
    elif re.fullmatch(r"[1-9]\d{0,2}(?:[ .]\d{3})+|\d{1,3}(?:\.\d{1,3}){3}", value):
        return None  # an amount, or an IP address
    else:
        grouped = "-".join(re.findall(r"\d+", value))
        regions = [region for region in _REGIONS.split() if _layouts(region).fullmatch(grouped)]
    return (start, end) if any(_is_written_so(value, region) for region in regions) else None


@cache
def _layouts(region: str) -> re.Pattern[str]:
    """Matches the groups of a country's numbers, far faster than a number is parsed."""
    from phonenumbers import PhoneMetadata  # only some texts need it

    known: Any = PhoneMetadata.metadata_for_region(region)
    layouts = "|".join(layout.pattern.replace(")(", ")-(") for layout in known.number_format)
    return re.compile(f"(?:{known.national_prefix or ''}-?)?(?:{layouts})")


@lru_cache(maxsize=4096)
def _is_written_so(value: str, region: str) -> bool:
    import phonenumbers as phones

    try:
        number = phones.parse(value, region)
    except phones.NumberParseException:
        return False
    groups = re.findall(r"\d+", phones.format_number(number, phones.PhoneNumberFormat.NATIONAL))
    if value.isdecimal():
        dialled = f"0{value[-10:]}" if region == "IN" else value  # people there leave out the 0
        is_whole = dialled == "".join(groups)
        return is_whole and phones.number_type(number) == phones.PhoneNumberType.MOBILE
    is_grouped = value.startswith("00") or re.findall(r"\d+", value) == groups
    return is_grouped and phones.is_valid_number(number)


# These come first, since a shorter rule would take only a part of their value.
_LONG_NUMBERS = [
    after_cue("account", "iban", r"[a-z]{2}\d\d(?: ?[a-z]{4})?(?: ?\d{2,4}){3,8}"),
    Rule("card", re.compile(r"(?<![\w-])62\d\d(?: \d{4}){3} \d{3}(?!\w)"), ("62",), by_shape=True),
]
_NUMBERS = [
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
        _is_no_date,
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
]
_MORE_NUMBERS = [
    Rule(
        "card",
        re.compile(
            rf"(?<![\w.-])(?:[2-6]\d{{3}}(?:{_CARD_GAP}\d{{4}}){{3}}"
            rf"|3\d{{3}}{_CARD_GAP}\d{{6}}{_CARD_GAP}\d{{5}})(?!\w)"
        ),
        accepts=_passes_luhn,
        by_shape=True,
    ),
    after_cue("card", "卡|カード|카드|карты|карта|karte|tarjeta|carte", _DIGITS, _is_long),
    after_cue(
        "account",
        "ssn|账号|帳號|账户|身份证|口座|マイナンバー|계좌|주민|счет|счёт|konto|cuenta",
        _DIGITS,
        _is_no_date,
    ),
    after_cue(
        "phone",
        "电话|電話|手机|手機|携帯|전화|휴대폰|연락처|тел|هاتف|फोन|telefon|teléfono|téléphone|handy"
        "|celular|móvil|cellulare|phone|mobile|whatsapp|mi número|mon numéro|meine nummer",
        _DIGITS,
        _is_phone,
    ),
    Rule(
        "phone",
        re.compile(
            r"(?<![A-Za-z\d_$€£#/.-])(?:\d{3,5}/\d(?:[ -]?\d){5,8}|00[1-9](?:[ -]?\d){8,13}"
            r"|\(?\d(?:[ .()-]{0,3}\d){8,12})(?![A-Za-z]|[./-]?\d)"
        ),
        accepts=_is_phone,
        by_shape=True,
        narrow=_if_national_phone,
    ),
]
NUMBERS = [*_LONG_NUMBERS, *_NUMBERS, *_MORE_NUMBERS]
