"""The `choice` grader, which reads the option that a multiple-choice answer picks."""

import unicodedata
from enum import Enum, auto

import regex

from evalclimb.engine.graders.grader import UngradableError, accepted_answers
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.conversation import Output
from evalclimb.ground.base.thinking import without_reasoning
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
_ANSWER = """answer|antwort|lösung|réponse|respuesta|resposta|risposta|antwoord|svaret|odpowiedź
    |ответ|jawaban(?:nya)?|cevap|đáp[ ]án"""
_IS = "is|would[ ]be|must[ ]be|should[ ]be|ist|lautet|est|es|é|è|är|er|to|adalah|là"
_STATEMENT = regex.compile(
    rf"""
    (?: (?i: \b(?:{_ANSWER}) (?: (?:[ ][\w']+){{0,4}}?[ ](?:{_IS}):?
                               | (?:[ ]\w+)?[ ]?[:=] | [ ]\p{{Pd}} )
           | \b(?:option|choice) (?:[ ](?:{_IS}):? | [ ]?[:=] | [ ]-)
           | \bI(?:'d|[ ]would|[ ]will|'ll)?[ ](?:choose|pick|select|go[ ]with|say)
           | (?:答案|答え|正解|정답)(?:[是为為は은]:?|:) | \\boxed | <answer> )
        \s* (?:(?:either|probably|clearly|definitely|therefore|actually|la|die)[ ])? {_OPTION}
      | (?P<indirect> (?i:\bit(?:'s|[ ]is)[ ](?:probably[ ]|actually[ ])?) {_OPTION} (?![ ]is\b)
        | {_OPTION} [ ](?:is|ist)[ ](?:the[ ])?(?:correct|right|best|answer|richtig)\b
          (?:[ ](?:answer|option|choice|one)\b)? ) )
    (?! \)?[ ]?\? | \)?[ ]is[ ](?:not|wrong|incorrect|false) )
    """,
    _FLAGS,
)
_OPENS_LINE = regex.compile(
    rf"^[ ]* (?i:(?:I[ ]think[ ])?(?:probably[ ])?) {_OPTION}"
    r"(?<=[)\]}']|\w(?=[ ]*(?:$|[^\w ]|because|or[ ])))",
    _FLAGS,
)
_THE_OTHERS = regex.compile(r"\n.*\b(?:why not|others?|wrong|incorrect)\b.*:\n", regex.IGNORECASE)
_OR = "(?:or|oder|ou|o|или)"
# A second letter hedges if it is joined to the pick, or is offered in words. "D or E" is neither.
_ALTERNATIVE = regex.compile(
    rf"""
      \G [)\]}}']* (?: [-+](?P<letter>[A-Z])\b
                     | [ ]?(?i:(?P<either>,?[ ]?\(?{_OR}[ ]|and/or|或者?|または)|[/、和])[ ]?
                       {_OPTION}
                     | [ ]?(?:[,;&]|,?[ ]?(?:and|und|et|y)\b)[ ]? {_OPTION}
                       (?![ ](?:is|are)[ ](?:not|wrong|incorrect|false))
                       (?=[ ]*(?:$|[^\w ]|are\b|or\b|and\b)) )
    | (?P<offered>
          (?<!\b[A-Z]\)?,?[ ]) \b(?i:or),?[ ] {_OPTION}
        | (?i:\b(?:maybe|possibly|perhaps|alternatively|(?:could|might|may)(?:[ ]also)?[ ]be),?[ ])
          {_OPTION}
        | {_OPTION} [ ]
          (?: is[ ](?:also[ ](?:correct|right|true|valid)|(?:also[ ])?(?:possible|acceptable))
            | (?:could|might|may)[ ](?:also|be[ ](?:right|correct)) )\b )
    """,
    _FLAGS,
)
_JOINED_TO_NEXT = regex.compile(rf"(?r) {_OPTION} [ ]?(?:(?P<either>or)|and|/)[ ]? \Z", _FLAGS)
_SEVERAL_LETTERS = regex.compile(r"[A-Z](?:, ?[A-Z])+")

