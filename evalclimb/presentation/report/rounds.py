"""A climb's rounds on the page: the course of its scores, and each round's story."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from markupsafe import Markup

from evalclimb.engine.trials.score_table import Measure
from evalclimb.ground.base.case import Split
from evalclimb.presentation.report.changes import Changes, attempted, changes
from evalclimb.presentation.report.records import Records, compare
from evalclimb.presentation.report.transcripts import ROUNDS_SHARE, transcripts
from evalclimb.presentation.report.turned import Turns, turns
from evalclimb.stages.climb.rounds import Round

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


def course(records: Records, rounds: Sequence[Round], split: Split, measure: Measure) -> Course:
    ids = records.ids(split)
    candidates: list[tuple[int, Mark, str | None]] = [(0, "start", records.run.baseline)]
    candidates += [(r.number, mark(r), r.variant) for r in rounds if getattr(r, split)]
    tried: list[Point] = []
    baseline = records.side("start", records.run.baseline).on(ids)
    for number, fate, variant in candidates:
        side = records.side(fate, variant or "").on(ids)
        before, score = compare([baseline, side]).means()
        if score is not None:
            if tried and before is not None:
                score += tried[0].score - before  # a part of a split may be easier than the whole
            tried.append(Point(number, fate, score, side.summed.mean(measure)))
    in_force = [point for point in tried if point.mark in ("start", "kept")]
    incumbent = [
        next(point.score for point in reversed(in_force) if point.round <= number)
        for number in range(len(rounds) + 1)
        if in_force and in_force[0].round == 0
    ]
    return Course(tried, incumbent)


def mark(played: Round) -> Mark:
    return "kept" if played.decision == "kept" else "overfit" if played.overfit else "reverted"


class Story(NamedTuple):
    round: Round
    changes: Changes
    fixed: Turns
    broken: Turns
    vetoed: Turns
    """The cases behind the verdict, if that went against the change."""
    transcripts: Markup
    """Of those cases, as the round saw them."""


def story(records: Records, played: Round, rounds: int) -> Story:
    variant = played.variant or played.incumbent
    # Cost and latency climbs hold quality against the starting variant.
    reference = played.incumbent if played.move == "improve" else records.run.baseline
    before, after = (records.side(name, name, played.number) for name in (reference, variant))
    made = changes(records.run.variants[played.incumbent], records.run.variants[variant])
    splits = [change for change in (played.heldout, played.train) if change]

    fixed = turns(before, after, [id_ for it in splits for id_ in it.fixed], now_passes=True)
    broken = turns(before, after, [id_ for it in splits for id_ in it.broken])
    veto = played.decided_by if played.decided_by and not played.decided_by.passed else None
    vetoed = turns(before, after, veto.cases if veto else (), grader=veto.metric if veto else "")
    turned = [side.on({*fixed.ids, *broken.ids, *vetoed.ids}) for side in (before, after)]
    return Story(
        played,
        attempted(played.patch) if played.patch and not played.variant else made,
        fixed,
        broken,
        vetoed,
        transcripts(turned, ROUNDS_SHARE / rounds).json,
    )
