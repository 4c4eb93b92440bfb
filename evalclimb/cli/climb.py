"""`evalclimb climb`."""

from typing import TYPE_CHECKING, Annotated

import typer
from rich import box
from rich.table import Table
from rich.text import Text

from evalclimb.cli.noise import MinGainOption
from evalclimb.cli.options import (
    BudgetCallsOption,
    BudgetUsdOption,
    EvalArgument,
    ForceOption,
    JsonOption,
    ResumeOption,
    SampleOption,
)
from evalclimb.cli.output import finish, stdout, warn
from evalclimb.figures import counted, dollars

if TYPE_CHECKING:
    from evalclimb.climb.record import Round
    from evalclimb.climb.result import ClimbResult

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def command(
    eval_file: EvalArgument,
    objective: Annotated[str | None, typer.Option(help="quality, cost or latency.")] = None,
    min_gain: MinGainOption = None,
    max_rounds: Annotated[int | None, typer.Option(help="The most rounds to play.")] = None,
    budget_usd: BudgetUsdOption = None,
    budget_calls: BudgetCallsOption = None,
    sample: SampleOption = None,
    resume: ResumeOption = False,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Improve the app one patch a round, and report the gain on the sealed cases."""
    from evalclimb.api.climb import climb

    finish(
        lambda: climb(
            eval_file,
            resume=resume,
            force=force,
            sample=sample,
            objective=objective,
            min_gain=min_gain,
            max_rounds=max_rounds,
            budget_usd=budget_usd,
            budget_calls=budget_calls,
        ),
        show,
        as_json,
    )


def show(result: "ClimbResult") -> None:
    from evalclimb.climb import wording

    if result.rounds:
        stdout.print(_round_table(result.rounds), soft_wrap=False)
    stdout.print(
        f"Stopped because {wording.STOPS[result.stop]}. "
        f"{result.run} took {counted(result.calls, 'call')}; cost: {dollars(result.cost_usd)}.\n"
    )
    if result.stall:
        stdout.print("\n".join(result.stall.describe()) + "\n")
    for line in result.diff.splitlines():
        stdout.print(line, style=_DIFF_STYLES.get(line[:1]))
    stdout.print(("\n" if result.diff else "") + wording.headline(result.sealed), style="bold")
    stdout.print(result.recommendation, style="bold green" if result.recommend else "bold yellow")
    if result.recommend:
        stdout.print("`evalclimb apply` writes it to your files.")
    for warning in result.warnings:
        warn(warning)
    if result.report:
        stdout.print(f"Report: {result.report}")


def _round_table(rounds: "list[Round]") -> Table:
    from evalclimb.climb import wording

    table = Table("Round", "Decision", "Train", "Held-out", "Change", box=box.SIMPLE_HEAD)
    table.columns[-1].overflow = "fold"
    for played in rounds:
        kept = played.decision == "kept"
        story = Text(wording.subject(played))
        if not kept:
            story.append(("\n" if story else "") + played.reason, style="dim")
        decision = Text(wording.outcome(played), style="green" if kept else "")
        moves = map(wording.brief, (played.train, played.heldout))
        table.add_row(str(played.number), decision, *moves, story)
    return table
