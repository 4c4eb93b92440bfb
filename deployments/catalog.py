"""The deployments of an eval, and the block types that the UI offers."""

from collections.abc import Sequence
from typing import Any

from prefect import Flow
from prefect.blocks.core import Block
from prefect.deployments.runner import RunnerDeployment
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from evalclimb.blocks.access import AnthropicKey, EvalStore, OpenAIKey
from evalclimb.blocks.source import installed_sources
from evalclimb.deployments import entrypoints
from evalclimb.deployments.binding import Binding
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.figures import dollars
from evalclimb.ground.spec.project import Project

_BANNED_IN_NAMES = "/%&><"


async def register_blocks() -> None:
    blocks: list[type[Block]] = [AnthropicKey, EvalStore, OpenAIKey, *installed_sources()]
    for block in blocks:
        await block.aregister_type_and_schema()


def check_names(projects: Sequence[Project]) -> None:
    """An eval's name is its deployments' name."""
    seen: dict[str, Project] = {}
    for project in projects:
        name = project.spec.name
        if set(name) & set(_BANNED_IN_NAMES):
            raise InputError(
                f"{project.path}: name: Prefect takes none of {_BANNED_IN_NAMES} in {name!r}. "
                "Rename the eval."
            )
        if (other := seen.setdefault(name, project)).path != project.path:
            raise InputError(
                f"{other.path} and {project.path} are both named {name!r}. Rename one."
            )


def deployments_of(project: Project) -> list[RunnerDeployment]:
    nightly = project.spec.nightly
    schedules = [Cron(nightly.cron, timezone=nightly.timezone)] if nightly and nightly.cron else []
    return [
        _deployment(entrypoints.build, project),
        _deployment(entrypoints.validate, project),
        _deployment(entrypoints.noise, project),
        _deployment(entrypoints.run, project),
        _with_plain_fields(_deployment(entrypoints.climb, project), project),
        _deployment(entrypoints.nightly, project, schedules=schedules),
    ]


def _with_plain_fields(deployment: RunnerDeployment, project: Project) -> RunnerDeployment:
    """Shows each field that may stay empty as one input, where the UI would offer Python's types.

    None is filled in, or a resume could not tell what a person changed from what the form held.
    """
    climb = project.spec.climb
    budget = climb.budget_usd or project.spec.budget_usd
    unless = "" if climb.states("max_rounds") else ", or as many as a budget buys"
    usual = {
        "objective": climb.objective,
        "smallest_gain": climb.min_gain,
        "rounds": f"{climb.max_rounds}{unless}",
        "budget_usd": dollars(budget) if budget else "no cap",
        "approve": "never",
    }
    for name, value in usual.items():
        field = deployment._parameter_openapi_schema.properties[name]
        del field["default"]
        field |= field.pop("anyOf")[0]
        field["description"] += f" If empty: {value}. A resume keeps what the climb had."
    return deployment


def _deployment(flow: Flow[..., Any], project: Project, **settings: Any) -> RunnerDeployment:
    deployment = RunnerDeployment.from_flow(
        flow,
        name=project.spec.name,
        tags=["evalclimb"],
        entrypoint_type=EntrypointType.MODULE_PATH,
        **settings,
    )
    deployment.name = project.spec.name  # from_flow takes a dotted name for a file's, and cuts it
    deployment.storage = Binding(project.path)
    return deployment
