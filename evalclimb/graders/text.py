"""Checks of an answer's text. Each gives whether it passed, and what it found."""

import unicodedata
from collections.abc import Collection

import regex

from evalclimb.cases.case import Case
from evalclimb.conversation import Output
from evalclimb.graders.grader import UngradableError, accepted_answers
from evalclimb.spec.graders import ContainsSpec, ExactSpec, RegexSpec

# The marks of -5, 1.5 and 3/4 change the number, so they are not punctuation.
_PUNCTUATION = regex.compile(r"(?!(?<=\d)\p{P}\d|(?<!\w)[-.]\d)[\p{P}`]")
_ARTICLES = regex.compile(r"\b(?:a|an|the)\s+(?=\S)", regex.IGNORECASE)


def normalise(
    text: str, case_sensitive: bool = False, ignore: Collection[str] = ("spacing",)
) -> str:
    text = unicodedata.normalize("NFC", text if case_sensitive else text.casefold())
    if "articles" in ignore:
        text = _ARTICLES.sub("", text)
    if "punctuation" in ignore:
        text = _PUNCTUATION.sub("", text) or text
    return " ".join(text.split()) if ignore else text


def check_exact(spec: ExactSpec, case: Case, output: Output) -> tuple[bool, str]:
    accepted = spec.value or accepted_answers(case)
    answer = normalise(output.answer, spec.case_sensitive, spec.ignore)
    for value in accepted:
        if normalise(value, spec.case_sensitive, spec.ignore) == answer:
            return True, "the answer matches"
    return False, f"the answer is not {_either(accepted)}"


def check_contains(spec: ContainsSpec, case: Case, output: Output) -> tuple[bool, str]:
    values = spec.value or accepted_answers(case)
    answer = normalise(output.answer, spec.case_sensitive)
    found = [value for value in values if _holds(answer, value, spec)]
    match = spec.match or ("all" if spec.value and not spec.negate else "any")
    if len(found) >= (len(values) if match == "all" else 1):
        return True, f"the answer holds {', '.join(map(repr, found))}"
    return False, f"the answer lacks {_either([v for v in values if v not in found])}"


def check_regex(spec: RegexSpec, case: Case, output: Output) -> tuple[bool, str]:
    flags = 0 if spec.case_sensitive else regex.IGNORECASE
    try:
        found = regex.search(spec.pattern, output.answer, flags, timeout=spec.timeout_s)
    except TimeoutError:
        raise UngradableError(
            f"{spec.pattern!r} took over {spec.timeout_s:g} s. Remove its nested repeats"
        ) from None
    return bool(found), f"{spec.pattern!r} {'matches' if found else 'does not match'}"


def _holds(answer: str, value: str, spec: ContainsSpec) -> bool:
    part = normalise(value, spec.case_sensitive) or value
    if not spec.whole_words:
        return bool(part) and part in answer
    return regex.search(rf"(?<!\w){regex.escape(part)}(?!\w)", answer) is not None


def _either(values: Collection[str]) -> str:
    return " or ".join(f"{value!r:.200}" for value in values)
