"""Finds text that a patch has copied from a case, whatever its case, spacing or accents."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from evalclimb.ground.base.case import Case
from evalclimb.ground.base.words import folded, folded_words
from evalclimb.stages.climb.proposers.brief import RefusalError

RUN_WORDS = 8
KEY_WORDS = 5
"""This many words of an input single out its case."""
UNSEEN_RUN_WORDS = 12
"""An honest proposer does not match so many words of a case that it never saw."""
COMMON = 3
"""What this many train cases share is a term of the task, and no copy of any of them."""
TABLE_ROWS = 3
"""This many inputs beside their answers make a lookup table."""
MENTIONED_SHARE = 0.1
"""Definitions that are written from the cases will share a phrase with about so many of them."""
NEAR_CHARS = 24

_QUOTED = re.compile(r"[\"\u201c`]([^\"\u201d`\n]+)|(?<!\w)['\u2018]([^\n]+?)['\u2019](?!\w)")
_CODE = re.compile(r"[a-z0-9]+(?:[-_./@+][a-z0-9]+)*")
_SHORT_ID = re.compile(r"\b(?:[a-z]+[-_]?\d|\d+[a-z]+\d)[a-z0-9]*")  # not 2FA, 1st or 5pm
_STANDARD = re.compile(r"\b(?:iso|iec|rfc|ieee|pep|sha|aes|utf)[- ]?\d+(?:-\d{1,2})?\b")
_EVERYDAY_NUMBER = re.compile(r"(?:19|20)\d\d|\d+00")


class Copy(NamedTuple):
    what: str
    case: Case
    text: str


class CopiedError(RefusalError):
    """The message quotes nothing, so it can be stored. It names a case only if that is train's."""

    def __init__(self, copies: Sequence[Copy]) -> None:
        what, case, _ = copies[0]
        self.withheld = case.split != "train"
        self.copied = [] if self.withheld else list(dict.fromkeys(copy.text for copy in copies))
        """The words to change, which are for the proposer and never for the store."""
        source = "a case" if self.withheld else f"train case {case.id}"
        super().__init__(f"The patch copies {what} from {source}. State a general rule instead.")


class _Addition:
    """The text that a patch brings. What was there before is never a copy."""

    def __init__(self, before: str, after: str) -> None:
        self._before, self.after = _squashed(before), _squashed(after)
        known = set(before.splitlines())
        added = "\n".join(line for line in after.splitlines() if line.strip() and line not in known)
        self.text = folded(added)
        self.lines = self.text.splitlines()
        self.quotes = [_squashed("".join(found)) for found in _QUOTED.findall(added)]

    def brings(self, phrase: str) -> bool:
        piece = phrase.replace(" ", "")
        return piece in self.after and piece not in self._before

    def brought(self, codes: Iterable[str]) -> list[str]:
        """Returns the codes that it brings as whole words."""
        return sorted(code for code in codes if self.brings(code) and _find(self.text, code))


class _Row(NamedTuple):
    """Words of a case's input, on the line of its answer or on the one before."""

    copy: Copy
    is_quoted: bool
    is_bare: bool
    """The words lead straight to the answer, and are no topic within a longer definition."""


