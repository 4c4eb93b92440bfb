"""The figures behind a climb's two charts."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from evalclimb.climb.record import Round
from evalclimb.report.records import Measure, Records

Mark = Literal["start", "kept", "reverted", "overfit"]


class Point(NamedTuple):
    """The baseline, as round 0, or a round's candidate."""

    round: int
    mark: Mark
    score: float
    outlay: float | None


class Course(NamedTuple):
    """A climb on one split. Each score is over all of the variant's trials there."""

    tried: list[Point]
    incumbent: list[float]
    """The score of the variant in force after each round, from 0."""


def course(records: Records, rounds: Sequence[Round], split: str, measure: Measure) -> Course:
    ids = records.ids(split)
    candidates: list[tuple[int, Mark, str | None]] = [(0, "start", records.run.baseline)]
    candidates += [(r.number, mark(r), r.variant) for r in rounds if getattr(r, split)]
    tried = []
    for number, fate, variant in candidates:
        side = records.side(fate, variant or "").on(ids)
        if (score := side.mean()) is not None:
            tried.append(Point(number, fate, score, side.mean(measure)))
    in_force = [point for point in tried if point.mark in ("start", "kept")]
    incumbent = [
        next(point.score for point in reversed(in_force) if point.round <= number)
        for number in range(len(rounds) + 1)
        if in_force and in_force[0].round == 0
    ]
    return Course(tried, incumbent)


def mark(played: Round) -> Mark:
    return "kept" if played.decision == "kept" else "overfit" if played.overfit else "reverted"
