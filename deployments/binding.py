"""Binds a deployment to its eval file.

The path is a pull step. Parameters and job variables would not do: anyone who may start a run
may edit those.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prefect import get_client
from prefect.runtime import deployment

from evalclimb.blocks.resolve import resolve_blocks
from evalclimb.engine.context.run_context import RunContext
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.spec.evalfile import EvalFile

STEP = "evalclimb.deployments.binding.bind"


def bind(eval_file: str) -> dict[str, str]:
    """The pull step. A relative path starts where the step before it left the code."""
    if not Path(eval_file).exists():
        raise InputError(f"{eval_file}: not found on this worker. Put it there, or deploy again.")
    return {"directory": str(Path.cwd())}


@dataclass
class Binding:
    """Prefect's storage protocol, for code that is in place already."""

    eval_file: Path
    pull_interval: int | None = None

    @property
    def destination(self) -> Path:
        return Path.cwd()

    def set_base_path(self, path: Path) -> None:
        """Nothing is copied."""

    async def pull_code(self) -> None:
        """Nothing is copied."""

    def to_pull_step(self) -> dict[str, Any]:
        return {STEP: {"eval_file": str(self.eval_file)}}


async def bound_context() -> RunContext:
    """The eval of the running deployment, read afresh."""
    async with get_client() as client:
        running = await client.read_deployment(deployment.id) if deployment.id else None
    return await context_of(running.pull_steps if running else None)


async def context_of(pull_steps: list[dict[str, Any]] | None) -> RunContext:
    for step in pull_steps or []:
        if STEP in step:
            return await resolve_blocks(EvalFile.load(step[STEP]["eval_file"]))
    raise InputError(f"No eval file is bound. Use `evalclimb serve`, or add the pull step {STEP}.")
