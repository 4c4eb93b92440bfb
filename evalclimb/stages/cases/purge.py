"""Erases cases from a store, with all that repeats their text, and keeps them from returning."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress

from evalclimb.engine.context.targets import Targets
from evalclimb.engine.dataset import case_sets
from evalclimb.ground.base.case import Case, turn_ids
from evalclimb.ground.base.errors import EvalclimbError, InputError
from evalclimb.ground.base.frozen import Result, fingerprint, now
from evalclimb.ground.spec.evalfile import EvalFile
from evalclimb.ground.store.erasure import PURGED, SHORTEST_QUOTE_CHARS, Erasure, Purged, Quotes
from evalclimb.ground.store.exports import EXPORTS, clean_exports, holds_purged
from evalclimb.ground.store.history import History
from evalclimb.ground.store.store import Store
from evalclimb.stages.cases.builder import Sources
from evalclimb.stages.cases.similarity import Partition, find_alike, wording
from evalclimb.stages.cases.wordings import core

SHORTEST_PREFIX = 6


class PurgeResult(Result):
    purged: list[str]
    """The cases named, their duplicates, and the cases whose conversation holds one of them."""
    rows: dict[str, int]
    """Rows erased or edited, by table."""
    reports: int
    """Stored reports deleted."""
    files: list[str]
    """Our files outside the store, such as a workspace's, that were cleaned or deleted."""
    still_in: list[str]
    """Files that hold a purged case and were left, since they are yours or you have edited them."""
    files_kept_by: list[str] = []
    """Cases that share an attachment with a purged one. It stays until they are purged too."""


class _Index:
    """What ties the stored cases to each other, from one pass over them."""

    def __init__(self, cases: Iterable[Case]) -> None:
        self.wordings: dict[str, str] = {}
        self.attachments: dict[str, list[str]] = {}
        self.turns: set[tuple[str, str]] = set()
        self.sources: set[tuple[str, str]] = set()
        for case in cases:
            self.wordings[case.id] = wording(case)
            if case.all_attachments:
                self.attachments[case.id] = [file.sha256 for file in case.all_attachments]
            self.turns.update((case.id, turn) for turn in turn_ids(case) - {case.id})
            self.sources.add((case.id, case.source))


def purge_cases(eval_file: EvalFile, history: History, names: Sequence[str]) -> PurgeResult:
    """Safe to run again after a crash: the ids are barred first, and their rows erased last."""
    store = history.store
    index, barred = _Index(case_sets.every_case(store)), case_sets.purged_ids(store)
    wordings, attachments = index.wordings, index.attachments
    named = {_resolve(name, wordings.keys() | barred) for name in names}
    # The same words about another document are another case.
    theirs = [attachments.get(case_id) for case_id in named]
    copies = {
        case_id
        for case_id in _copies(store, named, wordings)
        if None in theirs or attachments.get(case_id) in (None, *theirs)
    }
    doomed = copies | {case_id for case_id, turn in index.turns if turn in copies}
    # A climb of the judge keeps each labelled output as a case, whose source is the original.
    doomed |= {case_id for case_id, source in index.sources if source in doomed}

    # Words that another case shares, or too few to tell, would bar cases that nobody named.
    cores = {case_id: core(wordings[case_id]) for case_id in copies & wordings.keys()}
    others = {core(text) for case_id, text in wordings.items() if case_id not in doomed}
    prints = {
        case_id: fingerprint(text)
        for case_id, text in cores.items()
        if text not in others and len(text) >= SHORTEST_QUOTE_CHARS and case_id not in attachments
    }
    rows = (Purged(id=new, purged_at=now(), core=prints.get(new, "")) for new in doomed - barred)
    store.append(PURGED, rows)
    barred |= doomed  # an interrupted purge may have left rows of the earlier ones
    cases = list(case_sets.every_case(store, barred))
    staying = (case for case in case_sets.every_case(store) if case.id not in barred)
    erasure = Erasure(barred, Quotes(cases, staying), case_sets.files_only_of(store, barred))
    cleaned = clean_exports(store, erasure, store.read(EXPORTS))
    erased, reports = store.erase(erasure)
    with suppress(EvalclimbError):  # the sources may be elsewhere, and the next build does the same
        sources = Sources(eval_file, history)
        sources.follow_purges({c.id for reading in sources.readings() for c in reading.candidates})
    paths = set(eval_file.spec.app.editable_paths)
    with suppress(InputError):  # the app's files may be elsewhere too
        for folder in Targets(eval_file, eval_file.root).folders:
            paths.update(folder.files)
    # The eval file may quote cases too, in graders that were pasted from a draft.
    paths.update(source.path for source in eval_file.spec.validation.labels)
    own = [eval_file.path, *(eval_file.root / name for name in sorted(paths))]
    shared = {sha256 for case_id in doomed for sha256 in attachments.get(case_id, ())}
    sharing = (case_id for case_id, hashes in attachments.items() if shared.intersection(hashes))
    return PurgeResult(
        files_kept_by=sorted(set(sharing) - barred),
        purged=sorted(doomed),
        rows=erased,
        reports=reports,
        files=cleaned.changed,
        still_in=[*cleaned.left, *(str(path) for path in own if holds_purged(path, erasure))],
    )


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


def _resolve(name: str, ids: Collection[str]) -> str:
    matches = [case_id for case_id in ids if case_id.startswith(name)]
    if len(matches) != 1 or len(name) < SHORTEST_PREFIX:
        raise InputError(
            f"{name!r} is not the id of exactly one stored case, so nothing was purged. Give at "
            f"least its first {SHORTEST_PREFIX} characters; `evalclimb preview` shows the ids."
        )
    return matches[0]
