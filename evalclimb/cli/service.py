"""Commands that run evals as a service: `serve`, `deploy`, `nightly` and `stop`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from evalclimb.cli.options import BatchOption, EvalArgument, JsonOption, ResumeOption
from evalclimb.cli.output import at_terminal, finish, stdout

if TYPE_CHECKING:
    from evalclimb.api.service import Deployed
    from evalclimb.deployments.server import Stopped
    from evalclimb.ground.base.frozen import Result

EvalsArgument = Annotated[
    list[Path],
    typer.Argument(metavar="EVAL...", help="Eval files, or their folders.", show_default=False),
]


def serve(
    eval_files: EvalsArgument,
    port: Annotated[
        int, typer.Option(min=1, max=65535, metavar="N", help="The port of the UI, on 127.0.0.1.")
    ] = 4200,
) -> None:
    """Start the Prefect UI, and run scheduled and requested jobs until Ctrl-C."""
    terminal = sys.stdout

    def announce(ui: str, password: str | None) -> None:
        from evalclimb.deployments.server import password_file

        print(f"Prefect UI: {ui}", file=terminal)
        if password:
            shown = f": {password}" if terminal.isatty() else "."  # others may read a log
            print(f"Log in with the password in {password_file()}{shown}", file=terminal)
        print("Start a run under Deployments. Ctrl-C stops.", file=terminal, flush=True)

    def work() -> "Result":
        from evalclimb.api.service import serve
        from evalclimb.ground.base.frozen import Result

        serve(eval_files, port=port, on_ready=announce)
        return Result()

    finish(work, lambda _: stdout.print("Stopped."), as_json=False)


def deploy(
    eval_files: EvalsArgument,
    pool: Annotated[str, typer.Option(metavar="NAME", help="The work pool.", show_default=False)],
    image: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="For a container pool, the image to run the flows in."),
    ] = None,
    workdir: Annotated[
        str | None,
        typer.Option(
            metavar="FOLDER",
            help="Where workers have the current folder, such as /app in the image.",
        ),
    ] = None,
    job_variable: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE",
            help="A job variable of the pool, as text or JSON. Repeat it for more. Those that "
            "you leave out keep their values.",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Deploy the evals to a Prefect work pool, instead of running `serve`."""
    from evalclimb.api.service import deploy

    def work() -> "Deployed":
        return deploy(
            eval_files, pool=pool, image=image, workdir=workdir, job_variables=job_variable or ()
        )

    finish(work, _show_deploy, as_json)


def _show_deploy(result: "Deployed") -> None:
    stdout.print(f"Deployed to {result.pool}: {', '.join(result.deployments)}.")
    stdout.print(f"Start a worker with `prefect worker start --pool {result.pool}`.")


def nightly(
    eval_file: EvalArgument,
    resume: ResumeOption = False,
    batch: BatchOption = False,
    as_json: JsonOption = False,
) -> None:
    """Do the nightly run now: score the app, compare it with the baseline, and notify."""
    from evalclimb.api.commands import nightly
    from evalclimb.presentation.runs import night_text

    finish(
        lambda: nightly(eval_file, resume=resume, batch=batch),
        lambda night: stdout.print(night_text(night)),
        as_json,
        at_terminal("nightly", eval_file),
    )


def stop(as_json: JsonOption = False) -> None:
    """Stop the Prefect server that commands leave running in the background."""
    from evalclimb.deployments.server import stop_servers

    finish(stop_servers, _show_stop, as_json)


def _show_stop(result: "Stopped") -> None:
    if result.in_use:
        stdout.print("The background server is in use. It will stop when its commands end.")
    else:
        stdout.print("Stopped." if result.stopped else "No background server is running.")
