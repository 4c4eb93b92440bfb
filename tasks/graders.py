"""The steps that draft graders and hold them to account."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from evalclimb.engine.graders.probes import Probe, grade_probes
from evalclimb.engine.models.session import open_models
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.engine.trials.score_table import CaseIndex, ScoreTable
from evalclimb.ground.base.errors import BudgetError, CheckFailedError, InputError
from evalclimb.ground.spec.section import ModelSpec
from evalclimb.ground.store.exports import note_exports
from evalclimb.ground.store.runs import VALIDATE
from evalclimb.presentation import steps
from evalclimb.stages.climb.gaming import Gaming, answers_of, check_gaming, second_opinion
from evalclimb.stages.monitor.corrected import Correction
from evalclimb.stages.monitor.regrade import RegradeResult, regrade_runs
from evalclimb.stages.validation.draft_file import draft_yaml
from evalclimb.stages.validation.drafting import (
    BATCH_CHARACTERS,
    LOCAL_BATCH_CHARACTERS,
    DraftResult,
    find_failure_modes,
    summarise,
)
from evalclimb.stages.validation.drift import Drift, kept_set
from evalclimb.stages.validation.findings import Validation
from evalclimb.stages.validation.observations import reviewed, sampled
from evalclimb.stages.validation.validate import validate_graders
from evalclimb.tasks.gates import Gates
from evalclimb.tasks.publisher import publish
from evalclimb.tasks.step import StepResult, step


@step("validate graders")
async def check_graders(
    run: LoadedRun,
    after: StepResult[object],
    gates: Gates | None = None,
    accept_drift: bool = False,
) -> StepResult[Validation]:
    """Validates the graders, unless this run has trusted them already. `gates` make it a gate."""
    result = run.result(Validation, VALIDATE)
    if not (result and result.trusted):
        cases = list(run.cases.values())
        result = run.save(await validate_graders(run.context, cases, accept_drift), VALIDATE)
    page = steps.validation(run, result)
    publish(page)
    if gates:
        summary = f"{page.heading}. `evalclimb validate` says why."
        gates.check("grader", result.problems, CheckFailedError, summary)
    return StepResult(result)


async def grade_labelled(run: LoadedRun, after: StepResult[object]) -> None:
    """Gets the verdicts that a run's corrected rates lack. Later runs use them again."""
    if probes := Correction(run).ungraded():
        await _grade_labelled(run, after, probes)


@step("grade the labelled outputs")
async def _grade_labelled(
    run: LoadedRun, after: StepResult[object], probes: Sequence[Probe]
) -> None:
    with suppress(BudgetError):  # the run's own trials are done, and stand without these
        await grade_probes(run.context, probes, run.spec.graders)


async def check_drift(run: LoadedRun) -> Drift | None:
    """Returns None if today's graders have no kept set: they are programmatic, or not validated."""
    kept = kept_set(run.context)
    return kept.drift(await grade_probes(run.context, kept.probes)) if kept else None


@step("look for gaming")
async def look_for_gaming(run: LoadedRun, winner: str) -> Gaming:
    return await check_gaming(run.context, answers_of(run, winner))


@step("ask the second judge")
async def ask_second_judge(run: LoadedRun, judge: ModelSpec, cases: CaseIndex) -> ScoreTable:
    return await second_opinion(run, judge, cases)


@step("regrade")
async def regrade_stored(
    run: LoadedRun, after: StepResult[object], runs: Sequence[str]
) -> RegradeResult:
    return await regrade_runs(run, runs)


@step("draft graders")
async def draft_graders(
    run: LoadedRun, after: StepResult[object], model: ModelSpec, sample: int, file: Path
) -> DraftResult:
    observations, unused_notes = reviewed(run.context)
    if not any(it.notes for it in observations):
        train = [run.cases[case.id] for case in run.in_splits("train")]
        observations = await sampled(run.context, train, sample)
    if not observations:
        raise InputError(f"{run.eval_file.path}: no train case has an output to draft from.")
    room = LOCAL_BATCH_CHARACTERS if model.is_local else BATCH_CHARACTERS
    if model.is_local:
        observations = [it._replace(attachments=()) for it in observations]
    async with open_models(run.context) as models:
        author = models.get(model, "author")
        modes, read, unread = await find_failure_modes(run, author, observations, room)
    drafted = any(mode.check or mode.criterion for mode in modes)
    if drafted:
        text = draft_yaml(modes, model, observations, has_graders=bool(run.spec.graders))
        try:
            file.write_text(text, encoding="utf-8")
        except OSError as error:
            raise InputError(f"Cannot write {file}: {error.strerror}.") from None
        note_exports(run.store, [file], run.id)
    grouped = {it.id for mode in modes for it in mode.examples}
    return DraftResult(
        run=run.id,
        model=model.model,
        transcripts=len(observations),
        notes=sum(len(it.notes) for it in read),
        unused_notes=unused_notes,
        ungrouped=[it.case.id for it in read if it.is_faulted and it.id not in grouped],
        unread=[it.case.id for it in unread],
        failure_modes=[summarise(mode) for mode in modes],
        file=str(file) if drafted else None,
    )
