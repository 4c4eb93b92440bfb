"""Erases cases from an eval's store."""

from evalclimb.api.runtime import EvalPath, open_project
from evalclimb.cases.purge import PurgeResult, purge_cases


def purge(eval_file: EvalPath, *case_ids: str) -> PurgeResult:
    """Erases these cases with their trials, grades and reviews. No later build brings them back."""
    return purge_cases(open_project(eval_file).store, case_ids)
