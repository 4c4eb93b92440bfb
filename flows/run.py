"""The flows that only score: a run, the CI gate, variants side by side, and the order check."""

import logging
from collections.abc import Iterable
from contextlib import nullcontext

import numpy as np
from pydantic import JsonValue

from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.graders.specs import judge_warnings, require_graders
from evalclimb.engine.trials.order import PASSES, OrderCheck, judge_order
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.engine.trials.score import Score, lost_by_class
from evalclimb.engine.trials.score_table import CaseIndex, ScoreTable
from evalclimb.engine.trials.trial import TrialKey
from evalclimb.flows.build import ingest
from evalclimb.ground.base.case import SPLITS, UNSEALED, Case
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.figures import counted
from evalclimb.ground.base.frozen import Result
from evalclimb.ground.base.variant import Variant
from evalclimb.ground.store.runs import is_finished
from evalclimb.stages.monitor.case_filter import CaseFilter
from evalclimb.stages.monitor.compare import compare_runs
from evalclimb.stages.monitor.reference import Checkout, open_reference
from evalclimb.stages.monitor.side_by_side import (
    SIDE_BY_SIDE,
    SideBySide,
    summarise_sides,
    variant_names,
)
from evalclimb.stages.monitor.summary import GatedRun, RunResult, summarise
from evalclimb.tasks.artifacts import publish_run, write_report
from evalclimb.tasks.roles import try_roles
from evalclimb.tasks.runs import open_run
from evalclimb.tasks.score import score
from evalclimb.tasks.step import flow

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
        await ingest(context)
        with open_run(context, "run", resume, sample, options, choose) as today:
            result = await _score_app(today, resume)
            if reference:
                if isinstance(reference, Checkout):
                    reference = await _score_checkout(reference, today)
                result = GatedRun(**dict(result), comparison=compare_runs(reference, today, margin))
            today.finish(result)
    await publish_run(today, result)
    return result


async def _score_app(run: LoadedRun, resume: bool) -> RunResult:
    cases = run.in_splits(*(SPLITS if run.record.options["sealed"] else UNSEALED))
    if not cases:
        raise InputError(
            f"{run.eval_file.path}: cases: all are sealed. Add some, or pass --sealed."
        )
    require_graders(run.eval_file, (run.cases[case.id] for case in cases))
    for warning in judge_warnings(run.eval_file):
        log.warning(warning)
    await try_roles(run.context)
    repeats = 1 if run.spec.app.logged else run.spec.repeats
    keys = [TrialKey(run.baseline, case.id, n) for n in range(repeats) for case in cases]
    again = Score.is_worth_resuming if resume else None
    lost = lost_by_class(await score(run, "trials", keys, again=again))
    for name, error in run.errors(lost).items():
        log.warning("%s, %s: %s", counted(len(lost[name]), "unscored trial"), name, error)
    return summarise(run)


async def _score_checkout(checkout: Checkout, today: LoadedRun) -> LoadedRun:
    """Runs an earlier app on exactly the cases and repeats of today's run."""
    earlier = checkout.context
    options = {"commit": checkout.commit, "beside": today.id}
    resume = any(
        options.items() <= begun.options.items() and not is_finished(today.store, begun.id)
        for begun in earlier.history.runs("against")[-1:]
    )

    def as_today(cases: Iterable[Case]) -> Iterable[Case]:
        return (case for case in cases if case.id in today.facts)

    with open_run(earlier, "against", resume, None, {**options}, as_today) as run:
        keys = [key._replace(variant=run.baseline) for key in today.scores]
        await score(run, f"app at {checkout.commit[:12]}", keys)
        run.finish(Result())
    return run


@flow(SIDE_BY_SIDE, "{context.spec.name} side by side")
async def side_by_side(
    context: RunContext,
    variants: dict[str, Variant],
    resume: bool = False,
    sample: int | None = None,
) -> SideBySide:
    """Scores each variant on train and held-out, interleaved so that drift hits all alike."""
    await ingest(context)
    names = {variant.id: name for name, variant in variants.items()}
    options: dict[str, JsonValue] = {"variants": [[*pair] for pair in names.items()]}
    with open_run(context, SIDE_BY_SIDE, resume, sample, options, _unsealed) as run:
        if variant_names(run) != names:
            raise InputError(f"Cannot resume {run.id}, which has other prompts or models.")
        require_graders(context.eval_file, run.cases.values())
        await try_roles(run.context)
        for variant in variants.values():
            run.save_variant(variant)
        table = ScoreTable(CaseIndex(run.facts.values()))
        keys = table.next_keys(dict.fromkeys(names, np.full(len(table), context.spec.repeats)))
        await score(run, "trials", keys, again=Score.is_mendable)
        result = run.finish(summarise_sides(run))
    return result.model_copy(update={"report": await write_report(run)})


@flow("check-order", "check order {context.spec.name}")
async def check_order(context: RunContext, sample: int) -> OrderCheck:
    """Runs the same cases one at a time, forward and backward, twice."""
    await ingest(context)
    in_turn = context.with_settings(concurrency=1)
    with open_run(in_turn, "check-order", sample=sample, choose=_unsealed) as run:
        cases, scores = sorted(case.id for case in run.in_splits(*UNSEALED)), []
        for repeat, name in enumerate(PASSES):
            order = cases[::-1] if repeat % 2 else cases
            scores += await score(run, name, [TrialKey(run.baseline, id_, repeat) for id_ in order])
        return run.finish(judge_order(run.id, scores, run.trials()))


def _unsealed(cases: Iterable[Case]) -> Iterable[Case]:
    return (case for case in cases if case.split != "sealed")
