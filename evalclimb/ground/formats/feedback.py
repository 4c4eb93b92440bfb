"""Turns people's ratings into tags. A judge's score is never feedback."""

import re
from typing import Any

from evalclimb.ground.base.case import NEGATIVE_FEEDBACK, POSITIVE_FEEDBACK
from evalclimb.ground.formats.fields import (
    as_list,
    as_tags,
    as_text,
    field,
    first,
    fold,
    is_empty,
    unpacked,
)

# Matched against the end of a name, so that `feedback_count` and `likelihood` are no ratings.
_RATING = re.compile(
    r"(feedback|thumbs?(up|updown)?|(?<!ope)rating|stars|csat|satisfaction|vote|liked?)(score|value)?$|^userscore$"
)
_HIGHER_IS_BETTER = re.compile(r"helpful|quality|correct|accura")
_ONE_TO_FIVE = re.compile(r"rating|stars|csat")
_GOOD = {"true", "yes", "good", "positive", "up", "thumbsup", "like", "helpful", "correct", "👍"}
_BAD = {"false", "no", "bad", "negative", "down", "thumbsdown", "dislike", "incorrect", "👎"}
_BAD |= {"unhelpful", "nothelpful"}


def feedback_tags(value: Any, one_to_five: bool = False) -> tuple[str, ...]:
    """Numbers up to 1 are read on a scale that ends at 1, and larger ones as 1 to 5."""
    word = fold(as_text(value)).removesuffix("withcomment")
    if word in _GOOD or word in _BAD:
        return (POSITIVE_FEEDBACK if word in _GOOD else NEGATIVE_FEEDBACK,)
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return ()
    middle = 3 if number > 1 or one_to_five else 0.5
    return (POSITIVE_FEEDBACK,) if number > middle else (NEGATIVE_FEEDBACK,) * (number < middle)


def score_tags(name: Any, *values: Any, by_person: bool = False) -> tuple[str, ...]:
    """A named score is feedback if its name says so. A person's other scores keep their name."""
    folded = fold(as_text(name))
    if _RATING.search(folded) or (by_person and _HIGHER_IS_BETTER.search(folded)):
        readings = (feedback_tags(value, bool(_ONE_TO_FIVE.search(folded))) for value in values)
        return next(filter(None, readings), ())
    given = [as_text(value) for value in values if not is_empty(value)]
    return (f"{name}:{given[0]}",) if by_person and given else ()


def record_tags(data: dict[str, Any]) -> list[str]:
    """A record's `tags`, and its fields that are named like a rating."""
    tags = as_tags(field(data, "tags"))
    for name in filter(lambda name: _RATING.search(fold(name)), data):
        value = unpacked(data[name])
        if isinstance(value, dict):
            value = first(value, "rating", "value", "score")
        tags += score_tags(name, *as_list(value))
    return tags
