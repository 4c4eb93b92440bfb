"""`evalclimb regrade`."""

from typing import TYPE_CHECKING, Annotated

import typer

from evalclimb.cli.options import EvalArgument, JsonOption, ResumeOption
from evalclimb.cli.output import finish, stdout

if TYPE_CHECKING:
    from evalclimb.graders.regrade import RegradeResult


def command(
    eval_file: EvalArgument,
    runs: Annotated[
        list[str] | None,
        typer.Argument(metavar="[RUN]...", help="Else the latest run of each recent variant."),
    ] = None,
    resume: ResumeOption = False,
    as_json: JsonOption = False,
) -> None:
    """Apply today's graders to stored trials, with no call to the app."""
    from evalclimb.api.regrade import regrade

    finish(lambda: regrade(eval_file, runs=runs or (), resume=resume), show, as_json)


def show(result: "RegradeResult") -> None:
    from rich.table import Table

    from evalclimb.figures import counted, dollars, percent

    table = Table("Variant", "Run", "Score now", "Scored", "Rank before", "Rank now", box=None)
    for row in result.variants:
        ranks = (str(rank or "-") for rank in (row.rank_before, row.rank))
        scored = f"{row.scored}/{row.attempted}"
        table.add_row(row.variant[:8], row.run, percent(row.score), scored, *ranks)
    stdout.print(table)
    if result.ranking_changed is None:
        stdout.print("Fewer than two variants share scored cases, so there is no ranking.")
    else:
        ground = counted(result.ranked_cases, f"shared {result.ranked_on} case")
        change = "changed" if result.ranking_changed else "did not change"
        stdout.print(f"The ranking {change}, on {ground}.", style="bold")
    if result.inconclusive:
        stdout.print("Inconclusive: too many trials are unscored.", style="red")
    stdout.print(f"Grading cost {dollars(result.cost_usd)}. The grades are stored in {result.run}.")