_LONGEST_SENTENCE = 300
_SENTENCE_END = regex.compile(r"[.!?;。]\s|\n")
_CLAUSE_END = regex.compile(
    r"[,:(\u2013\u2014](?![^,]*,[ ]that\b|[ ](?:that|dass)\b)"
    r"|\b(?:but|so|thus|therefore|hence|and|because|then)\b",
    regex.IGNORECASE,
)
# These words make a clause a denial, a doubt, or someone else's view.
_DISOWNS = regex.compile(
    r"""
      n['\u2019]t\b | 不 | \b(?: not | cannot | never | neither | nor | no(?![ ](?:doubt|question))
    | (?<!(?:no|without|a)[ ])doubt\w* | unlikely | unsure | whether | wrong\w* | incorrect\w*
    | false | mistake\w* | misconception | tempt\w+ | nicht | falsche? | pas | não | non | niet | не
    | (?<!\b(?:I|we|my)\b.*|\bto[ ]) (?:thinks?|believes?|say|claims?|assumes?|argues?|guess) )\b
    """,
    regex.VERBOSE | regex.IGNORECASE,
)
_PLAIN_START = regex.compile(
    r"(?:\W|\b(?:the|my|our|final|correct|right|best|actually|wait|now|I|think|believe)\b)*+",
    regex.IGNORECASE,
)
_CONDITION = regex.compile(r"\b(?:if|unless|without|otherwise|were|had)\b", regex.IGNORECASE)
_ENDS_THERE = regex.compile(
    r"\)?[ ]*(?:$|[.!:;]|(?:,|because|since|as)(?![ ](?:but|only|if)))", _FLAGS
)


class _Strength(Enum):
    FIRM = auto()
    """It replaces whatever came before it."""
    LOOSE = auto()
    """It is part of a longer thought, so it is a hedge if it differs from a firm one."""
    ASIDE = auto()
    """It has a condition, so it counts only where there is nothing else."""


def read_choices(text: str) -> set[str]:
    """Returns the capital letters that a text picks."""
    return {pick["letter"].upper() for pick in _picks(text)}


def _picks(text: str) -> list[regex.Match[str]]:
    """Finds where a text picks an option.

    The last firm statement, such as "the answer is B", counts. One that is denied or put down to
    others never does. Without a statement, letters that open a line count.
    """
    text = _MARKUP.sub("", unicodedata.normalize("NFKC", without_reasoning(text))).strip()
    labels = list(_OPENS_LINE.finditer(_THE_OTHERS.split(text)[0]))
    picks = labels[:] if len(labels) == 1 and labels[0].start() == 0 else []
    asides = []
    for statement in filter(_is_own, _STATEMENT.finditer(text)):
        match _strength(statement):
            case _Strength.FIRM:
                picks = [statement]
            case _Strength.LOOSE:
                picks.append(statement)
            case _Strength.ASIDE:
                asides.append(statement)
    picks = picks or asides or labels
    if not picks:
        return []
    later = _ALTERNATIVE.finditer(text, picks[0].end("letter"))
    picks += [it for it in later if not it["offered"] or _is_own(it)]
    return [*picks, *_JOINED_TO_NEXT.finditer(text[: picks[0].start()][-20:])]


def _lead_in(found: regex.Match[str]) -> tuple[str, str]:
    """Returns what comes before a match in its sentence, and in its clause."""
    before = found.string[max(0, found.start() - _LONGEST_SENTENCE) : found.start()]
    sentence = _SENTENCE_END.split(before)[-1]
    return sentence, _CLAUSE_END.split(sentence)[-1]


def _is_own(found: regex.Match[str]) -> bool:
    return not _DISOWNS.search(_lead_in(found)[1] + found[0])


def _strength(statement: regex.Match[str]) -> _Strength:
    sentence, clause = _lead_in(statement)
    runs_on = statement["indirect"] and not _ENDS_THERE.match(statement.string, statement.end())
    has_condition = _CONDITION.search(sentence)
    if runs_on or (has_condition and "would" in statement[0]):
        return _Strength.ASIDE
    is_plain = _PLAIN_START.fullmatch(clause) and not has_condition
    return _Strength.FIRM if is_plain or "boxed" in statement[0] else _Strength.LOOSE


def check_choice(spec: ChoiceSpec, case: Case, output: Output) -> tuple[bool, str]:
    expected = map(_right_letters, [spec.value] if spec.value else accepted_answers(case))
    accepted = sorted(filter(None, expected))
    if not accepted:
        raise UngradableError("the expected answer is not one option's letter, such as B")
    given = sorted(read_choices(output.answer))
    needs_one = all(len(letters) == 1 for letters in accepted)
    if len(given) > 1 and (needs_one or any(map(_is_alternative, _picks(output.answer)))):
        return False, f"the answer hedges between {' and '.join(given)}"
    if not given:
        return False, "the answer picks no option"
    wanted = " or ".join(map(", ".join, accepted))
    return given in accepted, f"read {', '.join(given)}, expected {wanted}"


def _is_alternative(pick: regex.Match[str]) -> bool:
    """Tells "A or C" and "A, maybe C" from "A and C"."""
    return any(map(pick.groupdict().get, ["either", "offered"]))


def _right_letters(expected: str) -> list[str]:
    """Returns the letters that an answer must pick: one, or all of a list such as `A, C`."""
    letters = sorted(read_choices(expected))
    return letters if len(letters) == 1 or _SEVERAL_LETTERS.fullmatch(expected) else []
