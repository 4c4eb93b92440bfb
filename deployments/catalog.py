"""The deployments of an eval, and the block types that the UI offers.

Deploying again sets only what the eval file decides, and keeps what people have added in Prefect.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any
from uuid import UUID

from prefect import Flow, get_client
from prefect.blocks.core import Block
from prefect.client.orchestration import PrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate, DeploymentUpdate
from prefect.client.schemas.objects import DeploymentSchedule
from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner

from evalclimb.blocks.access import AnthropicKey, EvalStore, OpenAIKey
from evalclimb.blocks.source import installed_sources
from evalclimb.deployments import entrypoints
from evalclimb.deployments.binding import Binding
from evalclimb.engine.dataset.criteria import named_criteria
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.figures import dollars, listed
from evalclimb.ground.spec.evalfile import EvalFile, EvalSpec
from evalclimb.stages.monitor.pins import nightly_spec

_BANNED_IN_NAMES = "/%&><"
_OWN_SCHEDULE = "eval-file"
"""The slug of the schedule that `nightly.cron` sets."""


@dataclass(frozen=True)
class Pool:
    """A work pool, and how its workers run the flows."""

    name: str
    job_variables: dict[str, Any] = field(default_factory=dict)
    workdir: str | None = None
    """Where its workers have the current folder, if not at the same path."""

    def path_of(self, eval_file: EvalFile) -> str | None:
        if self.workdir is None:
            return None
        return str(PurePosixPath(self.workdir, eval_file.path.relative_to(Path.cwd())))


async def register_blocks() -> None:
    blocks: list[type[Block]] = [AnthropicKey, EvalStore, OpenAIKey, *installed_sources()]
    for block in blocks:
        await block.aregister_type_and_schema()


def check_names(evals: Sequence[EvalFile]) -> None:
    """An eval's name is its deployments' name."""
    seen: dict[str, EvalFile] = {}
    for eval_file in evals:
        name = eval_file.spec.name
        if set(name) & set(_BANNED_IN_NAMES):
            raise InputError(
                f"{eval_file.path}: name: Prefect takes none of {_BANNED_IN_NAMES} in {name!r}. "
                "Rename the eval."
            )
        if (other := seen.setdefault(name, eval_file)).path != eval_file.path:
            raise InputError(
                f"{other.path} and {eval_file.path} are both named {name!r}. Rename one."
            )


async def deploy_eval(eval_file: EvalFile, to: Runner | Pool) -> list[str]:
    """Creates or updates each of the eval's deployments, and returns their names."""
    async with get_client() as client:
        return [await _deploy(client, flow, eval_file, to) for flow in entrypoints.FLOWS]


async def _deploy(
    client: PrefectClient, flow: Flow[..., Any], eval_file: EvalFile, to: Runner | Pool
) -> str:
    name, stored = f"{flow.name}/{eval_file.spec.name}", None
    with suppress(ObjectNotFound):
        stored = await client.read_deployment_by_name(name)
    pool = to if isinstance(to, Pool) else None
    in_same_pool = stored and pool and stored.work_pool_name == pool.name
    steps = stored.pull_steps if stored else None
    binding = Binding.of(eval_file.path, pool.path_of(eval_file) if pool else None, steps or [])
    # `from_flow` would set every field, and so erase those that it is not given.
    deployment = RunnerDeployment(
        name=eval_file.spec.name,
        flow_name=flow.name,
        entrypoint=f"{entrypoints.__name__}.{flow.name}",
        storage=binding,
        paused=False,  # a `serve` that has stopped leaves them paused
        tags=sorted({"evalclimb", *(stored.tags if stored else ())}),
        work_pool_name=pool.name if pool else None,
        work_queue_name=stored.work_queue_name if stored and in_same_pool else None,
    )
    if pool:
        deployment.job_variables = (stored.job_variables if stored else {}) | pool.job_variables
    deployed = await (
        to.aadd_deployment(deployment) if isinstance(to, Runner) else deployment.aapply()
    )
    # Without a work pool, Prefect stores pull steps on an update but not on creation.
    own = DeploymentUpdate(
        pull_steps=binding.steps,
        description=flow.description,
        parameter_openapi_schema=_form(flow, eval_file.spec),
    )
    await client.update_deployment(deployed, own)
    if flow is entrypoints.nightly:
        await _schedule(client, deployed, stored.schedules if stored else [], eval_file.spec)
    return name


async def _schedule(
    client: PrefectClient, nightly: UUID, stored: list[DeploymentSchedule], spec: EvalSpec
) -> None:
    """Keeps one schedule in step with the eval file. If it is switched off, it stays so."""
    cron, timezone = nightly_spec(spec).cron, nightly_spec(spec).timezone
    wanted = CronSchedule(cron=cron, timezone=timezone) if cron else None
    named = [it for it in stored if it.slug == _OWN_SCHEDULE]
    alike = [it for it in stored if not it.slug and it.schedule == wanted]
    own = next(iter(named or alike), None)
    if own and wanted:
        await client.update_deployment_schedule(
            nightly, own.id, schedule=wanted, slug=_OWN_SCHEDULE
        )
    elif own:
        await client.delete_deployment_schedule(nightly, own.id)
    elif wanted:
        new = DeploymentScheduleCreate(schedule=wanted, active=True, slug=_OWN_SCHEDULE)
        await client.create_deployment_schedules(nightly, [new])


def _form(flow: Flow[..., Any], spec: EvalSpec) -> dict[str, Any]:
    """Shows each field that may stay empty as one input, where the UI would offer Python's types.

    None is filled in, or a resume could not tell what a person changed from what the form held.
    """
    form = flow.parameters.model_dump(exclude_unset=True)
    for name, shown in form["properties"].items():
        if "anyOf" in shown:
            del shown["default"]
            shown |= shown.pop("anyOf")[0]
            shown["description"] += f" If empty: {_if_empty(flow, spec)[name]}."
    if "judge" in form["properties"]:
        if criteria := [repr(it.name) for it in named_criteria(spec.graders)]:
            form["properties"]["judge"]["description"] += f" This eval has {listed(criteria)}."
        else:
            del form["properties"]["judge"]
    return form


def _if_empty(flow: Flow[..., Any], spec: EvalSpec) -> dict[str, object]:
    climb = spec.climb
    budget = (flow is entrypoints.climb and climb.budget_usd) or spec.budget_usd
    unless = "" if climb.states("max_rounds") else ", or as many as the budget buys"
    return {
        "objective": climb.objective,
        "smallest_gain": climb.min_gain,
        "rounds": f"{climb.max_rounds}{unless}",
        "budget_usd": dollars(budget) if budget else "no cap",
        "approve": "never",
    }
