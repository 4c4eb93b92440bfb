"""Commands that score the app, and those that read or name stored runs."""

import shlex
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich import box
from rich.table import Table

import evalclimb
from evalclimb.cli.options import (
    BatchOption,
    BudgetCallsOption,
    BudgetUsdOption,
    EvalArgument,
    JsonOption,
    RepeatsOption,
    ResumeOption,
    SampleOption,
)
from evalclimb.cli.output import at_terminal, finish, printable_lines, stdout, warn
from evalclimb.ground.base.figures import (
    counted,
    dollars,
    listed,
    percent,
    percent_range,
    points,
    points_range,
    printable,
)

if TYPE_CHECKING:
    from evalclimb.api.eval import ReportResult
    from evalclimb.engine.trials.order import OrderCheck
    from evalclimb.stages.climb.estimate import Plan
    from evalclimb.stages.monitor.compare import RunComparison
    from evalclimb.stages.monitor.side_by_side import SideBySide
    from evalclimb.stages.monitor.summary import RunResult

MarginOption = Annotated[
    float | None,
    typer.Option(
        metavar="FRACTION", help="Exit 3 unless a larger drop is ruled out. 0.05 is 5 points."
    ),
]
JunitOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write the comparison as JUnit XML.")
]
MarkdownOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write the comparison as Markdown.")
]
_VERDICT_STYLES = {0: "bold green", 1: "bold red", 3: "bold yellow"}


def plan(
    eval_file: EvalArgument,
    sample: SampleOption = None,
    as_json: JsonOption = False,
) -> None:
    """Estimate the calls, cost and time of a run and a climb. It spends nothing."""
    finish(lambda: evalclimb.Eval(eval_file).plan(sample=sample), _show_plan, as_json)


def _show_plan(plan: "Plan") -> None:
    table = Table("", "Trials", "Calls", "Cost", "Time", box=box.SIMPLE_HEAD)
    rows = {"run": plan.run, "short climb": plan.shortest_climb, "long climb": plan.longest_climb}
    for name, it in rows.items():
        time = str(timedelta(seconds=it.seconds))
        table.add_row(name, f"{it.trials:,}", f"{it.calls:,}", dollars(it.cost_usd), time)
    stdout.print(table)
    if plan.measured:
        stdout.print("The app's cost and time are based on its latest run.")
    else:
        stdout.print("The app's cost and time are guesses. To measure them, use `run --sample 20`.")
    stdout.print("A climb is short if its gains soon stop, and ends in time to keep to its budget.")
    short = plan.shortest_climb
    if plan.budget_usd and (short.cost_usd or 0) > plan.budget_usd:
        warn(f"budget_usd ({plan.budget_usd:g}) may not cover a short climb.")
    if plan.budget_calls and short.calls > plan.budget_calls:
        warn(f"budget_calls ({plan.budget_calls:,}) may not cover a short climb.")


def run(
    eval_file: EvalArgument,
    resume: ResumeOption = False,
    sample: SampleOption = None,
    sealed: Annotated[
        bool,
        typer.Option(
            "--sealed", help="Include the sealed cases. Later gains then need stronger evidence."
        ),
    ] = False,
    case: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Run only this case. Repeatable.")
    ] = None,
    tag: Annotated[
        list[str] | None, typer.Option(help="Run only cases with this tag. Repeatable.")
    ] = None,
    failed: Annotated[
        bool, typer.Option("--failed", help="Run only the cases that failed in the latest run.")
    ] = False,
    repeats: RepeatsOption = None,
    budget_usd: BudgetUsdOption = None,
    budget_calls: BudgetCallsOption = None,
    batch: BatchOption = False,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="REF",
            help="Compare with a git ref, a run or a pinned name. Exit 1 on a regression.",
        ),
    ] = None,
    margin: MarginOption = None,
    junit: JunitOption = None,
    markdown: MarkdownOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score the app on the train and held-out cases."""
    finish(
        lambda: evalclimb.Eval(eval_file).run(
            resume=resume,
            sample=sample,
            sealed=sealed,
            case=case or (),
            tag=tag or (),
            failed=failed,
            repeats=repeats,
            budget_usd=budget_usd,
            budget_calls=budget_calls,
            batch=batch,
            against=against,
            margin=margin,
            junit=junit,
            markdown=markdown,
        ),
        lambda result: _show_run(result, eval_file),
        as_json,
        at_terminal("run", eval_file),
    )


def _show_run(result: "RunResult", eval_file: Path) -> None:
    from evalclimb.presentation.runs import app_failure_note, by_class, corrected
    from evalclimb.presentation.verdicts import reason, sentence

    table = Table("", "Score", "95% interval", "Cases", "Trials scored", box=box.SIMPLE_HEAD)
    rows = [("all", result), *result.splits.items()]
    for breakdown in (result.kinds, result.metrics):
        rows += breakdown.items() if len(breakdown) > 1 else []
    for name, rate in rows:
        counts = f"{rate.cases:,}", f"{rate.scored:,} of {rate.attempted:,}"
        table.add_row(name, percent(rate.score), percent_range(rate.interval), *counts)
    stdout.print(table)
    for criterion in result.criteria:
        stdout.print(corrected(criterion), style="bold yellow" if criterion.misleads else None)
    stdout.print(f"{result.run}: {counted(result.calls, 'call')}, cost {dollars(result.cost_usd)}.")
    if result.failed:
        stdout.print(f"Failed ({len(result.failed):,}): {listed(result.failed, 10)}.")
        command = shlex.join(["evalclimb", "show", str(eval_file), result.failed[0], result.run])
        stdout.print(f"To see why: {command}")
    if result.refused:
        stdout.print(f"The model refused {counted(result.refused, 'trial')}; those were graded.")
    if result.unscored:
        stdout.print(f"Unscored: {by_class(result.unscored)}. --resume tries those again.")
    if note := app_failure_note(result):
        warn(note)
    if result.unreviewed:
        stdout.print(
            f"Provisional: {counted(result.unreviewed, 'case')} not yet checked by two people. "
            "That is optional, and `evalclimb review` does it."
        )
    for note in [*result.warnings, *(diagnostic.message for diagnostic in result.diagnostics)]:
        warn(note)
    if comparison := getattr(result, "comparison", None):
        stdout.print()
        _show_comparison(comparison)
    elif result.inconclusive:
        stdout.print(f"Inconclusive. {sentence(reason(result.decided_by))}", style="bold red")


def side_by_side(
    eval_file: EvalArgument,
    model: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A model to compare. Repeatable.")
    ] = None,
    prompt: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A prompt to compare. Repeatable.")
    ] = None,
    without: Annotated[
        str | None,
        typer.Option(
            metavar="PATH",
            help="Compare with the app without this file or folder, such as a skill.",
        ),
    ] = None,
    resume: ResumeOption = False,
    sample: SampleOption = None,
    repeats: RepeatsOption = None,
    budget_usd: BudgetUsdOption = None,
    budget_calls: BudgetCallsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score several prompts and models on the same cases."""
    finish(
        lambda: evalclimb.Eval(eval_file).side_by_side(
            model=model or (),
            prompt=prompt or (),
            without=without,
            resume=resume,
            sample=sample,
            repeats=repeats,
            budget_usd=budget_usd,
            budget_calls=budget_calls,
        ),
        _show_sides,
        as_json,
        at_terminal("side-by-side", eval_file),
    )


