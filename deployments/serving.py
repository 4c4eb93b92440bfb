"""Puts evals' deployments on a server: run from this process, or by a work pool."""

import asyncio
import signal
from collections.abc import Callable, Sequence
from pathlib import Path

from prefect import get_client
from prefect.deployments.runner import DeploymentApplyError
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound, PrefectHTTPStatusError
from prefect.runner import Runner

from evalclimb.deployments.automations import watch_nights
from evalclimb.deployments.catalog import Pool, deploy_eval, register_blocks
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.spec.evalfile import EvalFile

POLL_S = 2


async def serve_deployments(evals: Sequence[EvalFile], on_ready: Callable[[], None]) -> None:
    """Returns after Ctrl-C or SIGTERM, with the runs in flight cancelled and schedules paused."""
    runner = Runner(name="evalclimb", query_seconds=POLL_S)
    await _deploy(evals, runner)
    signal.signal(signal.SIGINT, runner.handle_sigterm)
    asyncio.get_running_loop().call_soon(on_ready)
    await runner.start()


async def deploy_to_pool(evals: Sequence[EvalFile], pool: Pool) -> list[str]:
    """Returns the deployments' names."""
    for eval_file in evals:
        _check_reach(eval_file, pool)
    async with get_client() as client:
        try:
            template = (await client.read_work_pool(pool.name)).base_job_template
        except ObjectNotFound:
            raise InputError(
                f"Prefect has no work pool called {pool.name!r}. "
                f"`prefect work-pool create {pool.name} --type process` makes one."
            ) from None
    # Prefect would accept any name, and ignore it.
    known = sorted(template.get("variables", {}).get("properties", {}))
    for name in pool.job_variables.keys() - known:
        raise InputError(
            f"The work pool {pool.name!r} has no job variable {name!r}. "
            f"It has: {', '.join(known) or 'none'}."
        )
    try:
        return await _deploy(evals, pool)
    except (DeploymentApplyError, ObjectAlreadyExists, PrefectHTTPStatusError) as error:
        raise InputError(f"Prefect refused the deployment. {error}") from None


def _check_reach(eval_file: EvalFile, pool: Pool) -> None:
    if pool.workdir and not eval_file.path.is_relative_to(Path.cwd()):
        raise InputError(
            f"{eval_file.path} is outside the current folder, which workers have at "
            f"{pool.workdir}. Deploy from the folder that you copied there."
        )
    has_store = "store" in eval_file.spec.model_fields_set or "volumes" in pool.job_variables
    if "image" in pool.job_variables and not has_store:
        raise InputError(
            f"{eval_file.path}: store: a container would lose its results when it ends. Set "
            "`store` to s3://bucket/prefix, to a store block, or to a folder that is mounted."
        )


async def _deploy(evals: Sequence[EvalFile], to: Runner | Pool) -> list[str]:
    await register_blocks()
    names = []
    for eval_file in evals:
        names += await deploy_eval(eval_file, to)
        await watch_nights(eval_file)
    return names
