"""What a rule that finds one kind of value is made of."""

import re
from collections.abc import Callable
from typing import NamedTuple

MASK = "\0"
"""Stands for a character that no rule may match: one already taken, or one of another script."""

Span = tuple[int, int]


class Private(NamedTuple):
    """A stretch of text to replace, with its value in plain characters."""

    start: int
    end: int
    name: str
    value: str


class Rule(NamedTuple):
    name: str
    pattern: re.Pattern[str]
    """Its group `value`, or else all of it, is replaced."""
    clues: tuple[str, ...] = ("",)
    """Lower-case text that must be there, which is far quicker to look for than the pattern."""
    accepts: Callable[[str], bool] = bool
    by_shape: bool = False
    """It goes by a number's shape alone, so a word such as `order` overrules it."""
    narrow: Callable[[str, int, int], Span | None] = lambda _text, start, end: (start, end)
    """Looks at the text around a match, and gives the part of the match that is private."""

    def span(self, match: re.Match[str]) -> Span | None:
        start, end = match.span("value" if "value" in self.pattern.groupindex else 0)
        return (
            self.narrow(match.string, start, end) if self.accepts(match.string[start:end]) else None
        )


def after_cue(name: str, cues: str, value: str, accepts: Callable[[str], bool] = bool) -> Rule:
    """Makes a rule for a value that follows one of these words."""
    words = tuple(cues.split("|"))
    between = r"(?i:[\s:=#.\"'-]|[^\x00-\x7f]|number|nummer|nr|ist?|lautet|est|es|o|e){0,6}?"
    pattern = re.compile(rf"(?i:(?<![a-z])(?:{cues})){between}(?P<value>{value})")
    return Rule(name, pattern, words, accepts, by_shape=True)
