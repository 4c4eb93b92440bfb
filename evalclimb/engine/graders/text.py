"""The graders that read an answer as text: `exact`, `contains`, `regex` and `word_f1`."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Hashable
from typing import TypeVar

import regex

from evalclimb.engine.graders.grader import GraderResult, UngradableError, accepted_answers
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.conversation import Output
from evalclimb.ground.base.thinking import without_reasoning
from evalclimb.ground.base.words import split_at_spaces
from evalclimb.ground.spec.graders import ContainsSpec, ExactSpec, RegexSpec, WordF1Spec

Item = TypeVar("Item", bound=Hashable)

# The marks of -5, 1.5, 3/4 and C# change the meaning, so they are not punctuation.
_PUNCTUATION = regex.compile(r"(?!(?<=\d)\p{P}\d|(?<!\w)[\p{Pd}.]\d|(?<=\p{L})#(?!\w))[\p{P}`]")
_WITHIN_WORDS = regex.compile(r"[-.\u2010\u2011/_&]")
_GROUPED = (
    r"(?<!\d[.,]?)(?:\d{1,3}(?:[,'\u2019\u00a0\u2009\u202f]\d{3})+|\d\d?(?:,\d\d)+,\d{3})(?!,?\d)"
)
_ARTICLES = regex.compile(r"\b(?:a|an|the)\s+(?=\S)", regex.IGNORECASE)
# Wide digits, dashes, thousands, a fraction of zero and lists of numbers, each written in one way.
_NUMBER_FORMS: list[tuple[regex.Pattern[str], Callable[[regex.Match[str]], str]]] = [
    (regex.compile(r"[\uff01-\uff5e]"), lambda it: unicodedata.normalize("NFKC", it[0])),
    (regex.compile(r"(?<=\d)\p{Pd}(?=\d)|(?<!\w)[\u2010-\u2013](?=\d)|\u2212"), lambda it: "-"),
    (regex.compile(_GROUPED), lambda it: regex.sub(r"\D", "", it[0])),
    (regex.compile(r"(?<=(?<![\w.])\d+)\.00?(?!\w|\.\d)"), lambda it: ""),
    (regex.compile(r"(?<!\d)\d++(?:,\d++){2,}"), lambda it: it[0].replace(",", " ")),
]


def normalise(
    text: str, case_sensitive: bool = False, ignore: Collection[str] = ("spacing",)
) -> str:
    """Returns the text in the form in which two texts are compared."""
    text = unicodedata.normalize("NFC", text if case_sensitive else text.casefold())
    if "articles" in ignore:
        text = _ARTICLES.sub("", text)
    if "punctuation" in ignore:
        text = _PUNCTUATION.sub("", text) or text
    return " ".join(text.split()) if ignore else text


def f1(given: Counter[Item], wanted: Counter[Item]) -> float:
    """Returns the harmonic mean of precision and recall. Two empty sets agree fully."""
    total = given.total() + wanted.total()
    return 2 * (given & wanted).total() / total if total else 1.0


def check_exact(spec: ExactSpec, case: Case, output: Output) -> tuple[bool, str]:
    accepted = spec.value or accepted_answers(case)
    answer = normalise(output.answer, spec.case_sensitive, spec.ignore)
    for value in accepted:
        if normalise(value, spec.case_sensitive, spec.ignore) == answer:
            return True, "the answer matches"
    return False, f"the answer is not {_either(accepted)}"


def check_contains(spec: ContainsSpec, case: Case, output: Output) -> tuple[bool, str]:
    values = spec.value or accepted_answers(case)
    said = output.answer if spec.value else without_reasoning(output.answer)
    answer = normalise(said, spec.case_sensitive)
    found = [value for value in values if _holds(answer, value, spec)]
    match = spec.match or ("all" if spec.value and not spec.negate else "any")
    if len(found) >= (len(values) if match == "all" else 1):
        return True, f"the answer holds {', '.join(map(repr, found))}"
    return False, f"the answer lacks {_either([v for v in values if v not in found])}"


def check_regex(spec: RegexSpec, case: Case, output: Output) -> tuple[bool, str]:
    flags = 0 if spec.case_sensitive else regex.IGNORECASE
    found = found_in(output.answer, spec.pattern, flags, spec.timeout_s)
    return found, f"{spec.pattern!r} {'matches' if found else 'does not match'}"


def found_in(text: str, pattern: str, flags: int = 0, timeout_s: float = 1) -> bool:
    try:
        return bool(regex.search(pattern, text, flags, timeout=timeout_s))
    except TimeoutError:
        raise UngradableError(
            f"{pattern!r} took over {timeout_s:g} s. Remove its nested repeats"
        ) from None


def score_words(spec: WordF1Spec, case: Case, output: Output) -> GraderResult:
    """Returns the F1 of the answer's words against those of the closest accepted answer.

    A hyphen or a full stop may join a word (e-mail) or part two (well-known), so both are tried.
    """
    answer, accepted = without_reasoning(output.answer), spec.value or accepted_answers(case)
    readings = [(_words(answer, it), _words(value, it)) for it in ("", " ") for value in accepted]
    given, wanted = max(readings, key=lambda words: f1(*words))
    differences = {"lacks": wanted - given, "adds": given - wanted}
    reason = "; ".join(
        f"the answer {verb} {' '.join(words)!r:.200}"
        for verb, words in differences.items()
        if words
    )
    return GraderResult(passed=given == wanted, score=f1(given, wanted), reason=reason)


def _words(text: str, joiner: str) -> Counter[str]:
    def replaced(mark: regex.Match[str]) -> str:
        return "" if mark[0] in "'\u2019" else joiner if _WITHIN_WORDS.match(mark[0]) else " "

    for pattern, rewrite in _NUMBER_FORMS:
        text = pattern.sub(rewrite, text)
    text = normalise(text, ignore=("articles",))
    return Counter(split_at_spaces(_PUNCTUATION.sub(replaced, text).strip() or text))


def _holds(answer: str, value: str, spec: ContainsSpec) -> bool:
    part = normalise(value, spec.case_sensitive) or value
    if not spec.whole_words:
        return bool(part) and part in answer
    # 5 is not a whole word of -5, 1.5 or 5/8.
    before = r"(?<!\w|\d[.,/]|(?<!\w)[\p{Pd}\u2212])" if part[:1].isdigit() else r"(?<!\w)"
    after = r"(?!\w|[.,/]\d)" if part[-1:].isdigit() else r"(?!\w)"
    return regex.search(before + regex.escape(part) + after, answer) is not None


def _either(values: Collection[str]) -> str:
    return " or ".join(f"{value!r:.200}" for value in values)
