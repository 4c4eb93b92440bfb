"""Reads an eval's sources and stores their case set. Nothing is written until all is read."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

from evalclimb.engine.dataset import case_sets
from evalclimb.engine.dataset.case_sets import (
    Accumulated,
    Commission,
    Descent,
    Manifest,
    Placement,
    flag_cases,
    own_rows,
    owner,
)
from evalclimb.ground.base.batches import batched
from evalclimb.ground.base.case import SPLITS, Case, Split
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.figures import counted
from evalclimb.ground.base.frozen import fingerprint, now
from evalclimb.ground.formats.files import File, find_files
from evalclimb.ground.formats.record import Skipped
from evalclimb.ground.spec.cases import SourceSpec, SyntheticSpec
from evalclimb.ground.spec.evalfile import EvalFile, EvalSpec
from evalclimb.ground.spec.graders import needs_expected
from evalclimb.ground.store.erasure import PURGED, Purged
from evalclimb.ground.store.history import History
from evalclimb.ground.store.store import Store
from evalclimb.stages.cases.assemble import CaseSet, Past, assemble, resembling
from evalclimb.stages.cases.audit import BuildResult, Synthesis, audit
from evalclimb.stages.cases.drafts import labelling, with_drafts
from evalclimb.stages.cases.lineage import Reading, find_heirs
from evalclimb.stages.cases.sources import Candidate, Gatherer

_ROWS_PER_PART = 5000
_CONFIRMED = "confirmed"
"""The shelf of the inputs that people labelled for a confirmation."""
_BRIDGE = "it belongs with cases in two different splits, and stored cases never move"
_NOT_FOUND = (
    "The sources are read in a new way, and {} could not be found in them. That is right if the "
    "records have been deleted; if one is still there, find it with `evalclimb preview` and purge "
    "it again."
)
_READER = f"{version('evalclimb')}+2"
"""Raise the suffix when a change gives other cases from the same sources."""


class _Settings(NamedTuple):
    """What shapes a case set beside its sources. A manifest records each."""

    reader: str
    reading: str
    grading: str
    proof: str

    @classmethod
    def of(cls, spec: EvalSpec) -> "_Settings":
        build = spec.build
        keys = build.redact_patterns, build.redact_names, spec.app.user is None
        graders = [g.tags for g in spec.graders if g.is_required and needs_expected(g)]
        return cls(_READER, fingerprint(*spec.cases, *keys), fingerprint(graders), spec.climb.proof)


class Sources:
    """An eval's sources as one build finds them. Each is read when it is first asked for."""

    def __init__(self, eval_file: EvalFile, history: History) -> None:
        self.eval_file, self.history, spec = eval_file, history, eval_file.spec
        self.files = [source_files(eval_file, source) for source in spec.cases]
        self.contents = [[(file.name, file.digest()) for file in found] for found in self.files]
        self.latest = case_sets.latest_manifest(history)
        self.is_unedited, self.is_unchanged = _compare_with(
            self.latest, spec, history, self.contents
        )
        self._read: dict[int, tuple[list[Candidate], Gatherer]] = {}

    def add_pulled(self, position: int, paths: Sequence[str]) -> None:
        """Takes the new files of a block source."""
        self.files[position] = pulled_files(self.eval_file.spec.cases[position], paths)
        self.is_unchanged = self.is_unchanged and not paths

    @property
    def are_built(self) -> bool:
        """Whether the latest case set is what a build would give, so that nothing need be read."""
        settings = _Settings.of(self.eval_file.spec)._asdict()
        return self.is_unchanged and all(getattr(self.latest, k) == v for k, v in settings.items())

    def read(self, position: int) -> tuple[list[Candidate], Gatherer]:
        """Returns a source's candidates, and the account of its reading."""
        if position not in self._read:
            spec = self.eval_file.spec
            gatherer = Gatherer.of(spec)
            candidates = list(gatherer.read(spec.cases[position], self.files[position]))
            self._read[position] = candidates, gatherer
        return self._read[position]


