"""Reads an eval's sources and stores their case set. Nothing is written until all is read."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cache, cached_property
from importlib.resources import files as package_files
from itertools import chain, cycle
from tempfile import TemporaryDirectory
from typing import NamedTuple

from evalclimb.engine.dataset import case_sets
from evalclimb.engine.dataset.case_sets import (
    ROWS_PER_PART,
    GenerationRequest,
    Manifest,
    Placement,
    Replacement,
    append_own,
    flag_cases,
    read_own,
)
from evalclimb.ground.base.batches import batched
from evalclimb.ground.base.case import Case, Split
from evalclimb.ground.base.figures import counted
from evalclimb.ground.base.frozen import fingerprint, now
from evalclimb.ground.base.scratch import scratch_root
from evalclimb.ground.formats.fields import field
from evalclimb.ground.formats.files import File, find_files, state_of
from evalclimb.ground.formats.marks import Marks
from evalclimb.ground.formats.record import Skipped
from evalclimb.ground.spec.cases import SourceSpec, SyntheticSpec
from evalclimb.ground.spec.evalfile import EvalFile, EvalSpec
from evalclimb.ground.spec.graders import needs_expected
from evalclimb.ground.store.erasure import PURGED, Erasure, Quotes
from evalclimb.ground.store.files import is_ours
from evalclimb.ground.store.history import History
from evalclimb.stages.cases.accumulated import (
    CONFIRMED,
    accumulate,
    load_accumulated,
    pulled_files,
    redact_again,
)
from evalclimb.stages.cases.arrivals import Arrivals
from evalclimb.stages.cases.assemble import CaseSet, assemble
from evalclimb.stages.cases.audit import BuildResult, Synthesis, audit
from evalclimb.stages.cases.drafts import labelling, with_drafts
from evalclimb.stages.cases.lineage import find_replacements
from evalclimb.stages.cases.originals import Reading
from evalclimb.stages.cases.past import Past, barred, load_past, resembling
from evalclimb.stages.cases.pulled import PulledCases
from evalclimb.stages.cases.purged_records import follow_purges
from evalclimb.stages.cases.sources import Candidate, Gatherer

_BRIDGE = "it belongs with cases in two different splits, and stored cases never move"
_NOT_FOUND = (
    "The sources are read in a new way, and {} could not be found in them. That is right if the "
    "records have been deleted; if one is still there, find it with `evalclimb preview` and purge "
    "it again."
)


@cache
def _reader() -> str:
    """Fingerprints the code that makes cases of records, so that no change to it goes unnoticed."""
    names = ("ground.formats", "stages.cases", "stages.cases.redaction")
    packages = (package_files(f"evalclimb.{name}") for name in names)
    modules = [file for package in packages for file in package.iterdir()]
    return fingerprint(
        sorted(module.read_text("utf-8") for module in modules if module.name.endswith(".py"))
    )


class _Settings(NamedTuple):
    """What shapes a case set beside its sources. A manifest records each."""

    reader: str
    reading: str
    grading: str
    proof: str

    @classmethod
    def of(cls, spec: EvalSpec) -> "_Settings":
        build = spec.build
        redaction = build.redact_patterns, build.redact_names, build.redact_except
        keys = redaction, spec.app.user is None, spec.app.logged
        graders = [g.tags for g in spec.graders if g.is_required and needs_expected(g)]
        return cls(
            _reader(), fingerprint(*spec.cases, *keys), fingerprint(graders), spec.climb.proof
        )


class Sources:
    """An eval's sources as one build finds them. Each is read when it is first asked for."""

    def __init__(self, eval_file: EvalFile, history: History) -> None:
        self.eval_file, self.history, spec = eval_file, history, eval_file.spec
        self.files = [source_files(eval_file, source) for source in spec.cases]
        self.contents = [[(file.name, file.digest()) for file in found] for found in self.files]
        self.settings = _Settings.of(spec)
        self.latest = latest = case_sets.latest_manifest(history)
        self.is_unedited = self.has_new_purges = self.has_pulled = False
        if latest:
            purges = history.store.read(PURGED)
            known = {row.id for row in purges if row.purged_at < latest.built_at}
            self.is_unedited = latest.stamp == self.stamp(latest.reader, latest.referred, known)
            self.has_new_purges = any(row.purged_at >= latest.built_at for row in purges)
        self._read: dict[int, tuple[list[Candidate], Gatherer]] = {}
        self.marks: dict[File, Marks] = {}
        self._spool = TemporaryDirectory(dir=scratch_root())
        self.pulled_at = now()
        self._pulled: dict[int, PulledCases] = {}

    def stamp(self, reader: str, referred: Sequence[str], purged: Collection[str]) -> str:
        """Fingerprints all that a build depends on."""
        spec, history = self.eval_file.spec, self.history
        inputs = fingerprint(reader, *spec.cases, spec.build, spec.seed, self.contents)
        digests = list(map(state_of, referred))
        paid_for = [
            *read_own(history, case_sets.GENERATION_REQUESTS),
            *read_own(history, case_sets.CASE_DRAFTS),
            *load_accumulated(history, CONFIRMED),
        ]
        return fingerprint(inputs, digests, sorted(purged), len(paid_for))

    def add_pulled(self, position: int, paths: Sequence[str]) -> None:
        """Takes the new files of a block source."""
        self.files[position] = pulled_files(self.eval_file.spec.cases[position], paths)
        self.has_pulled = self.has_pulled or bool(paths)

    def pulled(self, position: int) -> PulledCases:
        if position not in self._pulled:
            source = self.eval_file.spec.cases[position]
            self._pulled[position] = PulledCases(self.history, source, self.pulled_at)
        return self._pulled[position]

    def pulls_to_repeat(self, position: int) -> set[datetime]:
        """Returns the earlier pulls that held other spans of the traces in a block's new files."""
        found = self.read(position)[1].traces if self.files[position] else {}
        if not found:
            return set()
        known = self.pulled(position).traces
        return known.pulls_of(known.to_read_again(found))

    def add_repeated(self, position: int, paths: Sequence[str]) -> None:
        """Takes the files of those pulls."""
        files = pulled_files(self.eval_file.spec.cases[position], paths) + self.files[position]
        read, account = self.read(position)
        joined = self.pulled(position).joined(read, account, files, self._spool.name)
        self._read[position] = joined, account

    @property
    def are_built(self) -> bool:
        """Whether the latest case set is what a build would give, so that nothing need be read."""
        settings = self.settings._asdict()
        is_unchanged = self.is_unedited and not (self.has_pulled or self.has_new_purges)
        is_unchanged &= all(getattr(self.latest, k, None) == v for k, v in settings.items())
        return is_unchanged and self._are_files_stored

    @cached_property
    def _are_files_stored(self) -> bool:
        """A copy of a store may lack them."""
        if not (self.latest and field(self.latest.result, "files")):
            return True
        stored = self.history.store.case_files.hashes()
        return all(case.file_hashes <= stored for case in case_sets.latest_cases(self.history))

    @property
    def reread_case_set(self) -> str | None:
        """The latest case set, if only a purge or other code can make a new one differ from it."""
        if self.latest and self.is_unedited and not self.has_pulled:
            is_reread = self.has_new_purges or self.latest.reader != _reader()
            return self.latest.case_set if is_reread else None
        return None

    def read(self, position: int) -> tuple[list[Candidate], Gatherer]:
        """Returns a source's candidates, and the account of its reading."""
        if position not in self._read:
            spec = self.eval_file.spec
            gatherer = Gatherer.of(spec)
            marks = self.marks if spec.app.logged else None
            source, files = spec.cases[position], self.files[position]
            candidates = list(gatherer.read(source, files, marks, self._spool.name))
            self._read[position] = candidates, gatherer
        return self._read[position]

    def reads_like(self, manifest: Manifest) -> bool:
        """Says whether a record gives the same text today as it did in that build."""
        return (manifest.reader, manifest.reading) == (self.settings.reader, self.settings.reading)

    def follow_purges(self, present: Collection[str]) -> int:
        return follow_purges(
            self.history, self.eval_file.spec.build, self.readings(), present, self.reads_like
        )

    def readings(self) -> list[Reading]:
        """Returns what each source gives. Of a block, that is what it has just delivered."""
        spec = self.eval_file.spec
        return [
            Reading(source, self.files[at], self.read(at)[0], spec.app.user is not None)
            for at, source in enumerate(spec.cases)
        ]


