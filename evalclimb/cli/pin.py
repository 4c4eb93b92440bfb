"""`evalclimb pin`."""

from typing import Annotated

import typer

from evalclimb.cli.options import EvalArgument, JsonOption
from evalclimb.cli.output import finish, stdout


def command(
    eval_file: EvalArgument,
    run: Annotated[str | None, typer.Argument(help="A run; else the last run or night.")] = None,
    name: Annotated[str | None, typer.Option(help="Else the nightly baseline's name.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Name a run as a baseline, for nights and for `run --against`."""
    from evalclimb.api.pin import pin

    finish(
        lambda: pin(eval_file, run, name=name),
        lambda pinned: stdout.print(f"Pinned {pinned.run} as {pinned.name}."),
        as_json,
    )
