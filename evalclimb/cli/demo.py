"""`evalclimb demo`."""

from pathlib import Path
from typing import Annotated

import typer

from evalclimb.cli.climb import show
from evalclimb.cli.options import JsonOption
from evalclimb.cli.output import finish


def command(
    model: Annotated[
        str | None,
        typer.Option(help="A Claude model, or local: and a hub id or folder. Else SmolLM3-3B."),
    ] = None,
    folder: Annotated[
        Path | None, typer.Option("--dir", help="The working folder; else a new ./evalclimb-demo.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Watch a model improve a ticket router, from build to sealed result."""
    from evalclimb.api.demo import DEFAULT_MODEL, demo

    finish(lambda: demo(model=model or DEFAULT_MODEL, folder=folder), show, as_json)
