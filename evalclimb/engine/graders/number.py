"""The `number` grader. What it cannot read whole, it does not read in part.

It first finds the whole expression that a text gives as its answer, and only then asks whether
that expression is one number.
"""

import unicodedata
from decimal import Decimal
from fractions import Fraction

import regex

from evalclimb.engine.graders.grader import UngradableError, accepted_answers
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.conversation import Output
from evalclimb.ground.base.thinking import without_reasoning
from evalclimb.ground.spec.graders import NumberSpec

_SCALES = {
    "dozen": 12, "hundred": 100, "thousand": 10**3, "lakh": 10**5, "million": 10**6,
    "crore": 10**7, "billion": 10**9, "trillion": 10**12, "万": 10**4, "億": 10**8, "亿": 10**8,
    "萬": 10**4, "만": 10**4, "억": 10**8,
}  # fmt: skip
_SCALE = "|".join(_SCALES)
_SWAP_MARKS = str.maketrans(",.", ".,")
_LONGEST_NUMBER = 100
_LONGEST_BOX = 500

# LaTeX, Markdown and Unicode, rewritten in this order as the plain text that means the same.
_REWRITES = [
    (regex.compile(pattern), plain)
    for pattern, plain in [
        (r"(?<![\d)] ?)\u2212 (?=\d)|[\p{Pd}\u2212]|[负負](?=\d)", "-"),
        (r"[\u2044\u2215]", "/"),
        (r"(?<=\d)(?:\*\*| \*\* )(?=\d)", "^"),
        (r"\\(?:[cdts]|nice)frac", r"\\frac"),
        (r"\\fbox", r"\\boxed"),
        (r"\\(?:text|math|mbox)\w*\{ ?([^{}]*)\}", r" \1"),
        (r"\\[!()\[\]]|\\(?:left|right)\b|\\?\p{Sc}|\\(?=%)|\*\*", ""),
        (r"\^(?:\\circ|\{\\circ\})", "\u00b0"),
        (r"\\[,;: ]|\\q?quad", " "),
        (r"\{([,.])\}", r"\1"),
        (r"\u066c", ","),
        (r"\u066b", "."),
        (r"\\(?:times|cdot)|[\u00d7\u00b7\u22c5]", "*"),
        (r"\\approx|\u2248", "="),
        (r"\\pm|\+/-", "\u00b1"),
        (r"\\div", "\u00f7"),
        (r"(?<=\d)(?=\\frac)", " "),
        (r"\\frac ?(?|\{ ?(-?[\d.,]+) ?\}|(\d)) ?(?|\{ ?([\d.,]+) ?\}|(\d))", r"\1/\2"),
        (r"\^\{([-+]?\d+)\}", r"^\1"),
        (r"(?i)(?<!\d )\b(?:negative|minus) (?=\d)", "-"),
        (r"[^\S\n]+", " "),
        (r"(?<=[={] ?)- (?=\d)", "-"),
        (r"(?<=\\boxed\{[^{}]{1,40})\} ?(?:,? ?(?:or|and)|,) ?\\boxed\{", " or "),
    ]
]
_SUPERSCRIPT = regex.compile(r"[\u207b\u2070\u00b9\u00b2\u00b3\u2074-\u2079]+")
_BEFORE_FRACTION = regex.compile(r"(?<=\d)(?=[\u00bc-\u00be\u2150-\u215e])")
_SUBSCRIPT = regex.compile(r"[\u2080-\u2089]+")

_MARKER = regex.compile(
    r"^#### +(?=-?\.?\d)(?!\d+[.):] +\w)|(?P<box>\\boxed ?(?=\{))"
    r"|\banswer(?: is\b|\**:)|答案[是为為:]|答え[は:]|정답[은:]",
    regex.IGNORECASE | regex.MULTILINE,
)
_LIST_NUMBER = regex.compile(r"^ ?\d{1,2}[.)] (?=\p{L})", regex.MULTILINE)
_CITATION = regex.compile(r"(?<=\S ?)\[\^?\d{1,3}\]")
_BRACES = regex.compile(r"\{(?:[^{}]++|(?R))*+\}")
_UNIT = regex.compile(r"(?:[ %\u00b0][^\d\\]*(?:\^\d)?)?\.?")

