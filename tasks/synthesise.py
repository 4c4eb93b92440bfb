"""Has a model write cases for what the real ones leave uncovered."""

import asyncio
import logging

from evalclimb.cases.author import Gap
from evalclimb.cases.case import Case
from evalclimb.cases.stored import COMMISSIONS
from evalclimb.cases.synthetic import brief_author, keep_written
from evalclimb.models.session import open_models
from evalclimb.models.structured import MalformedReplyError
from evalclimb.project import RunRef
from evalclimb.spec.cases import SyntheticSpec
from evalclimb.tasks.step import step

log = logging.getLogger("evalclimb")


@step
async def find_gaps(ref: RunRef, spec: SyntheticSpec, count: int) -> list[tuple[Gap, int]]:
    log.info("Asking %s for %d synthetic cases.", spec.model, count)
    filled = [row.gap for row in ref.store.read(COMMISSIONS, spec.recipe)]
    async with open_models(ref) as models:
        return await brief_author(ref.project, spec, models.get(spec, "author")).plan(count, filled)


@step
async def fill_gaps(ref: RunRef, spec: SyntheticSpec, gaps: list[tuple[Gap, int]]) -> None:
    """Each gap's cases are stored as they come, so a retry asks only for the others."""
    done = {row.gap for row in ref.store.read(COMMISSIONS, spec.recipe) if row.run == ref.run}
    slots = asyncio.Semaphore(ref.project.spec.concurrency)

    async def fill(gap: Gap, count: int) -> None:
        written: list[Case] = []
        try:
            async with slots:
                written = await author.write(gap, count)
        except MalformedReplyError as error:
            log.warning("No synthetic cases came of one request. %s", error)
        keep_written(ref, spec, gap, count, written)

    async with open_models(ref) as models:
        author = brief_author(ref.project, spec, models.get(spec, "author"))
        requests = (fill(gap, count) for gap, count in gaps if gap.situation not in done)
        failures = await asyncio.gather(*requests, return_exceptions=True)
    for failure in filter(None, failures):
        raise failure
