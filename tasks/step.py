"""The retry policy that every task shares."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

from prefect import Task, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas import State, TaskRun

from evalclimb.engine.models.pool import backoff_s
from evalclimb.ground.base.errors import CallTimeoutError, TransientError
from evalclimb.ground.base.frozen import now

Params = ParamSpec("Params")
Returned = TypeVar("Returned")

RETRIES = 10  # about 90 s of waiting in all
FIRST_WAIT_S = 0.5
LONGEST_WAIT_S = 90


async def _wait_if_transient(_: Any, run: TaskRun, state: State[Any]) -> bool:
    """Prefect's own delays are fixed, so the wait that honours Retry-After happens here."""
    error = state.data
    if not isinstance(error, TransientError) or (error.retry_after_s or 0) > LONGEST_WAIT_S:
        return False
    elapsed_s = (now() - (run.start_time or now())).total_seconds()
    if isinstance(error, CallTimeoutError) and elapsed_s > LONGEST_WAIT_S:
        return False
    await asyncio.sleep(max(error.retry_after_s or 0, backoff_s(FIRST_WAIT_S, run.run_count - 1)))
    return True


def step(
    function: Callable[Params, Coroutine[Any, Any, Returned]],
) -> Task[Params, Coroutine[Any, Any, Returned]]:
    """Makes an async function a task that is retried on `TransientError`.

    Nothing is cached: a repeat is a new call, and the store is what a retry resumes from.
    """
    as_task = task(
        name=function.__name__.strip("_").replace("_", " "),
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=RETRIES,
        retry_condition_fn=_wait_if_transient,
    )
    return as_task(function)