# An expression is matched generously, so that no part of one is ever taken for the whole.
_FUNCTION = r"""
    (?: \\(?!frac|[dt]?binom)[a-z]++ | [\u221a\u221b]
      | \b(?:sqrt|log|ln|sin|cos|(?:root|half)[ ]of) )
    (?:_\{?\d++\}?)? [ ]? [({\[]*+
"""
_SIGN = r"(?<![\p{Latin}\d)])-"  # the dash of 10-12 is no sign
_NUMERAL = r"""
    (?: \d++ | (?<![.\w])\.\d++ )
    (?: [.,_:'\u2019]\d++ | [ ]\d{3}(?![\d/]) | [ ]\d++(?=/\d) | [eE][-+]?\d++ )*+
"""
_SUFFIX = rf"""
      [ ]?(?i:{_SCALE})(?![a-z]) | [千百천백] | [kKMB]\b
    | [ ]?(?i:[mb]illion\w+|milliard\w*|millones|mil|[mb]n|mio|mrd|тыс\w*|млн|млрд|миллион\w*)\b
    | [ ]and[ ](?:a|one|two|three)[ -](?:half|third|quarter|fourth)
    | [ ](?:squared|cubed|factorial|thirds|(?:four|fif|six|eigh|ten|hundred|thousand)ths)\b
    | [abinxyz]\b | [xbo][\da-fA-F]++\b | [\^/][nxy]\b
    | \.?\\(?:overline|bar|dot)\{{\d++\}} | \.\(\d++\)
"""
_SYMBOL = r"""
      \\(?:frac|[dt]?binom) (?: \{ (?:[^{}]++|\{[^{}]*+\})*+ \} ){2}
    | [(\[] -?[\d.]++ (?:,[ ]-?[\d.]++)++ [)\]]
    | \\pi\b | \u03c0 | (?<=\d[ ]?)pi\b
"""
_OPERAND = rf"(?:{_FUNCTION})? (?:{_SIGN})? (?: {_NUMERAL} (?:{_SUFFIX})*+ | {_SYMBOL} )"
_QUALIFIER = r"""
      (?: (?<=[ ])[<>]=? | [\u2264\u2265\u2260\u00b1] | \b(?:less|more|greater)[ ]than )[ ]?
    | (?: \bnot | \bisn['\u2019]t | (?<=\bis[ ])- ) [ ]
    | (?<!\d[ ]?) \b[b-z][ ]?[-+*/^][ ]?
"""
_JOINER = r"""
      [)}%]*+ [ ]? (?: [-+*/^\u00f7\u00b1~] | x(?=[ ]?\d) ) [ ]? [({]*+
    | %?,?[ ] (?: \(?or (?:[ ](?:maybe|perhaps|possibly))? | and | (?<!from[ ]\S+[ ])to ) [ ]
    | [ ](?P<unit>\p{L}++),?[ ]or[ ] (?=[\d.,]++[ ](?P=unit))
    | [ ] (?: plus | minus | times | mod | : | (?:divided|multiplied)[ ]by ) [ ]
    | [ ]to[ ]the[ ]power[ ]of[ ]
    | (?: , | [ ]over | [ ]out[ ]of )? [ ] (?=\d[\d.,]*+(?![ ](?!and\b|or\b)\w))
    | [ ]? (?: hours? | h | minutes? | feet | ft ) [ ] (?:and[ ])?
    | [ ]? \p{L}++,?[ ](?:and[ ])? (?=\d++[ ]?(?:cents?|pence|oz|ounces?)\b)
    | \( | \u00b0(?=\d) | [ ]?(?=[\\\u221a\u03c0]|pi\b) | (?<=[万萬億亿千百만억천백])
"""
_EXPRESSION = regex.compile(
    rf"(?<![\p{{Latin}}\d^_]|\^-) (?:{_QUALIFIER})? {_OPERAND} (?: (?:{_JOINER}) {_OPERAND} )*+",
    regex.VERBOSE,
)

# This is all that counts as one number.
_DIGITS = r"""
    (?: \d{1,3}(?:[,_ '\u2019]\d{3})+ | \d{1,2}(?:,\d\d)+,\d{3} | \d+ ) (?:\.\d+)? | \.\d+
"""
_NUMBER = regex.compile(
    rf"""
    (?P<minus>-)?
    (?: (?P<whole>\d+)[ ](?:and[ ])?(?=\d+/) )?
    (?P<digits>{_DIGITS})
    (?: [ ]?/[ ]? (?P<divisor>(?=[0.,]*[1-9])(?:{_DIGITS}))
      | (?:[eE]|[ ]?[*x][ ]?10\^) (?P<exponent>[-+]?\d{{1,3}}) )?
    (?: [ ]?(?P<scale>{_SCALE}) )?
    """,
    regex.VERBOSE | regex.IGNORECASE,
)


