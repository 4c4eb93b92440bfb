"""The flows that only score: a run, the CI gate, variants side by side, and the order check."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import nullcontext

import numpy as np
from pydantic import JsonValue

from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.graders.specs import judge_warnings, require_graders
from evalclimb.engine.trials.order import PASSES, OrderCheck, judge_order
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.engine.trials.score import by_outcome
from evalclimb.engine.trials.score_table import CaseIndex, ScoreTable
from evalclimb.engine.trials.trial import TrialKey
from evalclimb.flows.build import ingest
from evalclimb.ground.base.case import SPLITS, UNSEALED, Case
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.figures import counted
from evalclimb.ground.base.frozen import Result
from evalclimb.ground.base.variant import Variant
from evalclimb.presentation.presenter import worded
from evalclimb.stages.monitor.case_filter import CaseFilter
from evalclimb.stages.monitor.compare import (
    AGAINST,
    RERUN,
    RERUN_REPEATS,
    RERUNS,
    RunComparison,
    compare_runs,
    compare_so_far,
    rerun_options,
)
from evalclimb.stages.monitor.reference import Checkout, open_reference, require_latest
from evalclimb.stages.monitor.side_by_side import (
    SIDE_BY_SIDE,
    SideBySide,
    summarise_sides,
    variant_names,
)
from evalclimb.stages.monitor.summary import GatedRun, RunResult, summarise
from evalclimb.tasks.artifacts import write_report
from evalclimb.tasks.graders import grade_labelled
from evalclimb.tasks.roles import try_models
from evalclimb.tasks.runs import open_run
from evalclimb.tasks.score import score_stage
from evalclimb.tasks.step import StepResult, flow

log = logging.getLogger("evalclimb")


@flow("run", "run {context.spec.name}")
async def run(
    context: RunContext,
    resume: bool = False,
    sample: int | None = None,
    sealed: bool = False,
    against: str | None = None,
    margin: float | None = None,
    only: CaseFilter | None = None,
) -> RunResult:
    """Scores train and held-out, and the sealed split only on request, since that wears it."""
    options: dict[str, JsonValue] = {
        "sealed": sealed,
        "filter": only.model_dump(mode="json") if only else None,
    }

    def choose(cases: Iterable[Case]) -> Iterable[Case]:
        if only:
            return only.apply(context, cases, sealed)
        return _unsealed(cases) if sample and not sealed else cases

    with open_reference(context, against) if against else nullcontext() as reference:
        cases = await ingest(context)
        with open_run(context, "run", resume, sample, options, choose) as today:
            if resume and reference:
                require_latest(today, reference)
            scored = await _score_app(today, cases)
            comparison = reference and await _gate(today, scored, reference, margin)
            await grade_labelled(today, scored)
            result = summarise(today)
            if comparison:
                if isinstance(reference, Checkout) or comparison.before_name:
                    comparison = comparison.model_copy(update={"before_name": against})
                result = GatedRun(**dict(result), comparison=worded(comparison))
            today.finish(result)
    return result


async def _score_app(run: LoadedRun, after: StepResult[object]) -> StepResult[object]:
    cases = run.in_splits(*(SPLITS if run.record.options["sealed"] else UNSEALED))
    if not cases:
        raise InputError(
            f"{run.eval_file.path}: cases: all are sealed. Add some.", next_step="allow_sealed"
        )
    require_graders(run.eval_file, (run.cases[case.id] for case in cases))
    for warning in judge_warnings(run.eval_file):
        log.warning(warning)
    models = await try_models(run, after)
    repeats = 1 if run.spec.app.logged else run.spec.repeats
    keys = [TrialKey(run.baseline, case.id, n) for n in range(repeats) for case in cases]
    scored = await score_stage(run, models, "trials", keys)
    scores = scored.value
    failures, unscored = by_outcome(scores, "app"), by_outcome(scores, "infrastructure")
    for noun, failed in {"failed trial": failures, "unscored trial": unscored}.items():
        for name, error in run.errors(failed).items():
            log.warning("%s, %s: %s", counted(len(failed[name]), noun), name, error)
    return scored


async def _gate(
    today: LoadedRun,
    after: StepResult[object],
    reference: LoadedRun | Checkout,
    margin: float | None,
) -> RunComparison:
    """Compares today's run with the reference. A large drop that may be noise is tried again."""
    trials, runnable = [(key.case_id, key.repeat) for key in today.scores], [today]
    cases = {case_id for case_id, _ in trials}

    async def run_beside(
        context: RunContext,
        command: str,
        options: dict[str, JsonValue],
        label: str,
        trials: Sequence[tuple[str, int]],
    ) -> LoadedRun:
        """Runs an app on these cases and repeats, in a run of its own."""

        def choose(known: Iterable[Case]) -> Iterable[Case]:
            return (case for case in known if case.id in cases)

        with open_run(context, command, options=options, choose=choose) as run:
            keys = [TrialKey(run.baseline, *it) for it in trials if it[0] in run.facts]
            await score_stage(run, after, label, keys)
            run.finish(Result())
        return run

    if isinstance(reference, Checkout):
        options: dict[str, JsonValue] = {"commit": reference.commit, "beside": today.id}
        label = f"app at {reference.commit[:12]}"
        reference = await run_beside(reference.context, AGAINST, options, label, trials)
        runnable = [reference, today]  # a comparison takes in the reruns once today's has finished
    for done, name in enumerate(RERUNS):
        found, wanted = compare_so_far(reference, today, margin, done)
        if not wanted:
            return found
        again = counted(len(wanted), f"{name} case")
        log.info("Running %s again, to tell a regression from noise.", again)
        trials = [(case_id, n) for n in range(RERUN_REPEATS) for case_id in sorted(wanted)]
        for side in runnable:
            options = rerun_options(name, side, reference, today)
            await run_beside(side.context, RERUN, options, f"{name} cases", trials)
    return compare_runs(reference, today, margin)