def build_case_set(sources: Sources) -> BuildResult:
    """Stores the case set of these sources, unless it is the latest one."""
    eval_file, history, latest = sources.eval_file, sources.history, sources.latest
    store, spec = history.store, eval_file.spec
    if latest and sources.are_built:
        return BuildResult.model_validate(latest.result, extra="ignore")
    is_read_anew = latest is not None and not sources.reads_like(latest)

    gatherer = Gatherer.of(spec)
    candidates: list[Candidate] = []
    pulled: list[PulledCases] = []
    readings = [sources.read(position) for position in range(len(spec.cases))]
    all_read = (candidate for read, _ in readings for candidate in read)
    arrivals = Arrivals(history, latest, sources.marks, all_read, sources.is_unedited)
    for position, (read, account) in enumerate(readings):
        if spec.cases[position].block:
            if is_read_anew:
                redact_again(history, spec.cases[position], gatherer)
            pulled.append(sources.pulled(position))
            candidates += pulled[-1].take(arrivals.numbered(read), account, arrivals.number)
        else:
            candidates += arrivals.numbered(read)
        gatherer.add(account)
    if spec.build.synthetic:
        candidates += load_accumulated(history, spec.build.synthetic.recipe)
    candidates += load_accumulated(history, CONFIRMED)

    gatherer.require_answerable(str(eval_file.path))

    present = {candidate.id for candidate in candidates}
    if (missing := sources.follow_purges(present)) and is_read_anew:
        gatherer.note(_NOT_FOUND.format(counted(missing, "purged case")))
    if latest and is_read_anew:
        unedited_since = latest.case_set if sources.is_unedited else None
        of_files = [reading for reading in sources.readings() if not reading.source.block]
        found = find_replacements(store, of_files, present, unedited_since)
        replacements = (Replacement(case_id=new, was=old) for old in found for new in found[old])
        store.append(case_sets.LINEAGE, replacements)
    past = load_past(history)
    assembled = assemble(candidates, past, spec.build, spec.seed, spec.graders)
    case_set = with_drafts(eval_file, history, assembled)
    placements = case_set.placements()  # they stay sealed until a run uses them
    if spec.climb.proof == "confirm":
        moved = [p._replace(split="heldout") if p.split == "sealed" else p for p in case_set.placed]
        case_set = replace(case_set, placed=moved)
    if not case_set.placed:
        raise gatherer.nothing_found(str(eval_file.path))
    # A pulled case is kept even if it is not chosen, and its record is never read again.
    kept = (case for block in pulled for case in block.new if case.id not in case_set.purged)
    stored = chain(kept, (placed.candidate for placed in case_set.placed))
    files = gatherer.files_of(candidate.case for candidate in stored)
    result = _result(eval_file, history, case_set, gatherer, len(files))

    for block in pulled:
        block.save(case_set.purged)
    _save(history, case_set, placements, past)
    gatherer.store_files(store, files)
    if case_sets.purged_ids(store) != past.purged:  # a case was purged meanwhile
        gone = barred((placed.candidate for placed in case_set.placed), load_past(history))
        store.erase(Erasure(gone, Quotes([], []), case_sets.files_only_of(store, gone)))
        sources.has_new_purges = True
        return build_case_set(sources)
    referred = tuple(sorted(gatherer.referred))
    manifest = Manifest(
        case_set=result.case_set,
        built_at=now(),
        stamp=sources.stamp(_reader(), referred, past.purged),
        referred=referred,
        result=result.model_dump(mode="json"),
        **sources.settings._asdict(),
        rereads=sources.reread_case_set,
    )
    arrivals.save((placed.candidate for placed in assembled.placed), manifest.built_at)
    append_own(history, case_sets.MANIFESTS, [manifest])
    return result


