"""Ends a climb: baseline against winner on the sealed cases, then the result."""

import numpy as np

from evalclimb.apps.sandbox import answers_within_reach
from evalclimb.climb import flags, wording
from evalclimb.climb.history import lineage
from evalclimb.climb.opening import OPENINGS, SEALED, Opening, earlier_openings
from evalclimb.climb.record import ROUNDS, Stop
from evalclimb.climb.result import ClimbResult
from evalclimb.climb.sealed import Sealed, sealed_result
from evalclimb.climb.stored import (
    baseline_of,
    empty_boards,
    load_climb,
    load_start,
    stall_step,
)
from evalclimb.figures import counted
from evalclimb.graders.diagnostics import diagnose_scores, judged_grades
from evalclimb.graders.roster import judge_warnings
from evalclimb.models.spend import spent
from evalclimb.project import RunRef
from evalclimb.proposers.diff import diff
from evalclimb.proposers.stall import StallAnalysis
from evalclimb.review.admit import unreviewed
from evalclimb.store.runs import load_result, load_variants, save_result
from evalclimb.tasks.climb_artifacts import publish_result
from evalclimb.tasks.report import write_report
from evalclimb.tasks.runs import finish_run
from evalclimb.tasks.score import score
from evalclimb.tasks.step import step
from evalclimb.trials.stored import load_scores, run_cases


def stored_opening(ref: RunRef) -> Opening | None:
    return next(iter(ref.store.read(OPENINGS, ref.run)), None)


@step
async def name_winner(ref: RunRef, stop: Stop) -> Opening:
    climb = load_climb(ref)
    cases = () if climb.incumbent == climb.baseline else empty_boards(ref).sealed.ids
    opening = Opening(
        run=ref.run, stop=stop, winner=climb.incumbent, repeats=climb.repeats, cases=tuple(cases)
    )
    ref.store.append(OPENINGS, [opening], ref.run)
    return opening


async def score_sealed(ref: RunRef, opening: Opening) -> Sealed:
    if not opening.cases:
        return Sealed()
    saved = load_result(ref.store, ref.run, Sealed, SEALED)
    if saved and saved.is_settled:
        return saved
    spec, board, baseline = ref.project.spec, empty_boards(ref).sealed, baseline_of(ref)
    every = np.full(len(board), opening.repeats)
    keys = board.keys({baseline: every, opening.winner: every})
    board.record(await score(ref, SEALED, keys, mend=saved is not None))
    earlier = earlier_openings(ref.store, ref.run, board.ids)
    found = sealed_result(
        board, baseline, opening.winner, spec.climb, earlier, spec.faults.max_unscored
    )
    save_result(ref.store, ref.run, found, SEALED)
    return found


@step
async def conclude(ref: RunRef, opening: Opening, sealed: Sealed) -> ClimbResult:
    project, store, start = ref.project, ref.store, load_start(ref)
    rounds, variants = store.read(ROUNDS, ref.run), load_variants(store, ref.run)
    baseline, winner, cases = baseline_of(ref), variants[opening.winner], run_cases(ref)
    in_reach, unchecked = (
        answers_within_reach(project.spec.app),
        unreviewed(project, cases),
    )
    scores = [s for s in load_scores(store, ref.run).values() if s.key.case_id in cases]
    signs = diagnose_scores(scores, variants, baseline, judged_grades(project, ref.run))
    warnings = [
        *(f"The {gate} gate was forced. {problem}" for gate, problem in start.forced.items()),
        in_reach,
        wording.wear(sealed),
        *(f"Round {r.number}: {flags.WARNINGS[flag]}." for r in rounds for flag in r.flags),
        *judge_warnings(project),
        *(sign.message for sign in signs if not (sign.cases or sign.kind == "ceiling")),
    ]
    if opening.cases and all(cases[name].kind == "synthetic" for name in opening.cases):
        warnings.append("Every sealed case is synthetic, so real traffic may gain less.")
    if unchecked:
        warnings.append(f"The result is provisional: {counted(unchecked, 'case')} unreviewed.")
    spend = spent(store, ref.run)
    return ClimbResult(
        run=ref.run,
        objective=project.spec.climb.objective,
        rounds=rounds,
        stop=opening.stop,
        sealed=sealed,
        recommend=sealed.recommend,
        recommendation=wording.recommendation(sealed, project.spec.climb),
        baseline=baseline,
        winner=opening.winner,
        earned_by=[played.number for played in lineage(rounds, opening.winner)],
        model=winner.model,
        effort=winner.effort,
        diff=diff(variants[baseline], winner),
        noise=start.noise,
        stall=load_result(store, ref.run, StallAnalysis, stall_step(len(rounds))),
        forced=list(start.forced),
        answers_in_reach=in_reach is not None,
        unreviewed=unchecked,
        warnings=[warning for warning in warnings if warning],
        calls=spend.calls,
        cost_usd=spend.usd,
    )


async def hand_over(ref: RunRef, result: ClimbResult) -> ClimbResult:
    """Finishes the run and reports it, unless a resume could still settle the sealed result."""
    await publish_result(ref, result)
    if not result.sealed.is_settled:
        return result
    await finish_run(ref, result)
    return result.model_copy(update={"report": await write_report(ref)})
