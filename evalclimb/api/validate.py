"""Checks an eval's graders."""

from evalclimb.api.runtime import EvalPath, open_project, run_flow
from evalclimb.cases.stored import load_cases
from evalclimb.flows.build import build
from evalclimb.flows.validate import validate as validate_flow
from evalclimb.graders.prompts import JudgePrompts, example_prompts
from evalclimb.graders.validation import Validation


def validate(
    eval_file: EvalPath, *, resume: bool = False, accept_drift: bool = False
) -> Validation:
    """`accept_drift` replaces the kept set of graded outputs with today's, if all else passes."""
    return run_flow(
        validate_flow, open_project(eval_file), resume=resume, accept_drift=accept_drift
    )


def judge_prompts(eval_file: EvalPath) -> JudgePrompts:
    """What each judge is sent, for one of the eval's cases. No model is called."""
    project = open_project(eval_file)
    run_flow(build, project)
    return example_prompts(project, list(load_cases(project.store)))
