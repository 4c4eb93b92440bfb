"""Splits text into words. A script that puts no spaces between them is split into characters."""

import re
import unicodedata
from collections.abc import Iterator

import regex

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]"
_TOKEN = regex.compile(rf"{_LETTER}+|\S", regex.V1)
_WORD = regex.compile(rf"{_LETTER}+|[{_UNSPACED}]", regex.V1)
_WORD_OR_PAIR = regex.compile(rf"{_LETTER}+|[{_UNSPACED}]{{1,2}}", regex.V1)
_INVISIBLE = regex.compile(r"[\p{M}\p{Cf}'\u2019]")
_BETWEEN_SPACES = regex.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
_CJK = "\u3040-\u30ff\u3400-\u9fff"
_STORED = re.compile(rf"[{_CJK}]|\d+(?:[.,:]\d+)+|[^\W{_CJK}]+|[^\w\s.,!?;:\"“”…。、¿¡]")


def find_words(text: str) -> list[regex.Match[str]]:
    """Returns each word with its place in the text."""
    return list(_WORD.finditer(text))


def tokens(text: str) -> Iterator[regex.Match[str]]:
    """Yields each word, and each other character but a space, with its place in the text."""
    yield from _TOKEN.finditer(text)


def as_whole_tokens(pattern: str) -> regex.Pattern[str]:
    """Compiles a pattern so that it ignores case, and matches no part of a longer word."""
    return regex.compile(rf"(?<!{_LETTER})(?:{pattern})(?!{_LETTER})", regex.V1 | regex.IGNORECASE)


def folded(text: str) -> str:
    """Returns the text without case, accents, apostrophes or invisible characters."""
    return str(_INVISIBLE.sub("", unicodedata.normalize("NFKD", text))).casefold()


def folded_words(text: str) -> list[str]:
    """Returns the words of the folded text. Two characters of an unspaced script count as one."""
    return list(_WORD_OR_PAIR.findall(folded(text)))


def split_at_spaces(text: str) -> list[str]:
    """Splits as word F1 is usually defined, so that `1.5` and `$5` each stay one word."""
    return list(_BETWEEN_SPACES.findall(text))


def stored_words(text: str) -> list[str]:
    """Returns the words by which a store knows a case's wording. Changing them needs a migration.

    Numbers keep their marks, and symbols are words: 2+2 is not 2-2, nor C++ C#.
    """
    plain = unicodedata.normalize("NFKC", text).casefold()
    return _STORED.findall(plain.replace("'", "").replace("\u2019", ""))
