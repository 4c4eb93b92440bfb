"""Briefs the model that writes cases, and stores them. They are paid for once, then kept."""

from collections.abc import Sequence
from itertools import chain, zip_longest
from pathlib import Path

from evalclimb.cases import stored
from evalclimb.cases.author import Author, Gap
from evalclimb.cases.builder import source_files
from evalclimb.cases.case import Case
from evalclimb.cases.codebase import read_code
from evalclimb.cases.redact import Redactor
from evalclimb.cases.similar import find_alike, wording
from evalclimb.cases.stored import Accumulated, Commission
from evalclimb.frozen import fingerprint
from evalclimb.models.model import Model
from evalclimb.project import Project, RunRef
from evalclimb.spec.cases import SyntheticSpec

_ANCHORS = 40


def cases_owed(project: Project, spec: SyntheticSpec) -> int:
    asked = sum(row.asked for row in project.store.read(stored.COMMISSIONS, spec.recipe))
    return max(0, spec.count - asked)


def brief_author(project: Project, spec: SyntheticSpec, model: Model) -> Author:
    sources = [file for source in project.spec.cases for file in source_files(project, source)]
    withheld = [project.path, Path(project.store.url), *(Path(file.url) for file in sources)]
    code = read_code(
        project.root, spec.code, withheld, Redactor(project.spec.build.redact_patterns)
    )
    by_tags: dict[tuple[str, ...], list[Case]] = {}
    for case in stored.load_cases(project.store):  # in order of id, which is as good as random
        if case.split == "train" and case.kind != "synthetic":
            by_tags.setdefault(case.tags, []).append(case)
    anchors = list(filter(None, chain(*zip_longest(*by_tags.values()))))[:_ANCHORS]
    return Author(model, code, anchors, project.spec.app.labels)


def keep_written(
    ref: RunRef, spec: SyntheticSpec, gap: Gap, asked: int, valid: Sequence[Case]
) -> None:
    """Stores the valid cases that repeat no other, as one family, and then the request itself."""
    store = ref.store
    known = {row.case_id: row.wording for row in stored.load_placements(store).values()}
    known |= {row.case_id: wording(row.case) for row in store.read(stored.ACCUMULATED, spec.recipe)}
    clusters = find_alike(known | {case.id: wording(case) for case in valid}).duplicates
    taken = {clusters.get(name, name) for name in (*known, *stored.purged_ids(store))}
    family, rows = fingerprint(spec.recipe, gap.situation), []
    for case in valid:
        if (cluster := clusters.get(case.id, case.id)) not in taken:
            taken.add(cluster)
            rows.append(Accumulated(case_id=case.id, case=case, family=family))
    store.append(stored.ACCUMULATED, rows, spec.recipe)
    counts = {"asked": asked, "valid": len(valid), "duplicates": len(valid) - len(rows)}
    store.append(
        stored.COMMISSIONS, [Commission(run=ref.run, gap=gap.situation, **counts)], spec.recipe
    )