def build_case_set(sources: Sources) -> BuildResult:
    """Stores the case set of these sources, unless it is the latest one."""
    eval_file, history, latest = sources.eval_file, sources.history, sources.latest
    store, spec = history.store, eval_file.spec
    if latest and sources.are_built:
        return BuildResult.model_validate(latest.result, extra="ignore")
    contents, is_unedited = sources.contents, sources.is_unedited
    unchanged, settings = latest if sources.is_unchanged else None, _Settings.of(spec)

    gatherer = Gatherer.of(spec)
    candidates: list[Candidate] = []
    readings: list[Reading] = []
    arrivals: dict[str, list[Candidate]] = {}
    for position, source in enumerate(spec.cases):
        read, account = sources.read(position)
        gatherer.add(account)
        if source.block:
            earlier = _accumulated(history, _shelf(source))
            arrivals[_shelf(source)] = _unseen(read, earlier)
            candidates += earlier + arrivals[_shelf(source)]
        else:
            readings.append(Reading(source, sources.files[position], read))
            candidates += read
    if spec.build.synthetic:
        candidates += _accumulated(history, spec.build.synthetic.recipe)
    candidates += _accumulated(history, _CONFIRMED)

    heirs: dict[str, list[str]] = {}
    if latest:
        reads_otherwise = (latest.reader, latest.reading) != (settings.reader, settings.reading)
        heirs, missing = find_heirs(
            eval_file.spec, history.store, readings, latest, reads_otherwise, is_unedited
        )
        if missing and reads_otherwise:
            gatherer.note(_NOT_FOUND.format(counted(missing, "purged case")))
    past = _past(history, heirs)
    case_set = with_drafts(
        eval_file, history, assemble(candidates, past, spec.build, spec.seed, spec.graders)
    )
    placements = case_set.placements()  # they stay sealed until a run uses them
    if spec.climb.proof == "confirm":
        moved = [p._replace(split="heldout") if p.split == "sealed" else p for p in case_set.placed]
        case_set = replace(case_set, placed=moved)
    if not case_set.placed:
        raise gatherer.nothing_found(str(eval_file.path))
    result = _result(eval_file, history, case_set, gatherer)

    for shelf, arrived in arrivals.items():
        _accumulate(history, shelf, (case for case in arrived if case.id not in case_set.purged))
    _save_lineage(store, past)
    _save(history, case_set, placements, past)
    referred = tuple(sorted(gatherer.referred))
    manifest = Manifest(
        case_set=result.case_set,
        built_at=now(),
        stamp=_stamp(eval_file.spec, history, _READER, contents, referred, store.read(PURGED)),
        referred=referred,
        result=result.model_dump(mode="json"),
        **settings._asdict(),
        patterns=spec.build.redact_patterns,
        names=spec.build.redact_names,
        rereads=unchanged.case_set if unchanged and unchanged.reader != _READER else None,
        **owner(history),
    )
    store.append(case_sets.MANIFESTS, [manifest])
    return result


def seen_before(history: History, cases: Iterable[Case]) -> set[str]:
    """Gives the ids of those cases that the store has ever held or purged, or that resemble one.

    A case resembles another if a build would keep the two in one split.
    """
    return resembling(map(Candidate.of, cases), _past(history, {}))


def add_unsealed_cases(history: History, cases: Iterable[Case]) -> int:
    """Stores cases for the next build, two thirds of them in train, and counts the new ones."""
    known = {candidate.id for candidate in _accumulated(history, _CONFIRMED)}
    new = [case for case in cases if case.id not in known]
    splits: Iterator[Split] = cycle(("train", "train", "heldout"))
    _accumulate(history, _CONFIRMED, (Candidate.of(it, it.group, next(splits)) for it in new))
    return len(new)


def unseal_for_good(history: History, case_set: str) -> None:
    """Moves the groups of a case set with no sealed split out of sealed, in every later build."""
    store = history.store
    used = set(store.arrow(case_sets.CASES, case_set, ["group"])["group"].to_pylist())
    moved = (
        row.model_copy(update={"split": "heldout", **owner(history)})
        for row in _past(history, {}).placements.values()
        if row.split == "sealed" and row.group in used
    )
    store.append(case_sets.PLACEMENTS, moved)


def commissions(history: History, spec: SyntheticSpec) -> list[Commission]:
    return list(own_rows(history, history.store.read(case_sets.COMMISSIONS, spec.recipe)))


def source_files(eval_file: EvalFile, source: SourceSpec) -> list[File]:
    """A folder may hold the eval itself, which is no source of its own cases."""
    found = find_files(source.path, eval_file.root) if source.path else []
    store = f"{eval_file.spec.store}/" if "://" in str(eval_file.spec.store) else ""
    own = store or f"{eval_file.root / str(eval_file.spec.store)}/"
    return [
        file for file in found if file.url != str(eval_file.path) and not file.url.startswith(own)
    ]


def _stamp(
    spec: EvalSpec,
    history: History,
    reader: str,
    contents: object,
    referred: Sequence[str],
    purges: list[Purged],
) -> str:
    inputs = fingerprint(reader, *spec.cases, spec.build, spec.seed, contents)
    try:
        digests = [File(url, url).digest() for url in referred]
    except InputError:  # the source may no longer refer to it
        digests = []
    paid_for = [*history.store.read(case_sets.COMMISSIONS), *history.store.read(case_sets.DRAFTS)]
    written = len(list(own_rows(history, paid_for))) + len(_accumulated(history, _CONFIRMED))
    return fingerprint(inputs, digests, sorted({row.id for row in purges}), written)


