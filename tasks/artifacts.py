"""The summary with which every flow run ends in Prefect, and the pages that it links to."""

import asyncio
import logging
from collections.abc import Awaitable
from contextlib import suppress
from typing import TypeVar
from uuid import UUID

from httpx import HTTPError
from prefect import get_client, get_run_logger
from prefect.client.orchestration import PrefectClient
from prefect.client.schemas.actions import ArtifactUpdate, LogCreate
from prefect.client.schemas.filters import ArtifactFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.exceptions import ObjectNotFound, TerminationSignal
from prefect.runtime import flow_run
from prefect.settings import get_current_settings
from prefect.states import Completed

from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.ground.base.errors import ServiceError
from evalclimb.ground.base.frozen import Frozen, Result, now
from evalclimb.ground.spec.evalfile import EvalFile
from evalclimb.ground.store.runs import load_result, save_result
from evalclimb.presentation import summaries
from evalclimb.presentation.advice import Reader
from evalclimb.presentation.steps import Page
from evalclimb.presentation.summaries import Links
from evalclimb.stages.climb.confirm.result import ConfirmResult
from evalclimb.stages.climb.result import ClimbResult
from evalclimb.tasks.publisher import content, publishing

log = logging.getLogger("evalclimb")

Returned = TypeVar("Returned")
_SHOWN = "shown"


class _Shown(Frozen):
    """The flow runs that give a climb's verdict, which a confirmation changes."""

    flow_runs: list[UUID] = []


def prefect_reader(eval_file: EvalFile) -> Reader:
    """Returns the reader of the current flow run's page."""
    command = "climb" if flow_run.flow_name == "workspace" else flow_run.flow_name
    running = FlowRunContext.get()  # `prefect.runtime` would ask the server, which may have died
    assert running and running.flow_run
    judge = (running.parameters or {}).get("judge") or None
    return _reader(running.flow_run, command, eval_file, judge)


def _reader(of: FlowRun, command: str, eval_file: EvalFile, judge: str | None = None) -> Reader:
    """Whoever reads a flow run's page can use its form only if a deployment started it."""
    return Reader("form" if of.deployment_id else "page", command, str(eval_file.path), judge)


async def links_of(eval_file: EvalFile, run: str | None) -> Links:
    """Asks the server which pages it opens for a run. A team's own server opens none."""
    with suppress(HTTPError, AssertionError):  # the second is how Prefect ends a retry cut short
        async with get_client() as client:
            asked = {"name": eval_file.spec.name, "run": run or ""}
            answer = await client.request("GET", "/pages", params=asked)  # type: ignore[arg-type]
        return Links.model_validate(answer.json())
    return Links(ui=get_current_settings().ui_url)


async def summarising(context: RunContext, work: Awaitable[Returned]) -> Returned:
    """Does a flow's work. However that ends, the summary then says how."""
    reader = prefect_reader(context.eval_file)

    async def summary(ended: Result | BaseException) -> Page:
        run = ended.climb if isinstance(ended, ConfirmResult) else publisher.run
        links = await links_of(context.eval_file, run)
        if reader.command in summaries.WITH_REPORTS and (report := links.url(links.report)):
            get_run_logger().info("Report: %s", report)
        return summaries.summary(context, run, ended, reader, links)

    with publishing(context.spec.name) as publisher:
        try:
            result = await work
        except Exception as error:
            await publisher.finish(summary(error))
            raise
        except (asyncio.CancelledError, KeyboardInterrupt, TerminationSignal) as interruption:
            await publisher.finish(summary(interruption), hurried=True)
            raise
        assert isinstance(result, Result)
        await publisher.finish(summary(result))
    with suppress(ServiceError):  # the result stands, even if the store has failed since
        if isinstance(result, ConfirmResult):
            await restate(context, result)
            _note_shown(context, result.climb)
        elif isinstance(result, ClimbResult):
            _note_shown(context, result.run)
    return result


def _shown(context: RunContext, climb: str) -> list[UUID]:
    return (load_result(context.store, climb, _Shown, _SHOWN) or _Shown()).flow_runs


def _note_shown(context: RunContext, climb: str) -> None:
    shown = _Shown(flow_runs=[*_shown(context, climb), UUID(flow_run.id)])
    save_result(context.store, climb, shown, _SHOWN)


async def restate(context: RunContext, result: ConfirmResult) -> None:
    """Gives a confirmation's verdict to each flow run that has given one on its climb."""
    try:
        links = await links_of(context.eval_file, result.climb)
        async with get_client() as client:
            for shown in _shown(context, result.climb):
                with suppress(ObjectNotFound):  # it was deleted, or is on another server
                    await _restate(client, shown, context, result, links)
    except (HTTPError, AssertionError) as error:
        log.warning("Prefect still shows the climb's earlier verdict: %r", error)


async def _restate(
    client: PrefectClient, shown: UUID, context: RunContext, result: ConfirmResult, links: Links
) -> None:
    found = await client.read_flow_run(shown)
    reader = _reader(found, "confirm", context.eval_file)
    page = summaries.summary(context, result.climb, result, reader, links)
    for keyed in await client.read_artifacts(
        artifact_filter=ArtifactFilter.model_validate({"key": {"exists_": True}}),
        flow_run_filter=FlowRunFilter.model_validate({"id": {"any_": [shown]}}),
    ):
        await client.update_artifact(keyed.id, ArtifactUpdate(**content(page)))
    message = summaries.message(result, reader, links)
    if found.state and found.state.is_completed() and found.state.message not in (None, message):
        await client.set_flow_run_state(shown, Completed(message=message), force=True)
        line = LogCreate(
            name="prefect.flow_runs",
            level=logging.INFO,
            message=f"The verdict is now: {message}",
            timestamp=now(),
            flow_run_id=shown,
        )
        await client.create_logs([line])


async def write_report(run: LoadedRun) -> str | None:
    """Stores a finished run's report, and returns its address."""
    try:
        from evalclimb.presentation.report.write import store_report  # matplotlib is slow to import

        return store_report(run)
    except Exception as error:
        log.warning("Could not write the report (%r). `evalclimb report` tries again.", error)
        return None
