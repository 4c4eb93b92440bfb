"""Erases cases from a store, with all that repeats their text, and keeps them from returning."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from evalclimb.engine.dataset import case_sets
from evalclimb.engine.dataset.case_sets import Purged
from evalclimb.ground.base.case import Case, turn_ids
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.frozen import Result, fingerprint, now
from evalclimb.ground.store.store import Store
from evalclimb.stages.cases.similarity import Partition, find_alike, wording
from evalclimb.stages.cases.wordings import core

SHORTEST_PREFIX = 6
_QUOTE_WORDS = 6
_SHORTEST_QUOTE_CHARS = 15
_WORD = re.compile(r"\w+")


class PurgeResult(Result):
    purged: list[str]
    """The cases named, their duplicates, and the cases whose conversation holds one of them."""
    rows: dict[str, int]
    """Rows erased or edited, by table."""
    reports: int
    """Stored reports deleted."""


def purge_cases(store: Store, names: Sequence[str]) -> PurgeResult:
    """Safe to run again after a crash: the ids are barred first, and their rows erased last."""
    wordings = {case.id: wording(case) for case in _every_case(store)}
    barred = case_sets.purged_ids(store)
    named = {_resolve(name, wordings.keys() | barred) for name in names}
    copies = _copies(store, named, wordings)
    cases = [case for case in _every_case(store) if copies & turn_ids(case)]
    doomed = copies | {case.id for case in cases}

    # Words that another case shares, or too few to tell, would bar cases that nobody named.
    cores = {case_id: core(wordings[case_id]) for case_id in copies & wordings.keys()}
    others = {core(text) for case_id, text in wordings.items() if case_id not in doomed}
    prints = {
        case_id: fingerprint(text)
        for case_id, text in cores.items()
        if text not in others and len(text) >= _SHORTEST_QUOTE_CHARS
    }
    rows = (Purged(id=new, purged_at=now(), core=prints.get(new, "")) for new in doomed - barred)
    store.append(case_sets.PURGED, rows)
    reports = [path for path in store.fs.find(store.root) if path.endswith(".html")]
    for path in reports:
        store.fs.rm_file(path)
    staying = (case for case in _every_case(store) if case.id not in doomed)
    quotes = _Quotes([case for case in cases if case.id in copies], staying)
    erased = store.erase(doomed, lambda _table, cell: quotes.scrub(cell))
    return PurgeResult(purged=sorted(doomed), rows=erased, reports=len(reports))


def _copies(store: Store, named: set[str], wordings: Mapping[str, str]) -> set[str]:
    """Adds the near copies of these cases, and all that other readings made of their records."""
    same: Partition[str] = Partition()
    for case_id, cluster in find_alike(wordings).copies.items():
        same.join(case_id, cluster)
    for row in store.read(case_sets.LINEAGE):
        same.join(row.case_id, row.was)
    groups, reissued = case_sets.case_groups(store), dict[tuple[str, str], str]()
    for case_id in groups.keys() & wordings.keys():
        if words := core(wordings[case_id]):
            same.join(case_id, reissued.setdefault((groups[case_id], words), case_id))
    hit = set(map(same.find, named))
    return named | {case_id for case_id, cluster in same.names().items() if cluster in hit}


def _every_case(store: Store) -> Iterator[Case]:
    yield from case_sets.CASES.decode(store.arrow(case_sets.CASES))
    yield from (
        row.case for row in case_sets.ACCUMULATED.decode(store.arrow(case_sets.ACCUMULATED))
    )


def _resolve(name: str, ids: Collection[str]) -> str:
    matches = [case_id for case_id in ids if case_id.startswith(name)]
    if len(matches) != 1 or len(name) < SHORTEST_PREFIX:
        raise InputError(
            f"{name!r} is not the id of exactly one stored case, so nothing was purged. Give at "
            f"least its first {SHORTEST_PREFIX} characters; `evalclimb preview` shows the ids."
        )
    return matches[0]


class _Quotes:
    """Finds the cases' words in rows that belong to no case, such as a patch's reason."""

    def __init__(self, cases: Sequence[Case], staying: Iterable[Case]) -> None:
        texts = {text for case in cases for text in _texts(case)}
        self._whole = sorted(
            (text for text in texts if len(text) >= _SHORTEST_QUOTE_CHARS), key=len, reverse=True
        )
        self._runs = {run for text in texts for run, _, _ in _runs(text)}
        for case in staying:  # a phrase that other cases share is a template's, not this case's
            self._runs.difference_update(run for text in _texts(case) for run, _, _ in _runs(text))

    def scrub(self, cell: str) -> str:
        if cell.startswith(("{", "[")):
            with suppress(ValueError):
                scrubbed = self._value(value := json.loads(cell))
                return cell if scrubbed == value else json.dumps(scrubbed, ensure_ascii=False)
        return str(self._value(cell))

    def _value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._value(item) for item in value]
        if not isinstance(value, str):
            return value
        for text in self._whole:
            value = value.replace(text, "[purged]")
        kept, position = [], 0
        for run, start, end in _runs(value):
            if run in self._runs:
                kept += [value[position:start], "[purged]"] if start >= position else []
                position = end
        return "".join([*kept, value[position:]])


def _texts(case: Case) -> Iterator[str]:
    """A short expected answer is a label that other cases share, and not this case's text."""
    yield from (
        case.input,
        case.scenario,
        *case.follow_ups,
        *(message.text for message in case.history),
    )
    answers = (
        *map(str, case.metadata.values()),
        case.expected or "",
        case.logged.answer if case.logged else "",
    )
    yield from (answer for answer in answers if len(answer.split()) >= _QUOTE_WORDS)


def _runs(text: str) -> Iterator[tuple[tuple[str, ...], int, int]]:
    words = list(_WORD.finditer(text))
    for at in range(len(words) - _QUOTE_WORDS + 1):
        run = words[at : at + _QUOTE_WORDS]
        yield tuple(word[0].casefold() for word in run), run[0].start(), run[-1].end()