def _compare_with(
    latest: Manifest | None, spec: EvalSpec, history: History, contents: object
) -> tuple[bool, bool]:
    """Says whether the sources are as that build found them, and whether the purges are too."""
    if latest is None:
        return False, False
    purges = history.store.read(PURGED)
    known = [row for row in purges if row.purged_at < latest.built_at]
    is_unedited = latest.stamp == _stamp(
        spec, history, latest.reader, contents, latest.referred, known
    )
    return is_unedited, is_unedited and known == purges


def _past(history: History, heirs: Mapping[str, Sequence[str]]) -> Past:
    store, latest = history.store, case_sets.latest_manifest(history)
    rows = store.read(case_sets.PLACEMENTS)[::-1]
    rows.sort(key=lambda row: -SPLITS.index(row.split))  # a case's least sealed row stands
    own = {row.case_id: row for row in own_rows(history, rows)}
    purges = store.read(PURGED)
    purged = {row.id for row in purges}
    return Past(
        placements=own,
        current=case_sets.case_places(store, latest.case_set).keys() if latest else (),
        purged=purged.union(*(heirs.get(case_id, ()) for case_id in purged)),
        purged_cores={row.core for row in purges},
        elsewhere={row.case_id: row for row in rows if row.case_id not in own},
        heirs=heirs,
    )


def _shelf(source: SourceSpec) -> str:
    return f"block-{fingerprint(source)}"


def pulled_files(source: SourceSpec, paths: Sequence[str]) -> list[File]:
    return [File(path, f"block:{source.block}/{Path(path).name}") for path in paths]


def _unseen(new: Iterable[Candidate], earlier: list[Candidate]) -> list[Candidate]:
    """A block delivers a record again if a crash came before its watermark moved."""
    seen = {(case.digest, case.family) for case in earlier}
    return [case for case in new if (case.digest, case.family) not in seen]


def _accumulated(history: History, shelf: str) -> list[Candidate]:
    rows = case_sets.ACCUMULATED.decode(history.store.arrow(case_sets.ACCUMULATED, shelf))
    return [Candidate.of(row.case, row.family, row.pinned) for row in own_rows(history, rows)]


def _accumulate(history: History, shelf: str, cases: Iterable[Candidate]) -> None:
    rows = (
        Accumulated(case_id=c.id, case=c.case, family=c.family, pinned=c.pinned, **owner(history))
        for c in cases
    )
    for part in batched(rows, _ROWS_PER_PART):
        history.store.append(case_sets.ACCUMULATED, part, shelf)


def _save_lineage(store: Store, past: Past) -> None:
    barred = set(past.purged) - case_sets.purged_ids(store)
    store.append(PURGED, [Purged(id=heir, purged_at=now()) for heir in barred])
    rows = (Descent(case_id=heir, was=old) for old, heirs in past.heirs.items() for heir in heirs)
    store.append(case_sets.LINEAGE, rows)


def _save(history: History, case_set: CaseSet, placements: Iterable[Placement], past: Past) -> None:
    store, name = history.store, case_set.version
    written = case_sets.case_places(store, name)
    rows = (case for case in case_set.cases() if case.id not in written)
    for part in batched(rows, _ROWS_PER_PART):
        store.append(case_sets.STORED_CASES, part, name)
    new = (
        row.model_copy(update=owner(history))
        for row in placements
        if row.case_id not in past.placements or row.split != past.placements[row.case_id].split
    )
    for rows_placed in batched(new, 10 * _ROWS_PER_PART):
        store.append(case_sets.PLACEMENTS, rows_placed)
    flag_cases(store, dict.fromkeys(case_set.ambiguous, "Its duplicates have other answers."))


def _result(
    eval_file: EvalFile, history: History, case_set: CaseSet, gatherer: Gatherer
) -> BuildResult:
    found, labels = audit(case_set.placed), eval_file.spec.build.suggest_labels
    if case_set.pins_overruled:
        gatherer.note(
            f"The split column was overruled for {counted(case_set.pins_overruled, 'case')}: a "
            "stored case never moves. To split afresh, name a new `store`."
        )
    return BuildResult(
        **dict(found),
        case_set=case_set.version,
        formats=gatherer.formats,
        skipped=gatherer.skipped,
        duplicates=case_set.duplicates,
        ambiguous=case_set.ambiguous,
        set_aside=[Skipped(place=new.source, reason=_BRIDGE) for new in case_set.bridges],
        over_size=case_set.over_size,
        purged=len(case_set.purged),
        redacted=gatherer.redacted,
        synthetic=_synthesis(eval_file, history, found.kinds["synthetic"]),
        labelling=labelling(history, labels) if labels else None,
        shared_wordings=case_set.shared_wordings,
        notes=list(gatherer.notes),
    )


def _synthesis(eval_file: EvalFile, history: History, kept: int) -> Synthesis | None:
    spec = eval_file.spec.build.synthetic
    if spec is None:
        return None
    requests = commissions(history, spec)
    totals = {
        name: sum(getattr(row, name) for row in requests)
        for name in ("asked", "valid", "duplicates")
    }
    return Synthesis(model=spec.model, kept=kept, **totals)
