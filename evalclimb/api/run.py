from pathlib import Path

from evalclimb.api.against import GatedRun, reference
from evalclimb.api.compare import compare_runs
from evalclimb.api.runtime import EvalPath, open_project, run_flow, warm_up
from evalclimb.errors import InputError
from evalclimb.monitor.comparison import check_margin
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
    against: str | None = None,
    margin: float | None = None,
    junit: str | Path | None = None,
    markdown: str | Path | None = None,
) -> RunResult:
    """Scores the app on train and held-out.

    With `against` (a run, a pinned name or a git ref) the result also has a `comparison`.
    """
    check_margin(margin)
    if against is None and (margin or junit or markdown):
        raise InputError("--margin, --junit and --markdown are for a comparison. Add --against.")
    project = open_project(eval_file).with_settings(
        repeats=repeats, budget_usd=budget_usd, budget_calls=budget_calls
    )
    warm_up(project)
    from evalclimb.flows.run import run as run_trials

    def score_today() -> RunResult:
        return run_flow(run_trials, project, resume=resume, sample=sample, sealed=sealed)

    if against is None:
        return score_today()
    with reference(project, against) as run_before:
        today = score_today()
        before = run_before(today.run)
    comparison = compare_runs(project, before, today.run, margin, junit, markdown)
    return GatedRun(**dict(today), comparison=comparison)
