"""Estimates an eval's noise floor."""

from evalclimb.api.runtime import EvalPath, open_project, run_flow, warm_up
from evalclimb.climb.gate import NoiseResult
from evalclimb.flows.noise import noise as noise_flow


def noise(
    eval_file: EvalPath,
    *,
    resume: bool = False,
    sample: int | None = None,
    repeats: int | None = None,
    min_gain: float | None = None,
) -> NoiseResult:
    """Runs the baseline on train and held-out, and says what gain the cases can show."""
    project = open_project(eval_file).with_settings(repeats=repeats)
    project = project.with_settings("climb", min_gain=min_gain)
    warm_up(project)
    return run_flow(noise_flow, project, resume=resume, sample=sample)
