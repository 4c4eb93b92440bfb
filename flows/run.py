"""Scores the app as it is."""

import logging

from prefect import flow

from evalclimb.cases.case import SPLITS, UNSEALED
from evalclimb.errors import InputError
from evalclimb.flows.build import build
from evalclimb.graders.roster import judge_warnings, require_graders
from evalclimb.project import Project
from evalclimb.store.runs import RUNS
from evalclimb.tasks.runs import start_run
from evalclimb.tasks.score import score
from evalclimb.tasks.summary import conclude
from evalclimb.trials.stored import run_cases
from evalclimb.trials.summary import RunResult
from evalclimb.trials.trial import TrialKey

log = logging.getLogger("evalclimb")


@flow(flow_run_name="run {project.spec.name}")
async def run(
    project: Project, resume: bool = False, sample: int | None = None, sealed: bool = False
) -> RunResult:
    """Train and held-out; the sealed split too only on request, because opening it wears it."""
    await build(project)
    ref = await start_run(project, "run", resume, sample, {"sealed": sealed})
    started = ref.store.read(RUNS, ref.run)[0]
    cases = run_cases(ref, SPLITS if started.options["sealed"] else UNSEALED)
    if not cases:
        raise InputError(f"{project.path}: cases: all are sealed. Add some, or pass --sealed.")
    require_graders(project, cases.values())
    for warning in judge_warnings(project):
        log.warning(warning)
    repeats = 1 if project.spec.app.logged else project.spec.repeats
    keys = [TrialKey(started.baseline, case, n) for n in range(repeats) for case in cases]
    return await conclude(ref, cases, await score(ref, "trials", keys, mend=resume))
