"""Finds people's names: those that a record gives, and with a spaCy pipeline any others."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from evalclimb.ground.base.errors import InputError
from evalclimb.ground.formats.personal import PersonalKind
from evalclimb.stages.cases.redaction.rule import MASK, Private

_PERSON_LABELS = ("PERSON", "PER", "PS", "persName")
_NO_NAMES = {"mr", "mrs", "ms", "dr", "jr", "the", "and", "of", "de", "la", "van", "von", "der"}
_NO_NAMES |= {"customer", "user", "guest", "anonymous", "unknown", "support", "team", "admin"}
_INTRODUCTION = re.compile(
    r"(?i)\b(?:name is|name's|i am|i['\u2019]?m|this is|hi|hello|hey|dear|thanks|thank you|regards"
    r"|cheers|sincerely|mrs?|ms)[\s,.!]{1,4}$"
)
_SIGNATURE = re.compile(r"(?:\n|[.?!] |[-\u2014] ?)([^\n.?!\u2014]{2,80})\.?\s*$")
_ONE_NAME = re.compile(r",? (?:[A-Z]\.? )?")
_UNSPACED = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff\uac00-\ud7af]")
_LATIN_WORD = re.compile(r"[0-9A-Za-z\u00c0-\u052f]")


class KnownNames:
    """Finds the names that a record gives, whole or in part.

    A part in lower case may be a plain word, as `bill` is, so it counts only beside another part or
    where someone is introduced or greeted.
    """

    def __init__(self, personal: Mapping[str, PersonalKind], said: str) -> None:
        """A possible name counts if what the user `said` introduces it, or is signed with it."""
        self._owners: dict[str, str] = {}
        for name, kind in personal.items():
            if kind == "name" or (kind == "possible name" and _is_introduced(name, said)):
                for part in re.findall(r"[^\s,.]{2,}", name.lower()):
                    if part not in _NO_NAMES:
                        self._owners.setdefault(part, name)

    def find(self, text: str) -> list[Private]:
        lowered = text.lower() if self._owners else ""
        spans = sorted(
            (*span, owner)
            for part, owner in self._owners.items()
            if part in lowered
            for span in _as_a_word(part, text)
        )
        runs: list[tuple[int, int, str, int]] = []
        for start, end, owner in spans:
            if runs and (start <= runs[-1][1] or _ONE_NAME.fullmatch(text, runs[-1][1], start)):
                first, last, owner, parts = runs.pop()
                runs.append((first, max(last, end), owner, parts + 1))
            else:
                runs.append((start, end, owner, 1))
        return [
            Private(start, end, "name", owner)
            for start, end, owner, parts in runs
            if parts > 1 or not text[start].islower() or _follows_introduction(text, start)
        ]


def _as_a_word(word: str, text: str) -> Iterator[tuple[int, int]]:
    for match in re.finditer(re.escape(word), text, re.IGNORECASE):
        start, end = match.span()
        if _UNSPACED.match(word) or not _LATIN_WORD.search(
            text[start - 1 : start] + text[end : end + 1]
        ):
            yield start, end


def _follows_introduction(text: str, start: int) -> bool:
    return bool(_INTRODUCTION.search(text, max(0, start - 20), start))


def _is_introduced(name: str, said: str) -> bool:
    first = name.split()[0]
    if first.lower() not in said.lower():
        return False
    signature = _SIGNATURE.search(said[-90:])
    is_signed = signature is not None and signature[1].strip("- ") in (name, first)
    return is_signed or any(_follows_introduction(said, at) for at, _ in _as_a_word(first, said))


def find_people(pipeline: Any, text: str, free: str) -> Iterator[Private]:
    """Yields the names that a pipeline finds. In `free`, what is taken already is masked."""
    for entity in pipeline(text).ents:
        name = free[entity.start_char : entity.end_char].partition(MASK)[0].rstrip()
        if name and entity.label_ in _PERSON_LABELS:
            yield Private(entity.start_char, entity.start_char + len(name), "name", name)


@cache
def load_pipeline(name: str) -> Any:
    try:
        import spacy
    except ImportError:
        raise InputError(
            "build.redact_names needs spaCy. Install it with `pip install 'evalclimb[names]'`."
        ) from None
    try:
        pipeline = spacy.load(name, exclude=["parser", "tagger", "lemmatizer", "attribute_ruler"])
    except OSError:
        raise InputError(
            f"build.redact_names: spaCy has no pipeline {name!r}. Install it with "
            f"`python -m spacy download {name}`, or give its folder's full path."
        ) from None
    labels = {label for known in pipeline.pipe_labels.values() for label in known}
    if labels.isdisjoint(_PERSON_LABELS):
        raise InputError(f"build.redact_names: the pipeline {name!r} does not find people's names.")
    return pipeline
