"""Runs an async flow from plain code: a terminal, a test or a notebook."""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar

from evalclimb.api.server import prefect_server
from evalclimb.errors import ServiceError
from evalclimb.graders.roster import judges
from evalclimb.models.sdk.client import start_process
from evalclimb.project import Project
from evalclimb.spec.service import BlockName

Returned = TypeVar("Returned")
EvalPath = str | Path


def open_project(eval_file: EvalPath) -> Project:
    """Loads an eval file, and needs Prefect only if that names a block."""
    project = Project.load(eval_file)
    if not (project.spec.credentials or isinstance(project.spec.store, BlockName)):
        return project
    from evalclimb.blocks.resolve import resolve_blocks

    return run_flow(resolve_blocks, project)


def warm_up(project: Project) -> None:
    """Lets the SDK load beside Prefect, if trials will call Claude."""
    app = project.spec.app
    calls_claude = app.model and not (app.is_local or app.is_users_own or app.logged)
    if calls_claude or any(not judge.is_local for judge in judges(project)):
        start_process()


def run_flow(
    flow: Callable[..., Coroutine[Any, Any, Returned]], project: Project, **arguments: Any
) -> Returned:
    import httpx
    from prefect.exceptions import TerminationSignal

    with prefect_server():
        try:
            return run_async(flow(project, **arguments))
        except TerminationSignal:  # SIGTERM, as a CI runner sends, ends a command as Ctrl-C does
            raise KeyboardInterrupt from None
        except httpx.TransportError as error:  # only Prefect's client raises these
            raise ServiceError(
                f"The Prefect server stopped answering ({error!r}). "
                "Finished calls are stored; add --resume once it is back."
            ) from None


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
