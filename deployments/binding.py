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
PullSteps = list[dict[str, Any]]


def bind(eval_file: str, on_worker: str | None = None) -> dict[str, str]:
    """The pull step. A relative path starts where the step before it left the code."""
    _find(eval_file, on_worker)
    return {"directory": str(Path.cwd())}


def _find(eval_file: str, on_worker: str | None = None, **_: object) -> str:
    """`on_worker` is its place in a container. The server, which opens reports, has the other."""
    for path in filter(None, [on_worker, eval_file]):
        if Path(path).exists():
            return path
    raise InputError(
        f"{on_worker or eval_file}: not found on this worker. Put it there, or deploy again with "
        "the workers' folder as the workdir."
    )


@dataclass
class Binding:
    """Prefect's storage protocol, for code that is in place already."""

    steps: PullSteps
    pull_interval: int | None = None

    @classmethod
    def of(cls, eval_file: Path, on_worker: str | None, stored: PullSteps) -> "Binding":
        """Keeps a deployment's other pull steps, and its place on workers unless one is given."""
        before: dict[str, Any] = next((step[STEP] for step in stored if STEP in step), {})
        own = {"eval_file": str(eval_file), "on_worker": on_worker or before.get("on_worker")}
        others = [step for step in stored if STEP not in step]
        return cls([*others, {STEP: {name: path for name, path in own.items() if path}}])

    @property
    def destination(self) -> Path:
        return Path.cwd()

    def set_base_path(self, path: Path) -> None:
        """Nothing is copied."""

    async def pull_code(self) -> None:
        """Nothing is copied."""

    def to_pull_step(self) -> PullSteps:
        return self.steps


async def bound_context() -> RunContext:
    """The eval of the running deployment, read afresh."""
    async with get_client() as client:
        running = await client.read_deployment(deployment.id) if deployment.id else None
    return await context_of(running.pull_steps if running else None)


async def context_of(pull_steps: PullSteps | None) -> RunContext:
    for step in pull_steps or []:
        if STEP in step:
            return await resolve_blocks(EvalFile.load(_find(**step[STEP])))
    raise InputError(f"No eval file is bound. Use `evalclimb serve`, or add the pull step {STEP}.")