def _show_sides(result: "SideBySide") -> None:
    columns = ("Score", "Change (95% interval)", "Cost a trial", "Latency", "Scored")
    table = Table(f"On {counted(result.cases, 'case')}", *columns, box=box.SIMPLE_HEAD)
    table.columns[0].overflow = "fold"
    for number, row in enumerate(result.variants, 1):
        table.add_row(
            printable(f"Variant {number}: {row.name}"),
            percent(row.score),
            f"{points(row.change)} ({points_range(row.interval)})" if row.interval else "",
            dollars(row.cost_usd),
            "" if row.latency_s is None else f"{row.latency_s:.2f} s",
            f"{row.scored:,} of {row.attempted:,}",
            style="bold" if row.name == result.best else None,
        )
    stdout.print(table, soft_wrap=False)
    for row in result.variants:
        for objection in row.objections:
            warn(f"{row.name}: {objection}")
        if row.inconclusive:
            warn(f"{row.name}: Too few trials have a scored answer.")
    stdout.print(printable(result.recommendation), style="bold")
    stdout.print(f"{result.run}: {counted(result.calls, 'call')}, cost {dollars(result.cost_usd)}.")
    if result.report:
        stdout.print(f"Report: {result.report}")


def check_order(
    eval_file: EvalArgument,
    sample: Annotated[int, typer.Option(min=4, metavar="N", help="Cases to use.")] = 40,
    as_json: JsonOption = False,
) -> None:
    """Check whether results depend on the order of cases, as when state leaks between them."""
    from evalclimb.api.commands import check_order

    finish(lambda: check_order(eval_file, sample=sample), _show_order, as_json)


def _show_order(result: "OrderCheck") -> None:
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


def compare(
    eval_file: EvalArgument,
    before: Annotated[
        str | None, typer.Argument(help="A run or a pinned name. Default: the second latest run.")
    ] = None,
    after: Annotated[str | None, typer.Argument(help="Default: the latest run.")] = None,
    margin: MarginOption = None,
    junit: JunitOption = None,
    markdown: MarkdownOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say whether two runs differ significantly, on the cases that they share."""
    finish(
        lambda: evalclimb.Eval(eval_file).compare(
            before, after, margin=margin, junit=junit, markdown=markdown
        ),
        _show_comparison,
        as_json,
        at_terminal("compare", eval_file),
    )


def _show_comparison(comparison: "RunComparison") -> None:
    from evalclimb.presentation.runs import comparison_lines, title

    stdout.print(printable_lines("\n".join(comparison_lines(comparison))))
    verdict = f"{title(comparison.verdict)}. {comparison.reason}"
    stdout.print(verdict, style=_VERDICT_STYLES[comparison.exit_code])


def report(
    eval_file: EvalArgument,
    run: Annotated[
        str | None,
        typer.Argument(
            help="An id, a pinned name, or run, climb or nightly for the latest of that kind. "
            "Default: the latest."
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Write here, instead of into the store."
        ),
    ] = None,
    sealed: Annotated[
        bool,
        typer.Option(
            "--sealed", help="Include the sealed cases. Once read, they are no longer a fair test."
        ),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Write an HTML report of a run, a climb or a nightly run."""
    finish(
        lambda: evalclimb.Eval(eval_file).report(run, output=output, sealed=sealed),
        _show_report,
        as_json,
    )


def _show_report(result: "ReportResult") -> None:
    stdout.print(f"Report: {result.report}")


def pin(
    eval_file: EvalArgument,
    run: Annotated[str | None, typer.Argument(help="A run's id. Default: the latest.")] = None,
    name: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The name to give it. Default: the nightly baseline's."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Make a run the baseline for nightly runs, or name it for `run --against`."""
    from evalclimb.api.runtime import open_context
    from evalclimb.stages.monitor.pins import pin_run, run_to_pin

    finish(
        lambda: pin_run(run_to_pin(open_context(eval_file), run), name),
        lambda pinned: stdout.print(f"Pinned {pinned.run} as {pinned.name}."),
        as_json,
    )
