"""`evalclimb deploy`."""

from typing import TYPE_CHECKING, Annotated

import typer

from evalclimb.cli.options import JsonOption
from evalclimb.cli.output import finish, stdout
from evalclimb.cli.serve import EvalsArgument

if TYPE_CHECKING:
    from evalclimb.api.serve import Deployed


def command(
    eval_files: EvalsArgument,
    pool: Annotated[str, typer.Option(help="A Prefect work pool.", show_default=False)],
    as_json: JsonOption = False,
) -> None:
    """Hand the deployments that `serve` runs to a work pool."""
    from evalclimb.api.serve import deploy

    finish(lambda: deploy(eval_files, pool=pool), show, as_json)


def show(result: "Deployed") -> None:
    stdout.print(f"Deployed to {result.pool}: {', '.join(result.deployments)}.")
    stdout.print(f"Start a worker with `prefect worker start --pool {result.pool}`.")
