"""The deployments of an eval, and the block types that the UI offers."""

from collections.abc import Sequence
from typing import Any

from prefect import Flow, get_client
from prefect.blocks.core import Block
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.deployments.runner import RunnerDeployment
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from evalclimb.blocks.access import AnthropicKey, EvalStore, OpenAIKey
from evalclimb.blocks.source import installed_sources
from evalclimb.deployments import entrypoints
from evalclimb.deployments.binding import Binding
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.figures import dollars
from evalclimb.ground.spec.evalfile import EvalFile, EvalSpec

_BANNED_IN_NAMES = "/%&><"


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


def deployments_of(eval_file: EvalFile) -> list[RunnerDeployment]:
    nightly = eval_file.spec.nightly
    schedules = [Cron(nightly.cron, timezone=nightly.timezone)] if nightly and nightly.cron else []
    return [
        _deployment(entrypoints.build, eval_file),
        _deployment(entrypoints.validate, eval_file),
        _deployment(entrypoints.noise, eval_file),
        _deployment(entrypoints.run, eval_file),
        _deployment(entrypoints.climb, eval_file),
        _deployment(entrypoints.nightly, eval_file, schedules=schedules),
    ]


async def simplify_climb_form(spec: EvalSpec) -> None:
    """Shows each field that may stay empty as one input, where the UI would offer Python's types.

    None is filled in, or a resume could not tell what a person changed from what the form held.
    """
    climb = spec.climb
    budget = climb.budget_usd or spec.budget_usd
    unless = "" if climb.states("max_rounds") else ", or as many as a budget buys"
    usual = {
        "objective": climb.objective,
        "smallest_gain": climb.min_gain,
        "rounds": f"{climb.max_rounds}{unless}",
        "budget_usd": dollars(budget) if budget else "no cap",
        "approve": "never",
    }
    form = entrypoints.climb.parameters.model_dump(exclude_unset=True)
    for name, value in usual.items():
        field = form["properties"][name]
        del field["default"]
        field |= field.pop("anyOf")[0]
        field["description"] += f" If empty: {value}. A resume keeps what the climb had."
    async with get_client() as client:
        deployed = await client.read_deployment_by_name(f"climb/{spec.name}")
        await client.update_deployment(deployed.id, DeploymentUpdate(parameter_openapi_schema=form))


def _deployment(flow: Flow[..., Any], eval_file: EvalFile, **settings: Any) -> RunnerDeployment:
    deployment = RunnerDeployment.from_flow(
        flow,
        name=eval_file.spec.name,
        tags=["evalclimb"],
        entrypoint_type=EntrypointType.MODULE_PATH,
        **settings,
    )
    deployment.name = eval_file.spec.name  # from_flow takes a dotted name for a file's, and cuts it
    deployment.storage = Binding(eval_file.path)
    return deployment
