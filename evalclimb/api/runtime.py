"""Runs an async flow from plain code: a terminal, a test or a notebook."""

import asyncio
import contextvars
import logging
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.trials.opening import open_eval
from evalclimb.ground.base.errors import ServiceError
from evalclimb.ground.spec.evalfile import EvalFile
from evalclimb.ground.spec.service import BlockName

if TYPE_CHECKING:
    from prefect import Flow

    from evalclimb.presentation.review.server import PageApi

log = logging.getLogger("evalclimb")

Returned = TypeVar("Returned")
EvalPath = str | Path


def open_context(path: EvalPath) -> RunContext:
    """Loads an eval file for one command, and needs Prefect only if that names a block."""
    eval_file = EvalFile.load(path)
    if not (eval_file.spec.credentials or isinstance(eval_file.spec.store, BlockName)):
        return open_eval(eval_file)
    from evalclimb.api.server import prefect_server
    from evalclimb.blocks.resolve import resolve_blocks

    with prefect_server():
        return run_async(resolve_blocks(eval_file))


def run_flow(
    flow: "Flow[..., Coroutine[Any, Any, Returned]]", context: RunContext, **arguments: Any
) -> Returned:
    """Returns the flow's result, even if the Prefect server has died before it could record it."""
    import httpx
    from prefect.exceptions import PrefectHTTPStatusError, TerminationSignal

    from evalclimb.api.server import Watchdog, prefect_server
    from evalclimb.tasks.step import FlowFailedError

    server_errors = (httpx.TransportError, PrefectHTTPStatusError)  # only Prefect uses httpx
    outcomes: list[Returned | Exception] = []  # plain, because Dask pickles the flow

    @wraps(flow.fn)
    async def keep_outcome(*args: Any, **kwargs: Any) -> Returned:
        outcomes.clear()  # Prefect may retry the flow
        try:
            result = await flow.fn(*args, **kwargs)
        except FlowFailedError as failed:
            if isinstance(failed.error, server_errors):
                raise failed.error from None
            outcomes.append(failed.error)
            raise
        outcomes.append(result)
        return result

    watched = type(flow)(
        keep_outcome,
        name=flow.name,
        flow_run_name=flow.flow_run_name,
        retries=flow.retries,
        persist_result=flow.persist_result,
    )
    with prefect_server() as settings, Watchdog(settings) as watchdog:
        try:
            run_async(watched(context, **arguments))
        except FlowFailedError:
            pass  # its error is the outcome
        except TerminationSignal:  # SIGTERM, as a CI runner sends, ends a command as Ctrl-C does
            raise KeyboardInterrupt from None
        except (*server_errors, AssertionError) as error:
            # Prefect's client fails an assertion if the watchdog ends its retries in mid-wait.
            if isinstance(error, AssertionError) and not watchdog.server_is_gone:
                raise
            problem = f"The Prefect server failed ({error!r})."
            if not outcomes:
                raise ServiceError(problem, next_step="resume") from None
            log.warning("%s The store is whole, but Prefect's record of this run is not.", problem)
    [outcome] = outcomes
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def serve_page(api: "PageApi", host: str, port: int, on_ready: Callable[[str], None]) -> None:
    """Serves the review page until Ctrl-C. `on_ready` is given its link."""
    from evalclimb.deployments.server import lasting_secret
    from evalclimb.presentation.review.server import serving

    async def serve() -> None:
        async with serving(api, host, port, lasting_secret("review-token")) as link:
            on_ready(link)
            await asyncio.Event().wait()

    with suppress(KeyboardInterrupt):
        run_async(serve())


def run_async(work: Coroutine[Any, Any, Returned]) -> Returned:
    if not _loop_is_running():
        return asyncio.run(work)
    # A notebook's own loop holds this thread.
    loop = asyncio.new_event_loop()
    task = loop.create_task(work, context=contextvars.copy_context())
    with closing(loop), ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(loop.run_until_complete, task).result()
        except KeyboardInterrupt:
            loop.call_soon_threadsafe(task.cancel)
            raise


def _loop_is_running() -> bool:
    with suppress(RuntimeError):
        return asyncio.get_running_loop().is_running()
    return False
