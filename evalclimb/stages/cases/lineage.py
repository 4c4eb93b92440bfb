"""Follows a stored case to its new id when a change of reader or of redaction has changed its text.

The stored text is taken as a pattern, in which a placeholder stands for any value, and is matched
with the unredacted records. So nothing depends on how the text was once read or redacted.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from evalclimb.engine.dataset.case_sets import CASES, MANIFESTS, case_groups, case_places
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.words import stored_words
from evalclimb.ground.store.store import Store
from evalclimb.stages.cases.originals import TELLING_WORDS, Reading, record_of, user_texts
from evalclimb.stages.cases.redaction.redactor import PLACEHOLDER
from evalclimb.stages.cases.similarity import TEMPLATE_SIZE
from evalclimb.stages.cases.sources import Candidate

_MOST_FILED = 200
_WHOLE, _INPUT, _PART = range(3)
"""How well a record fits a stored case, best first: in all that the app is given, in its input, or
in some other part that an earlier reader may have taken for the input."""

Pattern = tuple[str, ...]
"""The stretches of a text between its placeholders."""


class _LostCase(NamedTuple):
    """A stored case whose id the sources no longer give."""

    id: str
    record: str
    whole: Pattern
    input: Pattern


def find_replacements(
    store: Store, readings: Sequence[Reading], present: Collection[str], unedited_since: str | None
) -> dict[str, list[str]]:
    """Returns the new ids of the stored cases that are not `present` among today's.

    If the files are `unedited_since` some case set, a place there still names the same record.
    """
    held = case_groups(store).keys()
    lost = list(_lost_cases(store, held - present))
    if not lost:
        return {}
    matcher = _Matcher(lost, held)
    for reading in readings:
        matcher.match(reading)
    found = matcher.replacements()
    if unedited_since:
        by_record = defaultdict(set)
        for candidate in (candidate for reading in readings for candidate in reading.candidates):
            by_record[record_of(candidate.source)].add(candidate.id)
        for old, place in case_places(store, unedited_since).items():
            in_its_place = by_record.get(record_of(place), ())
            if old not in present and old not in found and 0 < len(in_its_place) <= TEMPLATE_SIZE:
                found[old] = sorted(in_its_place)
    return found


class _Matcher:
    def __init__(self, lost: Sequence[_LostCase], held: Collection[str]) -> None:
        self._held = held
        self._by_record: dict[str, list[_LostCase]] = defaultdict(list)
        self._by_pattern: dict[Pattern, list[_LostCase]] = defaultdict(list)
        for old in lost:
            self._by_record[old.record].append(old)
            self._by_pattern[old.input].append(old)
        self._by_word_pair = _filed_by_word_pair([it for it in self._by_pattern if len(it) > 1])
        # The fit of each new id, by the lost id: of records in its place, and of those elsewhere.
        self._in_place: dict[str, dict[str, int]] = defaultdict(dict)
        self._moved: dict[str, dict[str, int]] = defaultdict(dict)

    def match(self, reading: Reading) -> None:
        unexplained = []
        for today, original in reading.unredacted():
            if today.id not in self._held or record_of(today.source) in self._by_record:
                case = original.case
                fits = self._match_case(today, case)
                if case.all_attachments:  # the stored text may have markers in their place
                    fits |= self._match_case(today, case.text_only())
                unexplained += [] if fits else [today]
        for today, texts in reading.record_texts(unexplained):
            self._match_parts(today, texts)

    def replacements(self) -> dict[str, list[str]]:
        explained = {new for fits in self._in_place.values() for new in fits}
        found = {}
        for old in self._in_place.keys() | self._moved.keys():
            in_place = self._in_place[old]
            moved = {new: fit for new, fit in self._moved[old].items() if new not in explained}
            # A text that very many records hold is the app's template, and none of their inputs.
            fits = in_place if len(moved) > TEMPLATE_SIZE else moved | in_place
            if fits:
                best = min(fits.values())
                found[old] = sorted(new for new in fits if fits[new] == best)
        return found

    def _match_case(self, today: Candidate, original: Case) -> bool:
        """Notes the lost cases that have this input, and says whether there are any."""
        in_place = self._by_record.get(record_of(today.source), [])
        fitting = [old for old in in_place if _matches(old.input, original.subject)]
        if today.id not in self._held:
            fitting += self._elsewhere(original.subject, today.case.subject)
        for old in fitting:
            self._note(old, today, _WHOLE if _matches(old.whole, _whole(original)) else _INPUT)
        if not fitting:
            self._match_parts(today, user_texts(original))
        return bool(fitting)

    def _match_parts(self, today: Candidate, texts: Collection[str]) -> None:
        for text in texts:
            in_place = self._by_record.get(record_of(today.source), [])
            fitting = [old for old in in_place if _matches(old.input, text) and any(old.input)]
            if today.id not in self._held:
                same = self._by_pattern.get((text,), [])
                is_telling = len(same) <= TEMPLATE_SIZE and " " in text
                fitting += same if is_telling else []
            for old in fitting:
                self._note(old, today, _PART)

    def _elsewhere(self, original: str, redacted: str) -> list[_LostCase]:
        patterns = {(original,), _pattern(redacted)}
        if self._by_word_pair:
            filed = (self._by_word_pair.get(pair, ()) for pair in pairwise(stored_words(original)))
            patterns.update(it for some in filed for it in some if _matches(it, original))
        return [
            old for pattern in patterns for old in self._by_pattern.get(pattern, ())[:_MOST_FILED]
        ]

    def _note(self, old: _LostCase, today: Candidate, fit: int) -> None:
        fits = (self._in_place if old.record == record_of(today.source) else self._moved)[old.id]
        fits[today.id] = min(fit, fits.get(today.id, fit))


def _lost_cases(store: Store, ids: set[str]) -> Iterator[_LostCase]:
    """Yields each as the latest case set that held it has it."""
    for case_set in dict.fromkeys(row.case_set for row in reversed(store.read(MANIFESTS))):
        if not ids:
            return
        rows = store.arrow(CASES, case_set)
        for case in CASES.decode(rows.filter(pc.is_in(rows["id"], pa.array(ids, pa.string())))):
            ids.discard(case.id)
            patterns = _pattern(_whole(case)), _pattern(case.subject)
            yield _LostCase(case.id, record_of(case.source), *patterns)


def _whole(case: Case) -> str:
    earlier = [message.text for message in case.history]
    return "\0".join([*earlier, case.input, *case.follow_ups, case.scenario])


def _pattern(text: str) -> Pattern:
    return tuple(PLACEHOLDER.split(text)[::2])


def _matches(pattern: Pattern, text: str) -> bool:
    first, *rest = pattern
    if not rest or not text.startswith(first):
        return text == first
    position = len(first)
    for stretch in rest[:-1]:
        if (position := text.find(stretch, position + 1)) < 0:
            return False
        position += len(stretch)
    return text.endswith(rest[-1]) and position < len(text) - len(rest[-1])


def _filed_by_word_pair(patterns: Sequence[Pattern]) -> Mapping[tuple[str, str], list[Pattern]]:
    """Files each telling pattern under its rarest two words in a row, so that a search is quick."""

    def word_pairs(pattern: Pattern) -> list[tuple[str, str]]:
        words = list(map(stored_words, pattern))
        is_telling = sum(map(len, words)) >= TELLING_WORDS
        return [pair for stretch in words for pair in pairwise(stretch)] if is_telling else []

    counts = Counter(hash(pair) for pattern in patterns for pair in word_pairs(pattern))
    filed = defaultdict(list)
    for pattern in patterns:
        if pairs := word_pairs(pattern):
            filed[min(pairs, key=lambda pair: counts[hash(pair)])].append(pattern)
    return {pair: found for pair, found in filed.items() if len(found) <= _MOST_FILED}
