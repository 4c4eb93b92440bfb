"""`evalclimb nightly`."""

from evalclimb.cli.options import EvalArgument, JsonOption, ResumeOption
from evalclimb.cli.output import finish, stdout


def command(
    eval_file: EvalArgument, resume: ResumeOption = False, as_json: JsonOption = False
) -> None:
    """Run one night now: pull, rebuild, check the judge, run, compare and notify."""
    from evalclimb.api.nightly import nightly
    from evalclimb.monitor.wording import night_text

    finish(
        lambda: nightly(eval_file, resume=resume),
        lambda night: stdout.print(night_text(night)),
        as_json,
    )
