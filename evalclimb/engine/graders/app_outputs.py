"""Outputs of the app that serve the graders, and so are no trials: they count in no score."""

from evalclimb.ground.base.conversation import Output
from evalclimb.ground.base.frozen import Frozen
from evalclimb.ground.spec.project import Project
from evalclimb.ground.store.table import Table


class AppOutput(Frozen):
    run: str
    variant: str
    case_id: str
    frozen_for: str | None
    """The pairwise grader whose baseline this is; null for a sample."""
    output: Output


APP_OUTPUTS = Table("app_outputs", AppOutput)


def samples(project: Project) -> dict[str, Output]:
    """Returns the eval's latest sampled output for each case."""
    return {row.case_id: row.output for row in _own(project) if not row.frozen_for}


def frozen(project: Project, grader: str) -> dict[str, AppOutput]:
    """Returns a pairwise judge's baseline by case id, oldest first. The first one stored stays."""
    first: dict[str, AppOutput] = {}
    for row in _own(project):
        if row.frozen_for == grader:
            first.setdefault(row.case_id, row)
    return first


def _own(project: Project) -> list[AppOutput]:
    """Returns this eval's rows, since another may share its store and its graders' names."""
    runs = {run.id for run in project.runs()}
    return [row for row in project.store.read(APP_OUTPUTS) if row.run in runs]
