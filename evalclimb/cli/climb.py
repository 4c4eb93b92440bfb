"""Commands that improve the app: `noise`, `climb` and `apply`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich import box
from rich.table import Table
from rich.text import Text

import evalclimb
from evalclimb.cli.options import (
    BudgetCallsOption,
    BudgetUsdOption,
    ClimbArgument,
    EvalArgument,
    ForceOption,
    JsonOption,
    RepeatsOption,
    ResumeOption,
    SampleOption,
)
from evalclimb.cli.output import at_terminal, finish, stdout, warn
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.figures import counted, dollars

if TYPE_CHECKING:
    from evalclimb.stages.climb.apply import Applied
    from evalclimb.stages.climb.noise import NoiseResult
    from evalclimb.stages.climb.result import ClimbResult
    from evalclimb.stages.climb.rounds import Round
    from evalclimb.stages.climb.turns import Turn

MinGainOption = Annotated[
    float | None,
    typer.Option(metavar="FRACTION", help="The smallest gain to detect. 0.1 is 10 points."),
]
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def noise(
    eval_file: EvalArgument,
    min_gain: MinGainOption = None,
    repeats: RepeatsOption = None,
    sample: SampleOption = None,
    resume: ResumeOption = False,
    as_json: JsonOption = False,
) -> None:
    """Check that there are enough cases to tell a gain from chance."""
    finish(
        lambda: evalclimb.Eval(eval_file).noise(
            resume=resume, sample=sample, repeats=repeats, min_gain=min_gain
        ),
        _show_noise,
        as_json,
        at_terminal("noise", eval_file),
    )


def _show_noise(result: "NoiseResult") -> None:
    verdict, *details = result.advice
    stdout.print(verdict, style="bold green" if result.ready else "bold red")
    stdout.print("\n".join(details))


def climb(
    eval_file: EvalArgument,
    judge: Annotated[
        str | None,
        typer.Option(
            metavar="CRITERION",
            help="Instead of the app, improve how well this criterion matches people's labels.",
        ),
    ] = None,
    objective: Annotated[
        str | None, typer.Option(help="What to improve: quality, cost or latency.")
    ] = None,
    min_gain: MinGainOption = None,
    max_rounds: Annotated[
        int | None, typer.Option(metavar="N", help="Stop after N rounds.")
    ] = None,
    budget_usd: BudgetUsdOption = None,
    budget_calls: BudgetCallsOption = None,
    sample: SampleOption = None,
    resume: ResumeOption = False,
    force: ForceOption = False,
    workspace: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write the patches yourself, by editing files in DIR."),
    ] = None,
    why: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT", help="Submit the workspace's edits as a round, with this reason."
        ),
    ] = None,
    try_first: Annotated[
        bool, typer.Option("--try", help="Run the workspace's edits on a few train cases.")
    ] = False,
    case: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Try the edits on this train case. Repeatable."),
    ] = None,
    ends: Annotated[
        bool, typer.Option("--finish", help="End the workspace's climb, and measure the gain.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Improve the app one edit per round, then measure the gain on unseen (sealed) cases."""
    options: dict[str, Any] = {
        "judge": judge,
        "resume": resume,
        "force": force,
        "sample": sample,
        "objective": objective,
        "min_gain": min_gain,
        "max_rounds": max_rounds,
        "budget_usd": budget_usd,
        "budget_calls": budget_calls,
    }

    def play() -> "Turn | ClimbResult":
        if workspace:
            return evalclimb.Eval(eval_file).workspace(
                workspace, why=why, finish=ends, try_on=case or try_first, **options
            )
        if why is not None or ends or try_first or case:
            raise InputError("--try, --case, --why and --finish need --workspace DIR.")
        return evalclimb.Eval(eval_file).climb(**options)

    finish(play, _show_progress, as_json, at_terminal("climb", eval_file))


def _show_progress(turn: "Turn | ClimbResult") -> None:
    from evalclimb.presentation import climb as wording
    from evalclimb.stages.climb.turns import Turn

    if not isinstance(turn, Turn):
        show_climb(turn)
        return
    if turn.tried:
        stdout.print(turn.tried.summary)
        stdout.print('No round was used. Edit and try again, or submit them with --why "TEXT".')
        return
    if turn.rounds:
        stdout.print(_round_table(turn.rounds), soft_wrap=False)
        for flag in turn.rounds[-1].flags:
            stdout.print(f"Warning: {wording.FLAGS[flag]}.")
    if turn.stall:
        stdout.print("\n".join(turn.stall.describe()) + "\n")
    if turn.stop:
        advice = wording.no_more_rounds(turn.stop)
    elif turn.failing:
        advice = (
            f"{counted(turn.failing, 'train case')} to fix. Read {turn.index}, edit the files "
            "that it names, then run this command with --try to see them run on a few cases, "
            'or with --why "what you changed" to submit them.'
        )
    else:
        advice = f"No train case fails: see {turn.index}."
    stdout.print(f"{advice}\nWith --finish, this command ends {turn.run} and gives its result.")


def show_climb(result: "ClimbResult") -> None:
    from evalclimb.presentation import climb as wording

    if result.rounds:
        stdout.print(_round_table(result.rounds), soft_wrap=False)
    stdout.print(
        f"Stopped because {wording.STOPS[result.stop]}. "
        f"{result.run} took {counted(result.calls, 'call')}; cost: {dollars(result.cost_usd)}."
    )
    stdout.print("".join(f"{line}\n" for line in wording.savings(result)))
    if result.stall and result.objective == "quality":
        stdout.print("\n".join(result.stall.describe()) + "\n")
    for line in result.diff.splitlines():
        stdout.print(line, style=_DIFF_STYLES.get(line[:1]))
    stdout.print(("\n" if result.diff else "") + wording.headline(result.sealed))
    for line in wording.judge_rates(result):
        stdout.print(line)
    stdout.print(result.recommendation, style="bold green" if result.recommend else "bold yellow")
    for warning in result.warnings:
        warn(warning)
    if result.report:
        stdout.print(f"Report: {result.report}")


def _round_table(rounds: "list[Round]") -> Table:
    from evalclimb.presentation import climb as wording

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


def apply(
    eval_file: EvalArgument,
    run: ClimbArgument = None,
    patch: Annotated[
        bool, typer.Option("--patch", help="Print a patch for `git apply`, and write nothing.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Apply a change that is not recommended.")
    ] = False,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a pull request description.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write the change that a climb found to your files."""
    finish(
        lambda: evalclimb.Eval(eval_file).apply(run, patch=patch, force=force, markdown=markdown),
        _print_patch if patch else _show_apply,
        as_json,
        at_terminal("apply", eval_file),
    )


def _print_patch(applied: "Applied") -> None:
    # As bytes, so that line ends and encodings stay as they are.
    typer.echo(applied.patch.encode(errors="surrogateescape"), nl=False)


def _show_apply(applied: "Applied") -> None:
    if not applied.files:
        stdout.print(f"Your files already hold the winner of {applied.run}.")
        return
    files = (f"{file} (deleted)" if file in applied.deleted else file for file in applied.files)
    stdout.print(f"Wrote the winner of {applied.run} to:\n  " + "\n  ".join(files))
    if applied.forced:
        warn("This change was not recommended.")
