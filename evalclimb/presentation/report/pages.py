"""What the pages of a run, a climb and a night hold. The templates in `page/` lay it out."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from evalclimb.engine.models.spend import spent
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.engine.trials.score_table import Measure
from evalclimb.engine.verdicts.verdict import Verdict
from evalclimb.ground.base.case import UNSEALED
from evalclimb.ground.base.figures import counted, listed
from evalclimb.ground.base.frozen import Frozen, Result
from evalclimb.ground.base.variant import Variant
from evalclimb.ground.store.runs import JUDGE_CLIMB, NIGHTLY, NOISE, VALIDATE, Run
from evalclimb.presentation.advice import Reader
from evalclimb.presentation.climb import judge_rates, setbacks
from evalclimb.presentation.presenter import Headline, in_full, stopped_at_gate, unfinished, worded
from evalclimb.presentation.report import charts, trust
from evalclimb.presentation.report.breakdown import Breakdown, breakdown
from evalclimb.presentation.report.changes import Changes, changes
from evalclimb.presentation.report.lead import Lead, lead
from evalclimb.presentation.report.outlays import CaseOutlay, outlays
from evalclimb.presentation.report.pictures import pictures
from evalclimb.presentation.report.records import (
    SPLIT_NAMES,
    Records,
    Side,
    compare,
    compared_sides,
)
from evalclimb.presentation.report.rounds import Story, course, story
from evalclimb.presentation.report.transcripts import clip, transcripts
from evalclimb.presentation.report.turned import Tally, confirmed_tally, damage, share_of
from evalclimb.presentation.runs import earlier_name, numbered
from evalclimb.presentation.verdicts import Figure, deciding_figure
from evalclimb.stages.climb.confirm.confirmation import Confirmation
from evalclimb.stages.climb.confirm.result import ConfirmResult, confirm_result, pair_comments
from evalclimb.stages.climb.noise import NoiseResult
from evalclimb.stages.climb.proposers import stall
from evalclimb.stages.climb.proposers.evidence import train_evidence
from evalclimb.stages.climb.result import ClimbResult
from evalclimb.stages.climb.rounds import ROUNDS, Round
from evalclimb.stages.climb.start import AWAITING_APPROVAL, START, Start, failed_check
from evalclimb.stages.monitor.compare import Difference, RunComparison, side_runs
from evalclimb.stages.monitor.corrected import Correction
from evalclimb.stages.monitor.history import stored_night
from evalclimb.stages.monitor.night import REFERENCES, NightResult
from evalclimb.stages.monitor.side_by_side import SideBySide, summarise_sides
from evalclimb.stages.monitor.summary import GatedRun, RunResult, summarise
from evalclimb.stages.validation.findings import Validation

PageValues = dict[str, Any]


def common_sections(
    sides: Sequence[Side], variant: str, climb: ClimbResult | None = None
) -> PageValues:
    """`variant` is that of the last side, which the page is about."""
    records, stalled = sides[-1].records, climb.stall if climb else None
    run = records.run
    is_of_judge = run.record.command == JUDGE_CLIMB
    seeks_quality = climb is None or climb.objective == "quality"
    return {
        "lead": None,
        "against": None,
        "run": run.record,
        "start_model": run.variants[run.baseline].model,
        "spend": spent(run.store, run.id, *side_runs(run.history)[run.id]),
        "sides": [side.name for side in sides],
        "damage": damage(sides, {"case": records.cases}),
        "has_groups": sides[-1].summed.cases.units < len(sides[-1].by_case),
        "checks": [
            *([] if is_of_judge else [trust.graders(records), trust.reviews(records)]),
            trust.unscored(records),
            *trust.sealed_set(records, climb.sealed if climb else None),
            *(trust.gaming(climb.sealed) if climb else ()),
        ],
        "causes": (stalled or _causes_by_code(records, variant)) if seeks_quality else None,
        "stalled": stalled is not None,
        "transcripts": (listed := transcripts(sides)),
        "pictures": pictures(records.run.store.case_files, listed.cases),
        "hidden": len(sides[-1].by_case.keys() - records.readable.keys()),
        "shows_sealed": records.show_sealed,
        "wordings": {name: text for (_, name), text in records.wordings.items()},
    }


def _reader(records: Records) -> Reader:
    """A report may be shared, so its commands are for the eval's folder and name no path."""
    record, file = records.run.record, records.run.eval_file.path.name
    if record.command == JUDGE_CLIMB:
        return Reader("page", "climb", file, str(record.options["criterion"]))
    return Reader("page", record.command, file)


