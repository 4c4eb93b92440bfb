from evalclimb.api.runtime import EvalPath, open_project, run_flow
from evalclimb.trials.summary import RunResult


def run(
    eval_file: EvalPath,
    *,
    resume: bool = False,
    sample: int | None = None,
    sealed: bool = False,
    repeats: int | None = None,
    budget_usd: float | None = None,
    budget_calls: int | None = None,
) -> RunResult:
    """Scores the app on train and held-out."""
    project = open_project(eval_file).with_settings(
        repeats=repeats, budget_usd=budget_usd, budget_calls=budget_calls
    )
    from evalclimb.flows.run import run as run_trials

    return run_flow(run_trials, project, resume=resume, sample=sample, sealed=sealed)
