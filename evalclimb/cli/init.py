"""`evalclimb init`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from evalclimb.cli.options import JsonOption
from evalclimb.cli.output import finish, stdout

if TYPE_CHECKING:
    from evalclimb.api.init import Started


def command(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to write it.")] = Path(),
    model: Annotated[
        str | None, typer.Option(help="A Claude model, or local: and a hub id or folder.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write a starter eval file, with its prompt and cases."""
    from evalclimb.api.init import init

    finish(lambda: init(folder, model=model), _show, as_json)


def _show(started: "Started") -> None:
    name = shlex.quote(started.eval_file)
    stdout.print(
        f"Wrote {', '.join(started.files)}.\n"
        "Put in your own prompt and cases, or try these. Claude needs ANTHROPIC_API_KEY.\n\n"
        f"  evalclimb plan {name}    # estimates calls and cost, and spends nothing\n"
        f"  evalclimb run {name}     # scores the app\n"
        f"  evalclimb climb {name}   # improves it"
    )