class CopyCheck:
    """Holds patches against a run's cases. What counts as common is learnt from train alone."""

    def __init__(self, cases: Iterable[Case], labels: Sequence[str] = (), known: str = "") -> None:
        """`known` is text that a patch may use freely, such as the policy that it should follow."""
        cases = list(cases)
        self._known = known
        self._train = [case for case in cases if case.split == "train"]
        self._unseen = [case for case in cases if case.split != "train"]
        answers = Counter(_squashed(case.expected) for case in self._train if case.expected)
        self._labels = {answer for answer, count in answers.items() if count >= COMMON}
        self._labels.update(map(_squashed, labels))

    def check(self, before: str, after: str) -> None:
        """Raises `CopiedError` if the change from one text to the other copies from a case."""
        addition = _Addition(f"{before}\n{self._known}", after)
        if copies := list(self._from_train(addition)) or self._from_unseen(addition):
            raise CopiedError(copies)

    def _from_train(self, addition: _Addition) -> Iterator[Copy]:
        for case in self._train:
            yield from self._verbatim(case, addition, KEY_WORDS, RUN_WORDS)
            yield from self._identifiers(case, addition)
        if len(ids := self._short_ids(self._train, addition)) > 1:
            yield from ids
        rows = _rows(self._train, addition)
        bare = [row for row in rows if row.is_bare]
        if len(rows) >= max(TABLE_ROWS, MENTIONED_SHARE * len(self._train)):
            yield from (row.copy for row in rows)
        elif len(bare) >= TABLE_ROWS:
            yield from (row.copy for row in bare)
        else:
            yield from (row.copy for row in rows if self._gives_answer_away(row))

    def _from_unseen(self, addition: _Addition) -> list[Copy]:
        """Held-out and sealed cases must choose nothing, so a match that chance explains passes.

        A long verbatim copy is refused, and so is a table of several cases' ids or inputs.
        """
        signs = []
        for case in self._unseen:
            if copy := next(self._verbatim(case, addition, RUN_WORDS, UNSEEN_RUN_WORDS), None):
                return [copy]
            signs += self._identifiers(case, addition)[:1]
        signs += self._short_ids(self._unseen, addition)
        signs += [row.copy for row in _rows(self._unseen, addition) if row.is_bare]
        distinct = min(len({sign.text for sign in signs}), len({sign.case.id for sign in signs}))
        return signs if distinct >= TABLE_ROWS else []

    def _verbatim(self, case: Case, addition: _Addition, whole: int, run: int) -> Iterator[Copy]:
        asked = folded_words(case.input)
        if len(asked) >= whole and addition.brings("".join(asked)):
            yield Copy("the whole input", case, " ".join(asked))
            return
        for text in self._texts(case):
            for phrase in filter(addition.brings, _runs(text, run)):
                if not self._terms.issuperset(_runs(phrase, RUN_WORDS)):
                    yield Copy(f"{run} or more words in a row", case, phrase)
                    break

    def _identifiers(self, case: Case, addition: _Addition) -> list[Copy]:
        rare = _identifiers("\n".join(self._texts(case))) - self._terms
        rare |= _identifiers(case.id) & {_squashed(case.id)}  # a hash's digits are no number
        return [Copy("a rare identifier", case, code) for code in addition.brought(rare)]

    def _short_ids(self, cases: Sequence[Case], addition: _Addition) -> list[Copy]:
        """One such id may be a product's name. Several, with their answers, are a lookup."""
        found = {}
        for case in cases:
            answer = _squashed(case.expected or "")
            codes = addition.brought(_short_ids(case.input) - self._terms)
            if codes and answer and _find(addition.text, answer):
                found[codes[0]] = Copy("ids and their answers", case, codes[0])
        return list(found.values())

    def _gives_answer_away(self, row: _Row) -> bool:
        """A phrase beside a label may be a fair rule, unless it is quoted or a whole input."""
        case = row.copy.case
        is_label = _squashed(case.expected or "") in self._labels
        is_whole = 1 < len(folded_words(case.input)) < KEY_WORDS
        return not is_label or row.is_quoted or (is_whole and row.is_bare)

    def _texts(self, case: Case) -> Iterator[str]:
        yield "\n".join(line for line in case.input.splitlines() if line not in self._form)
        yield from (*case.follow_ups, *case.fixtures.values())
        yield from (message.text for message in case.history)
        yield case.scenario
        yield from _values(json.dumps(case.metadata)) if case.metadata else ()
        for answer in (case.expected, *case.also_accepted, case.logged and case.logged.answer):
            if answer and _squashed(answer) not in self._labels:
                yield from _values(answer)

    @cached_property
    def _form(self) -> set[str]:
        """The lines of the inputs' template, which an invented example has too."""
        return self._common(lambda case: case.input.splitlines())

    @cached_property
    def _terms(self) -> set[str]:
        """The labels, and the task's own codes and phrases."""
        return self._labels | self._common(
            lambda case: (
                term
                for text in (case.input, *self._texts(case))
                for term in (*_identifiers(text), *_short_ids(text), *_runs(text, RUN_WORDS))
            )
        )

    def _common(self, pieces_of: Callable[[Case], Iterable[str]]) -> set[str]:
        """Returns the pieces that several groups of train cases share."""
        groups = defaultdict(set)
        for case in self._train:
            for piece in pieces_of(case):
                groups[piece].add(case.group or case.id)
        return {piece for piece, held in groups.items() if len(held) >= COMMON}


