"""The `choice` grader, which reads the option that a multiple-choice answer picks."""

import unicodedata

import regex

from evalclimb.engine.graders.grader import UngradableError, accepted_answers
from evalclimb.engine.graders.text import without_reasoning
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.conversation import Output
from evalclimb.ground.spec.graders import ChoiceSpec

_MARKUP = regex.compile(r"""\\(?:text|math)\w*|\\[()\[\]]|[*_`$"\u201c\u201d]""")
# "A", "I" and small letters are also words, so they count only where no sentence runs on.
# In Chinese, Japanese or Korean, no space sets a letter apart.
_OPTION = r"""
    (?i:(?:option|choice|letter)\s+)?
    (?: [(\[{']{1,3} (?P<letter>[A-Za-z]) [)\]}']
      | (?<![\p{Latin}\d'-]) (?P<letter>[A-Z]) (?=\p{Lo}|。)
      | (?<![\p{Latin}\d'-]) (?P<letter>[B-HJ-Z]) (?![\w'\u2019]|[.-]\w\w)
      | (?<![\p{Latin}\d'.-]) (?P<letter>[A-Za-z])
        (?= \)? [ ]* (?:$|[,:;/&!?<()\u2013\u2014]|[.-](?!\w))
          | [ ](?:or|and|because|since|as|is)\b )
    )
"""
_FLAGS = regex.VERBOSE | regex.MULTILINE
_STATED = regex.compile(
    rf"""
    (?i: \b(?:answer|option|choice) (?:[ ](?:is|would[ ]be|must[ ]be):?|[ ]?[:=]|[ ]-)
       | \bI(?:'d|[ ]would|[ ]will)?[ ](?:choose|pick|select|go[ ]with|say)
       | (?:答案|答え|정답)(?:[是为為は은]:?|:) | \\boxed | <answer> )
    \s* (?:either[ ])? {_OPTION}
    | {_OPTION} [ ]is[ ](?:the[ ])?(?:correct|right|best|answer)\b
    """,
    _FLAGS,
)
_OPENS_LINE = regex.compile(
    rf"^[ ]* (?i:(?:I[ ]think[ ])?(?:it(?:'s|[ ]is)[ ])?(?:probably[ ])?) {_OPTION}"
    r"(?<=[)\]}']|\w(?=[ ]*(?:$|[^\w ]|because|or[ ])))",
    _FLAGS,
)
_ALTERNATIVE = regex.compile(
    rf"""
    (?i: \b(?:or|maybe|possibly|perhaps|alternatively|(?:could|might|may)(?:[ ]also)?[ ]be),?[ ]
       | (?:[/、和]|或者?|または) [ ]? ) {_OPTION}
    | \G[-+](?P<letter>[A-Z])\b
    | (?:[,;&]|\band)[ ]? {_OPTION} (?![ ](?:is|are)[ ](?:not|wrong|incorrect|false))
      (?=[ ]*(?:$|[^\w ]|are\b|or\b|and\b))
    | {_OPTION} [ ]
      (?:is[ ](?:also|possible)|(?:could|might|may)[ ](?:also|be[ ](?:right|correct)))\b
    """,
    _FLAGS,
)
_JOINED_TO_NEXT = regex.compile(rf"(?r) {_OPTION} [ ]?(?:or|and|/)[ ]? \Z", _FLAGS)


def read_choices(text: str) -> set[str]:
    """Returns the capital letters that a text picks. More than one is a hedge.

    The last statement such as "the answer is B" counts; without one, letters that open a line do.
    """
    text = _MARKUP.sub("", unicodedata.normalize("NFKC", without_reasoning(text))).strip()
    picks = list(_STATED.finditer(text))[-1:] or list(_OPENS_LINE.finditer(text))
    if not picks:
        return set()
    picks += _ALTERNATIVE.finditer(text, picks[0].end("letter"))
    picks += _JOINED_TO_NEXT.finditer(text[: picks[0].start()][-20:])
    return {pick["letter"].upper() for pick in picks}


def check_choice(spec: ChoiceSpec, case: Case, output: Output) -> tuple[bool, str]:
    expected = map(read_choices, [spec.value] if spec.value else accepted_answers(case))
    accepted = sorted(letter for letters in expected if len(letters) == 1 for letter in letters)
    if not accepted:
        raise UngradableError("the expected answer is not one option's letter, such as B")
    given = sorted(read_choices(output.answer))
    if len(given) > 1:
        return False, f"the answer hedges between {' and '.join(given)}"
    if not given:
        return False, "the answer picks no option"
    return given[0] in accepted, f"read {given[0]}, expected {' or '.join(accepted)}"
