"""Sends a flow run's artifacts to Prefect in the background. A failure changes no result.

The summary belongs to the flow run, has a key, and is rewritten as the run goes on. Each step's
artifact belongs to its task, and links to the summary, since the UI lists artifacts in no order.
"""

import asyncio
import logging
import re
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from uuid import UUID

from prefect import get_client, get_run_logger
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.runtime import flow_run, task_run

from evalclimb.presentation import steps
from evalclimb.presentation.steps import Page

log = logging.getLogger("evalclimb")

LONGEST_WAIT_S = 20
"""How long a finished flow waits for its last artifacts."""
HURRIED_WAIT_S = 10
"""The same, after Ctrl-C or a cancellation."""


class Publisher:
    def __init__(self, eval_name: str) -> None:
        self.run: str | None = None
        """The id of the stored run that the flow has opened."""
        self.waiting: asyncio.Queue[tuple[Page, str | None]] = asyncio.Queue()
        """Each page with its task run's id, or with None if it is the summary."""
        self.sending = asyncio.create_task(self._send_all())
        self._key = re.sub("[^a-z0-9]+", "-", f"{eval_name} {flow_run.flow_name}".lower())
        self._summary: UUID | None = None
        self._has_warned = False

    async def finish(self, summary: Awaitable[Page], hurried: bool = False) -> None:
        """Sends what is waiting, unless `hurried`, and then the last summary."""
        with suppress(TimeoutError):
            async with asyncio.timeout(HURRIED_WAIT_S if hurried else LONGEST_WAIT_S):
                page = await summary
                if not hurried:
                    await self.waiting.join()
                self.sending.cancel()
                await self._try_to_send(page, None)

    async def _send_all(self) -> None:
        while True:
            await self._try_to_send(*await self.waiting.get())
            self.waiting.task_done()

    async def _try_to_send(self, page: Page, task: str | None) -> None:
        try:
            await self._send(page, task)
        except Exception as error:
            if not self._has_warned:
                log.warning("Could not publish %r to Prefect: %s", page.heading, error)
            self._has_warned = True

    async def _send(self, page: Page, task: str | None) -> None:
        shared = {"type": "markdown", "flow_run_id": flow_run.id}
        async with get_client() as client:
            if self._summary is None:
                created = ArtifactCreate(key=self._key, **content(steps.under_way()), **shared)
                self._summary = (await client.create_artifact(created)).id
            if task:
                link = f"**[The summary of the whole run](/artifacts/artifact/{self._summary})**"
                linked = content(page, link)
                await client.create_artifact(ArtifactCreate(task_run_id=task, **linked, **shared))
            else:
                await client.update_artifact(self._summary, ArtifactUpdate(**content(page)))


def content(page: Page, *more: str) -> dict[str, Any]:
    return {"description": page.heading, "data": page.markdown(*more)}


_publishers: dict[str, Publisher] = {}
"""By the id of their flow run."""


@contextmanager
def publishing(eval_name: str) -> Iterator[Publisher]:
    """Lets the current flow run publish."""
    publisher = _publishers[flow_run.id] = Publisher(eval_name)
    try:
        yield publisher
    finally:
        del _publishers[flow_run.id]
        publisher.sending.cancel()


def note_run(run: str) -> None:
    """Names the run whose report the summary links to. Any later one only serves the first."""
    if publisher := _publishers.get(flow_run.id):
        publisher.run = publisher.run or run


def publish(page: Page) -> None:
    """Makes this the artifact of the current task, and logs its heading."""
    if publisher := _publishers.get(flow_run.id):
        get_run_logger().info(page.heading)
        publisher.waiting.put_nowait((page, task_run.id))


def publish_progress(*blocks: str, heading: str = "No result yet") -> None:
    """Replaces the summary of the current flow run, until that ends."""
    if publisher := _publishers.get(flow_run.id):
        publisher.waiting.put_nowait((steps.under_way(*blocks, heading=heading), None))
