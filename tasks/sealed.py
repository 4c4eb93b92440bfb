"""Ends a climb: baseline against winner on the sealed cases, then the result."""

import numpy as np

from evalclimb.engine.graders.specs import guardrails
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.engine.trials.score_table import ScoreTable
from evalclimb.engine.verdicts.comparison import Comparison
from evalclimb.ground.store.runs import JUDGE_CLIMB
from evalclimb.presentation import climb as wording
from evalclimb.presentation import steps
from evalclimb.presentation.presenter import worded
from evalclimb.stages.climb.judge import held_to_chance
from evalclimb.stages.climb.result import ClimbResult, climb_result, could_have_read_answers
from evalclimb.stages.climb.rounds import Stop
from evalclimb.stages.climb.sealed import (
    ANSWERS_IN_REACH,
    OPENINGS,
    SEALED,
    UNCONFIRMED,
    Opening,
    Sealed,
    earlier_openings,
    sealed_policy,
    sealed_result,
)
from evalclimb.stages.climb.start import load_climb
from evalclimb.stages.climb.state import Splits
from evalclimb.tasks.artifacts import write_report
from evalclimb.tasks.graders import ask_second_judge, look_for_gaming
from evalclimb.tasks.publisher import publish
from evalclimb.tasks.score import score
from evalclimb.tasks.step import StepResult, step


async def seal(run: LoadedRun, after: StepResult[object], stop: Stop, force: bool) -> ClimbResult:
    """Ends the climb. `force` accepts a sealed result that an earlier command left unsettled."""
    give_up = force and run.result(Sealed, SEALED) is not None
    return await _seal(run, after, stop, give_up)


@step("sealed result")
async def _seal(
    run: LoadedRun, after: StepResult[object], stop: Stop, give_up: bool
) -> ClimbResult:
    """Finishes the run and reports it, unless a resume could still settle the sealed result."""
    opening = stored_opening(run) or name_winner(run, stop)
    result = worded(climb_result(run, opening, await score_sealed(run, opening)))
    if result.sealed.is_settled or give_up:
        result = run.finish(result).model_copy(update={"report": await write_report(run)})
    publish(steps.trials(run, "Sealed result", wording.headline(result.sealed)))
    return result


def stored_opening(run: LoadedRun) -> Opening | None:
    return next(iter(run.store.read(OPENINGS, run.id)), None)


def name_winner(run: LoadedRun, stop: Stop) -> Opening:
    climb, sealed = load_climb(run), Splits.of(run.facts.values()).sealed
    cases = () if climb.incumbent == climb.baseline else tuple(sealed.cases.ids)
    opening = Opening(
        run=run.id, stop=stop, winner=climb.incumbent, repeats=climb.repeats, cases=cases
    )
    run.store.append(OPENINGS, [opening], run.id)
    return opening


async def score_sealed(run: LoadedRun, opening: Opening) -> Sealed:
    if opening.winner == run.baseline:
        return Sealed()
    if not opening.cases:
        return Sealed(decided_by=UNCONFIRMED, gain=None, interval=None)
    saved = run.result(Sealed, SEALED)
    if saved and saved.is_settled:
        return saved
    spec, table = run.spec, Splits.of(run.facts.values()).sealed
    every = np.full(len(table), opening.repeats)
    keys = table.next_keys({run.baseline: every, opening.winner: every})
    table.record(await score(run, SEALED, keys, regrade=run.has_other_graders))
    earlier = earlier_openings(run.store, run.id, table.cases.ids)

    policy = sealed_policy(spec.climb, guardrails(spec.graders), spec.faults.max_unscored)

    def result(scores: ScoreTable) -> Sealed:
        comparison = Comparison(scores[run.baseline], scores[opening.winner])
        return sealed_result(comparison, policy, earlier)

    found = result(table)
    if run.record.command == JUDGE_CLIMB:
        return run.save(held_to_chance(found), SEALED)
    if found.recommend and could_have_read_answers(run, opening.winner):
        found = found.model_copy(update={"decided_by": ANSWERS_IN_REACH})
    if found.recommend:
        found = found.with_gaming(await look_for_gaming(run, opening.winner))
    if found.recommend and (judge := spec.climb.second_judge):
        found = found.with_second_judge(result(await ask_second_judge(run, judge, table.cases)))
    return run.save(found, SEALED)
