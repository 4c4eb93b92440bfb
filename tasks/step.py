"""Makes Prefect tasks and flows that share one retry policy and tell Prefect no case text.

Prefect records each exception that leaves a task or a flow, and a flow's parameters. An error may
quote a case, so Prefect is handed a `WithheldError` in its place, and the caller gets the original.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from functools import wraps
from typing import Any, Generic, ParamSpec, TypeVar

from botocore.exceptions import BotoCoreError
from prefect import Flow, Task, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas import State, TaskRun
from prefect.runtime import task_run
from prefect.utilities.annotations import quote

from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.models.pool import backoff_s
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.ground.base.errors import CallTimeoutError, ServiceError, TransientError
from evalclimb.ground.base.frozen import now
from evalclimb.presentation.steps import failure
from evalclimb.tasks.artifacts import summarising

Params = ParamSpec("Params")
Returned = TypeVar("Returned")
Value = TypeVar("Value", covariant=True)
Async = Callable[Params, Coroutine[Any, Any, Returned]]

RETRIES = 10  # about 90 s of waiting in all
STORAGE_RETRIES = 2  # a store's or a database's own client has retried already
FIRST_WAIT_S = 0.5
LONGEST_WAIT_S = 90


class StepResult(Generic[Value]):
    """What one step hands to the next. Each that a step is given is an edge in Prefect's graph."""

    def __init__(self, value: Value) -> None:
        self.value = value


class WithheldError(Exception):
    """Stands in for `error`, and says only what `failure` allows."""

    error: Exception


class FlowFailedError(WithheldError):
    def __reduce__(self) -> tuple[Any, ...]:
        """Leaves the original out, since Prefect pickles a flow's exception into its storage."""
        return type(self), self.args


async def _withholding(kind: type[WithheldError], work: Awaitable[Returned]) -> Returned:
    try:
        return await work
    except Exception as error:
        stand_in = kind(failure(error)).with_traceback(error.__traceback__)
        stand_in.error = error
    raise stand_in  # outside the handler, so that the original is not its context


@dataclass(frozen=True)
class RetryableStep(Generic[Params, Returned]):
    """A task that is called like the function that it was made from."""

    task: Task[..., Any]

    def named(self, name: str) -> "RetryableStep[Params, Returned]":
        return self.with_options(task_run_name=name.replace("{", "{{").replace("}", "}}"))

    def with_options(self, **options: Any) -> "RetryableStep[Params, Returned]":
        return RetryableStep(self.task.with_options(**options))

    async def __call__(self, *args: Params.args, **kwargs: Params.kwargs) -> Returned:
        named = {name: _as_argument(value) for name, value in kwargs.items()}
        try:
            result: Returned = await self.task(*map(_as_argument, args), **named)
            return result
        except WithheldError as withheld:
            error = withheld.error
        if isinstance(error, TransientError):
            error.was_retried = True
        raise error


def _as_argument(value: object) -> object:
    """Prefect would walk through any other value, and draw edges for shared strings and tuples."""
    return value if isinstance(value, StepResult) else quote(value)


async def _wait_to_retry(_: Any, run: TaskRun, state: State[Any]) -> bool:
    """Prefect's own delays are fixed, so the wait that honours Retry-After happens here."""
    if not isinstance(state.data, WithheldError):
        return False
    error, wait_s = state.data.error, backoff_s(FIRST_WAIT_S, run.run_count - 1)
    if isinstance(error, TransientError):
        elapsed_s = (now() - (run.start_time or now())).total_seconds()
        timed_out = isinstance(error, CallTimeoutError) and elapsed_s > LONGEST_WAIT_S
        if error.was_retried or timed_out or (error.retry_after_s or 0) > LONGEST_WAIT_S:
            return False
        wait_s = max(wait_s, error.retry_after_s or 0)
    elif not _is_storage_fault(error) or run.run_count > STORAGE_RETRIES:
        return False
    await asyncio.sleep(wait_s)
    return True


def _is_storage_fault(error: Exception) -> bool:
    cause = error.__cause__ if isinstance(error, ServiceError) else error
    return isinstance(cause, OSError | BotoCoreError)


def step(
    name: str, run_name: str | None = None
) -> Callable[[Async[Params, Returned]], RetryableStep[Params, Returned]]:
    """Makes an async function a task, which Prefect retries after a transient or storage fault.

    `run_name` is a format string over its parameters, and labels its node in the graph.
    Nothing is cached: a repeat is a new call, and the store is what a retry resumes from.
    """

    def decorate(function: Async[Params, Returned]) -> RetryableStep[Params, Returned]:
        async def from_the_store(*args: Params.args, **kwargs: Params.kwargs) -> Returned:
            """Before a retry, forgets any scores that the fault kept from being stored."""
            if task_run.run_count > 1 and isinstance(args[0], LoadedRun):
                args[0].reread_scores()
            return await function(*args, **kwargs)

        @wraps(function)
        async def attempt(*args: Params.args, **kwargs: Params.kwargs) -> Returned:
            return await _withholding(WithheldError, from_the_store(*args, **kwargs))

        as_task = task(
            name=name,
            task_run_name=run_name or name,
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=RETRIES,
            retry_condition_fn=_wait_to_retry,
        )
        return RetryableStep(as_task(attempt))

    return decorate


class _Flow(Flow[Params, Coroutine[Any, Any, Returned]]):
    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Prefect gets numbers and switches, and of any other value only its type."""
        shown = bool | int | float | None
        return {
            name: value if isinstance(value, shown) else f"<{type(value).__name__}>"
            for name, value in parameters.items()
        }


def flow(
    name: str, flow_run_name: str
) -> Callable[[Async[Params, Returned]], Flow[Params, Coroutine[Any, Any, Returned]]]:
    """Makes an async function of a `RunContext` a flow. Errors leave as `FlowFailedError`."""

    def decorate(function: Async[Params, Returned]) -> Flow[Params, Coroutine[Any, Any, Returned]]:
        @wraps(function)
        async def run(*args: Params.args, **kwargs: Params.kwargs) -> Returned:
            context = args[0]
            assert isinstance(context, RunContext)
            work = summarising(context, function(*args, **kwargs))
            return await _withholding(FlowFailedError, work)

        return _Flow(run, name=name, flow_run_name=flow_run_name, persist_result=False)

    return decorate