def _headline(records: Records, result: Result | None) -> Headline:
    return in_full(result, _reader(records)) if result else unfinished(_reader(records))


def by_split(sides: Sequence[Side]) -> list[Breakdown]:
    records = sides[-1].records
    return [
        breakdown(name, sides, ids)
        for split, name in SPLIT_NAMES.items()
        if (ids := records.ids(split) & sides[-1].by_case.keys())
    ]


def _causes_by_code(records: Records, variant: str) -> stall.StallAnalysis | None:
    """Returns what can be told without calling a model, if anything can."""
    evidence = train_evidence(records.run, variant)
    labels = records.run.spec.app.labels
    causes = stall.sort_by_code(evidence, labels)
    return stall.summarise(causes) if set(causes.values()) - {"unsorted"} else None


class _Gate(Frozen):
    """The part of a stored result that only `run --against` has."""

    comparison: RunComparison | None = None


def run_page(records: Records) -> PageValues:
    run = records.run
    stored, gate = run.result(RunResult), run.result(_Gate)
    against = gate.comparison if gate else None
    result = run.result(GatedRun) if against else stored
    result = result or summarise(run)
    if not run.has_other_graders:  # people may have labelled its outputs since
        result = result.model_copy(update={"criteria": Correction(run).rates()})
    names = [clip(against.before_name or "Before", 20), "This run"] if against else ["Score"]
    sides = compared_sides(records, against, *names)
    rates = {
        "All": result,
        **{
            name: result.splits[split]
            for split, name in SPLIT_NAMES.items()
            if split in result.splits
        },
    }
    return common_sections(sides, run.baseline) | {
        **(_against(sides, against, against.decided_by, earlier_name(against)) if against else {}),
        "headline": _headline(records, stored and result),
        "result": result,
        "finished": stored is not None,
        "split_chart": charts.split_chart(rates) if result.scored else None,
        "outlays": outlays(sides),
        "warnings": [*result.warnings, *(found.message for found in result.diagnostics)],
        "breakdowns": [breakdown("All", sides, records.cases), *by_split(sides)],
    }


def side_by_side_page(records: Records) -> PageValues:
    stored = records.run.result(SideBySide)
    result = stored or worded(summarise_sides(records.run))
    sides = {it.name: records.side(numbered(result, it.name), it.variant) for it in result.variants}
    every, best = list(sides.values()), result.best or result.variants[0].name
    leaders = [sides[name] for name in (result.runner_up, result.best) if name]
    winner = next(row.variant for row in result.variants if row.name == best)
    return common_sections(every, winner) | {
        "headline": _headline(records, stored),
        "start_model": None,
        "result": result,
        "leaders": [side.name for side in leaders],
        "damage": damage(leaders, {"case": records.real(records.cases)}),
        "prompts": _prompts(records, result),
        "causes_of": sides[best].name,
        "warnings": [],
        "breakdowns": [breakdown("All", every, records.cases), *by_split(every)],
    }


