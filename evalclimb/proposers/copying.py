"""Finds text that a patch has copied from a case."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from evalclimb.cases.case import Case
from evalclimb.proposers.brief import RefusalError
from evalclimb.proposers.words import folded, holds, identifiers, runs, squashed, words

RUN_WORDS = 8
KEY_WORDS = 5
"""This many words of an input single out its case."""
COMMON = 3
"""An identifier or an answer of this many train cases is a term of the task."""
_QUOTED = re.compile(r"[\"\u201c`]([^\"\u201d`\n]+)|(?<!\w)['\u2018]([^\n]+?)['\u2019](?!\w)")


class CopiedError(RefusalError):
    """The message quotes nothing, so it can be stored. It names a case only if that is train's."""

    def __init__(self, what: str, case: Case) -> None:
        self.withheld = case.split != "train"
        source = "a case" if self.withheld else f"train case {case.id}"
        super().__init__(f"The patch copies {what} from {source}. State a general rule instead.")


class _Change(NamedTuple):
    before: str
    after: str
    """Both squashed."""
    added: str
    """The new lines, as written."""

    def brings(self, piece: str) -> bool:
        return piece in self.after and piece not in self.before


class Sources:
    """The cases of a run. What counts as common is learnt from train alone.

    Held-out and sealed cases are checked last, and only for what no honest proposer writes by
    chance, so a proposer that has read nothing but its brief is never steered by them.
    """

    def __init__(self, cases: Iterable[Case], labels: Sequence[str] = ()) -> None:
        cases = list(cases)
        self._train = [case for case in cases if case.split == "train"]
        self._others = [case for case in cases if case.split != "train"]
        answers = Counter(squashed(case.expected) for case in self._train if case.expected)
        self._labels = _common(answers) | set(map(squashed, labels))

    def check(self, before: str, after: str) -> None:
        """Raises `CopiedError`. Text that was there before is never a copy."""
        known = set(before.splitlines())
        added = "\n".join(line for line in after.splitlines() if line not in known)
        change = _Change(squashed(before), squashed(after), added)
        for case in self._train:
            self._check_case(case, change, KEY_WORDS)
        self._check_lookups(change)
        for case in self._others:
            self._check_case(case, change, KEY_WORDS + 1)

    def _check_case(self, case: Case, change: _Change, least_input: int) -> None:
        asked = words(case.input)
        if len(asked) >= least_input and change.brings("".join(asked)):
            raise CopiedError("the whole input", case)
        for text in self._texts(case):
            if any(map(change.brings, runs(words(text), RUN_WORDS))):
                raise CopiedError(f"{RUN_WORDS} or more words in a row", case)
            for code in filter(change.brings, identifiers(text)):
                if code not in self._terms and holds(folded(change.added), code):
                    raise CopiedError("a rare identifier", case)

    def _check_lookups(self, change: _Change) -> None:
        """A phrase beside its case's label may be a fair rule, unless it is quoted or in a list."""
        lines = [folded(line) for line in change.added.splitlines() if line.strip()]
        quotes = [squashed("".join(found)) for found in _QUOTED.findall(change.added)]
        keys = set()
        for case in self._train:
            if key := _key_beside_answer(case, change, lines):
                keys.add(key)
                asked = words(case.input)
                if (
                    squashed(case.expected or "") not in self._labels
                    or 1 < len(asked) < KEY_WORDS
                    or any(key in quote for quote in quotes)
                    or len(keys) >= COMMON
                ):
                    raise CopiedError("an input and its answer", case)

    def _texts(self, case: Case) -> Iterator[str]:
        yield from (case.id, case.input, *case.follow_ups, *case.fixtures.values())
        yield from (message.text for message in case.history)
        answers = (case.expected, *case.also_accepted, case.logged and case.logged.answer)
        yield from (answer for answer in answers if answer and squashed(answer) not in self._labels)

    @cached_property
    def _terms(self) -> set[str]:
        found = (identifiers("\n".join(self._texts(case))) for case in self._train)
        return _common(Counter(code for codes in found for code in codes)) | self._labels


def _key_beside_answer(case: Case, change: _Change, lines: list[str]) -> str | None:
    """Words of the input that the patch puts on the line of its answer, or on the one before."""
    asked, answer = words(case.input), squashed(case.expected or "")
    if not asked or not answer or answer not in change.after:
        return None
    for key in filter(change.brings, runs(asked, min(len(asked), KEY_WORDS))):
        for index, line in enumerate(lines):
            if key != answer and holds(line, key) and holds(" ".join(lines[index:][:2]), answer):
                return key
    return None


def _common(counts: Counter[str]) -> set[str]:
    return {item for item, count in counts.items() if count >= COMMON}
