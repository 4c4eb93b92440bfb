"""A report's figures, worked out again from the Parquet tables with pandas and scipy alone."""

import numpy as np
import pandas as pd
from scipy import stats

from tests.evals import table

KEY = ["variant", "case_id", "repeat"]


def trials_of(eval_file, run):
    """One row a trial, with its case. `passed` is NaN if it is unscored."""
    trials, grades = (table(eval_file, f"{name}/{run}") for name in ("trials", "grades"))
    trials["failed"] = ~trials.outcome.isin(["answered", "refused"])
    trials = trials.sort_values(["failed", "fault"], kind="stable").drop_duplicates(KEY)
    passed = grades[grades.required].groupby(KEY).passed.min().astype(float).reset_index()
    cases = table(eval_file, f"cases/{table(eval_file, f'runs/{run}').case_set[0]}")
    cases = cases[["id", "split", "group", "expected", "tags"]].rename(columns={"id": "case_id"})
    trials = trials.merge(passed, "left", KEY).merge(cases, on="case_id")
    return trials.assign(passed=trials.passed.mask(trials.fault == "app", 0.0))


def units(trials, column="passed"):
    """A row for each independent unit, and a column for each variant."""
    scored = trials.dropna(subset="passed")
    by_case = scored.pivot_table(column, ["group", "case_id"], "variant").dropna()
    return by_case.groupby("group").mean()


def interval(values, least):
    padded = pd.Series([*values, least, 1])
    bounds = stats.t.interval(0.95, len(padded) - 1, padded.mean(), padded.sem())
    return np.clip(bounds, least, 1)


def variants_of(eval_file, run):
    baseline, rounds = (
        table(eval_file, f"runs/{run}").baseline[0],
        table(eval_file, f"rounds/{run}"),
    )
    return baseline, [baseline, *rounds[rounds.decision == "kept"].variant][-1]
