"""Which records of a log are new since the last build. What they answer plays no part.

A record with an id or a time of its own is known by that. Any other is known as part of its file,
for as long as that file, under any name, loses no record. One that does was written afresh: to keep
the records that happen to be as before would leave only changed answers to grade.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from evalclimb.engine.dataset.case_sets import (
    ARRIVALS,
    Arrival,
    Manifest,
    Owned,
    append_own,
    load_cases,
    read_own,
)
from evalclimb.ground.base.frozen import fingerprint
from evalclimb.ground.formats.files import File
from evalclimb.ground.formats.marks import OWN, Marks
from evalclimb.ground.store.history import History
from evalclimb.ground.store.table import Table
from evalclimb.stages.cases.accumulated import PULLED
from evalclimb.stages.cases.originals import record_of
from evalclimb.stages.cases.redaction.redactor import PLACEHOLDER
from evalclimb.stages.cases.sources import Candidate
from evalclimb.stages.cases.watermark import ROWS_FILE


class LogFile(Owned):
    """The records that a file held in one build."""

    path: str
    marks: list[str]
    arrivals: list[int]
    """For each mark, the number of the build that first read it."""


LOG_FILES = Table("log_files", LogFile)


class Arrivals:
    """Numbers each record by the build that first read it."""

    def __init__(
        self,
        history: History,
        latest: Manifest | None,
        files: Mapping[File, Marks],
        candidates: Iterable[Candidate],
        is_unedited: bool,
    ) -> None:
        self._history = history
        before = list(read_own(history, LOG_FILES, fingerprint(latest.built_at))) if latest else []
        self.number = 1 + max((max(file.arrivals) for file in before), default=0)
        names = {file.name for file in files}
        # A block delivers only the files that have changed.
        self._files = [it for it in before if it.path.startswith(PULLED) and it.path not in names]
        earlier = [it for it in before if not it.path.startswith(PULLED) or it.path in names]
        anywhere = {m: n for it in before for m, n in _by_mark(it).items() if m.startswith(OWN)}
        held = _places_read(history, latest, candidates) if latest and files and not before else ()

        self._by_place: dict[str, int] = {}
        continued = _continued(earlier, files)
        for file, marks in files.items():
            is_pulled, known = file.name.startswith(PULLED), continued.get(file, {})
            if is_pulled and file.name.endswith(f"/{ROWS_FILE}"):  # the watermark tells rows apart
                self._by_place |= dict.fromkeys(marks.by_place, self.number)
                continue
            unknown = 0 if is_unedited and not is_pulled else self.number
            arrivals = {
                place: known.get(mark, anywhere.get(mark, 0 if place in held else unknown))
                for place, mark in marks.by_place.items()
            }
            self._by_place |= arrivals
            self._files.append(
                LogFile(
                    path=file.name, marks=[*marks.by_place.values()], arrivals=[*arrivals.values()]
                )
            )

    def numbered(self, candidates: list[Candidate]) -> list[Candidate]:
        """Returns the candidates with their numbers, in order of arrival."""
        if not self._by_place:
            return candidates
        found = (c._replace(arrival=self._by_place.get(record_of(c.source), 0)) for c in candidates)
        return sorted(found, key=lambda candidate: candidate.arrival)

    def save(self, cases: Iterable[Candidate], built_at: datetime) -> None:
        """Stores the marks for the next build, and for nights the cases that a new record gave."""
        new = (Arrival(case_id=it.id, at=built_at) for it in cases if it.arrival == self.number)
        append_own(self._history, ARRIVALS, new)
        append_own(self._history, LOG_FILES, self._files, fingerprint(built_at))


def _places_read(history: History, latest: Manifest, candidates: Iterable[Candidate]) -> set[str]:
    """Returns where a build that kept no marks found its cases, unless the log was overwritten."""
    cases = load_cases(history.store, latest.case_set)
    stored = [case for case in cases if not case.source.startswith(PULLED)]
    answers = defaultdict(set)
    for candidate in candidates if stored else ():
        if logged := candidate.case.logged:
            answers[candidate.id].add(logged.answer)
    for case in stored:
        answer = case.logged.answer if case.logged else ""
        if answer not in answers.get(case.id, [answer]) and not PLACEHOLDER.search(answer):
            return set()
    return {record_of(case.source) for case in stored}


def _by_mark(file: LogFile) -> dict[str, int]:
    return dict(zip(file.marks, file.arrivals, strict=True))


def _continued(
    earlier: Sequence[LogFile], files: Mapping[File, Marks]
) -> dict[File, dict[str, int]]:
    """Pairs each earlier file with one that holds all its records, if it can by the same name."""
    waiting = {file: set(marks.by_place.values()) for file, marks in files.items()}
    unpaired, pairs = dict(enumerate(earlier)), {}
    for is_renamed in (False, True):
        for at, old in list(unpaired.items()):
            named = (file for file in waiting if is_renamed or file.name == old.path)
            if file := next((it for it in named if waiting[it].issuperset(old.marks)), None):
                pairs[file] = _by_mark(old)
                del waiting[file], unpaired[at]
    return pairs
