"""Gets the app's outputs for samples and for frozen baselines."""

import logging
from collections.abc import Sequence

from evalclimb.engine.apps.app import FINISHED
from evalclimb.engine.apps.choose import open_app
from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.graders.app_outputs import APP_OUTPUTS, AppOutput, frozen
from evalclimb.engine.graders.batch import work_through
from evalclimb.engine.graders.specs import applies, eval_graders
from evalclimb.engine.models.meter import Meter
from evalclimb.engine.models.session import open_models
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.conversation import Output
from evalclimb.ground.base.errors import CallError, CallTimeoutError, TransientError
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
        await _ask(context, missing, _baseline(context), frozen_for=None)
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
            await _ask(context, missing, variant or _baseline(context), frozen_for=name)


def _baseline(context: RunContext) -> Variant:
    return load_variants(context.store, context.run)[context.history.find_run(context.run).baseline]


async def _ask(
    context: RunContext, cases: Sequence[Case], variant: Variant, frozen_for: str | None
) -> None:
    if context.spec.app.logged:
        return
    recorder = Recorder(context.store, context.run)
    failures: list[str] = []

    async def answer(case: Case) -> None:
        try:
            response = await app.answer(case, variant, Meter())
        except CallError as error:
            if isinstance(error, TransientError) and not isinstance(error, CallTimeoutError):
                raise
            failures.append(f"case {case.id}: {error}")
            return
        if response.stop_reason not in (*FINISHED, "refusal"):
            failures.append(f"case {case.id}: the reply stopped early ({response.stop_reason}).")
            return
        fields = {name: getattr(response, name) for name in Output.model_fields}
        output = Output(
            **fields | {"refused": response.refused or response.stop_reason == "refusal"}
        )
        row = AppOutput(
            run=context.run,
            variant=variant.id,
            case_id=case.id,
            frozen_for=frozen_for,
            output=output,
        )
        recorder.add(APP_OUTPUTS, [row])

    label = "Freezing the baseline" if frozen_for else "Sampling the app"
    async with (
        open_models(context) as models,
        open_app(context, models) as app,
        flushing(recorder.flush),
    ):
        await work_through(label, cases, answer, context.spec.concurrency)
    if failures:
        log.warning(
            "%s: %d of %d failed, such as %s", label, len(failures), len(cases), failures[0]
        )