def seen_before(history: History, cases: Iterable[Case]) -> set[str]:
    """Gives the ids of those cases that the store has ever held or purged, or that resemble one.

    A case resembles another if a build would keep the two in one split.
    """
    return resembling(map(Candidate.of, cases), load_past(history))


def add_unsealed_cases(history: History, cases: Iterable[Case]) -> int:
    """Stores cases for the next build, two thirds of them in train, and counts the new ones."""
    known = {candidate.id for candidate in load_accumulated(history, CONFIRMED)}
    new = [case for case in cases if case.id not in known]
    splits: Iterator[Split] = cycle(("train", "train", "heldout"))
    accumulate(history, CONFIRMED, (Candidate.of(it, it.group, next(splits)) for it in new))
    return len(new)


def unseal_for_good(history: History, case_set: str) -> None:
    """Moves the groups of a case set with no sealed split out of sealed, in every later build."""
    store = history.store
    used = set(store.arrow(case_sets.CASES, case_set, ["group"])["group"].to_pylist())
    moved = (
        row.model_copy(update={"split": "heldout"})
        for row in load_past(history).placements.values()
        if row.split == "sealed" and row.group in used
    )
    append_own(history, case_sets.PLACEMENTS, moved)


def generation_requests(history: History, spec: SyntheticSpec) -> list[GenerationRequest]:
    return list(read_own(history, case_sets.GENERATION_REQUESTS, spec.recipe))


