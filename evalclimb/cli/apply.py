"""`evalclimb apply`."""

from typing import TYPE_CHECKING, Annotated

import typer

from evalclimb.cli.options import EvalArgument, JsonOption
from evalclimb.cli.output import finish, stdout, warn

if TYPE_CHECKING:
    from evalclimb.api.apply import Applied


def command(
    eval_file: EvalArgument,
    run: Annotated[
        str | None, typer.Argument(help="A climb's id, or part of it; else the latest finished.")
    ] = None,
    patch: Annotated[
        bool, typer.Option("--patch", help="Write nothing; print a patch for `git apply`.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Apply a winner that is not recommended.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Write a climb's winner to your files."""
    from evalclimb.api.apply import apply

    finish(
        lambda: apply(eval_file, run, patch=patch, force=force),
        _print_patch if patch else _show,
        as_json,
    )


def _print_patch(applied: "Applied") -> None:
    typer.echo(applied.patch.encode(), nl=False)  # as bytes, so that line ends stay as they are


def _show(applied: "Applied") -> None:
    if not applied.files:
        stdout.print(f"Your files already hold the winner of {applied.run}.")
        return
    stdout.print(f"Wrote the winner of {applied.run} to:\n  " + "\n  ".join(applied.files))
    if applied.forced:
        warn("The climb did not recommend this change.")