def _rows(cases: Sequence[Case], addition: _Addition) -> list[_Row]:
    rows = filter(None, (_row(case, addition) for case in cases))
    return list({row.copy.text: row for row in rows}.values())


def _row(case: Case, addition: _Addition) -> _Row | None:
    length, answer = min(len(folded_words(case.input)), KEY_WORDS), _squashed(case.expected or "")
    if not length or not answer or answer not in addition.after:
        return None
    for phrase in filter(addition.brings, _runs(case.input, length)):
        key = phrase.replace(" ", "")
        for index, line in enumerate(addition.lines):
            both = " ".join(addition.lines[index : index + 2])
            if key != answer and (found := _find(line, key)) and _find(both, answer):
                following = _find(both[found.end() :], answer)
                is_near = following is not None and following.start() <= NEAR_CHARS
                # An invented example may share a few words with a case, and quotes none.
                quotes = [quote for quote in addition.quotes if key in quote]
                is_quoted = any(quote in _squashed(case.input) for quote in quotes)
                is_most = 2 * len(key) >= len(_squashed(line))
                is_bare = is_quoted if quotes else is_near or is_most
                return _Row(Copy("an input and its answer", case, phrase), is_quoted, is_bare)
    return None


def _values(answer: str) -> list[str]:
    """Returns the texts within a JSON answer, whose keys are the task's form and not a case's."""
    values: list[str] = []

    def collect(pairs: list[tuple[str, object]]) -> None:
        for _, value in pairs:
            items = value if isinstance(value, list) else [value]
            values.extend(str(item) for item in items if item is not None)

    try:
        json.loads(answer, object_pairs_hook=collect)
    except (ValueError, RecursionError):
        return [answer]
    return values or [answer]


def _squashed(text: str) -> str:
    return "".join(folded_words(text))


def _runs(text: str, length: int) -> Iterator[str]:
    words = folded_words(text)
    return (" ".join(words[at : at + length]) for at in range(len(words) - length + 1))


def _identifiers(text: str) -> set[str]:
    """Returns e-mail addresses, codes and long numbers, but not `2FA`, `2024` or `ISO 8601`."""
    found = set()
    for token in _CODE.findall(_STANDARD.sub(" ", folded(text))):
        groups = re.findall(r"\d+", token)
        plain = re.sub(r"[^a-z0-9]", "", token)
        digits = sum(map(len, groups))
        if plain.isdigit():
            is_code = digits >= 7 and len(groups) > 1
        else:
            is_code = len(plain) >= 5 and (digits >= 3 or len(groups) >= 2)
        if is_code or "@" in token:
            found.add(plain)
        found.update(g for g in groups if len(g) >= 4 and not _EVERYDAY_NUMBER.fullmatch(g))
    return found


def _short_ids(text: str) -> set[str]:
    return set(map(_squashed, _SHORT_ID.findall(_STANDARD.sub(" ", folded(text)))))


def _find(text: str, piece: str) -> re.Match[str] | None:
    """Finds a squashed piece as whole words of a folded text, however it is spaced there."""
    # "1,234" is one number, and "1, 2, 3, 4" is not.
    gap = r"(?:[,._]|[^\w,.]*+)" if piece.isdigit() else r"[\W_]*+"
    spaced = gap.join(map(re.escape, piece))
    start, end = (r"\d" if char.isdigit() else "[a-z]" for char in (piece[0], piece[-1]))
    return re.search(rf"(?<!{start}){spaced}(?!{end})", text)
