"""`evalclimb compare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from evalclimb.cli.options import EvalArgument, JsonOption
from evalclimb.cli.output import finish, stdout

if TYPE_CHECKING:
    from evalclimb.monitor.comparison import Comparison

MarginOption = Annotated[
    float | None, typer.Option(help="Exit 3 unless a larger loss is ruled out; 0.05 is 5 points.")
]
JunitOption = Annotated[Path | None, typer.Option(help="Write the verdict as JUnit XML.")]
MarkdownOption = Annotated[Path | None, typer.Option(help="Write the verdict as Markdown.")]
STYLES = {0: "bold green", 1: "bold red", 3: "bold yellow"}


def command(
    eval_file: EvalArgument,
    before: Annotated[
        str | None, typer.Argument(help="A run or a pinned name; else the last run but one.")
    ] = None,
    after: Annotated[str | None, typer.Argument(help="The same; else the last run.")] = None,
    margin: MarginOption = None,
    junit: JunitOption = None,
    markdown: MarkdownOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say whether two runs differ beyond noise, paired on the cases that they share."""
    from evalclimb.api.compare import compare

    finish(
        lambda: compare(eval_file, before, after, margin=margin, junit=junit, markdown=markdown),
        show,
        as_json,
    )


def show(comparison: "Comparison") -> None:
    from evalclimb.monitor.wording import comparison_lines, title

    stdout.print("\n".join(comparison_lines(comparison)))
    verdict = f"{title(comparison.verdict)}. {comparison.reason}"
    stdout.print(verdict, style=STYLES[comparison.exit_code])
