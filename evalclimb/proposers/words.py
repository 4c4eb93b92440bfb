"""Text reduced to what stays the same when it is pasted with other case, spacing or accents."""

import re
import unicodedata
from collections.abc import Iterator

import regex

# Scripts written without spaces count two characters as a word.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
_WORD = regex.compile(rf"[{_UNSPACED}]{{1,2}}|[[\p{{L}}\p{{N}}]--[{_UNSPACED}]]+", regex.V1)
_UNSEEN = regex.compile(r"[\p{M}\p{Cf}'\u2019]")
_CODE = re.compile(r"[a-z0-9]+(?:[-_./@+][a-z0-9]+)*")
_EVERYDAY_NUMBER = re.compile(r"(?:19|20)\d\d|\d+00")


def folded(text: str) -> str:
    return str(_UNSEEN.sub("", unicodedata.normalize("NFKD", text))).casefold()


def words(text: str) -> list[str]:
    return list(_WORD.findall(folded(text)))


def squashed(text: str) -> str:
    return "".join(words(text))


def runs(sequence: list[str], length: int) -> Iterator[str]:
    """Every run of that many words, squashed."""
    return ("".join(sequence[i : i + length]) for i in range(len(sequence) - length + 1))


def identifiers(text: str) -> set[str]:
    """E-mail addresses, codes and long numbers, squashed. `2FA`, `2024` and `19.99` are none."""
    found = set()
    for token in _CODE.findall(folded(text)):
        groups = re.findall(r"\d+", token)
        plain = re.sub(r"[^a-z0-9]", "", token)
        digits = sum(map(len, groups))
        if plain.isdigit():
            is_code = digits >= 7 and len(groups) > 1
        else:
            is_code = len(plain) >= 5 and (digits >= 3 or len(groups) >= 2)
        if is_code or "@" in token:
            found.add(plain)
        found.update(g for g in groups if len(g) >= 4 and not _EVERYDAY_NUMBER.fullmatch(g))
    return found


def holds(text: str, piece: str) -> bool:
    """Whether folded text has the squashed piece as whole words, however it is spaced."""
    # "1,234" is one number, and "1, 2, 3, 4" is not.
    gap = r"(?:[,._]|[^\w,.]*+)" if piece.isdigit() else r"[\W_]*+"
    spaced = gap.join(map(re.escape, piece))
    start, end = (r"\d" if char.isdigit() else "[a-z]" for char in (piece[0], piece[-1]))
    return re.search(rf"(?<!{start}){spaced}(?!{end})", text) is not None
