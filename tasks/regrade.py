"""The step of `regrade`."""

from evalclimb.graders.regrade import RegradeResult, regrade_runs
from evalclimb.project import RunRef
from evalclimb.tasks.step import step
from evalclimb.trials.stored import run_cases


@step
async def grade_stored_trials(ref: RunRef, runs: list[str]) -> RegradeResult:
    return await regrade_runs(ref, run_cases(ref), runs)
