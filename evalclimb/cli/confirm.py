"""The `confirm` command."""

from pathlib import Path
from textwrap import shorten
from typing import TYPE_CHECKING, Annotated

import typer

import evalclimb
from evalclimb.cli.options import (
    BudgetCallsOption,
    BudgetUsdOption,
    ClimbArgument,
    EvalArgument,
    HostOption,
    JsonOption,
    PortOption,
)
from evalclimb.cli.output import at_terminal, finish, link_announcer, stdout, warn
from evalclimb.ground.base.figures import counted, dollars

if TYPE_CHECKING:
    from evalclimb.stages.climb.confirm.result import ConfirmResult


def confirm(
    eval_file: EvalArgument,
    run: ClimbArgument = None,
    export_to: Annotated[
        Path | None,
        typer.Option(
            "--export",
            metavar="FILE",
            help="Write a .csv or .xlsx file to label, instead of opening a page.",
        ),
    ] = None,
    import_from: Annotated[
        Path | None, typer.Option("--import", metavar="FILE", help="Read a filled-in spreadsheet.")
    ] = None,
    reviewer: Annotated[str | None, typer.Option(metavar="NAME", help="Who filled it in.")] = None,
    plan: Annotated[
        bool, typer.Option("--plan", help="Only estimate the cost and the precision.")
    ] = False,
    status: Annotated[
        bool, typer.Option("--status", help="Print the progress so far, and exit.")
    ] = False,
    more: Annotated[
        bool, typer.Option("--more", help="Label another batch, to narrow the interval.")
    ] = False,
    afresh: Annotated[
        bool, typer.Option("--afresh", help="Start again, with the current inputs and settings.")
    ] = False,
    add_cases: Annotated[
        bool,
        typer.Option(
            "--add-cases", help="Add the labelled inputs to the train and held-out cases."
        ),
    ] = False,
    budget_usd: BudgetUsdOption = None,
    budget_calls: BudgetCallsOption = None,
    host: HostOption = "127.0.0.1",
    port: PortOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Measure a climb's gain on unlabelled inputs, by labelling a small sample."""
    from evalclimb.api.confirm import label_on_page, plan_confirmation

    if plan:
        finish(lambda: plan_confirmation(eval_file, run), lambda it: stdout.print(str(it)), as_json)
    announce = link_announcer(as_json)

    def work() -> "ConfirmResult":
        result = evalclimb.Eval(eval_file).confirm(
            run,
            export_to=export_to,
            import_from=import_from,
            reviewer=reviewer,
            status=status,
            more=more,
            afresh=afresh,
            add_cases=add_cases,
            budget_usd=budget_usd,
            budget_calls=budget_calls,
        )
        if result.finding == "unlabelled" and not (export_to or import_from or status):
            return label_on_page(eval_file, result.run, host, port, announce)
        return result

    finish(work, _show, as_json, at_terminal("confirm", eval_file))


def _show(result: "ConfirmResult") -> None:
    from evalclimb.presentation.climb import confirmed_headline

    if result.imported is not None:
        stdout.print(f"Imported {counted(result.imported, 'new label')}.")
    if result.exported == 0:
        stdout.print("No pair needs a label.")
    if result.exported:
        stdout.print(
            f"Exported {counted(result.exported, 'pair')}. Fill in right_label if there is such a "
            "column, or else yes or no under a_right and b_right. Then use --import."
        )
    stdout.print(
        f"In all, {result.run} has taken {counted(result.calls, 'call')}; "
        f"cost: {dollars(result.cost_usd)}."
    )
    for comment in result.comments:
        about = shorten(comment.input, 60, placeholder="…")
        stdout.print(f"{comment.reviewer} on “{about}”: {comment.text}")
    stdout.print(confirmed_headline(result))
    stdout.print(result.recommendation, style="bold green" if result.recommend else "bold yellow")
    if result.added is not None:
        stdout.print(f"Stored {counted(result.added, 'new case')} for train and held-out.")
    for warning in result.warnings:
        warn(warning)
    stdout.print(f"Report: {result.report}")
