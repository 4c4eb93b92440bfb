"""Gets the app's outputs for samples and for frozen baselines."""

import logging
from collections.abc import Sequence

from evalclimb.engine.apps.choose import open_app
from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.graders.app_outputs import APP_OUTPUTS, AppOutput, frozen
from evalclimb.engine.graders.specs import applies, eval_graders
from evalclimb.engine.models.meter import Meter
from evalclimb.engine.models.names import ServedModels
from evalclimb.engine.models.pool import work_through
from evalclimb.engine.models.session import open_models
from evalclimb.engine.trials.app_runner import AppRunner
from evalclimb.engine.trials.trial import Trial, TrialKey
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.conversation import Output
from evalclimb.ground.base.variant import Variant
from evalclimb.ground.spec.graders import Graders, PairwiseSpec
from evalclimb.ground.store.recorder import Recorder, flushing
from evalclimb.ground.store.runs import load_variants

log = logging.getLogger("evalclimb")


async def sample_outputs(context: RunContext, cases: Sequence[Case]) -> dict[str, Output]:
    """Returns by case id what was logged, or else what the run's baseline answers now."""
    stored = _sampled(context)
    missing = [case for case in cases if case.logged is None and case.id not in stored]
    if missing:
        await _store_outputs(context, missing, _baseline(context), None, bool(stored))
    return _sampled(context) | {case.id: case.logged for case in cases if case.logged}


def _sampled(context: RunContext) -> dict[str, Output]:
    rows = context.store.read(APP_OUTPUTS, context.run)
    return {row.case_id: row.output for row in rows if not row.frozen_for}


def against_baseline(graders: Graders) -> dict[str, PairwiseSpec]:
    return {
        name: spec
        for name, spec in eval_graders(graders).items()
        if isinstance(spec, PairwiseSpec) and spec.against == "baseline"
    }


async def freeze_outputs(context: RunContext, cases: Sequence[Case]) -> None:
    """Freezes each pairwise baseline. A later case is answered by the variant frozen first."""
    for name, spec in against_baseline(context.spec.graders).items():
        stored = frozen(context.history, name)
        missing = [case for case in cases if applies(spec, case) and case.id not in stored]
        first = next(iter(stored.values()), None)
        if missing:
            variant = load_variants(context.store, first.run)[first.variant] if first else None
            await _store_outputs(
                context, missing, variant or _baseline(context), name, bool(stored)
            )


def cases_with_blank_rivals(context: RunContext) -> set[str]:
    """Returns the ids of the cases on which a frozen baseline says nothing, as after a crash."""
    baselines = (frozen(context.history, name) for name in against_baseline(context.spec.graders))
    return {row.case_id for rows in baselines for row in rows.values() if not row.output.answer}


def _baseline(context: RunContext) -> Variant:
    return load_variants(context.store, context.run)[context.history.find_run(context.run).baseline]


async def _store_outputs(
    context: RunContext,
    cases: Sequence[Case],
    variant: Variant,
    frozen_for: str | None,
    any_success: bool,
) -> None:
    """Runs the app once on each case. The outputs are no trials, and count in no score.

    A baseline that the app fails is frozen too, as whatever it had said: a second try would be the
    best of two. That waits for one answer, since an app that gives none is no baseline.
    """
    if context.spec.app.logged:
        return
    label = "Freezing the baseline" if frozen_for else "Sampling the app"
    recorder, failures = Recorder(context.store, context.run), list[str]()
    unstored: list[AppOutput] = []

    def record(trial: Trial) -> None:
        nonlocal any_success
        any_success |= trial.is_answered
        if not trial.is_answered:
            failures.append(f"case {trial.case_id}: {trial.error}")
        if trial.is_answered or (frozen_for and trial.fault == "app"):
            row = AppOutput(
                run=context.run,
                variant=variant.id,
                case_id=trial.case_id,
                frozen_for=frozen_for,
                output=trial.output,
            )
            unstored.append(row)
        if any_success:
            recorder.add(APP_OUTPUTS, [*unstored])
            unstored.clear()

    async def answer(case: Case) -> None:
        place = {"run": context.run, "step": label, **TrialKey(variant.id, case.id, 0)._asdict()}
        await runner.attempt(case, variant, place, Meter(), record)

    async with (
        open_models(context) as models,
        open_app(context, models) as app,
        flushing(recorder.flush),
    ):
        runner = AppRunner(context, app, ServedModels({}), len(cases), any_success)
        await work_through(label, cases, answer, context.spec)
    if failures:
        log.warning(
            "%s: %d of %d failed, such as %s", label, len(failures), len(cases), failures[0]
        )
