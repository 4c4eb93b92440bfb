"""Applies changed graders to stored trials."""

from collections.abc import Sequence

from evalclimb.api.runtime import EvalPath, open_project, run_flow
from evalclimb.flows.regrade import regrade as regrade_flow
from evalclimb.graders.regrade import RegradeResult


def regrade(
    eval_file: EvalPath, *, runs: Sequence[str] = (), resume: bool = False
) -> RegradeResult:
    """Calls no app. Without `runs`: the latest, and earlier ones that tried other variants."""
    return run_flow(regrade_flow, open_project(eval_file), runs=list(runs), resume=resume)
