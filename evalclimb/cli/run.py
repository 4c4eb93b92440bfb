from typing import TYPE_CHECKING, Annotated

import typer
from rich import box
from rich.table import Table

from evalclimb.cli import compare, options
from evalclimb.cli.output import finish, stdout, warn
from evalclimb.figures import counted, dollars, percent, percent_range

if TYPE_CHECKING:
    from evalclimb.trials.summary import RunResult


def command(
    eval_file: options.EvalArgument,
    resume: options.ResumeOption = False,
    sample: options.SampleOption = None,
    sealed: Annotated[
        bool, typer.Option("--sealed", help="Score the sealed split too, which wears it out.")
    ] = False,
    repeats: options.RepeatsOption = None,
    budget_usd: options.BudgetUsdOption = None,
    budget_calls: options.BudgetCallsOption = None,
    against: Annotated[
        str | None,
        typer.Option(help="A run, a pinned name or a git ref. Exit 1 on a regression from it."),
    ] = None,
    margin: compare.MarginOption = None,
    junit: compare.JunitOption = None,
    markdown: compare.MarkdownOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Score the app on train and held-out."""

    def work() -> "RunResult":
        from evalclimb.api.run import run

        return run(
            eval_file,
            resume=resume,
            sample=sample,
            sealed=sealed,
            repeats=repeats,
            budget_usd=budget_usd,
            budget_calls=budget_calls,
            against=against,
            margin=margin,
            junit=junit,
            markdown=markdown,
        )

    finish(work, show, as_json)


def show(result: "RunResult") -> None:
    table = Table("", "Score", "95% interval", "Cases", "Trials scored", box=box.SIMPLE_HEAD)
    rows = [("all", result), *result.splits.items()]
    for breakdown in (result.kinds, result.metrics):
        rows += breakdown.items() if len(breakdown) > 1 else []
    for name, rate in rows:
        counts = f"{rate.cases:,}", f"{rate.scored:,} of {rate.attempted:,}"
        table.add_row(name, percent(rate.score), percent_range(rate.interval), *counts)
    stdout.print(table)
    stdout.print(f"{result.run}: {counted(result.calls, 'call')}, cost {dollars(result.cost_usd)}.")
    if result.refused:
        stdout.print(f"The model refused {counted(result.refused, 'trial')}; those were graded.")
    if result.unscored:
        classes = ", ".join(f"{count:,} {name}" for name, count in result.unscored.items())
        stdout.print(f"Unscored: {classes}. --resume retries errors and timeouts.")
    if result.unreviewed:
        stdout.print(f"Provisional: {counted(result.unreviewed, 'case')} not yet reviewed.")
    for note in [*result.warnings, *(diagnostic.message for diagnostic in result.diagnostics)]:
        warn(note)
    if result.inconclusive:
        stdout.print("Inconclusive: too many trials are unscored.", style="bold red")
    if comparison := getattr(result, "comparison", None):
        stdout.print()
        compare.show(comparison)
