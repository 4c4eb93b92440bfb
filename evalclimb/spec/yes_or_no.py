"""Refuses a criterion that asks a judge for a number."""

import re

_RANGE = r"\b[01]\s*(?:\([^)]*\)\s*)?(?:-|\u2013|to|and)\s*\d+"
_NUMERIC_SCALE = re.compile(
    rf"""
    \b(?:on|using|use)\ an?\ (?:\S+\ )?scale\b | {_RANGE}\ scale\b | \blikert\b
    | (?:^|[.:;?!,]\s+|\b(?:please|and|then)\ )(?:rate|score|grade|rank)\b[^.]*?
      (?:{_RANGE} | \bout\ of\ \d | /\s*\d)
    | ^(?:give|assign|output|return|provide)\ (?:\w+\ ){{1,4}}(?:score|rating|grade)\b
    # "The reply lists 1 to 5 steps." is a statement. "Clarity, from 1 to 5" is not.
    | ^(?!(?:the|it|does|is|are|every|each)\b).*{_RANGE}(?:\ stars)?\W*$
    """,
    re.IGNORECASE | re.VERBOSE,
)


def check_yes_or_no(text: str) -> str:
    if _NUMERIC_SCALE.search(text.strip()):
        raise ValueError(
            "it asks for a numeric scale, on which judges drift and disagree. Write what a top "
            'score means as yes/no criteria, such as "The reply gives the refund deadline."'
        )
    return text
