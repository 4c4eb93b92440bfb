"""`evalclimb serve`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from evalclimb.cli.output import finish, stdout

if TYPE_CHECKING:
    from evalclimb.frozen import Result

EvalsArgument = Annotated[
    list[Path],
    typer.Argument(metavar="EVAL...", help="Eval files, or their folders.", show_default=False),
]


def command(
    eval_files: EvalsArgument,
    port: Annotated[
        int, typer.Option(min=1, max=65535, help="For the local server, on 127.0.0.1.")
    ] = 4200,
) -> None:
    """Serve the Prefect UI, nightly schedules and a runner, until Ctrl-C."""
    terminal = sys.stdout

    def announce(ui: str) -> None:
        print(f"Prefect UI: {ui}", file=terminal)
        print("Start a run under Deployments. Ctrl-C stops.", file=terminal, flush=True)

    def work() -> "Result":
        from evalclimb.api.serve import serve
        from evalclimb.frozen import Result

        serve(eval_files, port=port, on_ready=announce)
        return Result()

    finish(work, lambda _: stdout.print("Stopped."), as_json=False)
