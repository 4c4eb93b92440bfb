"""Sends a flow run's artifacts to Prefect in the background. A failure changes no result.

The summary belongs to the flow run, has a key, and is rewritten as the run goes on. Each step's
artifact belongs to its task, and links to the summary, since the UI lists artifacts in no order.
"""

import asyncio
import logging
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from uuid import UUID

from prefect import get_client, get_run_logger
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.runtime import flow_run, task_run

from evalclimb.presentation.steps import Page

log = logging.getLogger("evalclimb")

LONGEST_WAIT_S = 20
"""How long a finished flow waits for its last artifacts."""


class _Publisher:
    def __init__(self, eval_name: str) -> None:
        self.waiting: asyncio.Queue[tuple[Page, str | None]] = asyncio.Queue()
        """Each page with its task run's id, or with None if it is the summary."""
        self._key = re.sub("[^a-z0-9]+", "-", f"{eval_name} {flow_run.flow_name}".lower())
        self._summary: UUID | None = None

    async def send_all(self) -> None:
        has_warned = False
        while True:
            page, task = await self.waiting.get()
            try:
                await self._send(page, task)
            except Exception as error:
                if not has_warned:
                    log.warning("Could not publish %r to Prefect: %s", page.heading, error)
                has_warned = True
            self.waiting.task_done()

    async def _send(self, page: Page, task: str | None) -> None:
        shared = {"type": "markdown", "flow_run_id": flow_run.id}
        async with get_client() as client:
            if self._summary is None:
                first = Page("No result yet", ["The flow run's state says where it stands."])
                created = ArtifactCreate(key=self._key, **_content(first), **shared)
                self._summary = (await client.create_artifact(created)).id
            if task:
                link = f"**[The summary of the whole run](/artifacts/artifact/{self._summary})**"
                content = _content(page, link)
                await client.create_artifact(ArtifactCreate(task_run_id=task, **content, **shared))
            else:
                await client.update_artifact(self._summary, ArtifactUpdate(**_content(page)))


def _content(page: Page, *more: str) -> dict[str, Any]:
    return {"description": page.heading, "data": page.markdown(*more)}


_publishers: dict[str, _Publisher] = {}
"""By the id of their flow run."""


@asynccontextmanager
async def publishing(eval_name: str) -> AsyncIterator[None]:
    """Lets the current flow run publish, and waits at its end for what is still to be sent."""
    publisher = _publishers[flow_run.id] = _Publisher(eval_name)
    sending = asyncio.create_task(publisher.send_all())
    wait_s = LONGEST_WAIT_S
    try:
        yield
    except BaseException as ended:
        if not isinstance(ended, Exception):  # Ctrl-C or a cancellation
            wait_s = 0
        raise
    finally:
        del _publishers[flow_run.id]
        sent = asyncio.create_task(publisher.waiting.join())
        await asyncio.wait([sent], timeout=wait_s)
        sent.cancel()
        sending.cancel()


def publish(page: Page) -> None:
    """Makes this the artifact of the current task, and logs its heading."""
    if publisher := _publishers.get(flow_run.id):
        get_run_logger().info(page.heading)
        publisher.waiting.put_nowait((page, task_run.id))


def publish_summary(page: Page) -> None:
    """Replaces the summary of the current flow run."""
    if publisher := _publishers.get(flow_run.id):
        publisher.waiting.put_nowait((page, None))
