"""Finds the number that a text gives as its answer, and compares it."""

import re
from decimal import Decimal
from fractions import Fraction

from evalclimb.cases.case import Case
from evalclimb.conversation import Output
from evalclimb.graders.grader import UngradableError, accepted_answers
from evalclimb.spec.graders import NumberSpec

_MARKER = re.compile(r"^#### |\\boxed\{|\banswer(?: is\b|\**:)", re.IGNORECASE | re.MULTILINE)
_NUMBER = re.compile(
    r"""
    (?:(?<![\w)])(?P<minus>[-\u2212])[$€£¥]?)?   # the dash of 10-12 is no sign
    (?<![\dA-Za-z])
    (?P<digits>
        (?:\d{1,3}(?:,\d{3}){1,20}(?!\d) | \d{1,60}(?!\d)) (?:\.\d{1,60})?
      | (?<!\.)\.\d{1,60}
    )
    (?:(?P<exponent>[eE][-+]?\d{1,3})\b | /(?P<divisor>[1-9]\d{0,20})\b)?
    """,
    re.VERBOSE,
)
_SWAP_MARKS = str.maketrans(",.", ".,")
_OTHER_THOUSANDS = re.compile(r"(?<=\d)(?:[\u00a0\u202f\u2009']|\{,\})(?=\d{3})")


def read_number(text: str, spec: NumberSpec) -> Fraction | None:
    """The first number after the last `####`, `\\boxed{` or "answer is"; else by `pick`."""
    if spec.decimal_mark == ",":
        text = text.translate(_SWAP_MARKS)
    text = _OTHER_THOUSANDS.sub(",", text)
    markers = list(_MARKER.finditer(text))
    found = _NUMBER.search(text, markers[-1].end()) if markers else None
    if found is None:
        numbers = list(_NUMBER.finditer(text))
        if not numbers:
            return None
        found = numbers[-1 if spec.pick == "last" else 0]
    number = Fraction(found["digits"].replace(",", "") + (found["exponent"] or ""))
    return (-number if found["minus"] else number) / int(found["divisor"] or 1)


def check_number(spec: NumberSpec, case: Case, output: Output) -> tuple[bool, str]:
    accepted = _accepted_numbers(spec, case)
    given = read_number(output.answer, spec)
    if given is None:
        return False, "the answer holds no number"
    absolute, relative = Fraction(spec.tolerance), Fraction(spec.relative_tolerance)
    passed = any(abs(given - right) <= max(absolute, relative * abs(right)) for right in accepted)
    return passed, f"read {_show(given)}, expected {' or '.join(map(_show, accepted))}"


def _accepted_numbers(spec: NumberSpec, case: Case) -> list[Fraction]:
    if spec.value is not None:
        return [Fraction(spec.value)]
    numbers = [read_number(answer, spec) for answer in accepted_answers(case)]
    if accepted := [number for number in numbers if number is not None]:
        return accepted
    raise UngradableError("the expected answer holds no number")


def _show(number: Fraction) -> str:
    return f"{Decimal(number.numerator) / number.denominator:.15g}"
