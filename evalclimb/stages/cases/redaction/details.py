"""Rules for IP addresses, birth dates and street addresses."""

import ipaddress
import re

from evalclimb.stages.cases.redaction.rule import Rule, Span

_OF_A_VERSION = re.compile(
    r"(?i)(?:\b(?:versions?|ver|v|build|release|firmware|driver|sdk|patch|section|clause|oid"
    r"|(?:up|down)graded?|updated?)\b(?:[\W_]|is|was|to|from|number|\d+(?:\.\d+)+){0,8}"
    r"|[a-z][/-]|[=<>~]=|\^)$"
)
_OF_A_NETWORK = re.compile(
    r"(?i)(?:(?<![a-z])(?:ip|ipv4|addr|address|host|server|gateway|router|proxy|dns|vpn|ping|ssh)s?"
    r"(?![a-z])(?:\W+\w+){0,3}\W+|://|@)$"
)


def _is_ip_address(text: str) -> bool:
    """`127.0.0.1`, `0.0.0.0` and a netmask are the same for everyone."""
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return False
    return not (address.is_loopback or address.is_unspecified or address.is_reserved)


def _unless_version(text: str, start: int, end: int) -> Span | None:
    """The words before it decide. With none, a version is small numbers, or ends in zeros."""
    ahead = text[max(0, start - 50) : start]
    if _OF_A_VERSION.search(ahead):
        return None
    major, minor, *rest = map(int, text[start:end].split("."))
    is_small = major != 10 and major <= 30 and minor <= 30 and max(rest) < 100
    is_version = (is_small or rest == [0, 0]) and not _OF_A_NETWORK.search(ahead)
    return None if is_version else (start, end)


_IP_ADDRESSES = [
    Rule(
        "ip",
        re.compile(r"\d(?<![\w.]\d)\d{0,2}(?:\.\d{1,3}){3}(?!\w|\.\d|-[A-Za-z])"),
        (".",),
        _is_ip_address,
        by_shape=True,
        narrow=_unless_version,
    ),
    Rule(
        "ip",
        re.compile(r"(?i)(?<!\w)(?<!\w\[)[23f][0-9a-f]{3}(?::{1,2}[0-9a-f]{1,4}){1,7}(?!\w)"),
        (":",),
        _is_ip_address,
    ),
]

_BIRTH_WORDS = (
    *("birth", "born", "dob", "d.o.b", "bday", "geboren", "geburts", "geboorte", "naissance"),
    *("né le", "née le", "nacimiento", "nací", "nascimento", "nascita", "рождения", "родился"),
    *("родилась", "生日", "出生", "生年月日", "誕生日", "생년월일", "생일"),
)
BIRTH_WORD = re.compile(
    rf"(?i:(?<![a-z])(?:{'|'.join(map(re.escape, _BIRTH_WORDS))})(?:date|datum|day|tag)?(?![a-z]))"
)
_RIGHT_AFTER_BIRTH_WORD = re.compile(
    rf"{BIRTH_WORD.pattern}(?<!day)(?<!tag)(?:[\W_]|date|is|was|on|am|\0)*$"
)
_YEAR = r"(?:19|20)\d\d"
_DAY = r"[0-3]?\d(?:st|nd|rd|th|er|\.)?"
_MONTH = (
    r"(?i:(?:jan|ene|gen|f[eé][bv]|m[aä]r|maa|a[pbv]r|ma[yig]|mei|jun|jui|giu|jul|lug|aug|ago"
    r"|ao[uû]|se[pt]|o[ckut]t|nov|d[eéi][cz])[a-zéû]{0,7}\.?|[\u0430-\u044f]{3,8})"
)
DATE = re.compile(
    rf"(?<![\d/-])(?<!\d\.)(?:{_YEAR}[-/.][01]?\d[-/.][0-3]?\d"
    rf"|[0-3]?\d[-/. ][0-3]?\d[-/. ](?:{_YEAR}|\d\d)"
    rf"|{_DAY}[ -]?(?:of |de )?{_MONTH},?[ -]?(?:de )?{_YEAR}"
    rf"|\b{_MONTH} (?:the )?{_DAY},? {_YEAR}"
    rf"|{_YEAR}[年년] ?\d\d?[月월] ?\d\d?[日일]?"
    rf"|{_YEAR}[01]\d[0-3]\d|[0-3]\d[0-3]\d{_YEAR})(?!\d)"
)
LONG_AGO = re.compile(r"19\d\d|200\d|201[0-5]|^\d\d?\D\d\d?\D[3-9]\d$")


def _unless_an_occasion(text: str, start: int, end: int) -> Span | None:
    """A recent date, such as that of a birthday party, must directly follow a word like "born"."""
    is_direct = _RIGHT_AFTER_BIRTH_WORD.search(text, max(0, start - 40), start)
    return (start, end) if is_direct or LONG_AGO.search(text[start:end]) else None


_BIRTH_DATE = Rule(
    "birth_date",
    # A few words may come between, as in "my date of birth on file is", but no other sentence.
    re.compile(
        rf"{BIRTH_WORD.pattern}\.?(?:[^\w.!?]{{0,6}}[^\W\d]{{1,12}}+){{0,5}}?[^\w.!?]{{0,8}}"
        rf"(?P<value>{DATE.pattern})"
    ),
    _BIRTH_WORDS,
    narrow=_unless_an_occasion,
)