def _prompts(records: Records, result: SideBySide) -> list[tuple[str, dict[str, str], Changes]]:
    """Returns who uses each distinct prompt, its files, and how they differ from the first's."""
    users = defaultdict(list)
    for number, row in enumerate(result.variants, 1):
        users[tuple(records.run.variants[row.variant].files.items())].append(str(number))
    first = Variant(files=dict(next(iter(users))))
    return [
        (
            f"Variant{'s' * (len(numbers) > 1)} {listed(numbers)}",
            dict(files),
            changes(first, Variant(files=dict(files))),
        )
        for files, numbers in users.items()
        if files or len(users) > 1
    ]


def climb_page(records: Records) -> PageValues:
    run = records.run
    result, start = run.result(ClimbResult), run.result(Start, START)
    noise = start.noise if start else run.result(NoiseResult, NOISE)
    objections = [] if start else _objections(records, noise)
    rounds = run.store.read(ROUNDS, run.id)
    kept = [played.variant for played in rounds if played.decision == "kept" and played.variant]
    winner = [run.baseline, *kept][-1]

    # Half a sealed result must not be peeked at.
    seen = records.cases if result else records.ids("train", "heldout")
    named = {"Before": run.baseline, "After": winner} if kept else {"Score": run.baseline}
    sides = [records.side(name, variant).on(seen) for name, variant in named.items()]
    in_headline = (result and kept and records.real(records.ids("sealed"))) or seen
    per_case = outlays([side.on(in_headline) for side in sides])

    page = common_sections(sides, winner, result)
    page["checks"] += [trust.noise_floor(noise)] if noise else []
    page["checks"] += [trust.gates(start.forced)] if start else []
    confirmation = Confirmation.of_climb(run.context, run.id)
    confirmed = confirm_result(confirmation) if confirmation else None
    sets = {
        "sealed case": records.real(records.ids("sealed")),
        "train or held-out case": records.ids(*UNSEALED),
    }
    broke = damage(sides, sets)
    comments = []  # until every pair has a label, one could sway the other labellers
    if broke and confirmation and confirmed and confirmed.gain is not None:
        broke.tallies.insert(0, confirmed_tally(confirmation))
        comments = pair_comments(confirmation)
    headline = _headline(records, confirmed or result)
    if objections:
        headline = stopped_at_gate(objections[0], _reader(records))
    stories = [story(records, played, len(rounds)) for played in rounds]
    asked = None if result else run.result(Round, AWAITING_APPROVAL)
    return page | {
        "awaiting": story(records, asked, 1) if asked and asked.number > len(rounds) else None,
        "headline": headline,
        "confirmed": confirmed,
        "comments": comments,
        "damage": broke,
        "result": result,
        "judge_rates": judge_rates(result) if result else [],
        "noise": noise,
        "remedies": objections[1:],
        "lead": _climb_lead(sides, result, confirmed) if result and kept else None,
        "vetoed": _vetoed(result, stories) if result and not kept else None,
        "outlays": per_case,
        "warnings": [text for each in (confirmed, result) if each for text in each.warnings],
        "changes": changes(records.run.variants[run.baseline], records.run.variants[winner]),
        "stories": stories,
        "charts": _round_charts(records, rounds, noise, per_case) if noise and rounds else None,
        "breakdowns": by_split(sides)[::-1],
    }


def _objections(records: Records, noise: NoiseResult | None) -> list[str]:
    validation = records.run.result(Validation, VALIDATE)
    problems = validation.problems if validation else []
    found = [*problems, *(noise.advice if noise and not noise.ready else [])]
    failed = failed_check(records.run.store, records.run.id)
    return found or ([failed.reason] if failed and failed.gate else [])


def _climb_lead(
    sides: Sequence[Side], result: ClimbResult, confirmed: ConfirmResult | None
) -> Lead | None:
    records, proof = sides[-1].records, confirmed or result.sealed
    if confirmed:
        basis = counted(confirmed.inputs, "fresh input")
    elif result.sealed.opening:
        sealed = records.real(records.ids("sealed"))
        basis = Tally.of("sealed case", compare([side.on(sealed) for side in sides])).basis
    else:
        return None
    margin = 0 if result.objective == "quality" else result.noise.margin
    return lead(proof.decided_by, sides, basis, proof.gain, proof.interval, proof.level, margin)


