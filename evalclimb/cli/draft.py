"""`evalclimb draft`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from evalclimb.cli.options import EvalArgument, JsonOption
from evalclimb.cli.output import finish, stdout

if TYPE_CHECKING:
    from evalclimb.graders.draft_file import DraftResult


def command(
    eval_file: EvalArgument,
    model: Annotated[
        str | None, typer.Option(help="Else the eval's judge, its proposer or its app.")
    ] = None,
    sample: Annotated[
        int, typer.Option(min=1, max=100, metavar="N", help="Train transcripts to read.")
    ] = 20,
    output: Annotated[
        Path | None, typer.Option(help="Else graders.draft.yaml, beside the eval file.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Have a model name the failure modes in train transcripts, and draft graders for them."""
    from evalclimb.api.draft import draft

    finish(lambda: draft(eval_file, model=model, sample=sample, output=output), show, as_json)


def show(result: "DraftResult") -> None:
    from rich.table import Table

    table = Table("Failure mode", "Count", "Grader", "Example case", box=None)
    for mode in result.failure_modes:
        table.add_row(mode.name, str(mode.count), mode.grader or "none", mode.cases[0])
    stdout.print(f"{result.model} read {result.transcripts} train transcripts.")
    stdout.print(table if result.failure_modes else "It saw no failure in them.")
    if result.file:
        stdout.print(f"Edit {result.file}, and move what you keep into the eval file.")
