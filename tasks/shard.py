"""A shard: a hundred or more trials in one task, since a task costs more CPU than a trial."""

import asyncio
import logging
from collections.abc import Sequence
from typing import Any

from prefect.client.schemas import State, TaskRun

from evalclimb import progress
from evalclimb.errors import TransientError
from evalclimb.figures import counted
from evalclimb.tasks.step import step
from evalclimb.trials.pace import backoff_s
from evalclimb.trials.runner import Runner, Work, open_runner
from evalclimb.trials.trial import TrialKey

log = logging.getLogger("evalclimb")

SHARD_SIZE = 100
MOST_RETRIES = 100  # a backstop: `faults.retries` and the outage watch end retries sooner


class Shard:
    """A plain class, because Prefect would walk through a dataclass or a list at every call."""

    def __init__(self, runner: Runner, keys: Sequence[TrialKey]) -> None:
        self.runner = runner
        self.missing = list(keys)
        self.fruitless_tries = 0
        self.queued = asyncio.Event()


async def _wait(_: Any, __: TaskRun, state: State[Any]) -> bool:
    if isinstance(state.data, TransientError):
        await asyncio.sleep(state.data.retry_after_s or 0)
    return isinstance(state.data, TransientError)


@step
async def run_trials(shard: Shard) -> None:
    """Runs what is missing, and fails, for Prefect to retry, while a retry may complete more."""
    asyncio.get_running_loop().call_soon(shard.queued.set)
    failed = await shard.runner.run(shard.missing)
    shard.fruitless_tries = shard.fruitless_tries + 1 if len(failed) == len(shard.missing) else 1
    shard.missing = list(failed)
    faults = shard.runner.faults
    if failed and shard.fruitless_tries <= faults.retries:
        asked_s = max(error.retry_after_s or 0 for error in failed.values())
        wait_s = max(asked_s, backoff_s(faults.backoff_s, shard.fruitless_tries - 1))
        message = f"{counted(len(failed), 'trial')} to retry: {failed[shard.missing[0]]}"
        if shard.fruitless_tries == 3:
            log.warning(message)
        raise TransientError(message, retry_after_s=wait_s)


def shards_of(keys: Sequence[TrialKey], concurrency: int) -> list[list[TrialKey]]:
    size = max(SHARD_SIZE, 4 * concurrency)
    return [list(keys[start : start + size]) for start in range(0, len(keys), size)]


async def run_shards(work: Work) -> None:
    """Shards overlap: the next starts as the queue runs low, so a slow trial idles no slot."""
    shards = shards_of(work.keys, work.ref.project.spec.concurrency)
    task = run_trials.with_options(retries=MOST_RETRIES, retry_condition_fn=_wait)
    with progress.track(work.label, len(work.keys)) as advance:
        async with open_runner(work, advance) as runner, asyncio.TaskGroup() as group:

            async def start(shard: Shard, name: str) -> None:
                try:
                    await task.with_options(task_run_name=name)(shard)
                except Exception as error:
                    runner.stop(error)
                shard.queued.set()

            for number, keys in enumerate(shards, 1):
                await runner.pace.wants_more()
                if runner.stopped_by:
                    break
                shard = Shard(runner, keys)
                part = f" ({number} of {len(shards)})" if len(shards) > 1 else ""
                group.create_task(start(shard, work.label + part))
                await shard.queued.wait()
    if runner.stopped_by:
        raise runner.stopped_by
    if runner.watch.is_total:
        raise runner.watch.error()