def _vetoed(result: ClimbResult, stories: Sequence[Story]) -> tuple[Figure, Story] | None:
    """Returns the round that only a guardrail or a must-pass case stopped, with its figure."""
    for closest, *_ in setbacks(result)[:1]:
        verdict = closest.decided_by
        if verdict and verdict.is_guardrail and (figure := deciding_figure(verdict)):
            return figure, next(it for it in stories if it.round.number == closest.number)
    return None


def _round_charts(
    records: Records,
    rounds: Sequence[Round],
    noise: NoiseResult,
    per_case: Sequence[CaseOutlay],
) -> PageValues:
    known: list[Measure] = [outlay.measure for outlay in per_case if any(outlay.means)]
    measure: Measure = "latency" if noise.objective == "latency" or not known else known[0]
    train, heldout = (course(records, rounds, split, measure) for split in UNSEALED)
    return {
        "by_round": charts.round_chart(train, heldout, noise.floor),
        "by_outlay": charts.outlay_chart(train, measure),
        "measure": measure,
    }


MOST_NIGHTS = 90


def night_page(records: Records) -> PageValues:
    store, run = records.run.store, records.run
    runs = [r for r in run.history.runs(NIGHTLY) if r.started_at <= run.record.started_at]
    nights = [(each, stored_night(store, each.id)) for each in runs[-MOST_NIGHTS:]]
    night = stored_night(store, run.id)
    differences = night.differences if night else {}
    reference, against = next(iter(differences.items()), (None, None))
    name = "Last good night" if reference == "last_good" else "Baseline"
    sides = compared_sides(records, against, name, "Tonight")
    change = {}
    if night and reference and against:
        change = _against(sides, against, night.decided_by, REFERENCES[reference])
    return {
        **common_sections(sides, run.baseline),
        **_history_charts(records, nights),
        "headline": _headline(records, night),
        "result": night,
        "reference": reference,
        **change,
        "outlays": outlays(sides),
        "warnings": [*list(night.findings.values())[1:], *night.notes] if night else [],
        "nights": [(each, found, _headline(records, found)) for each, found in reversed(nights)],
        "breakdowns": [breakdown("All", sides, records.cases), *by_split(sides)],
    }


def _against(sides: Sequence[Side], found: Difference, verdict: Verdict, name: str) -> PageValues:
    """Returns the change from an earlier run, in the scores and in the app."""
    run, noun = sides[-1].records.run, "case" if found.paired else "new answer"
    earlier = LoadedRun(run.context, found.before)
    cases = len(sides[-1].by_case) if found.paired else found.cases
    basis = f"{share_of(found.cases, cases, noun)}, compared with {name}"
    margin = 0 if verdict.is_guardrail else verdict.limit or 0
    return {
        "against": found,
        "earlier": name,
        "lead": lead(verdict, sides, basis, found.change, found.interval, margin=margin),
        "changes": changes(earlier.variants[earlier.baseline], run.variants[run.baseline]),
    }


def _history_charts(
    records: Records, nights: Sequence[tuple[Run, NightResult | None]]
) -> PageValues:
    scores, moves = [], []
    for run, night in nights:
        gap = charts.NightPoint(run.started_at, _headline(records, night).tone, None)
        moved = night.baseline if night and night.baseline and night.baseline.cases else None
        scores.append(gap._replace(value=night.score) if night else gap)
        moves.append(gap._replace(value=moved.change, interval=moved.interval) if moved else gap)
    has_moves = any(move.interval for move in moves)
    return {
        "score_chart": charts.night_chart(scores, as_change=False) if nights[1:] else None,
        "change_chart": charts.night_chart(moves, as_change=True) if has_moves else None,
    }
