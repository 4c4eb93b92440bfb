"""Starts, resumes and finishes a run."""

import logging

from prefect.runtime import flow_run
from pydantic import BaseModel, JsonValue

from evalclimb.cases.stored import latest_case_set, load_cases
from evalclimb.errors import InputError
from evalclimb.frozen import now
from evalclimb.project import Project, RunRef
from evalclimb.review.admit import admit
from evalclimb.store.runs import (
    FINAL,
    RESULTS,
    RUNS,
    Run,
    new_run_id,
    save_result,
    save_variant,
)
from evalclimb.store.store import Store
from evalclimb.tasks.score import MENDABLE
from evalclimb.tasks.step import step
from evalclimb.trials.harness import changes, harness_of
from evalclimb.trials.stored import load_scores, sample_cases, save_run_cases

log = logging.getLogger("evalclimb")


@step
async def start_run(
    project: Project,
    command: str,
    resume: bool = False,
    sample: int | None = None,
    options: dict[str, JsonValue] | None = None,
) -> RunRef:
    """Continues the run that this flow run began, if Prefect is retrying it."""
    store = project.store
    case_set = latest_case_set(store)
    harness = harness_of(project, case_set)
    runs = [run for run in store.read(RUNS) if run.command == command]
    own = [run for run in runs if flow_run.id and run.flow_run == flow_run.id]
    earlier = _latest_unfinished(store, runs if resume else own)
    if earlier:
        if changed := changes(earlier.harness, harness):
            raise InputError(
                f"Cannot resume {earlier.id}. These have changed since: {', '.join(changed)}. "
                "Change them back, or start afresh without --resume.",
                {"changed": changed},
            )
        log.info("Resuming %s.", earlier.id)
        return RunRef(project=project, run=earlier.id)
    if resume and runs:
        raise InputError(f"There is no unfinished {command} to resume. Leave out --resume.")
    run = Run(
        id=new_run_id(command),
        command=command,
        name=project.spec.name,
        started_at=now(),
        case_set=case_set,
        baseline=project.baseline().id,
        harness=harness,
        options={"sample": sample, **(options or {})},
        flow_run=flow_run.id,
    )
    cases = admit(project, load_cases(store, case_set))
    save_run_cases(store, run.id, sample_cases(cases, sample, project.spec.seed))
    save_variant(store, run.id, project.baseline())
    store.append(RUNS, [run], run.id)  # last, so that a run which exists is whole
    return RunRef(project=project, run=run.id)


async def finish_run(ref: RunRef, result: BaseModel) -> None:
    save_result(ref.store, ref.run, result)
    ref.store.compact(ref.run)


def _latest_unfinished(store: Store, runs: list[Run]) -> Run | None:
    return next((run for run in reversed(runs) if _is_unfinished(store, run)), None)


def _is_unfinished(store: Store, run: Run) -> bool:
    if FINAL not in store.arrow(RESULTS, run.id, ["step"])["step"].to_pylist():
        return True
    # A plain run can still fill its gaps. A climb's result, once sealed, stands.
    scores = load_scores(store, run.id).values() if run.command == "run" else ()
    return any(score.pending or score.outcome in MENDABLE for score in scores)
