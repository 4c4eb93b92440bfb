"""What counts as personal data or a secret."""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple

import regex

from evalclimb.ground.base.keys import API_KEY, BEARER_TOKEN, PRIVATE_KEY, URL_PASSWORD

MASK = "\0"
"""Stands for a character that no rule may match: one already taken, or one of another script."""

# A number right after one of these words is that thing, whatever it looks like.
_NAMED_OTHER = re.compile(
    r"(?i)\b(order|invoice|tracking|ticket|reference|ref|case|booking|confirmation|serial|sku|isbn"
    r"|imei|rma|transaction|parcel|shipment|receipt)[\s_]?(number|no|id|code)?(\W|is|was){0,8}$"
)
_NAMED_OTHER_ABROAD = re.compile(
    r"(?i)(订单|訂單|单号|單號|发票|注文|伝票|追跡|予約|주문|송장|заказ|bestell|rechnung|sendung"
    r"|pedido|factur|commande|ordine)[^\W\d]{0,6}\W{0,3}(n[or°º]|numéro|número|ist|es)?\W{0,3}$"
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
_BETWEEN = r"(?:[\s_:=#.\"'-]|number|num|no|nr|is|me|us|at|on|back){0,12}(?:\0{1,2}[ :]{0,2})?"

Span = tuple[int, int]


class Rule(NamedTuple):
    name: str
    pattern: re.Pattern[str]
    """Its group `value`, or else all of it, is replaced."""
    clues: tuple[str, ...] = ("",)
    """Lower-case text that must be there, which is far quicker to look for than the pattern."""
    accepts: Callable[[str], bool] = bool
    by_shape: bool = False
    """It goes by a number's shape alone, so a word such as `order` overrules it."""
    narrow: Callable[[str, int, int], Span | None] = lambda _text, start, end: (start, end)
    """Looks at the text around a match, and gives the part of the match that is private."""

    def span(self, match: re.Match[str]) -> Span | None:
        start, end = match.span("value" if "value" in self.pattern.groupindex else 0)
        return (
            self.narrow(match.string, start, end) if self.accepts(match.string[start:end]) else None
        )


class Rules:
    """Rules in the order in which they apply.

    Those for `numbers` need six digits in a row, with at most a `gap` between any two.
    """

    def __init__(
        self, words: list[Rule], numbers: list[Rule], gap: str, overruled_by: list[re.Pattern[str]]
    ) -> None:
        self._rules = words + numbers
        self._six_digits = re.compile(rf"\d(?:{gap}\d){{5}}")
        clues = [(clue, at) for at, rule in enumerate(self._rules) for clue in rule.clues]
        self._clues = {
            (has_number, is_ascii): [
                (clue, at)
                for clue, at in clues
                if (has_number or at < len(words)) and (clue.isascii() or not is_ascii)
            ]
            for has_number in (False, True)
            for is_ascii in (False, True)
        }
        self._overruled_by = overruled_by

    def worth_trying(self, text: str) -> list[Rule]:
        lowered = text.lower()
        clues = self._clues[self._six_digits.search(text) is not None, text.isascii()]
        places = {at for clue, at in clues if clue in lowered}
        return [self._rules[at] for at in sorted(places)] if places else []

    def names_as_other(self, ahead: str) -> bool:
        """Says whether the text ahead of a number ends in a word such as `order`."""
        return any(words.search(ahead) for words in self._overruled_by)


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


def _is_secret(value: str) -> bool:
    """Tells `password is hunter2` from `password is wrong`."""
    return not re.fullmatch(r"[A-Z]?[a-z'-]{1,15}[!?]*|[A-Z]{1,15}|\[\w+\]?", value)


_TOKENS = [
    Rule("secret", PRIVATE_KEY, ("private key-",)),
    Rule("secret", API_KEY, ("_", "sk-", "glpat-", "xox", "akia", "asia", "aiza", "eyj")),
    Rule("secret", URL_PASSWORD, ("://",)),
    Rule("secret", BEARER_TOKEN, ("bearer", "basic"), _is_secret),
]
_ASSIGNED = [
    Rule(
        "secret",
        re.compile(
            rf"(?i:{_SECRET_KEY})(?:\\?[\"']?\s?[:=]\s{{0,3}}| is:? )\\?[\"']?"
            r"(?P<value>[^\s\"'\\\0]{3,200}[^\s\"'\\.,;)}\0])"
        ),
        ("pass", "pwd", "secret", "token", "key"),
        _is_secret,
    ),
    Rule(
        "secret",
        re.compile(
            r"(?im)password(?:=|\": ?\"|: (?=\w+(?:[.,;]|\s*$)))(?P<value>[^\s\"&\[.,;\0]{3,200})"
        ),
        ("password",),
    ),
]
_EMAIL = Rule(
    "email",
    re.compile(r"(?<!\w)\w[\w.%+'-]{0,63}@(?:[\w-]{1,63}\.){1,8}[^\W\d_]{2,24}(?![^\W_])"),
    ("@",),
)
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

_TEMPLATE = re.compile(
    r"\$\{|\$\(|\$[A-Z_]+\b|\{\{|\{[a-z_]+\}|<[\w -]+>|%\(\w+\)s|\*{4}|YOUR_"
    r"|/(?:home|Users|usr|var|opt|tmp)/"
)
_EXPRESSION = re.compile(
    r"(?:[a-z_]\w*|[A-Z][A-Za-z]+)(?:\.[A-Za-z_]\w*)*(?:\((?:[^\n]{0,200}\)|\n)|\[[^\n]{0,80}\])"
    r"|(?:self|this|os|process|env|config|settings|args|req|request|res|response|data)"
    r"\.[A-Za-z_.]+[,;)\s]"
    r"|(?:(?i:(?:[a-z]+[._])*(?:token|key)|(?:[a-z]+[._])+(?:password|secret))|[a-z]+(?:Token|Key))"
    r"s?[,;)\s]"
    r"|(?:None|null|nil|undefined|str|string|await|new)[,;)\s]"
)
# Without a digit, what an assignment gives is a name of the code's, unless it is one plain word.
_VARIABLE = re.compile(
    r"(?<= = )(?:[$&*]?[A-Za-z_]+(?:(?:\.|->|::)[A-Za-z_]+)+|[$&*][a-z_]+(?=[;+])"
    r"|(?:user|hashed|raw|new|old)_[a-z_]+|[a-z_]+_(?:input|hash|value|str|id))(?![^\s,;()\[+])"
    r"|(?<=\w=)(?:[a-z]+[_.][a-z_.]+|password|secret)[,)]"
)
_MODEL_TOKEN = re.compile(r"(?i)(?:max|min|num|pad|eos|bos|unk|sep|cls|mask)_?token\W{1,6}$")
_FILE_OR_VERSION = re.compile(
    r"^git@|@(?:v?\d+\.[\dx]+|[1-4]x|latest|self|np|torch)\.(?!(?:com|net|org|cn)$)"
    r"|\.(?:png|jpe?g|gif|svg|webp|avif|ico|css|js|json|tgz|txt|service)$"
)
_LOGIN = re.compile(r"(?:\b(?:ssh|scp|sftp)(?: -\w+(?: [\w~/.]+)?)* |://)$")
_REMOTE_PATH = re.compile(r":(?:~|[\w.-]*(?:/|\.git\b))")
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Hangul}"
_HAS_UNSPACED = regex.compile(f"[{_UNSPACED}]")
# No space shows where such an address ends, so it is a short name and a domain with a known ending.
_UNSPACED_ADDRESS = regex.compile(
    rf"(?:[!-?A-~]+|(?:(?![是到给給为為至系はへにを])[{_UNSPACED}]){{1,4}}[!-?A-~]*)@"
    r"(?:[\w-]+\.)+(?:[A-Za-z]{2,}|中[国國]|公司|网络|香港|台[湾灣]|コム|한국|ไทย)"
)
_NEXT_SENTENCE = re.compile(r"(\.[a-z]{2,})\.[A-Z][a-z]+$")


