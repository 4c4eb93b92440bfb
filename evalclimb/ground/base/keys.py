"""Tells secrets by their shape, or by the name of the variable that holds them."""

import hashlib
import re
from collections.abc import Mapping

from evalclimb.ground.base.frozen import fingerprint

HIDDEN = "[secret]"
SHORTEST_SECRET = 6

PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)"
)
API_KEY = re.compile(
    r"(?<![\w-])(?:sk-[\w-]{16,}|[sr]k_(?:live|test)_\w{10,}|gh[pousr]_\w{20,}"
    r"|whsec_\w{16,}|github_pat_\w{20,}|glpat-[\w-]{16,}|xox[a-z]-[\w-]{10,}"
    r"|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{30,}|hf_[A-Za-z0-9]{30,}"
    r"|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"
)
_KEY_STARTS = (
    *("sk-", "k_live_", "k_test_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "whsec_", "github_pat_"),
    *("glpat-", "xox", "AKIA", "ASIA", "AIza", "hf_", "eyJ", "PRIVATE KEY-"),
)
URL_PASSWORD = re.compile(r"://[^\s:/@]{0,100}:(?P<value>[^\s/@\0]{1,200})@")
BEARER_TOKEN = re.compile(r"(?i:bearer|authorization: basic) (?P<value>[\w.~+/=-]{12,})")

_LOCATION = re.compile(r"(?:url|uri|dsn|endpoint|host|domain|path|file|dir|name)$")
_PASSWORD = re.compile(r"passw(?:or)?d|passphrase|secrets?(?![a-z])|api_?key|_(?:pass|pwd|pin)$")
_KEY = re.compile(r"(?:keys?|token|auth|authorization|cookie|credentials?|salt)(?![a-z])")
_PARAMETER = re.compile(r"""\b(\w+)(?:=|": ?")([^\s&;"]+)""")


def is_secret(name: str, value: str) -> bool:
    """Tells `SHOP_TOKEN` and `dbPassword` from `AUTH_URL`, `MAX_TOKENS` and `KEY_PREFIX=v2`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", name).lower()
    if _LOCATION.search(words):
        return False
    ends = [found.end() for found in _KEY.finditer(words)]
    is_key = bool(ends) and len(value) >= (8 if len(words) in ends else 16)
    return is_key or bool(_PASSWORD.search(words))


def secrets_in(name: str, value: str) -> list[str]:
    """Returns a variable's whole value if it is a secret, and any part that is one.

    A part is a key of a known shape, or the password of an address or a connection string.
    """
    words = [word for word in re.findall(r"[^\s,]{8,}", value) if "-----" not in word]
    whole = [value, *words] if is_secret(name, value) else []
    parameters = [part for key, part in _PARAMETER.findall(value) if is_secret(f"_{key}", part)]
    parts = [*parameters, *URL_PASSWORD.findall(value), *keys_in(value)]
    return list(dict.fromkeys(filter(None, [*whole, *parts])))


def keys_in(text: str) -> list[str]:
    """Returns the keys of a known shape, but not `sk-learn-style-estimator` or a bare header."""
    if not any(start in text for start in _KEY_STARTS):  # this is far quicker than the patterns
        return []
    return [
        *(key for key in API_KEY.findall(text) if re.search(r"\d|[A-Za-z]{16}", key)),
        *(key for key in PRIVATE_KEY.findall(text) if re.search(r"[A-Za-z0-9+/]{40}", key)),
    ]


def without_secrets(name: str, value: str) -> str:
    """Returns what is left of a variable's value, which stays the same when a key is rotated."""
    value = URL_PASSWORD.sub(lambda url: url[0].removesuffix(f"{url[1]}@"), value)
    for secret in sorted(secrets_in(name, value), key=len, reverse=True):
        value = value.replace(secret, "")
    return value


def settings_fingerprint(variables: Mapping[str, str]) -> str | None:
    """Leaves out secrets, so that a key can be rotated. A slow hash guards any that look plain."""
    plain = {name: without_secrets(name, value) for name, value in variables.items()}
    if settings := {name: value for name, value in plain.items() if value}:
        text = fingerprint(settings).encode()
        return hashlib.scrypt(text, salt=b"evalclimb", n=2**14, r=8, p=1, dklen=4).hex()
    return None
