"""Joins a rating or a span to its trace, when a block delivers the two in different pulls.

No raw span is stored, since it is not redacted. A rating is kept as a tag and laid over its case.
For a span, the pulls that held the rest of its trace are asked for again, and the case that the
whole trace gives replaces the earlier one.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime

from evalclimb.engine.dataset.case_sets import Owned, append_own, read_own
from evalclimb.ground.formats.record import TracePart
from evalclimb.ground.store.history import History
from evalclimb.ground.store.table import Table
from evalclimb.stages.cases.sources import Candidate

Parts = Mapping[str, TracePart]
"""What a reading found, by trace."""


class PulledTrace(Owned):
    """What one pull found of a trace."""

    trace: str
    pulled_at: datetime
    marks: str
    ratings: list[str]
    digests: list[str]
    """Of the cases that it gave. They replace those of earlier pulls."""
    case_ids: list[str]


PULLED_TRACES = Table("pulled_traces", PulledTrace)


class KnownTraces:
    """The traces that a block has delivered."""

    def __init__(self, history: History, partition: str) -> None:
        self._history, self._partition = history, partition
        self._rows: dict[str, list[PulledTrace]] = {}
        self._new: list[PulledTrace] = []
        self._holders: dict[str, set[str]] = defaultdict(set)
        """The traces that have given each case, by its digest."""
        for row in read_own(history, PULLED_TRACES, partition):
            self._take(row)

    def _take(self, row: PulledTrace) -> None:
        self._rows.setdefault(row.trace, []).append(row)
        for digest in row.digests:
            self._holders[digest].add(row.trace)

    def digests(self, trace: str) -> list[str]:
        """Returns those of the cases that stand for a trace now."""
        return next((row.digests for row in self._rows.get(trace, [])[::-1] if row.digests), [])

    def case_ids(self, traces: Iterable[str]) -> set[str]:
        """Returns those of all the cases that these traces have given."""
        rows = (row for trace in traces for row in self._rows.get(trace, ()))
        return {case_id for row in rows for case_id in row.case_ids}

    def is_partial(self, trace: str, found: Parts) -> bool:
        """Says whether a reading lacks some of a conversation that earlier pulls held."""
        return any(
            not found.get(other, TracePart()).marks.issuperset(row.marks.split())
            for other in self._conversation(trace)
            for row in self._rows.get(other, ())
        )

    def _conversation(self, trace: str) -> set[str]:
        return {trace}.union(*(self._holders[digest] for digest in self.digests(trace)))

    def to_read_again(self, found: Parts) -> set[str]:
        """Returns the traces that need earlier records. A rating for a stored case needs none."""
        late = (trace for trace, part in found.items() if part.marks or not self.digests(trace))
        partial = (trace for trace in late if self.is_partial(trace, found))
        return {other for trace in partial for other in self._conversation(trace)}

    def pulls_of(self, traces: Iterable[str]) -> set[datetime]:
        return {row.pulled_at for it in traces for row in self._rows.get(it, ()) if row.marks}

    def add(self, found: Parts, cases: Iterable[Candidate], pulled_at: datetime) -> None:
        by_trace = defaultdict(list)
        for case in cases:
            for trace in case.traces:
                by_trace[trace].append(case)
        for trace, part in found.items():
            row = PulledTrace(
                trace=trace,
                pulled_at=pulled_at,
                marks=" ".join(sorted(part.marks)),
                ratings=list(part.ratings),
                digests=[case.digest for case in by_trace[trace]],
                case_ids=[case.id for case in by_trace[trace]],
            )
            self._take(row)
            self._new.append(row)

    def save(self) -> None:
        append_own(self._history, PULLED_TRACES, self._new, self._partition)
        self._new = []

    def current(self, versions: Sequence[Candidate]) -> Candidate | None:
        """Returns a case's last version with its ratings, unless a later pull has replaced it."""
        digests = {version.digest for version in versions}
        holders = {trace for digest in digests for trace in self._holders.get(digest, ())}
        traces = [trace for trace in holders if not digests.isdisjoint(self.digests(trace))]
        if holders and not traces:
            return None
        ratings = {tag for trace in traces for row in self._rows[trace] for tag in row.ratings}
        return _with_tags(versions[-1], ratings)


def _with_tags(candidate: Candidate, tags: Collection[str]) -> Candidate:
    if (merged := tuple(sorted({*candidate.tags, *tags}))) == candidate.tags or not tags:
        return candidate
    tagged = Candidate.of(candidate.case.model_copy(update={"tags": merged}))
    return candidate._replace(tags=merged, digest=tagged.digest, packed=tagged.packed)
