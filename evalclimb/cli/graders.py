"""Commands about graders: `draft`, `validate` and `regrade`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Table

import evalclimb
from evalclimb.cli.options import EvalArgument, JsonOption, ResumeOption
from evalclimb.cli.output import at_terminal, finish, stdout, warn
from evalclimb.ground.base.figures import counted, dollars, percent

if TYPE_CHECKING:
    from evalclimb.stages.monitor.regrade import RegradeResult
    from evalclimb.stages.validation.drafting import DraftResult
    from evalclimb.stages.validation.findings import Validation
    from evalclimb.stages.validation.prompts import JudgePrompts


def draft(
    eval_file: EvalArgument,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the eval's judge, proposer or app.")
    ] = None,
    sample: Annotated[
        int,
        typer.Option(min=1, metavar="N", help="Conversations to read, if there are no notes."),
    ] = 20,
    output: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Default: graders.draft.yaml, beside the eval file."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Have a model draft graders from reviewers' notes, or from the conversations alone."""
    from evalclimb.api.commands import draft

    finish(
        lambda: draft(eval_file, model=model, sample=sample, output=output), _show_draft, as_json
    )


def _show_draft(result: "DraftResult") -> None:
    table = Table("Failure mode", "Count", "Grader", "Example case", box=None)
    for mode in result.failure_modes:
        table.add_row(mode.name, str(mode.count), mode.grader or "none", mode.cases[0])
    if result.notes:
        reviewed = counted(result.transcripts, "reviewed transcript")
        stdout.print(f"{result.model} grouped {counted(result.notes, 'note')} on {reviewed}.")
    else:
        stdout.print(
            f"{result.model} read {result.transcripts} train transcripts. There are no notes, so "
            "these failure modes are the model's own. Write notes with `evalclimb review`."
        )
    stdout.print(table if result.failure_modes else "It saw no failure in them.")
    if result.ungrouped:
        warn(f"These cases failed review, but fit no failure mode: {', '.join(result.ungrouped)}.")
    if result.unread:
        warn(f"The model failed on these cases, which may be too long: {', '.join(result.unread)}.")
    if result.unused_notes:
        unused = counted(result.unused_notes, "note")
        warn(f"Left out {unused} on cases that are sealed or have no logged answer.")
    if result.file:
        stdout.print(f"Edit {result.file}, and move what you keep into the eval file.")


def validate(
    eval_file: EvalArgument,
    show_prompt: Annotated[
        bool, typer.Option("--show-prompt", help="Only print each judge's prompt.")
    ] = False,
    accept_drift: Annotated[
        bool, typer.Option("--accept-drift", help="Accept that the judge's verdicts have changed.")
    ] = False,
    resume: ResumeOption = False,
    as_json: JsonOption = False,
) -> None:
    """Test the graders on right and wrong answers, and against people's labels."""
    from evalclimb.api.commands import judge_prompts

    if show_prompt:
        finish(lambda: judge_prompts(eval_file), _show_prompts, as_json)
    finish(
        lambda: evalclimb.Eval(eval_file).validate(resume=resume, accept_drift=accept_drift),
        _show_validation,
        as_json,
        at_terminal("validate", eval_file),
    )


def _show_validation(result: "Validation") -> None:
    from evalclimb.presentation.validation import findings, verdict

    stdout.print("\n".join(findings(result)))
    for note in result.notes:
        warn(note)
    stdout.print("\n".join(verdict(result)), style="green" if result.trusted else "red")


def _show_prompts(result: "JudgePrompts") -> None:
    for prompt in result.prompts:
        parts = {
            "system": prompt.system,
            "user": prompt.user,
            "schema": json.dumps(prompt.json_schema),
        }
        for part, text in parts.items():
            stdout.print(f"{prompt.grader} on {prompt.model}: {part}", style="bold")
            stdout.print(text, end="\n\n")


def regrade(
    eval_file: EvalArgument,
    runs: Annotated[
        list[str] | None,
        typer.Argument(metavar="[RUN]...", help="Default: the latest runs of up to five variants."),
    ] = None,
    resume: ResumeOption = False,
    as_json: JsonOption = False,
) -> None:
    """Grade stored answers again with the current graders, without calling the app."""
    finish(
        lambda: evalclimb.Eval(eval_file).regrade(runs=runs or (), resume=resume),
        _show_regrade,
        as_json,
        at_terminal("regrade", eval_file),
    )


def _show_regrade(result: "RegradeResult") -> None:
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
