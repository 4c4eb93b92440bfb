"""Rules for keys, passwords and PINs, which spare code that only names them."""

import re

import regex

from evalclimb.ground.base.keys import API_KEY, BEARER_TOKEN, PRIVATE_KEY, URL_PASSWORD
from evalclimb.stages.cases.redaction.rule import MASK, Rule, Span, after_cue

_SECRET_KEY = (
    r"(?:pass(?:word|wd|code|phrase)|pwd|secret|token|(?:api|access|private|secret)[_ -]?key)"
)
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
_PASSWORD = r"(?<![A-Za-z0-9])(?=[!-~]*\d)[!#-&*-9?-Z^-z]{2,200}[!#-&*+0-9@-Z_a-z]"
_LONE_WORD = r"(?:(?<=:)|(?<=: ))[A-Za-z]{4,200}(?=[.,;]|\s*$|[\u3000-\u9fff\uff0c])"
_IS = r"(?:[ :=#\"]|code|number|ist?|was|lautet|est?){1,6}"


def _is_secret(value: str) -> bool:
    """Tells `password is hunter2` from `password is wrong`."""
    return not re.fullmatch(r"[A-Z]?[a-z'-]{1,15}[!?]*|[A-Z]{1,15}|\[\w+\]?", value)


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
_PIN = Rule(
    "secret",
    re.compile(
        rf"(?i:\b(?:cv[vc]2?|security code|(?:pin|otp)(?={_IS}\d{{4}})){_IS})(?P<value>\d{{3,8}})\b"
    ),
    ("cvv", "cvc", "security code", "pin", "otp"),
)
SECRETS = [*_TOKENS, *(rule._replace(narrow=_unless_code) for rule in _ASSIGNED), _PIN]
SECRETS_ABROAD = [
    after_cue(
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
