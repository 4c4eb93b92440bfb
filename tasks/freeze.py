"""Gives pairwise judges the baseline outputs that they compare with."""

from collections.abc import Collection

from evalclimb.graders.ask_app import against_baseline, freeze_outputs
from evalclimb.project import RunRef
from evalclimb.tasks.step import step
from evalclimb.trials.stored import run_cases


async def freeze_baseline(ref: RunRef, case_ids: Collection[str]) -> None:
    if against_baseline(ref.project):
        await _freeze_the_baseline(ref, sorted(set(case_ids)))


@step
async def _freeze_the_baseline(ref: RunRef, case_ids: list[str]) -> None:
    cases = run_cases(ref)
    await freeze_outputs(ref, [cases[case_id] for case_id in case_ids])
