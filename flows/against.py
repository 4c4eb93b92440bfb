"""Runs an earlier app on exactly the cases and repeats of today's run."""

from prefect import flow

from evalclimb.frozen import Result
from evalclimb.monitor.stored import run_of
from evalclimb.project import Project, RunRef
from evalclimb.tasks.runs import finish_run, start_run
from evalclimb.tasks.score import score
from evalclimb.trials.stored import load_scores


class EarlierRun(Result):
    run: str
    commit: str
    beside: str


@flow(name="against", flow_run_name="app at {commit:.12}")
async def run_beside(earlier: Project, commit: str, beside: str) -> EarlierRun:
    today = run_of(RunRef(project=earlier, run=beside))
    sample = today.options.get("sample")
    ref = await start_run(
        earlier,
        "against",
        sample=sample if isinstance(sample, int) else None,
        options={"commit": commit},
    )
    variant = run_of(ref).baseline
    keys = [key._replace(variant=variant) for key in load_scores(ref.store, beside)]
    await score(ref, f"app at {commit[:12]}", keys)
    result = EarlierRun(run=ref.run, commit=commit, beside=beside)
    await finish_run(ref, result)
    return result
