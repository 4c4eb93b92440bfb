"""The page of a night, with the nights that led up to it."""

from collections.abc import Sequence

from evalclimb.monitor.comparison import Difference
from evalclimb.monitor.night import NightResult
from evalclimb.monitor.stored import NIGHTLY
from evalclimb.project import RunRef
from evalclimb.report import charts, headline
from evalclimb.report.breakdown import breakdown
from evalclimb.report.records import Records, Side
from evalclimb.report.sections import Page, by_split, common_sections
from evalclimb.store.runs import RUNS, Run, load_result
from evalclimb.trials.harness import GRADERS

MOST_NIGHTS = 90


def night_page(records: Records) -> Page:
    store, run = records.store, records.run
    runs = [r for r in store.read(RUNS) if r.command == NIGHTLY and r.started_at <= run.started_at]
    nights = [(each, load_result(store, each.id, NightResult)) for each in runs[-MOST_NIGHTS:]]
    night = load_result(store, run.id, NightResult)
    against = night.baseline if night else None
    tonight = records.side("Tonight", run.baseline)
    sides = [*_baseline(tonight, against), tonight]
    interval_chart = None
    if against and against.change is not None:
        interval_chart = charts.interval_chart(against.change, against.interval)
    return {
        **common_sections(sides, run.baseline),
        **_history_charts(nights),
        "headline": headline.of_night(night),
        "result": night,
        "interval_chart": interval_chart,
        "outlays": headline.outlays(sides),
        "warnings": [*list(night.findings.values())[1:], *night.notes] if night else [],
        "nights": [(each, found, headline.of_night(found)) for each, found in reversed(nights)],
        "breakdowns": [breakdown("All", sides, records.cases), *by_split(sides)],
    }


def _baseline(tonight: Side, against: Difference | None) -> list[Side]:
    """Its trials, if they are of the same cases and under the same graders."""
    if not (against and against.paired):
        return []
    pinned = Records(RunRef(project=tonight.records.ref.project, run=against.before))
    if pinned.run.harness[GRADERS] != tonight.records.run.harness[GRADERS]:
        return []
    return [pinned.side("Baseline", pinned.run.baseline).on(tonight.by_case)]


def _history_charts(nights: Sequence[tuple[Run, NightResult | None]]) -> Page:
    scores, moves = [], []
    for run, night in nights:
        gap = charts.NightPoint(run.started_at, headline.of_night(night).tone, None)
        moved = night.baseline if night and night.baseline and night.baseline.cases else None
        scores.append(gap._replace(value=night.score) if night else gap)
        moves.append(gap._replace(value=moved.change, interval=moved.interval) if moved else gap)
    has_moves = any(move.interval for move in moves)
    return {
        "score_chart": charts.night_chart(scores, as_change=False) if nights[1:] else None,
        "change_chart": charts.night_chart(moves, as_change=True) if has_moves else None,
    }