def source_files(eval_file: EvalFile, source: SourceSpec) -> list[File]:
    """A folder may hold the eval itself or its store, which are no source of its cases."""
    found = find_files(source.path, eval_file.root) if source.path else []
    store = f"{eval_file.spec.store}/" if "://" in str(eval_file.spec.store) else ""
    root = store or f"{eval_file.root / str(eval_file.spec.store)}/"
    return [
        file
        for file in found
        if file.url != str(eval_file.path)
        and not (file.url.startswith(root) and is_ours(file.url.removeprefix(root)))
    ]


def _save(history: History, case_set: CaseSet, placements: Iterable[Placement], past: Past) -> None:
    store, name = history.store, case_set.version
    written = case_sets.case_places(store, name)
    rows = (case for case in case_set.cases() if case.id not in written)
    for part in batched(rows, ROWS_PER_PART):
        store.append(case_sets.STORED_CASES, part, name)
    new = (
        row
        for row in placements
        if row.case_id not in past.placements or row.split != past.placements[row.case_id].split
    )
    append_own(history, case_sets.PLACEMENTS, new)
    flag_cases(store, dict.fromkeys(case_set.ambiguous, "Its duplicates have other answers."))


def _result(
    eval_file: EvalFile, history: History, case_set: CaseSet, gatherer: Gatherer, files: int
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
        files=files,
        synthetic=_synthesis(eval_file, history, found.kinds["synthetic"]),
        labelling=labelling(history, labels) if labels else None,
        shared_wordings=case_set.shared_wordings,
        notes=gatherer.all_notes(),
    )


def _synthesis(eval_file: EvalFile, history: History, kept: int) -> Synthesis | None:
    spec = eval_file.spec.build.synthetic
    if spec is None:
        return None
    requests = generation_requests(history, spec)
    totals = {
        name: sum(getattr(row, name) for row in requests)
        for name in ("asked", "valid", "duplicates")
    }
    return Synthesis(model=spec.model, kept=kept, **totals)
