"""The Python API: one object for an eval file, with a method for each command."""

from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

import pandas as pd

from evalclimb.api import apply, build, climb, compare, noise, plan, regrade, report, run, validate
from evalclimb.api.runtime import EvalPath, open_project
from evalclimb.cases.stored import load_cases
from evalclimb.frozen import Result
from evalclimb.project import Project, RunRef
from evalclimb.store.runs import find_run
from evalclimb.trials.frame import trials_frame

Options = ParamSpec("Options")
Returned = TypeVar("Returned", bound=Result)


def _method(
    command: Callable[Concatenate[EvalPath, Options], Returned],
) -> Callable[Concatenate["Eval", Options], Returned]:
    @wraps(command)
    def method(self: "Eval", /, *args: Options.args, **kwargs: Options.kwargs) -> Returned:
        result = command(self.path, *args, **kwargs)
        if run_id := getattr(result, "run", None):
            result._frame = partial(self.trials, run_id)
        return result

    return method


class Eval:
    """Methods take their command's flags as keywords, and return what its `--json` prints.

    Bad input, a gate that refuses and an unusable service raise `EvalclimbError`.
    """

    def __init__(self, path: EvalPath = "eval.yaml") -> None:
        self.path: Path = Project.load(path).path

    build = _method(build.build)
    validate = _method(validate.validate)
    noise = _method(noise.noise)
    plan = _method(plan.plan)
    run = _method(run.run)
    climb = _method(climb.climb)
    compare = _method(compare.compare)
    regrade = _method(regrade.regrade)
    report = _method(report.report)
    apply = _method(apply.apply)

    def cases(self) -> pd.DataFrame:
        """The latest case set, one row a case."""
        cases = load_cases(open_project(self.path).store)
        return pd.DataFrame([case.model_dump() for case in cases])

    def trials(self, run: str | None = None) -> pd.DataFrame:
        """The trials of a run or climb, by default the latest, with their cases and scores."""
        project = open_project(self.path)
        found = find_run(project.store, run, *(() if run else ("run", "climb")))
        return trials_frame(RunRef(project=project, run=found.id))

    def __repr__(self) -> str:
        return f"Eval({str(self.path)!r})"