_CAPITAL = "A-ZÀ-ÖØ-ÞĀ-Ž"
_TITLED = rf"[{_CAPITAL}](?:[^\W\d_]|['.-]){{0,30}}"
_HOUSE = r"\d(?<![\w$€£.:/-]\d)(?<!\d,\d)\d{0,5}(?:[-/]\d{1,4}| 1/2)?[A-Za-z]?\b"
"""It starts with a digit, which lets a search skip ahead."""
_STREET_WORD = rf"(?:{_TITLED}|\d+(?i:st|nd|rd|th))"
_STREETS = "street|st|road|rd|avenue|ave|lane|ln|boulevard|blvd|parkway|pkwy|highway|hwy|crescent"
_MAYBE_STREETS = "Drive|Dr|Way|Court|Ct|Place|Pl|Close|Square|Terrace|Circle|Trail|Plaza|Gardens"
_STATES = (
    "AL|AK|AZ|AR|CA|CO|CT|DC|DE|FL|GA|HI|IL|IA|KS|KY|LA|MD|MA|MI|MN|MS|MO|MT|NE|NV|NH|NJ|NM|NY|NC"
    "|ND|OH|PA|RI|SC|SD|TN|TX|UT|VT|VA|WA|WV|WI|WY|(?<=, )(?:ID|IN|ME|OK|OR)"
)
_ZIP = r"\d{5}(?:-\d{4})?(?![\w%]|[.,]\d)"
_POSTCODE = r"(?:[A-Z]{1,2}\d[A-Z\d]? \d[A-Z]{2}|[A-Z]\d[A-Z] \d[A-Z]\d)\b"
_FLAT = r"(?:\.?,? (?i:apt|apartment|flat|suite|ste|unit|floor|#)\.? ?#? ?(?:\d+\w?|[A-Z]\d*)\b)"
_TOWN = (
    rf"(?:\.?,?\s(?:{_TITLED},?\s){{1,5}}?(?:{_ZIP}|{_POSTCODE})|, \d{{4,5}} [{_CAPITAL}][^\W\d_]+)"
)
_NO_STREET_NAME = re.compile(
    r"(?i)\s(?:an?|of|on|in|at|to|is|per|and|or|by|for|from|down|across|(?:kilo)?met(?:er|re)s?"
    r"|miles?|km|feet|foot|minutes?|hours?|days?|years?|[ap]m|[gt]b|google|hard|usb|flash|test"
    r"|supreme|district|tennis|food|wheel|(?<=\d )lane|(?:first|second|third|\d+\w\w)(?= place))\s"
)
_WHERE = re.compile(r"(?i)(?:\b(?:at|to|is)|address\W{1,3}) ?$")


def _is_no_phrase(address: str) -> bool:
    """Tells `4 Marsh Close` from `2 Google Drive` and `3 miles down the road`."""
    return not _NO_STREET_NAME.search(address)


def _if_a_place(text: str, start: int, end: int) -> Span | None:
    """Takes doubtful words only where an address is expected, as after "deliver to"."""
    return (start, end) if _WHERE.search(text, max(0, start - 12), start) else None


def _address(street: str, clues: tuple[str, ...] = ("",)) -> Rule:
    return Rule("address", re.compile(f"(?:{street}){_FLAT}?{_TOWN}?"), clues)


_ADDRESSES = [
    _address(
        rf"{_HOUSE},? (?:(?:{_STREET_WORD} ){{1,4}}(?i:{_STREETS})\b(?:\.?,? (?:[NS][EW]?|[EW])\b)?"
        r"|(?i:rue|avenue|boulevard|chemin|allée|impasse)(?: [a-z]{2,3}){0,2}"
        rf"(?: (?:[ld]')?{_TITLED}){{1,3}})"
    ),
    _address(
        rf"{_HOUSE},? (?:{_STREET_WORD} ){{1,4}}(?:{_MAYBE_STREETS}|{_MAYBE_STREETS.upper()})\b"
    )._replace(accepts=_is_no_phrase),
    # Any street, if a state and a ZIP code or a postcode follow.
    _address(
        rf"{_HOUSE} (?:[\w#'.-]{{1,30}},?\s){{2,12}}?(?:(?i:{_STATES}),? {_ZIP}|{_POSTCODE})"
    )._replace(accepts=_is_no_phrase),
    _address(
        rf"{_HOUSE},? (?:(?:[a-z]+\.? |\d+(?:st|nd|rd|th) ){{1,3}}(?:{_STREETS}|drive|terrace)\b"
        rf"|(?:[NSEW]\.?|North|South|East|West) {_STREET_WORD})"
    )._replace(accepts=_is_no_phrase, narrow=_if_a_place),
    _address(
        rf"\b(?:{_TITLED} (?:Straße|Strasse|Str\.|Weg|Platz|Allee)"
        rf"|{_TITLED}(?:stra(?:ß|ss)e|str\.|weg|gasse|platz|allee|straat|laan|gracht)) {_HOUSE}",
        ("straß", "strass", "str.", "weg ", "gasse", "platz", "allee", "straat", "laan", "gracht"),
    ),
    _address(
        r"\b(?:Calle|Avenida|Via|Piazza|Rua)(?: [a-z]{2,3}){0,2}"
        rf"(?: {_TITLED}){{1,3}},? {_HOUSE}",
        ("calle ", "avenida ", "via ", "piazza ", "rua "),
    ),
    _address(r"(?i:\bp\.? ?o\.? box) #?\d{1,6}\b", (" box ",)),
]
DETAILS = [*_IP_ADDRESSES, _BIRTH_DATE, *_ADDRESSES]
"""Each needs a digit."""
