"""`evalclimb review`."""

import os
import sys
import webbrowser
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from evalclimb.cli.options import EvalArgument, JsonOption
from evalclimb.cli.output import finish, stdout, warn

if TYPE_CHECKING:
    from evalclimb.review.status import ReviewStatus


def command(
    eval_file: EvalArgument,
    settle: Annotated[
        bool, typer.Option("--settle", help="Show only disputed cases, with the answers given.")
    ] = False,
    host: Annotated[
        str, typer.Option(help="Any address but loopback puts a token in the link.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 0,
    status: Annotated[
        bool, typer.Option("--status", help="Say where the review stands, and serve no page.")
    ] = False,
    export_to: Annotated[
        Path | None, typer.Option("--export", help="Write the questions and answers as CSV.")
    ] = None,
    import_from: Annotated[
        Path | None, typer.Option("--import", help="Read answers from a filled-in sheet.")
    ] = None,
    reviewer: Annotated[
        str | None, typer.Option(help="Whose sheet it is. Its export holds no one else's answers.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Open the page on which people review cases and outputs, until Ctrl-C."""
    from evalclimb.api.review import exchange_reviews, review

    terminal = sys.stderr if as_json else sys.stdout

    def announce(link: str) -> None:
        print(f"Review page: {link}\nEach answer is saved at once. Ctrl-C stops.", file=terminal)
        terminal.flush()
        # With no display, Python would start a text browser in this terminal.
        has_display = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ)
        if terminal.isatty() and has_display:
            webbrowser.open(link)

    def work() -> "ReviewStatus":
        if status or export_to or import_from:
            return exchange_reviews(
                eval_file, import_from=import_from, export_to=export_to, reviewer=reviewer
            )
        return review(eval_file, host=host, port=port, settle=settle, on_ready=announce)

    finish(work, show, as_json)


def show(result: "ReviewStatus") -> None:
    from evalclimb.figures import counted
    from evalclimb.graders.validation_text import show_kappa, show_rate

    if result.imported is not None:
        stdout.print(f"Imported {counted(result.imported, 'new answer')}.")
    if result.exported is not None:
        stdout.print(f"Exported {counted(result.exported, 'row')}.")
    stdout.print("Cases: " + ", ".join(f"{n:,} {name}" for name, n in result.cases.items()))
    for reviewer, count in result.answers.items():
        stdout.print(f"{reviewer}: {counted(count, 'answer')}")
    for pair in result.agreement:
        names = " and ".join(pair.reviewers)
        if pair.cases:
            stdout.print(f"{names} agree on {show_rate(pair.cases)} of {pair.cases.n:,} cases.")
        if pair.outputs:
            stdout.print(
                f"{names} agree on {show_rate(pair.outputs)} of {pair.outputs.n:,} questions "
                f"about outputs; kappa {show_kappa(pair.outputs_kappa)}."
            )
    if result.model_answers:
        warn(f"Answers under a model's name never count; there are {result.model_answers:,}.")
    if result.disputed:
        warn("Disputed cases are out of the eval until `evalclimb review --settle` settles them.")
