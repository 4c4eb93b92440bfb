"""Reads sources again, to pair each case with its record as the source has it, unredacted."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from json import loads
from typing import Any, NamedTuple

from evalclimb.ground.base.case import Case
from evalclimb.ground.formats.fields import as_text
from evalclimb.ground.formats.files import File
from evalclimb.ground.formats.record import MAX_INPUT_CHARS, Record
from evalclimb.ground.formats.source import sort_by_format, source_records
from evalclimb.ground.spec.cases import SourceSpec
from evalclimb.stages.cases.sources import Candidate, Gatherer

TELLING_WORDS = 3
"""A shorter text, such as "yes", turns up in records that have nothing to do with each other."""


class Reading(NamedTuple):
    """What one source's files give today."""

    source: SourceSpec
    files: Sequence[File]
    candidates: Sequence[Candidate]
    plays_scenarios: bool

    def unredacted(self) -> Iterator[tuple[Candidate, Candidate]]:
        """Yields each candidate, and the one that its record gives with no redaction."""
        waiting = defaultdict(list)
        for candidate in reversed(self.candidates):
            waiting[candidate.source].append(candidate)
        source = self.source.model_copy(update={"redact": False})
        for original in Gatherer(plays_scenarios=self.plays_scenarios).read(source, self.files):
            if waiting[original.source]:
                yield waiting[original.source].pop(), original

    def record_texts(self, wanted: Sequence[Candidate]) -> Iterator[tuple[Candidate, set[str]]]:
        """Yields each of these candidates with all that another reader could take for its input."""
        by_record = defaultdict(list)
        for candidate in wanted:
            by_record[record_of(candidate.source)].append(candidate)
        for record in self._records() if wanted else ():
            if record.place in by_record:
                parts = (text for text in _parts(record.data) if len(text) <= MAX_INPUT_CHARS)
                texts = set(map(str.strip, parts))
                yield from ((candidate, texts) for candidate in by_record[record.place])

    def _records(self) -> Iterator[Record]:
        for form, files in sort_by_format(self.files, self.source)[0].items():
            for file in files:
                items = source_records(file, form.source or self.source)
                yield from (item for item in items if isinstance(item, Record))


def record_of(place: str) -> str:
    return place.partition(", trace ")[0]


def user_texts(case: Case) -> list[str]:
    """Returns the other user turns of a case's conversation."""
    others = (*case.history, *case.later_turns)
    return [message.text for message in others if message.role == "user"]


def _parts(value: Any) -> Iterator[str]:
    yield as_text(value)
    if isinstance(value, str) and value.lstrip().startswith(("{", "[", '"')):
        with suppress(ValueError, RecursionError):
            yield from _parts(loads(value))
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _parts(part)
