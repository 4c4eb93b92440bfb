"""Finds the name, birth date and address that a record gives for its customer, in any format."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal

from evalclimb.ground.formats.fields import CUSTOMERS, fold, unpacked
from evalclimb.ground.formats.record import BadRecordError

PersonalKind = Literal["name", "possible name", "birth_date", "address"]
"""A possible name is under a key such as `name` or `author`, which may also hold a title."""

_CUSTOMER = "|".join([*CUSTOMERS.split(), "sender", "recipient"])
_KEYS: dict[str, re.Pattern[str]] = {
    "name": re.compile(rf".*(?:{_CUSTOMER}|from|first|middle|last|given|family|sur|full)\.?name"),
    "birth_date": re.compile(r".*(?:dob|dateofbirth|birthdate|birthday)"),
    "address": re.compile(r".*(?:street|streetaddress|address(?:line)?1)"),
    "customer": re.compile(rf".*(?:{_CUSTOMER})s?(?:info|details|profile|data)?|personal|from"),
    "bare name": re.compile(r"(?:display|real)?name|author(?:name)?|creator"),
    "other name": re.compile(r".+name"),
    "contact": re.compile(r"e?mail(?:address)?|phone(?:number)?|mobile"),
    "role": re.compile(r"role|type"),
}
_NAME = re.compile(r"[^\W\d_]+(?:[ .,'\u2019-]{1,2}[^\W\d_]+){0,5}\.?")
_MOST_LEVELS = 5
_MOST_CHARS = 80


def personal_values(record: Any) -> dict[str, PersonalKind]:
    """Returns the kind of each value. A name is certain if any key makes it so."""
    found = sorted(_walk(record, is_customer=False, level=0), key=lambda it: it[1] == "name")
    return dict(found)


def _walk(data: Any, is_customer: bool, level: int) -> Iterator[tuple[str, PersonalKind]]:
    if isinstance(data, list):
        for item in data:
            if isinstance(item, dict):
                yield from _walk(item, is_customer, level + 1)
    if not isinstance(data, dict) or level > _MOST_LEVELS:
        return
    meanings = _meanings(tuple(data))
    is_customer = is_customer or any(
        meaning == "contact" or (meaning == "role" and data[key] in ("user", "customer", "lead"))
        for key, meaning in meanings.items()
    )
    for key, value in data.items():
        meaning = meanings.get(key)
        if isinstance(value, str) and (meaning == "customer" or key == "metadata"):
            with suppress(BadRecordError):
                value = unpacked(value)
        if isinstance(value, dict | list):
            yield from _walk(value, meaning == "customer", level + 1)
        elif meaning and isinstance(value, str) and 1 < len(value) <= _MOST_CHARS:
            text = value.partition("<")[0].strip(' "')  # as in a mail header
            if kind := _kind(meaning, text, is_customer):
                yield text, kind


def _kind(meaning: str, text: str, is_customer: bool) -> PersonalKind | None:
    if meaning == "birth_date":
        return "birth_date" if re.search(r"\d{4}|\d\d\D\d\d\D\d\d", text) else None
    if meaning == "address":
        return "address" if " " in text else None
    if meaning in ("contact", "role") or not _NAME.fullmatch(text):
        return None
    words = text.split()
    is_full = 1 < len(words) < 5 and words[0][0].isupper() and words[-1][0].isupper()
    if meaning == "other name":  # it may be a product's
        return "possible name" if is_full else None
    if meaning == "customer":  # it may hold a plan's name, or the whole message
        return "name" if is_full else "possible name"
    return "name" if meaning == "name" or is_customer else "possible name"


@lru_cache(maxsize=1024)
def _meanings(keys: tuple[Any, ...]) -> dict[Any, str]:
    found = (
        (key, next((name for name, words in _KEYS.items() if words.fullmatch(fold(key))), ""))
        for key in keys
    )
    return {key: meaning for key, meaning in found if meaning}
