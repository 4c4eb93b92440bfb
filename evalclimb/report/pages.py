"""What each kind of page holds. The templates in `page/` only lay it out."""

from collections.abc import Sequence
from typing import Any

from evalclimb.climb.gate import NoiseResult
from evalclimb.climb.record import ROUNDS, Round
from evalclimb.climb.result import ClimbResult
from evalclimb.climb.stored import START, Start
from evalclimb.models.spend import spent
from evalclimb.monitor.night import NightResult
from evalclimb.monitor.stored import NIGHTLY
from evalclimb.project import RunRef
from evalclimb.proposers import stall
from evalclimb.proposers.evidence import train_evidence
from evalclimb.report import charts, headline, trust
from evalclimb.report.breakdown import breakdown
from evalclimb.report.changes import changes
from evalclimb.report.course import course
from evalclimb.report.records import SPLIT_NAMES, Measure, Records, Side
from evalclimb.report.rounds import story
from evalclimb.report.transcripts import transcripts
from evalclimb.store.runs import RUNS, load_result
from evalclimb.trials.harness import GRADERS
from evalclimb.trials.summary import RunResult, summarise

Page = dict[str, Any]
MOST_NIGHTS = 90


def run_page(records: Records) -> Page:
    stored = load_result(records.store, records.run.id, RunResult)
    result = stored or summarise(records.ref, records.cases, records.scores)
    app = records.side("Score", records.run.baseline)
    return _shared_parts([app], records.run.baseline) | {
        "headline": headline.of_run(result, finished=stored is not None),
        "result": result,
        "finished": stored is not None,
        "outlays": headline.outlays([app]),
        "warnings": [*result.warnings, *(found.message for found in result.diagnostics)],
        "breakdowns": [breakdown("All", [app], records.cases), *_by_split([app])],
    }


def climb_page(records: Records) -> Page:
    store, run = records.store, records.run
    result = load_result(store, run.id, ClimbResult)
    start = load_result(store, run.id, Start, START)
    noise = start.noise if start else load_result(store, run.id, NoiseResult, "noise")
    rounds = store.read(ROUNDS, run.id)
    kept = [played.variant for played in rounds if played.decision == "kept" and played.variant]
    winner = [run.baseline, *kept][-1]
    # Half a sealed result must not be peeked at.
    seen = records.cases if result else records.ids("train", "heldout")
    named = {"Before": run.baseline, "After": winner} if kept else {"Score": run.baseline}
    sides = [records.side(name, variant).on(seen) for name, variant in named.items()]
    is_sealed = result and result.sealed.opening
    judged_on = records.real(records.ids("sealed") if is_sealed else records.ids("heldout"))
    outlays = headline.outlays([side.on(judged_on) for side in sides])
    page = _shared_parts(sides, winner, result) | {
        "result": result,
        "noise": noise,
        "outlays": outlays,
        "changes": changes(records.variants[run.baseline], records.variants[winner]),
        "warnings": result.warnings if result else [],
        "stories": [story(records, played) for played in rounds],
        "charts": _climb_charts(records, rounds, noise, outlays) if rounds else None,
        "interval_chart": _sealed_chart(result) if result else None,
        "breakdowns": _by_split(sides)[::-1],
    }
    page["checks"] += [trust.noise_floor(noise)] if noise else []
    page["checks"] += [trust.gates(start.forced)] if start else []
    if result:
        return page | {"headline": headline.of_climb(result)}
    return page | {"headline": headline.of_unfinished_climb([] if start else _objections(records))}


