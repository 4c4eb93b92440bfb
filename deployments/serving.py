"""Puts evals' deployments on a server: run from this process, or by a work pool."""

import asyncio
import signal
from collections.abc import Callable, Sequence

from prefect import get_client
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner

from evalclimb.deployments.automations import watch_nights
from evalclimb.deployments.catalog import deployments_of, register_blocks, simplify_climb_form
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.spec.evalfile import EvalFile

POLL_S = 2


async def serve_deployments(evals: Sequence[EvalFile], on_ready: Callable[[], None]) -> None:
    """Returns after Ctrl-C or SIGTERM, with the runs in flight cancelled and schedules paused."""
    await register_blocks()
    runner = Runner(name="evalclimb", query_seconds=POLL_S)
    for eval_file in evals:
        for deployment in deployments_of(eval_file):
            # Without a work pool, Prefect stores pull steps on an update but not on creation.
            await deployment.aapply()
            await runner.aadd_deployment(deployment)
        await simplify_climb_form(eval_file.spec)
        await watch_nights(eval_file)
    signal.signal(signal.SIGINT, runner.handle_sigterm)
    asyncio.get_running_loop().call_soon(on_ready)
    await runner.start()


async def deploy_to_pool(evals: Sequence[EvalFile], pool: str) -> list[str]:
    """Gives the deployments' names."""
    async with get_client() as client:
        try:
            await client.read_work_pool(pool)
        except ObjectNotFound:
            raise InputError(
                f"Prefect has no work pool called {pool!r}. "
                f"`prefect work-pool create {pool} --type process` makes one."
            ) from None
    await register_blocks()
    deployments = [deployment for eval_file in evals for deployment in deployments_of(eval_file)]
    for deployment in deployments:
        deployment.paused = False  # a `serve` that has stopped leaves them paused
        await deployment.aapply(work_pool_name=pool)
    for eval_file in evals:
        await simplify_climb_form(eval_file.spec)
        await watch_nights(eval_file)
    return [deployment.full_name for deployment in deployments]
