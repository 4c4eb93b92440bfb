"""The options of a multiple-choice question, which the app gets as a lettered list."""

import re
from collections.abc import Iterable, Sequence
from string import ascii_lowercase, ascii_uppercase, digits
from typing import Any

from evalclimb.ground.formats.fields import as_text, cell, decoded, first, fold, is_empty
from evalclimb.ground.formats.record import BadRecordError

_IN_A_SERIES = re.compile(
    r"(|op|opt|option|choice|ending)([a-z])|(ans|opt|option|choice|ending)(\d)"
)
_LETTERED = re.compile(r"\s*\(?([A-Za-z])\s*[).:]\s*")
_BEFORE_A_LETTER = r"[\s,;|]+(?=\(?[B-Jb-j] ?[).:]\s)"


def option_columns(names: Iterable[str]) -> list[str]:
    """Returns the columns that form a series, such as A to D or `option_1` to `option_4`."""
    series: dict[str, dict[str, str]] = {}
    for name in names:
        if match := _IN_A_SERIES.fullmatch(fold(name)):
            stem, mark = (match[1], match[2]) if match[2] else (match[3], match[4])
            series.setdefault(stem, {})[mark] = name
    for members in series.values():
        marks = "".join(sorted(members))
        if marks[1:] and any(it.startswith(marks) for it in (ascii_lowercase, digits, digits[1:])):
            return [members[mark] for mark in marks]
    return []


def read_options(data: Any, names: Sequence[str]) -> dict[str, str]:
    """Returns each option's text by its letter. One column holds all, or each holds its own."""
    value = [cell(data, name) for name in names] if names[1:] else decoded(cell(data, names[0]))
    if is_empty(value):
        return {}
    if isinstance(value, str):
        value = re.split(_BEFORE_A_LETTER if _LETTERED.match(value) else _separator(value), value)
    if isinstance(value, dict) and isinstance(value.get("text"), list):
        value = dict(zip(value.get("label") or ascii_uppercase, value["text"], strict=False))
    if isinstance(value, list) and len(value) <= len(ascii_uppercase):
        value = _by_letter(value)
    if not isinstance(value, dict) or any(isinstance(it, dict | list) for it in value.values()):
        raise BadRecordError(f"its options ({names[0]}) are not a list of up to 26 texts")
    return {str(key): text for key, it in value.items() if (text := as_text(it).strip())}


def as_letter(answer: str, options: dict[str, str], first_number: int | None) -> str:
    """Returns the letter of an answer that gives its option's position, and any other as it is."""
    if first_number is None or not answer.isdecimal() or answer in options:
        return answer
    if not 0 <= int(answer) - first_number < len(options):
        raise BadRecordError(f"it has no option {answer:.9}, counting from {first_number}")
    return list(options)[int(answer) - first_number]


def as_one_answer(answers: Sequence[str], options: dict[str, str]) -> Sequence[str]:
    """Several options are one answer, as in "select all that apply", and not alternatives."""
    for names in (options.keys(), options.values()):
        picked = [letter for letter, name in zip(options, names, strict=True) if name in answers]
        if 1 < len(set(answers)) == len(picked):
            return [", ".join(picked)]
    return answers


def first_numbers(questions: Iterable[tuple[dict[str, str], str]]) -> list[int]:
    """Returns the numbers from which these answers may count their options: 0, 1, both or none."""
    asked = [(options, answer) for options, answer in questions if options and answer]
    if all(answer in (*options, *options.values()) for options, answer in asked):
        return []
    return [
        start
        for start in (0, 1)
        if all(it.isdecimal() and 0 <= int(it) - start < len(options) for options, it in asked)
    ]


def _separator(text: str) -> str:
    return next((mark for mark in ("\n", r"\|", ";") if re.search(mark, text)), ",")


def _by_letter(items: list[Any]) -> dict[str, Any]:
    """Options keep any letters that they have."""
    if all(isinstance(it, dict) and "text" in it for it in items):
        letters = [first(it, "label", "key") for it in items]
        texts = [it["text"] for it in items]
        return dict(zip(letters if all(letters) else ascii_uppercase, texts, strict=False))
    marks = [isinstance(it, str) and _LETTERED.match(it) for it in items]
    if ascii_uppercase[: len(items)] == "".join(mark[1].upper() for mark in marks if mark):
        return {mark[1]: mark.string[mark.end() :] for mark in marks if mark}
    return dict(zip(ascii_uppercase, items, strict=False))
