"""A block's cases: those of earlier pulls, and what this build's pull adds or replaces."""

from collections.abc import Collection, Sequence
from datetime import datetime

from evalclimb.engine.dataset.case_sets import LINEAGE, Replacement, purged_ids
from evalclimb.ground.base.figures import counted
from evalclimb.ground.formats.files import File
from evalclimb.ground.spec.cases import SourceSpec
from evalclimb.ground.store.history import History
from evalclimb.stages.cases.accumulated import accumulate, load_versions, partition_of
from evalclimb.stages.cases.late_parts import KnownTraces
from evalclimb.stages.cases.sources import Candidate, Gatherer

_RECORDS_GONE = (
    "{block}: {count} could not take in spans that came late, since the source no longer has the "
    "earlier ones. Keep its records until their traces are complete."
)


class PulledCases:
    def __init__(self, history: History, source: SourceSpec, pulled_at: datetime) -> None:
        self._history, self._source, self._pulled_at = history, source, pulled_at
        self.traces = KnownTraces(history, partition_of(source))
        self.new: list[Candidate] = []
        self._read_again: set[str] = set()

    def joined(
        self, read: list[Candidate], account: Gatherer, files: Sequence[File], spool: str
    ) -> list[Candidate]:
        """Reads the traces that came in parts once more, from `files` that hold all the parts."""
        traces = self.traces.to_read_again(account.traces)
        traces.update(*[case.traces for case in read if not traces.isdisjoint(case.traces)])
        self._read_again = traces
        account.skipped = [item for item in account.skipped if traces.isdisjoint(item.traces)]
        whole = account.read(self._source, files, spool=spool, only_traces=traces)
        return [*(case for case in read if traces.isdisjoint(case.traces)), *whole]

    def take(self, read: list[Candidate], account: Gatherer, build: int) -> list[Candidate]:
        """Returns all the block's cases, given those that this `build` has read."""
        stored = load_versions(self._history, partition_of(self._source))
        by_digest = {version.digest: versions[-1] for versions in stored for version in versions}
        purged = purged_ids(self._history.store)
        kept, replacements, partial = [], set(), 0
        for case in read:
            digests = {digest for trace in case.traces for digest in self.traces.digests(trace)}
            if digests and case.id not in purged:
                if not purged.isdisjoint(self.traces.case_ids(case.traces)):
                    continue
                if any(self.traces.is_partial(trace, account.traces) for trace in case.traces):
                    partial += 1
                    continue
            earlier = [by_digest[digest] for digest in digests if digest in by_digest]
            if not self._read_again.isdisjoint(case.traces):
                is_answered_anew = case.case.logged not in [it.case.logged for it in earlier]
                case = case._replace(arrival=build if is_answered_anew else 0)
            replacements |= {Replacement(case_id=case.id, was=it.id) for it in earlier}
            kept.append(case)
        if partial:
            count = counted(partial, "case")
            account.note(_RECORDS_GONE.format(block=self._source.block, count=count))

        self.new = _unseen(kept, [versions[-1] for versions in stored], build)
        self.traces.add(account.traces, kept, self._pulled_at)
        account.skipped = [
            item for item in account.skipped if not any(map(self.traces.digests, item.traces))
        ]
        every = [*stored, *([case] for case in self.new)]
        cases = list(filter(None, map(self.traces.current, every)))
        before, after = {case.id for case in by_digest.values()}, {case.id for case in cases}
        renamed = [it for it in replacements if it.was not in after and it.case_id not in before]
        self._history.store.append(LINEAGE, renamed)
        return cases

    def save(self, purged: Collection[str]) -> None:
        new = (case for case in self.new if case.id not in purged)
        accumulate(self._history, partition_of(self._source), new)
        self.traces.save()


def _unseen(new: list[Candidate], earlier: list[Candidate], build: int) -> list[Candidate]:
    """Leaves out what a block delivers again, after a crash that left its watermark behind.

    A case's newest answer is kept if it follows another, or if its record came with this `build`.
    """
    seen = {(case.digest, case.family) for case in earlier}
    latest = {case.id: case for case in earlier}
    newest = {case.id: case for case in new}
    return [
        case
        for case in new
        if (case.digest, case.family) not in seen
        or (
            case is newest[case.id]
            and (case.arrival == build or case.digest != latest[case.id].digest)
        )
    ]