def night_page(records: Records) -> Page:
    """One night, with the nights that led up to it."""
    store, run = records.store, records.run
    runs = [r for r in store.read(RUNS) if r.command == NIGHTLY and r.started_at <= run.started_at]
    nights = [(each, load_result(store, each.id, NightResult)) for each in runs[-MOST_NIGHTS:]]
    night, tonight = nights[-1][1], records.side("Tonight", run.baseline)
    sides, against = [tonight], night.baseline if night else None
    if against and against.paired:
        pinned = Records(RunRef(project=records.ref.project, run=against.before))
        if pinned.run.harness[GRADERS] == run.harness[GRADERS]:
            sides.insert(0, pinned.side("Baseline", pinned.run.baseline).on(tonight.by_case))
    scores, moves = [], []
    for each, found in nights:
        point = charts.NightPoint(each.started_at, headline.of_night(found).tone, None)
        moved = found.baseline if found and found.baseline and found.baseline.cases else None
        scores.append(point._replace(value=found and found.score))
        moves.append(
            point._replace(value=moved.change, interval=moved.interval) if moved else point
        )
    has_change = against and against.change is not None
    return _shared_parts(sides, run.baseline) | {
        "headline": headline.of_night(night),
        "result": night,
        "outlays": headline.outlays(sides),
        "warnings": [*list(night.findings.values())[1:], *night.notes] if night else [],
        "nights": [(each, found, headline.of_night(found)) for each, found in reversed(nights)],
        "interval_chart": has_change and charts.interval_chart(against.change, against.interval),
        "score_chart": charts.night_chart(scores, as_change=False) if nights[1:] else None,
        "change_chart": any(p.interval for p in moves) and charts.night_chart(moves, True),
        "breakdowns": [breakdown("All", sides, records.cases), *_by_split(sides)],
    }


def _shared_parts(sides: Sequence[Side], variant: str, climb: ClimbResult | None = None) -> Page:
    records = sides[-1].records
    return {
        "run": records.run,
        "variant": records.variants[variant],
        "spend": spent(records.store, records.run.id),
        "sides": [side.name for side in sides],
        "checks": [
            trust.graders(records),
            trust.reviews(records),
            trust.unscored(records),
            trust.sealed_set(records, climb and climb.sealed),
        ],
        "causes": (climb and climb.stall) or _causes_by_code(records, variant),
        "transcripts": transcripts(sides),
        "hidden": len(sides[-1].by_case.keys() - records.readable.keys()),
        "shows_sealed": records.show_sealed,
    }


def _by_split(sides: Sequence[Side]) -> list[Any]:
    records = sides[-1].records
    return [
        breakdown(name, sides, ids)
        for split, name in SPLIT_NAMES.items()
        if (ids := records.ids(split) & sides[-1].by_case.keys())
    ]


def _causes_by_code(records: Records, variant: str) -> stall.StallAnalysis | None:
    """What can be told without a model's call."""
    evidence = train_evidence(records.ref, records.cases.values(), variant)
    labels = records.ref.project.spec.app.labels
    return stall.summarise(stall.sort_by_code(evidence, labels), None) if evidence else None


def _objections(records: Records) -> list[str]:
    validation = load_result(records.store, records.run.id, trust.Validation, trust.VALIDATE)
    noise = load_result(records.store, records.run.id, NoiseResult, "noise")
    problems = validation.problems if validation else []
    return [*problems, *(noise.advice if noise and not noise.ready else [])]


def _sealed_chart(result: ClimbResult) -> str | None:
    sealed = result.sealed
    if not sealed.opening or sealed.gain is None or sealed.interval is None:
        return None
    margin = 0 if result.objective == "quality" else result.noise.margin
    return charts.interval_chart(sealed.gain, sealed.interval, margin)


def _climb_charts(
    records: Records,
    rounds: Sequence[Round],
    noise: NoiseResult | None,
    outlays: Sequence[headline.Outlay],
) -> Page:
    known: list[Measure] = [outlay.measure for outlay in outlays if any(outlay.means)]
    is_about_time = noise and noise.objective == "latency"
    measure: Measure = "latency" if is_about_time or not known else known[0]
    train, heldout = (course(records, rounds, split, measure) for split in ("train", "heldout"))
    return {
        "by_round": charts.round_chart(train, heldout, noise.floor if noise else None),
        "by_outlay": charts.outlay_chart(train, measure),
        "measure": measure,
    }