def _unless_code(text: str, start: int, end: int) -> Span | None:
    """Spares `token = tokenizer.encode(text)`, and a sentence in a script that has no spaces."""
    value, is_quoted = text[start:end], text[start - 1] in "\"'"
    is_code = (
        _TEMPLATE.match(text, start)
        or _MODEL_TOKEN.search(text, max(0, start - 20), start)
        or _VARIABLE.match(text, start)
        or (not is_quoted and _EXPRESSION.match(f"{text[start : start + 300]}\n"))
    )
    is_sentence = not is_quoted and regex.fullmatch(r"\p{Lo}\D*", value)
    return None if is_code or is_sentence else (start, end)


def _address_alone(text: str, start: int, end: int) -> Span | None:
    """Spares `git@host:repo.git` and `logo@2x.png`, and words that a missing space has joined."""
    value = text[start:end]
    if (
        _FILE_OR_VERSION.search(value)
        or _REMOTE_PATH.match(text, end)
        or _LOGIN.search(text, max(0, start - 60), start)
    ):
        return None
    if _HAS_UNSPACED.search(value):
        address = _UNSPACED_ADDRESS.search(text, start, end)
        return address.span() if address else None
    before, dots, _ = value.partition("@")[0].rpartition("..")
    after = _NEXT_SENTENCE.search(value)
    return start + len(before + dots), start + after.end(1) if after else end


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


