from typing import TYPE_CHECKING, Annotated

import typer

from evalclimb.cli import options
from evalclimb.cli.output import finish, stdout
from evalclimb.figures import counted

if TYPE_CHECKING:
    from evalclimb.trials.order import OrderCheck


def command(
    eval_file: options.EvalArgument,
    sample: Annotated[int, typer.Option(min=4, metavar="N", help="Cases to draw on.")] = 40,
    as_json: options.JsonOption = False,
) -> None:
    """Check that no state leaks from one trial to the next."""

    def work() -> "OrderCheck":
        from evalclimb.api.check_order import check_order

        return check_order(eval_file, sample=sample)

    finish(work, show, as_json)


def show(result: "OrderCheck") -> None:
    stdout.print(f"{counted(result.cases, 'case')} ran forward and backward, twice each.")
    for what, cases in (
        ("Changed with the order", result.order_dependent),
        ("Changed after the first pass", result.first_time_only),
    ):
        if cases:
            stdout.print(f"{what}: {', '.join(cases)}")
    if result.contaminated:
        stdout.print(
            "Contaminated: that is more than chance explains. Look for state that outlives a "
            "trial, such as a database, a cache or a server's session.",
            style="bold red",
        )
    else:
        stdout.print("No dependence on order beyond chance.", style="bold")
