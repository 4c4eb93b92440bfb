"""A run as a gate: today's app against a stored run, a pinned baseline or a git ref."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from evalclimb.api.runtime import run_flow
from evalclimb.errors import InputError
from evalclimb.graders.roster import panel_fingerprint
from evalclimb.monitor.baselines import pins
from evalclimb.monitor.checkout import app_at, commit_of
from evalclimb.monitor.comparison import Comparison, require_same_panel
from evalclimb.monitor.stored import load_scorecard, named_run
from evalclimb.project import Project
from evalclimb.trials.summary import RunResult


class GatedRun(RunResult):
    comparison: Comparison

    @property
    def exit_code(self) -> int:
        return self.comparison.exit_code


@contextmanager
def reference(project: Project, name: str) -> Iterator[Callable[[str], str]]:
    """Checks `name` before anything is paid for.

    Yields a function from today's run to the run that it is held against.
    """
    commit = None if name in pins(project.store) else commit_of(project, name)
    if commit is None:
        stored = _stored_run(project, name)
        yield lambda _: stored
        return
    if project.spec.app.logged:
        raise InputError("--against: a logged app cannot be run at a git ref. Name a stored run.")
    from evalclimb.flows.against import run_beside

    with app_at(project, commit) as earlier:
        yield lambda today: run_flow(run_beside, earlier, commit=commit, beside=today).run


def _stored_run(project: Project, name: str) -> str:
    try:
        run = named_run(project, name).id
    except InputError as error:
        raise InputError(
            f"--against: {name!r} is no pinned name, run or git ref (a shallow clone may lack "
            f"it). {error}"
        ) from None
    panel = panel_fingerprint(project)
    require_same_panel(load_scorecard(project, run, panel), panel)
    return run