def check_number(spec: NumberSpec, case: Case, output: Output) -> tuple[bool, str]:
    accepted = _accepted_numbers(spec, case)
    expression = _answer_in(output.answer, spec)
    if not expression:
        return False, "the answer holds no number"
    given = _value(expression)
    if given is None:
        return False, f"the answer is {expression!r:.80}, which is not one number"
    absolute, relative = Fraction(spec.tolerance), Fraction(spec.relative_tolerance)
    passed = any(abs(given - right) <= max(absolute, relative * abs(right)) for right in accepted)
    return passed, f"read {_show(given)}, expected {' or '.join(map(_show, accepted))}"


def read_number(text: str, spec: NumberSpec) -> Fraction | None:
    """Returns the number that a text gives as its answer, if it gives exactly one."""
    return _value(_answer_in(text, spec))


def _accepted_numbers(spec: NumberSpec, case: Case) -> list[Fraction]:
    if spec.value is not None:
        return [Fraction(spec.value)]
    numbers = [read_number(answer, spec) for answer in accepted_answers(case)]
    if accepted := [number for number in numbers if number is not None]:
        return accepted
    raise UngradableError("the expected answer holds no number that can be read whole")


def _answer_in(text: str, spec: NumberSpec) -> str:
    """Returns the expression at the last marker that has one, or else the one that `pick` names."""
    text = _plain(without_reasoning(text))
    if spec.decimal_mark == ",":
        text = text.translate(_SWAP_MARKS)
    if len(_LIST_NUMBER.findall(text)) > 1:
        text = _LIST_NUMBER.sub("", text)
    uncited = _CITATION.sub("", text)
    text = uncited if _EXPRESSION.search(uncited) else text
    end = len(text)
    for marker in reversed(list(_MARKER.finditer(text))):
        if marker["box"]:
            return _boxed(text[marker.end() :])
        if found := _EXPRESSION.search(text, marker.end(), end):
            return _result_of(found)
        end = marker.start()
    expressions = list(_EXPRESSION.finditer(text))
    return _result_of(expressions[-1 if spec.pick == "last" else 0]) if expressions else ""


def _boxed(text: str) -> str:
    """Returns all that the opening braces hold, less a leading `x =` and a trailing unit."""
    box = _BRACES.match(text[:_LONGEST_BOX])
    content = box[0][1:-1].rpartition("=")[2].strip() if box else text
    found = _EXPRESSION.match(content)
    return str(found[0]) if found and _UNIT.fullmatch(content, found.end()) else content


def _result_of(found: regex.Match[str]) -> str:
    """Returns the expression, or what it is said to equal if it is a sum such as `3 + 4 = 7`."""
    while _value(found[0]) is None and (following := _EXPRESSION.search(found.string, found.end())):
        if found.string[found.end() : following.start()].strip(" )") != "=":
            break
        found = following
    return str(found[0])


def _plain(text: str) -> str:
    # NFKC alone would make 2² into 22, and 2½ into 21/2.
    text = _SUPERSCRIPT.sub(r"^\g<0>", _SUBSCRIPT.sub(r"_\g<0>", text))
    text = unicodedata.normalize("NFKC", _BEFORE_FRACTION.sub(" ", text))
    for pattern, plain in _REWRITES:
        text = pattern.sub(plain, text)
    return text


def _value(expression: str) -> Fraction | None:
    found = _NUMBER.fullmatch(expression) if len(expression) <= _LONGEST_NUMBER else None
    if found is None:
        return None
    digits, divisor = (
        Fraction(regex.sub(r"[^\d.]", "", found[part] or "1")) for part in ("digits", "divisor")
    )
    number = int(found["whole"] or 0) + digits / divisor
    number *= Fraction(10) ** int(found["exponent"] or 0)
    return number * _SCALES.get((found["scale"] or "").lower(), 1) * (-1 if found["minus"] else 1)


def _show(number: Fraction) -> str:
    return f"{Decimal(number.numerator) / number.denominator:.15g}"
