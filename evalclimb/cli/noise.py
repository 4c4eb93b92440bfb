"""`evalclimb noise`."""

from typing import TYPE_CHECKING, Annotated

import typer

from evalclimb.cli.options import (
    EvalArgument,
    JsonOption,
    RepeatsOption,
    ResumeOption,
    SampleOption,
)
from evalclimb.cli.output import finish, stdout

if TYPE_CHECKING:
    from evalclimb.climb.gate import NoiseResult

MinGainOption = Annotated[
    float | None, typer.Option(help="The smallest gain worth having: 0.1 is 10 points.")
]


def command(
    eval_file: EvalArgument,
    min_gain: MinGainOption = None,
    repeats: RepeatsOption = None,
    sample: SampleOption = None,
    resume: ResumeOption = False,
    as_json: JsonOption = False,
) -> None:
    """Estimate the noise floor, and say whether the eval is ready to climb."""
    from evalclimb.api.noise import noise

    finish(
        lambda: noise(eval_file, resume=resume, sample=sample, repeats=repeats, min_gain=min_gain),
        show,
        as_json,
    )


def show(result: "NoiseResult") -> None:
    verdict, *details = result.advice
    stdout.print(verdict, style="bold green" if result.ready else "bold red")
    stdout.print("\n".join(details))
