"""The steps of validation."""

from evalclimb.graders.validate import validate_graders
from evalclimb.graders.validation import Validation
from evalclimb.graders.validation_text import describe
from evalclimb.project import RunRef
from evalclimb.tasks.artifacts import fenced, publish
from evalclimb.tasks.step import step
from evalclimb.trials.stored import run_cases


@step
async def check_graders(ref: RunRef, accept_drift: bool) -> Validation:
    result = await validate_graders(ref, list(run_cases(ref).values()), accept_drift)
    await publish(f"{ref.project.spec.name}-validation", fenced(describe(result)))
    return result
