"""One night, started by hand."""

from evalclimb.api.runtime import EvalPath, open_project, run_flow
from evalclimb.monitor.night import NightResult


def nightly(eval_file: EvalPath, *, resume: bool = False) -> NightResult:
    """Does what the schedule does, events and notifications included."""
    project = open_project(eval_file)
    from evalclimb.flows.nightly import nightly as nightly_flow

    return run_flow(nightly_flow, project, resume=resume)
