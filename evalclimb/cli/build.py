"""`evalclimb build`."""

from typing import TYPE_CHECKING

from evalclimb.cli.options import EvalArgument, JsonOption
from evalclimb.cli.output import finish, stdout, warn

if TYPE_CHECKING:
    from evalclimb.cases.audit import BuildResult


def command(eval_file: EvalArgument, as_json: JsonOption = False) -> None:
    """Read the sources, then clean, split and audit their cases."""
    from evalclimb.api.build import build

    finish(lambda: build(eval_file), show, as_json)


def show(result: "BuildResult") -> None:
    from evalclimb.cases.summary import cautions, describe

    stdout.print("\n".join(describe(result)))
    for caution in cautions(result):
        warn(caution)
