"""The step of `draft`."""

from pathlib import Path

from evalclimb.errors import InputError
from evalclimb.graders.ask_app import sample_outputs
from evalclimb.graders.draft_file import DraftResult, draft_yaml, summarise
from evalclimb.graders.drafting import Observation, find_failure_modes
from evalclimb.graders.probes import shuffled
from evalclimb.models.session import open_models
from evalclimb.project import RunRef
from evalclimb.spec.section import ModelSpec
from evalclimb.tasks.step import step
from evalclimb.trials.stored import run_cases


@step
async def draft_graders(ref: RunRef, model: ModelSpec, sample: int, file: Path) -> DraftResult:
    train = list(run_cases(ref, ["train"]).values())
    logged_first = sorted(shuffled(train, ref.project.spec.seed), key=lambda case: not case.logged)
    cases = logged_first[:sample]
    outputs = await sample_outputs(ref, cases)
    examples = [Observation(case, outputs[case.id]) for case in cases if case.id in outputs]
    if not examples:
        raise InputError(f"{ref.project.path}: no train case has an output to draft from.")
    async with open_models(ref) as models:
        modes = await find_failure_modes(models.get(model, "author"), examples)
    drafted = any(mode.check or mode.criterion for mode in modes)
    if drafted:
        file.write_text(draft_yaml(modes, model, len(examples)), encoding="utf-8")
    return DraftResult(
        run=ref.run,
        model=model.model,
        transcripts=len(examples),
        failure_modes=[summarise(mode) for mode in modes],
        file=str(file) if drafted else None,
    )
