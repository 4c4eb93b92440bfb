"""Reads an eval's sources and stores their case set. Nothing is written until all is read."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

from evalclimb.batches import batched
from evalclimb.cases import stored
from evalclimb.cases.assemble import CaseSet, Past, assemble
from evalclimb.cases.audit import BuildResult, Synthesis, audit
from evalclimb.cases.candidate import Candidate
from evalclimb.cases.gather import Gatherer
from evalclimb.cases.stored import Accumulated, Manifest
from evalclimb.errors import InputError
from evalclimb.figures import counted
from evalclimb.formats.files import File, find_files
from evalclimb.formats.record import Skipped
from evalclimb.frozen import fingerprint, now
from evalclimb.project import Project
from evalclimb.review.queue import flag_cases
from evalclimb.spec.cases import SourceSpec
from evalclimb.store.store import Store

_ROWS_PER_PART = 5000
_BRIDGE = "it belongs with cases in two different splits, and stored cases never move"


def build_case_set(
    project: Project, pulled: Mapping[int, Sequence[str]]
) -> tuple[BuildResult, bool]:
    """`pulled` gives block sources' new files, by position. Also says if the set is a new one."""
    store, spec = project.store, project.spec
    files = [source_files(project, source) for source in spec.cases]
    latest = stored.latest_manifest(store)
    inputs = _inputs(project, files)
    if (
        latest
        and not any(pulled.values())
        and latest.stamp == _stamp(store, inputs, latest.referred)
    ):
        return BuildResult.model_validate(latest.result, extra="ignore"), False

    gatherer = Gatherer(spec.build)
    candidates: list[Candidate] = []
    arrivals: dict[str, list[Candidate]] = {}
    for position, source in enumerate(spec.cases):
        if source.block:
            earlier = _accumulated(store, _shelf(source))
            new = _read_pulled(gatherer, source, pulled.get(position, ()))
            arrivals[_shelf(source)] = _unseen(new, earlier)
            candidates += earlier + arrivals[_shelf(source)]
        else:
            candidates += gatherer.read(source, files[position])
    if spec.build.synthetic:
        candidates += _accumulated(store, spec.build.synthetic.recipe)

    current = stored.case_ids(store, latest.case_set) if latest else set()
    past = Past(stored.load_placements(store), current, stored.purged_ids(store))
    case_set = assemble(candidates, past, spec.build, spec.seed)
    if not case_set.placed:
        raise gatherer.nothing_found(str(project.path))
    result = _result(project, case_set, gatherer)

    for shelf, arrived in arrivals.items():
        _accumulate(store, shelf, (case for case in arrived if case.id not in case_set.purged))
    _save(store, case_set, past)
    referred = tuple(sorted(gatherer.referred))
    manifest = Manifest(
        case_set=result.case_set,
        built_at=now(),
        stamp=_stamp(store, inputs, referred),
        referred=referred,
        result=result.model_dump(mode="json"),
    )
    store.append(stored.MANIFESTS, [manifest])
    return result, not latest or latest.case_set != result.case_set


def source_files(project: Project, source: SourceSpec) -> list[File]:
    """A folder may hold the eval itself, which is no source of its own cases."""
    found = find_files(source.path, project.root) if source.path else []
    store = f"{project.spec.store}/" if "://" in str(project.spec.store) else ""
    own = store or f"{project.root / str(project.spec.store)}/"
    return [
        file for file in found if file.url != str(project.path) and not file.url.startswith(own)
    ]


def _inputs(project: Project, files: list[list[File]]) -> str:
    spec = project.spec
    contents = [[(file.name, file.digest()) for file in found] for found in files]
    return fingerprint(version("evalclimb"), *spec.cases, spec.build, spec.seed, contents)


def _stamp(store: Store, inputs: str, referred: Sequence[str]) -> str:
    try:
        contents = [File(url, url).digest() for url in referred]
    except InputError:  # the source may no longer refer to it
        contents = []
    commissions = len(store.read(stored.COMMISSIONS))
    return fingerprint(inputs, contents, sorted(stored.purged_ids(store)), commissions)


def _shelf(source: SourceSpec) -> str:
    return f"block-{fingerprint(source)}"


def _read_pulled(
    gatherer: Gatherer, source: SourceSpec, paths: Sequence[str]
) -> Iterator[Candidate]:
    files = [File(path, f"block:{source.block}/{Path(path).name}") for path in paths]
    return gatherer.read(source, files)


def _unseen(new: Iterable[Candidate], earlier: list[Candidate]) -> list[Candidate]:
    """A block delivers a record again if a crash came before its watermark moved."""
    seen = {(case.digest, case.family) for case in earlier}
    return [case for case in new if (case.digest, case.family) not in seen]


def _accumulated(store: Store, shelf: str) -> list[Candidate]:
    rows = stored.ACCUMULATED.decode(store.arrow(stored.ACCUMULATED, shelf))
    return [Candidate.of(row.case, row.family, row.pinned) for row in rows]


def _accumulate(store: Store, shelf: str, cases: Iterable[Candidate]) -> None:
    rows = (Accumulated(case_id=c.id, case=c.case, family=c.family, pinned=c.pinned) for c in cases)
    for part in batched(rows, _ROWS_PER_PART):
        store.append(stored.ACCUMULATED, part, shelf)


def _save(store: Store, case_set: CaseSet, past: Past) -> None:
    name = case_set.version
    written = stored.case_ids(store, name)
    rows = (case for case in case_set.cases() if case.id not in written)
    for part in batched(rows, _ROWS_PER_PART):
        store.append(stored.STORED_CASES, part, name)
    new = (row for row in case_set.placements() if row.case_id not in past.placements)
    for placements in batched(new, 10 * _ROWS_PER_PART):
        store.append(stored.PLACEMENTS, placements)
    flag_cases(store, dict.fromkeys(case_set.ambiguous, "Its duplicates have other answers."))


def _result(project: Project, case_set: CaseSet, gatherer: Gatherer) -> BuildResult:
    found = audit(case_set.placed)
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
        synthetic=_synthesis(project, found.kinds["synthetic"]),
        notes=list(gatherer.notes),
    )


def _synthesis(project: Project, kept: int) -> Synthesis | None:
    spec = project.spec.build.synthetic
    if spec is None:
        return None
    commissions = project.store.read(stored.COMMISSIONS, spec.recipe)
    totals = {
        name: sum(getattr(row, name) for row in commissions)
        for name in ("asked", "valid", "duplicates")
    }
    return Synthesis(model=spec.model, kept=kept, **totals)