def _after_cue(name: str, cues: str, value: str, accepts: Callable[[str], bool] = bool) -> Rule:
    """Makes a rule for a value that follows one of these words."""
    words = tuple(cues.split("|"))
    between = r"(?i:[\s:=#.\"'-]|[^\x00-\x7f]|number|nummer|nr|ist?|lautet|est|es|o|e){0,6}?"
    pattern = re.compile(rf"(?i:(?<![a-z])(?:{cues})){between}(?P<value>{value})")
    return Rule(name, pattern, words, accepts, by_shape=True)


_PASSWORD = r"(?<![A-Za-z0-9])(?=[!-~]*\d)[!#-&*-9?-Z^-z]{2,200}[!#-&*+0-9@-Z_a-z]"
_LONE_WORD = r"(?:(?<=:)|(?<=: ))[A-Za-z]{4,200}(?=[.,;]|\s*$|[\u3000-\u9fff\uff0c])"
_DIGITS = r"(?:\d{3,5}/)?\(?\d(?:[ ()-]{0,3}\d){6,18}[\dX]?(?![.,]?\d)"
_IS = r"(?:[ :=#\"]|code|number|ist?|was|lautet|est?){1,6}"
_PIN = Rule(
    "secret",
    re.compile(
        rf"(?i:\b(?:cv[vc]2?|security code|(?:pin|otp)(?={_IS}\d{{4}})){_IS})(?P<value>\d{{3,8}})\b"
    ),
    ("cvv", "cvc", "security code", "pin", "otp"),
)
_WORDS_ABROAD = [
    _after_cue(
        "secret",
        "密码|密碼|验证码|安全码|暗証番号|パスワード|セキュリティコード|비밀번호|пароль|пин-код|passwort"
        "|kennwort|contraseña|senha|mot de passe|wachtwoord",
        f"{_PASSWORD}|{_LONE_WORD}",
    ),
    Rule(
        "secret",
        re.compile(rf"(?i:\b(?:password|pin|cv[vc])) ?\0{{1,4}}[ :]{{0,2}}(?P<value>{_PASSWORD})"),
        (MASK,),
    ),
]
_CARD_GAP = r"[\s.\u00b7-]{1,3}"
# These come first, since a shorter rule would take only a part of their value.
_LONG_NUMBERS = [
    _after_cue("account", "iban", r"[a-z]{2}\d\d(?: ?[a-z]{4})?(?: ?\d{2,4}){3,8}"),
    Rule("card", re.compile(r"(?<![\w-])62\d\d(?: \d{4}){3} \d{3}(?!\w)"), ("62",), by_shape=True),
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
    _after_cue("card", "卡|カード|카드|карты|карта|karte|tarjeta|carte", _DIGITS, _is_long),
    _after_cue(
        "account",
        "ssn|账号|帳號|账户|身份证|口座|マイナンバー|계좌|주민|счет|счёт|konto|cuenta",
        _DIGITS,
        _is_no_date,
    ),
    _after_cue(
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
RULES = Rules(
    [
        *_TOKENS,
        *(rule._replace(narrow=_unless_code) for rule in _ASSIGNED),
        _PIN,
        _EMAIL._replace(narrow=_address_alone),
        *_WORDS_ABROAD,
    ],
    [*_LONG_NUMBERS, *_NUMBERS, *_MORE_NUMBERS],
    r"[\s.()/\u00b7-]{0,3}",
    [_NAMED_OTHER, _NAMED_OTHER_ABROAD],
)

_TITLED = r"\p{Lu}[\p{L}'.-]{0,30}"
_HOUSE = r"\d{1,5}[A-Za-z]?\b"
_POSTCODE = r"(?:[A-Z]{1,2}\d[A-Z\d]? \d[A-Z]{2}|(?:[A-Z]{2} )?\d{5}(?:-\d{4})?)\b"
STREET_ADDRESS = regex.compile(
    rf"\b(?:{_HOUSE},? (?:(?:{_TITLED}|\d+(?:st|nd|rd|th)) ){{1,3}}"
    r"(?:Street|St|Road|Rd|Avenue|Ave|Lane|Ln|Drive|Dr|Boulevard|Blvd|Way|Court|Ct|Place|Close"
    r"|Square|Terrace|Parkway)\b"
    rf"|(?:{_TITLED} (?:Straße|Str\.|Weg|Platz)|{_TITLED}(?:stra(?:ß|ss)e|str\.|weg|gasse|straat))"
    rf" {_HOUSE}"
    rf"|{_HOUSE},? (?:rue|avenue|boulevard|chemin)(?: \p{{Ll}}{{2,3}}){{0,2}}(?: {_TITLED}){{1,3}}"
    rf"|(?:Calle|Avenida|Via|Rua)(?: \p{{Ll}}{{2,3}}){{0,2}}(?: {_TITLED}){{1,3}},? {_HOUSE})"
    rf"(?:,? (?:Apt|Flat|Suite|Unit)\.? \w+)?"
    rf"(?:, \d{{4,5}} \p{{Lu}}\p{{L}}+|,(?: {_TITLED}){{0,3}}?,? {_POSTCODE})?"
)
