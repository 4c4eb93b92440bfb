"""Scores trials: whatever the store lacks is run and graded, and nothing else.

A task is a shard of a hundred trials or more, since a task costs more CPU than a trial.
"""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from prefect.client.schemas import State, TaskRun

from evalclimb.engine.models.batches import BATCH, BatchQueue
from evalclimb.engine.models.pool import backoff_s
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.engine.trials.runner import Runner, Work, batched_roles, open_runner
from evalclimb.engine.trials.samples import against_baseline, freeze_outputs
from evalclimb.engine.trials.score import Score, retryable
from evalclimb.engine.trials.trial import TrialKey
from evalclimb.ground.base import progress
from evalclimb.ground.base.errors import EvalclimbError, TransientError
from evalclimb.ground.base.figures import counted
from evalclimb.presentation import steps
from evalclimb.tasks.publisher import publish
from evalclimb.tasks.step import StepResult, WithheldError, step

log = logging.getLogger("evalclimb")

SHARD_SIZE = 100
MOST_RETRIES = 100  # a backstop: `faults.retries` and the outage watch end retries sooner


async def score(
    run: LoadedRun,
    label: str,
    keys: Sequence[TrialKey],
    *,
    round: int = 0,
    grade: bool = True,
    regrade: bool = False,
) -> list[Score]:
    """Returns one score for each key, in order. The keys' variants must be stored.

    A stored trial that the app has answered is at most graded again. With `regrade`, all such are.
    """
    again = retryable(run.scores)

    def is_missing(key: TrialKey) -> bool:
        known = run.scores.get(key)
        if known and known.is_answered:
            return grade and (regrade or key in again)
        return known is None or key in again

    unique = dict.fromkeys(keys)
    missing = list(filter(is_missing, unique))
    work = Work(label, missing, round, grade, partly_scored=len(missing) < len(unique))
    if missing and grade and against_baseline(run.spec.graders):
        await _freeze_the_baseline(run, sorted({key.case_id for key in missing}))
    if missing and run.record.options.get(BATCH):
        await _run_in_batches(run, work)
    elif missing and grade and run.spec.dask:
        from evalclimb.tasks.spread import spread

        await spread(run, work)
    elif missing:
        await run_shards(run, work)
    return [run.scores[key] for key in keys]


@step("score", "{label}")
async def score_stage(
    run: LoadedRun,
    after: StepResult[object],
    label: str,
    keys: Sequence[TrialKey],
    grade: bool = True,
) -> StepResult[list[Score]]:
    """Scores trials as a step of its own in the graph, with its shards inside it."""
    scores = await score(run, label, keys, grade=grade)
    publish(steps.scored(run, label, scores))
    return StepResult(scores)


@step("freeze the baseline")
async def _freeze_the_baseline(run: LoadedRun, case_ids: list[str]) -> None:
    """Gives pairwise judges the baseline outputs that they compare with."""
    await freeze_outputs(run.context, [run.cases[case_id] for case_id in case_ids])


async def _run_in_batches(run: LoadedRun, work: Work) -> None:
    """Each pass takes every trial as far as the batches' answers so far allow."""
    batches = BatchQueue(run.context, batched_roles(run.eval_file))
    try:
        await batches.pick_up()
        while True:
            await run_shards(run, replace(work, batches=batches))
            if not batches.waiting:
                return
            work = replace(work, keys=[key for key in work.keys if key in batches.waiting])
            await batches.run()
    finally:
        batches.warn_of_uncollected()


class Shard:
    def __init__(self, runner: Runner, keys: Sequence[TrialKey]) -> None:
        self.runner = runner
        self.missing = list(keys)
        self.fruitless_tries = 0
        self.queued = asyncio.Event()


async def _wait(_: Any, __: TaskRun, state: State[Any]) -> bool:
    error = state.data.error if isinstance(state.data, WithheldError) else None
    if isinstance(error, TransientError):
        await asyncio.sleep(error.retry_after_s or 0)
    return isinstance(error, TransientError)


@step("run trials")
async def run_trials(shard: Shard) -> None:
    """Runs what is missing, and fails, for Prefect to retry, while a retry may complete more."""
    asyncio.get_running_loop().call_soon(shard.queued.set)
    pool = shard.runner.pool
    failed = await pool.run(shard.missing)
    shard.fruitless_tries = shard.fruitless_tries + 1 if len(failed) == len(shard.missing) else 1
    shard.missing = list(failed)
    faults = shard.runner.faults
    if failed and shard.fruitless_tries <= faults.retries and not pool.outage.has_lasted:
        asked_s = max(error.retry_after_s or 0 for error in failed.values())
        wait_s = max(asked_s, backoff_s(faults.backoff_s, shard.fruitless_tries - 1))
        message = f"{counted(len(failed), 'trial')} to retry: {failed[shard.missing[0]]}"
        if shard.fruitless_tries == 3:
            log.warning(message)
        raise TransientError(message, retry_after_s=wait_s)


def shards_of(keys: Sequence[TrialKey], concurrency: int) -> list[list[TrialKey]]:
    size = max(SHARD_SIZE, 4 * concurrency)
    return [list(keys[start : start + size]) for start in range(0, len(keys), size)]


async def run_shards(run: LoadedRun, work: Work) -> None:
    """Shards overlap: the next starts as the queue runs low, so a slow trial idles no slot."""
    shards = shards_of(work.keys, run.spec.concurrency)
    task = run_trials.with_options(retries=MOST_RETRIES, retry_condition_fn=_wait)
    with progress.track(work.label, len(work.keys)) as advance:
        async with open_runner(run, work, advance) as runner, asyncio.TaskGroup() as group:

            async def start(shard: Shard, name: str) -> None:
                try:
                    await task.named(name)(shard)
                except Exception as error:
                    runner.pool.stop(error)
                shard.queued.set()

            for number, keys in enumerate(shards, 1):
                await runner.pool.wants_more()
                if runner.pool.stopped_by:
                    break
                shard = Shard(runner, keys)
                part = f" ({number} of {len(shards)})" if len(shards) > 1 else ""
                group.create_task(start(shard, work.label + part))
                await shard.queued.wait()
    stopped_by, outage = runner.pool.stopped_by, runner.pool.outage
    if isinstance(stopped_by, EvalclimbError):
        spend = run.spend
        stopped_by.details |= {"run": run.id, "calls": spend.calls, "cost_usd": spend.usd}
    if stopped_by:
        raise stopped_by
    if outage.is_total:
        raise outage.error()
