"""Follows a case to its new id when a change of reader or of redaction has changed its text.

A purged case leaves only its id behind. So the sources are read again in the ways that they may
have been read before, until the lost ids come out.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from json import loads
from typing import Any, NamedTuple

from evalclimb.engine.dataset.case_sets import (
    LINEAGE,
    MANIFESTS,
    Manifest,
    case_groups,
    case_places,
    purged_ids,
)
from evalclimb.ground.base.case import Case, case_id, turn_ids
from evalclimb.ground.formats.fields import as_text
from evalclimb.ground.formats.files import File
from evalclimb.ground.formats.record import MAX_INPUT_CHARS, Record
from evalclimb.ground.formats.records import read_records
from evalclimb.ground.formats.source import sort_by_format
from evalclimb.ground.spec.cases import SourceSpec
from evalclimb.ground.spec.evalfile import EvalSpec
from evalclimb.ground.store.store import Store
from evalclimb.stages.cases.redact import Private, Redactor, find_private, short_hash
from evalclimb.stages.cases.sensitive import FORMAT_1_RULES
from evalclimb.stages.cases.similarity import TEMPLATE_SIZE
from evalclimb.stages.cases.sources import Candidate, Gatherer

_TELLING_WORDS = 3
"""A shorter text, such as "yes", turns up in records that have nothing to do with each other."""


class Reading(NamedTuple):
    """What one source's files give today."""

    source: SourceSpec
    files: Sequence[File]
    candidates: Sequence[Candidate]


class Format1Redactor(Redactor):
    """Gives the text from which the first release made a case's id."""

    def _find(self, text: str) -> list[Private]:
        return find_private(text, FORMAT_1_RULES)

    def _tag(self, name: str, value: str) -> str:
        return short_hash(value)


def find_heirs(
    spec: EvalSpec,
    store: Store,
    readings: Sequence[Reading],
    latest: Manifest,
    reads_otherwise: bool,
    is_unedited: bool,
) -> tuple[dict[str, list[str]], int]:
    """Gives the new ids of stored and purged cases, and how many purged ones it did not find."""
    # The record of a case that an earlier version purged may come back at any time.
    if not reads_otherwise and len({row.reader for row in store.read(MANIFESTS)}) == 1:
        return {}, 0
    found = {candidate.id for reading in readings for candidate in reading.candidates}
    purged = purged_ids(store) - found - {row.was for row in store.read(LINEAGE)}
    held = case_groups(store).keys() - found if reads_otherwise else set()
    if not held and not purged:
        return {}, 0
    in_latest = case_places(store, latest.case_set)
    places = {old: in_latest.get(old, "") for old in held}
    heirs = _Tracer(spec, latest, places, purged).heirs(readings, is_unedited)
    return heirs, len(purged - heirs.keys())


class _Tracer:
    """Looks for the heirs of stored and purged cases whose ids the sources no longer give."""

    def __init__(
        self, spec: EvalSpec, latest: Manifest, places: Mapping[str, str], purged: set[str]
    ) -> None:
        """`places` has the lost cases, each with its place if the `latest` set held it."""
        self._places, self._purged = places, purged
        self._plays_scenarios = spec.app.user is not None
        self._lost = places.keys() | purged
        patterns = spec.build.redact_patterns if latest.patterns is None else latest.patterns
        self._format_1 = partial(Format1Redactor, patterns)
        self._redactors: list[Callable[[], Redactor]] = [self._format_1]
        if latest.patterns is not None:
            self._redactors.append(partial(Redactor, patterns, latest.names))
        self._heirs: dict[str, dict[str, str]] = defaultdict(dict)

    def heirs(self, readings: Sequence[Reading], unedited: bool) -> dict[str, list[str]]:
        """Gives each lost case's new ids. In `unedited` files, a place names the same record."""
        by_place = defaultdict(list)
        for reading in readings:
            self._search(reading)
            for candidate in reading.candidates:
                by_place[_record_of(candidate.source)].append(candidate.id)
        heirs = {}
        for old in self._lost:
            found, place = self._heirs[old], self._places.get(old)
            in_place = [new for new in found if found[new] == place]
            neighbours = by_place.get(_record_of(place), []) if unedited and place else []
            # A text that very many records hold is the app's template, and none of their inputs.
            if 0 < len(new_ids := in_place or list(found) or neighbours) <= TEMPLATE_SIZE:
                heirs[old] = sorted(set(new_ids))
        return heirs

    def _search(self, reading: Reading) -> None:
        by_text = defaultdict(list)
        for today, before in self._reread(reading, None):
            self._link(today, before)
            if len(before.input.split()) >= _TELLING_WORDS:
                by_text[case_id(before.input)].append(today)
        for redactor in self._redactors:
            for today, before in self._reread(reading, redactor):
                self._link(today, before)

        by_place = defaultdict(list)
        for candidate in reading.candidates:
            by_place[_record_of(candidate.source)].append(candidate)
        for record in _records(reading):
            texts = {text.strip() for text in _texts(record.data) if len(text) <= MAX_INPUT_CHARS}
            as_read = set(map(case_id, texts))
            redacted = set(map(case_id, map(self._format_1().text, texts)))
            for old in (as_read | redacted) & self._lost:
                quoted = (today for text in as_read for today in by_text.get(text, ()))
                if self._could_be_in(old, record.place):
                    for today in by_place.get(record.place) or quoted:
                        self._heirs[old][today.id] = today.source

    def _could_be_in(self, old: str, place: str) -> bool:
        """Says whether a record that holds a lost case's text may give it a further heir."""
        found = self._heirs[old]
        is_its_own = place == _record_of(self._places.get(old, ""))
        is_open = is_its_own or len(found) <= TEMPLATE_SIZE
        return is_open and place not in map(_record_of, found.values())

    def _reread(
        self, reading: Reading, redactor: Callable[[], Redactor] | None
    ) -> Iterator[tuple[Candidate, Case]]:
        """Pairs each of today's candidates with the case that another redaction makes of it."""
        todays = defaultdict(list)
        for candidate in reversed(reading.candidates):
            todays[candidate.source].append(candidate)
        source = reading.source.model_copy(update={"redact": redactor is not None})
        gatherer = Gatherer(redactor or Redactor, self._plays_scenarios)
        for before in gatherer.read(source, reading.files):
            if todays[before.source]:
                yield todays[before.source].pop(), before.case

    def _link(self, today: Candidate, before: Case) -> None:
        """An earlier reader may have taken another turn for the input, or each row for a case."""
        same = {before.id, case_id(before.input)} & self._lost
        reply = before.logged.transcript if before.logged else ()
        others = [message.text for message in (*before.history, *reply, *before.later_turns)]
        held = {case_id(text) for text in others if len(text.split()) >= _TELLING_WORDS}
        for old in (same or turn_ids(before) & self._lost) | (held & self._purged):
            self._heirs[old][today.id] = today.source


def _record_of(place: str) -> str:
    return place.partition(", trace ")[0]


def _records(reading: Reading) -> Iterator[Record]:
    source = reading.source
    wanted = [name for names in source.columns.values() for name in names]
    for files in sort_by_format(reading.files, source)[0].values():
        for file in files:
            items = read_records(file, wanted, source.sheet, source.encoding)
            yield from (item for item in items if isinstance(item, Record))


def _texts(value: Any) -> Iterator[str]:
    """Yields all that a reader could have taken for an input: each part of a record, as text."""
    yield as_text(value)
    if isinstance(value, str) and value.lstrip().startswith(("{", "[", '"')):
        with suppress(ValueError, RecursionError):
            yield from _texts(loads(value))
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _texts(part)
