"""Outputs of the app that serve the graders, and so are no trials: they count in no score."""

from evalclimb.conversation import Output
from evalclimb.frozen import Frozen
from evalclimb.store.store import Store
from evalclimb.store.table import Table


class AppOutput(Frozen):
    run: str
    variant: str
    case_id: str
    frozen_for: str | None
    """The pairwise grader whose baseline this is; null for a sample."""
    output: Output


APP_OUTPUTS = Table("app_outputs", AppOutput)


def samples(store: Store, run: str = "") -> dict[str, Output]:
    """The latest for each case."""
    return {row.case_id: row.output for row in store.read(APP_OUTPUTS, run) if not row.frozen_for}


def frozen(store: Store, grader: str) -> dict[str, AppOutput]:
    """By case id, oldest first. The first output stored is the one that stays."""
    first: dict[str, AppOutput] = {}
    for row in store.read(APP_OUTPUTS):
        if row.frozen_for == grader:
            first.setdefault(row.case_id, row)
    return first
