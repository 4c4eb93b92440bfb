"""Names a run as a baseline."""

from evalclimb.api.runtime import EvalPath, open_project
from evalclimb.errors import InputError
from evalclimb.monitor.baselines import Pin, pin_run
from evalclimb.monitor.history import nightly_spec
from evalclimb.monitor.stored import load_scorecard, named_run, scoring_runs


def pin(eval_file: EvalPath, run: str | None = None, *, name: str | None = None) -> Pin:
    """By default pins the latest run or night, as the baseline that nights are held against."""
    project = open_project(eval_file)
    runs = [named_run(project, run)] if run else scoring_runs(project.store)
    if not runs:
        raise InputError("There is no run to pin yet. `evalclimb run` makes one.")
    card = load_scorecard(project, runs[-1].id)
    if shortfall := card.shortfall(project.spec.faults.max_unscored):
        raise InputError(f"{shortfall} Pin another run.")
    return pin_run(project.store, name or nightly_spec(project).baseline, card.run)
