"""`evalclimb validate`."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from evalclimb.cli.options import EvalArgument, JsonOption, ResumeOption
from evalclimb.cli.output import finish, stdout, warn

if TYPE_CHECKING:
    from evalclimb.graders.prompts import JudgePrompts
    from evalclimb.graders.validation import Validation


def command(
    eval_file: EvalArgument,
    show_prompt: Annotated[
        bool, typer.Option("--show-prompt", help="Print what each judge is sent, and call none.")
    ] = False,
    accept_drift: Annotated[
        bool, typer.Option("--accept-drift", help="Measure drift from today's verdicts on.")
    ] = False,
    resume: ResumeOption = False,
    as_json: JsonOption = False,
) -> None:
    """Check the graders on known answers, on repeats, against people, and for drift."""
    from evalclimb.api.validate import judge_prompts, validate

    if show_prompt:
        finish(lambda: judge_prompts(eval_file), show_prompts, as_json)
    finish(lambda: validate(eval_file, resume=resume, accept_drift=accept_drift), show, as_json)


def show(result: "Validation") -> None:
    from evalclimb.graders.validation_text import findings, verdict

    stdout.print("\n".join(findings(result)))
    for note in result.notes:
        warn(note)
    stdout.print("\n".join(verdict(result)), style="green" if result.trusted else "red")


def show_prompts(result: "JudgePrompts") -> None:
    for prompt in result.prompts:
        parts = {
            "system": prompt.system,
            "user": prompt.user,
            "schema": json.dumps(prompt.json_schema),
        }
        for part, text in parts.items():
            stdout.print(f"{prompt.grader} on {prompt.model}: {part}", style="bold")
            stdout.print(text, end="\n\n")
