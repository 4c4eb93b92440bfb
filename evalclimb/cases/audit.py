"""What a build reports: the make-up of the case set, and what would make its scores mislead."""

from collections import Counter
from collections.abc import Iterable

from evalclimb.cases.assemble import Placed
from evalclimb.cases.case import KINDS, SPLITS, Kind, Split
from evalclimb.formats.record import Skipped
from evalclimb.frozen import Frozen, Result


class Audit(Frozen):
    cases: int
    splits: dict[Split, int]
    kinds: dict[Kind, int]
    synthetic_splits: dict[Split, int]
    """The part of each split that a model wrote and labelled."""
    tags: dict[str, int]
    majority_score: float | None
    """What always giving the commonest answer scores, on the cases that have one."""
    no_answer: int
    answer_in_input: list[str]
    """The ids of cases that an app could pass by echoing."""


class Synthesis(Frozen):
    """What became of the cases that a model was asked for."""

    model: str
    asked: int
    valid: int
    duplicates: int
    kept: int


class BuildResult(Audit, Result):
    case_set: str
    """The version."""
    formats: dict[str, int]
    """Conversations read, by format."""
    skipped: list[Skipped]
    duplicates: int
    ambiguous: list[str]
    """The ids of cases whose duplicates have other answers."""
    set_aside: list[Skipped]
    """New cases that would bridge two splits."""
    over_size: int
    """Cases left out to meet `build.size`."""
    purged: int
    redacted: dict[str, int]
    synthetic: Synthesis | None = None
    notes: list[str]


def audit(placed: Iterable[Placed]) -> Audit:
    places: Counter[tuple[Kind, Split]] = Counter()
    tags: Counter[str] = Counter()
    answers: Counter[str] = Counter()
    echoes = []
    for case, _, split in placed:
        places[KINDS[case.priority], split] += 1
        tags.update(case.tags)
        if case.answer is not None:
            answers[case.answer] += 1
        if case.answer_in_input:
            echoes.append(case.id)
    return Audit(
        cases=places.total(),
        splits={split: sum(places[kind, split] for kind in KINDS) for split in SPLITS},
        kinds={kind: sum(places[kind, split] for split in SPLITS) for kind in KINDS},
        synthetic_splits={split: places["synthetic", split] for split in SPLITS},
        tags=dict(sorted(tags.items(), key=lambda entry: (-entry[1], entry[0]))),
        majority_score=max(answers.values()) / answers.total() if answers else None,
        no_answer=places.total() - answers.total(),
        answer_in_input=echoes,
    )
