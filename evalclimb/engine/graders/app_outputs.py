"""Outputs of the app that serve the graders, and so are no trials: they count in no score."""

from evalclimb.ground.base.conversation import Output
from evalclimb.ground.base.frozen import Frozen
from evalclimb.ground.store.history import History
from evalclimb.ground.store.table import Table


class AppOutput(Frozen):
    run: str
    variant: str
    case_id: str
    frozen_for: str | None
    """The pairwise grader whose baseline this is; null for a sample."""
    output: Output


APP_OUTPUTS = Table("app_outputs", AppOutput)


def samples(history: History) -> dict[str, Output]:
    """Returns the eval's latest sampled output for each case."""
    return {row.case_id: row.output for row in _own(history) if not row.frozen_for}


def frozen(history: History, grader: str) -> dict[str, AppOutput]:
    """Returns a pairwise judge's baseline by case id, oldest first. The first one stored stays."""
    first: dict[str, AppOutput] = {}
    for row in _own(history):
        if row.frozen_for == grader:
            first.setdefault(row.case_id, row)
    return first


def _own(history: History) -> list[AppOutput]:
    """Returns this eval's rows, since another may share its store and its graders' names."""
    runs = {run.id for run in history.runs()}
    return [row for row in history.store.read(APP_OUTPUTS) if row.run in runs]
