"""The rule for e-mail addresses, which spares logins, packages and file names with an `@`."""

import re

import regex

from evalclimb.stages.cases.redaction.rule import Rule, Span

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


EMAIL = Rule(
    "email",
    re.compile(r"(?<!\w)\w[\w.%+'-]{0,63}@(?:[\w-]{1,63}\.){1,8}[^\W\d_]{2,24}(?![^\W_])"),
    ("@",),
    narrow=_address_alone,
)
