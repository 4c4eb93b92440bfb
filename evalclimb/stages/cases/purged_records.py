"""Recognises the record of a purged case after a change of reader or of redaction.

A purged case leaves only hashes: its id, and the `source_id` that its record has with no redaction.
No redactor affects the second, and a new reader leaves the old input somewhere in the record.

A purge has no `source_id` if its record could not be read at the time. Then the id itself is
searched for, by redacting each new record in the ways that could have given it.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import combinations, product
from typing import NamedTuple

from evalclimb.engine.dataset.case_sets import MANIFESTS, Manifest, case_groups, read_own
from evalclimb.ground.base.case import Case, case_id, turn_id
from evalclimb.ground.base.frozen import fingerprint, now
from evalclimb.ground.spec.cases import BuildSpec
from evalclimb.ground.store.erasure import PURGED, Purged
from evalclimb.ground.store.history import History
from evalclimb.ground.store.migration_steps import HASHED_PLACEHOLDERS
from evalclimb.stages.cases.originals import TELLING_WORDS, Reading
from evalclimb.stages.cases.redaction.redactor import Redactor
from evalclimb.stages.cases.redaction.rule import Private
from evalclimb.stages.cases.similarity import TEMPLATE_SIZE
from evalclimb.stages.cases.sources import Candidate
from evalclimb.stages.cases.wordings import core

_MOST_VALUES = 8
_MAY_BE_PRIVATE = re.compile(r"(?P<email>\w[\w.%+'-]*@\S+)|[=:] ?(?P<secret>\w+[^\w\s]\S+)")


class _Found(NamedTuple):
    """Today's case of a purged case's record."""

    id: str
    core: str
    source_id: str
    was: str
    """The purged id."""

    @classmethod
    def of(cls, today: Candidate, source_id: str, was: str) -> "_Found":
        return cls(today.id, fingerprint(core(today.wording)), source_id, was)


def follow_purges(
    history: History,
    spec: BuildSpec,
    readings: Sequence[Reading],
    present: Collection[str],
    reads_like: Callable[[Manifest], bool],
) -> int:
    """Bars the ids that the records of purged cases have today, given the ids that are `present`.

    Returns how many purged cases were not found, and have no `source_id` to be recognised by.
    """
    store = history.store
    if not (purges := store.read(PURGED)):
        return 0
    manifests = list(read_own(history, MANIFESTS)) or store.read(MANIFESTS)
    known = {row.id for row in purges if row.source_id}
    seen = {row.source_id for row in purges if row.id in present and row.source_id}

    def is_lost(row: Purged) -> bool:
        """A record that is gone may come back at any time, so it is looked for in every build."""
        if row.id in present or row.source_id in seen or (row.id in known and not row.source_id):
            return False
        before = [manifest for manifest in manifests if manifest.built_at < row.purged_at]
        return not (before and reads_like(before[-1]))

    found = _source_ids(readings, {row.id for row in purges} - known)
    if lost := list(filter(is_lost, purges)):
        found |= _find_records(spec, readings, lost, case_groups(store).keys())
    with_core = {row.id for row in purges if row.core}
    cores = {(it.was, it.source_id): "" for it in found}
    cores |= {(it.id, it.source_id): it.core for it in found if it.was in with_core}
    new = {*cores, *((it.id, it.source_id) for it in found)}
    new -= {(row.id, row.source_id) for row in purges}
    rows = (
        Purged(id=purged, purged_at=now(), core=cores.get((purged, source), ""), source_id=source)
        for purged, source in new
    )
    store.append(PURGED, rows)
    return len({row.id for row in lost} - known - {it.was for it in found})


def _source_ids(readings: Sequence[Reading], ids: Collection[str]) -> set[_Found]:
    """Returns the `source_id` of each record that gives one of these cases."""
    return {
        _Found.of(today, original.id, was=today.id)
        for reading in readings
        if any(candidate.id in ids for candidate in reading.candidates)
        for today, original in reading.unredacted()
        if today.id in ids
    }


def _find_records(
    spec: BuildSpec, readings: Sequence[Reading], purges: Sequence[Purged], held: Collection[str]
) -> set[_Found]:
    """Looks for the records of these purges among those whose cases the store has never `held`."""
    wanted = {row.source_id: row.id for row in purges if row.source_id}
    unknown = {row.id: row.id for row in purges if row.id not in wanted.values()}
    wanted |= unknown
    guesser = _Guesser(spec) if unknown else None
    found: set[_Found] = set()
    quoting: dict[str, set[_Found]] = defaultdict(set)
    for reading in readings:
        new = [candidate for candidate in reading.candidates if candidate.id not in held]
        originals = {}
        for today, original in reading.unredacted() if new else ():
            if today.id not in held:
                originals[today.id] = original.id
                case = original.case
                redactors = guesser.for_case(case) if guesser else ()
                # An earlier reader may have left markers in the place of the attachments.
                forms = [case, case.text_only()] if case.all_attachments else [case]
                ids = {it for read in product(forms, (None, *redactors)) for it in _ids(*read)}
                found.update(
                    _Found.of(today, original.id, wanted[it]) for it in ids & wanted.keys()
                )
        for today, texts in reading.record_texts(new):
            telling = {text for text in texts if " " in text}
            telling.update(guesser.for_texts(telling) if guesser else ())
            for it in set(map(case_id, telling)) & wanted.keys():
                quoting[it].add(_Found.of(today, originals.get(today.id, ""), wanted[it]))
    # A text that very many records hold is the app's template, and none of their inputs.
    return found.union(*(some for some in quoting.values() if len(some) <= TEMPLATE_SIZE))


def _ids(case: Case, redactor: Redactor | None) -> Iterator[str]:
    """Yields the id of each user turn of a conversation, and that of each telling message alone."""
    messages = list(case.messages)
    if redactor:
        messages = list(map(redactor.message, messages))
    else:
        yield case.id
    for at, message in enumerate(messages):
        if message.role == "user":
            yield turn_id(messages, at)
        if at and len(message.text.split()) >= TELLING_WORDS:
            yield case_id(message.text)
    if redactor and (case.follow_ups or case.fixtures or case.scenario):
        at = len(case.history)
        given = redactor.value(case.follow_ups), redactor.value(case.fixtures)
        for scenario in ("", redactor.text(case.scenario)):
            yield case_id(messages[at].text, messages[:at], *given, scenario)


class _Guess(Redactor):
    """Replaces the values that it is told to, with a hash in the placeholders of some kinds."""

    def __init__(
        self,
        find: Callable[[str], list[Private]],
        patterns: Mapping[str, str],
        hashed: re.Pattern[str],
    ) -> None:
        super().__init__(patterns)
        self._chosen, self._hashed = find, hashed

    def find(self, text: str) -> list[Private]:
        return self._chosen(text)

    def _tag(self, name: str, value: str) -> str:
        if self._hashed.fullmatch(name):
            return hashlib.sha256(value.encode(errors="replace")).hexdigest()[:6]
        return super()._tag(name, value)


class _Guesser:
    """Guesses how another redactor differed from today's: it missed some kinds of value, or one
    value, or it took one more stretch of text for an address or a secret.
    """

    def __init__(self, spec: BuildSpec) -> None:
        self._find = lru_cache(maxsize=1000)(Redactor(names=spec.redact_names).find)
        patterns = [{}, spec.redact_patterns] if spec.redact_patterns else [{}]
        self._styles = list(product(patterns, HASHED_PLACEHOLDERS))

    def for_case(self, case: Case) -> Iterator[Redactor]:
        texts = [message.text for message in case.messages if message.role == "user"]
        texts += [*(message.text for message in case.history), case.scenario]
        values = sorted({(it.name, it.value) for text in texts for it in self._find(text)})
        kinds = sorted({name for name, _ in values})
        missed = [
            frozenset(value for value in values if value[0] in some)
            for size in range(len(kinds) + 1)
            for some in combinations(kinds, size)
        ]
        missed += [frozenset([value]) for value in values[:_MOST_VALUES]]
        finders = [self._missing(some) for some in dict.fromkeys(missed)]
        finders += [self._adding(case.input, extra) for extra in self._extras(case.input)]
        for find, (patterns, hashed) in product(finders, self._styles):
            if values or patterns or find is not finders[0]:
                yield _Guess(find, patterns, hashed)

    def for_texts(self, texts: Collection[str]) -> list[str]:
        return [
            _Guess(self._find, patterns, hashed).text(text)
            for text, (patterns, hashed) in product(texts, self._styles)
            if patterns or self._find(text)
        ]

    def _missing(self, values: Collection[tuple[str, str]]) -> Callable[[str], list[Private]]:
        return lambda text: [it for it in self._find(text) if (it.name, it.value) not in values]

    def _adding(self, where: str, extra: Private) -> Callable[[str], list[Private]]:
        apart = [it for it in self._find(where) if it.end <= extra.start or extra.end <= it.start]
        return lambda text: [*apart, extra] if text == where else self._find(text)

    def _extras(self, text: str) -> list[Private]:
        extras = []
        for match in _MAY_BE_PRIVATE.finditer(text):
            name = match.lastgroup or ""
            start, stretch = match.start(name), match[name]
            for end in (word.end() for word in re.finditer(r"\w+", stretch)):
                if name != "email" or "." in stretch[:end].partition("@")[2]:
                    extras.append(Private(start, start + end, name, stretch[:end]))
        return [extra for extra in extras if extra not in self._find(text)][:_MOST_VALUES]
