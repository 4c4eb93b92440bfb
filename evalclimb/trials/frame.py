"""A run's trials as one pandas frame, joined with their cases and scores."""

import pandas as pd

from evalclimb.project import RunRef
from evalclimb.trials.stored import counted_trials, load_scores, run_cases

_OF_CASE = ("split", "kind", "tags", "input", "expected")
_OF_TRIAL = ("step", "answer", "error", "cost_usd", "latency_s")


def trials_frame(ref: RunRef) -> pd.DataFrame:
    """One row a trial. `passed` is NA where it is unscored, so `mean()` never counts an error."""
    cases, scores = run_cases(ref), load_scores(ref.store, ref.run)
    rows = [
        (
            *key,
            *(getattr(cases[key.case_id], name) for name in _OF_CASE),
            scores[key].passed,
            scores[key].outcome,
            *(getattr(trial, name) for name in _OF_TRIAL),
        )
        for key, trial in counted_trials(ref.store, ref.run, scores).items()
        if key.case_id in cases
    ]
    columns = ["variant", "case_id", "repeat", *_OF_CASE, "passed", "outcome", *_OF_TRIAL]
    return pd.DataFrame(rows, columns=columns).astype({"passed": "boolean"})
