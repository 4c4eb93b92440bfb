"""One climb of an eval at a time."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from evalclimb.monitor.claim import claim
from evalclimb.project import Project


@asynccontextmanager
async def one_climb(project: Project) -> AsyncIterator[None]:
    """Refuses a second climb. A killed one blocks nothing."""
    with claim(project.store, "climb"):
        yield
