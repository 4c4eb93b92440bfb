"""`evalclimb report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from evalclimb.cli.options import EvalArgument, JsonOption
from evalclimb.cli.output import finish, stdout

if TYPE_CHECKING:
    from evalclimb.api.report import ReportResult


def command(
    eval_file: EvalArgument,
    run: Annotated[
        str | None,
        typer.Argument(
            help="An id or part of it; or run, climb or nightly for the latest of that kind; "
            "else the latest of any."
        ),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write here, and not into the store.")
    ] = None,
    sealed: Annotated[
        bool, typer.Option("--sealed", help="Include sealed transcripts. Reading them wears them.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Write one HTML page for a run, a climb or the nightly history."""
    from evalclimb.api.report import report

    finish(lambda: report(eval_file, run, output=output, sealed=sealed), _show, as_json)


def _show(result: "ReportResult") -> None:
    stdout.print(f"Report: {result.report}")