@flow(SIDE_BY_SIDE, "{context.spec.name} side by side")
async def side_by_side(
    context: RunContext,
    variants: dict[str, Variant],
    resume: bool = False,
    sample: int | None = None,
) -> SideBySide:
    """Scores each variant on train and held-out, interleaved so that drift hits all alike."""
    cases = await ingest(context)
    names = {variant.id: name for name, variant in variants.items()}
    options: dict[str, JsonValue] = {"variants": [[*pair] for pair in names.items()]}
    with open_run(context, SIDE_BY_SIDE, resume, sample, options, _unsealed) as run:
        if variant_names(run) != names:
            raise InputError(f"Cannot resume {run.id}, which has other prompts or models.")
        require_graders(context.eval_file, run.cases.values())
        models = await try_models(run, cases)
        for variant in variants.values():
            run.save_variant(variant)
        table = ScoreTable(CaseIndex(run.facts.values()))
        keys = table.next_keys(dict.fromkeys(names, np.full(len(table), context.spec.repeats)))
        await score_stage(run, models, "trials", keys)
        result = run.finish(worded(summarise_sides(run)))
    return result.model_copy(update={"report": await write_report(run)})


@flow("check-order", "check order {context.spec.name}")
async def check_order(context: RunContext, sample: int) -> OrderCheck:
    """Runs the same cases one at a time, forward and backward, twice."""
    last: StepResult[object] = await ingest(context)
    in_turn = context.with_settings(concurrency=1)
    with open_run(in_turn, "check-order", sample=sample, choose=_unsealed) as run:
        cases, scores = sorted(case.id for case in run.in_splits(*UNSEALED)), []
        for repeat, name in enumerate(PASSES):
            order = cases[::-1] if repeat % 2 else cases
            keys = [TrialKey(run.baseline, case_id, repeat) for case_id in order]
            last = await score_stage(run, last, name, keys)
            scores += last.value
        return run.finish(judge_order(run.id, scores, run.trials(files=False)))


def _unsealed(cases: Iterable[Case]) -> Iterable[Case]:
    return (case for case in cases if case.split != "sealed")
