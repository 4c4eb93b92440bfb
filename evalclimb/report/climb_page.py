"""The page of a climb, finished or not."""

from collections.abc import Sequence

from markupsafe import Markup

from evalclimb.climb.gate import NoiseResult
from evalclimb.climb.record import ROUNDS, Round
from evalclimb.climb.result import ClimbResult
from evalclimb.climb.stored import START, Start
from evalclimb.graders.validation import Validation
from evalclimb.report import charts, headline, trust
from evalclimb.report.changes import changes
from evalclimb.report.course import course
from evalclimb.report.records import Measure, Records
from evalclimb.report.rounds import story
from evalclimb.report.sections import Page, by_split, common_sections
from evalclimb.store.runs import load_result


def climb_page(records: Records) -> Page:
    store, run = records.store, records.run
    result = load_result(store, run.id, ClimbResult)
    start = load_result(store, run.id, Start, START)
    noise = start.noise if start else load_result(store, run.id, NoiseResult, "noise")
    objections = [] if start else _objections(records, noise)
    rounds = store.read(ROUNDS, run.id)
    kept = [played.variant for played in rounds if played.decision == "kept" and played.variant]
    winner = [run.baseline, *kept][-1]

    # Half a sealed result must not be peeked at.
    seen = records.cases if result else records.ids("train", "heldout")
    named = {"Before": run.baseline, "After": winner} if kept else {"Score": run.baseline}
    sides = [records.side(name, variant).on(seen) for name, variant in named.items()]
    in_headline = records.real(records.ids("sealed")) if result and kept else seen
    outlays = headline.outlays([side.on(in_headline) for side in sides])

    page = common_sections(sides, winner, result)
    page["checks"] += [trust.noise_floor(noise)] if noise else []
    page["checks"] += [trust.gates(start.forced)] if start else []
    return page | {
        "headline": headline.of_climb(result) if result else headline.of_unfinished(objections),
        "result": result,
        "noise": noise,
        "stopped_at_gate": bool(objections),
        "interval_chart": _sealed_chart(result) if result and kept else None,
        "outlays": outlays,
        "warnings": result.warnings if result else [],
        "changes": changes(records.variants[run.baseline], records.variants[winner]),
        "stories": [story(records, played) for played in rounds],
        "charts": _round_charts(records, rounds, noise, outlays) if noise and rounds else None,
        "breakdowns": by_split(sides)[::-1],
    }


def _objections(records: Records, noise: NoiseResult | None) -> list[str]:
    validation = load_result(records.store, records.run.id, Validation, trust.VALIDATE)
    problems = validation.problems if validation else []
    return [*problems, *(noise.advice if noise and not noise.ready else [])]


def _sealed_chart(result: ClimbResult) -> Markup | None:
    gain, interval = result.sealed.gain, result.sealed.interval
    if gain is None or interval is None:
        return None
    margin = 0 if result.objective == "quality" else result.noise.margin
    return charts.interval_chart(gain, interval, margin)


def _round_charts(
    records: Records,
    rounds: Sequence[Round],
    noise: NoiseResult,
    outlays: Sequence[headline.CaseOutlay],
) -> Page:
    known: list[Measure] = [outlay.measure for outlay in outlays if any(outlay.means)]
    measure: Measure = "latency" if noise.objective == "latency" or not known else known[0]
    train, heldout = (course(records, rounds, split, measure) for split in ("train", "heldout"))
    return {
        "by_round": charts.round_chart(train, heldout, noise.floor),
        "by_outlay": charts.outlay_chart(train, measure),
        "measure": measure,
    }
