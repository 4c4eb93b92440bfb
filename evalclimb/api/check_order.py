from evalclimb.api.runtime import EvalPath, open_project, run_flow
from evalclimb.trials.order import OrderCheck


def check_order(eval_file: EvalPath, *, sample: int = 40) -> OrderCheck:
    """Reruns cases in another order, and flags results that depend on it."""
    project = open_project(eval_file)
    from evalclimb.flows.check_order import check_order as check

    return run_flow(check, project, sample=sample)
