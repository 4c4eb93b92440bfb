"""The contamination check: the same cases one at a time, forward and backward, twice."""

from prefect import flow

from evalclimb.cases.case import UNSEALED
from evalclimb.flows.build import build
from evalclimb.project import Project
from evalclimb.tasks.runs import finish_run, start_run
from evalclimb.tasks.score import score
from evalclimb.trials.order import PASSES, OrderCheck, judge_order
from evalclimb.trials.stored import counted_trials, run_cases
from evalclimb.trials.trial import TrialKey


@flow(flow_run_name="check order {project.spec.name}")
async def check_order(project: Project, sample: int) -> OrderCheck:
    await build(project)
    ref = await start_run(project.with_settings(concurrency=1), "check-order", sample=sample)
    cases = sorted(run_cases(ref, UNSEALED))
    baseline = project.baseline().id
    scores = []
    for repeat, name in enumerate(PASSES):
        order = cases[::-1] if repeat % 2 else cases
        scores += await score(ref, name, [TrialKey(baseline, case, repeat) for case in order])
    result = judge_order(ref.run, scores, counted_trials(ref.store, ref.run))
    await finish_run(ref, result)
    return result
