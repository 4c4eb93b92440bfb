"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

EvalArgument = Annotated[
    Path, typer.Argument(metavar="EVAL", help="The eval file, or its folder.", show_default=False)
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
ResumeOption = Annotated[
    bool,
    typer.Option("--resume", help="Continue the last unfinished run, without repeating its calls."),
]
ForceOption = Annotated[
    bool, typer.Option("--force", help="Climb even if a check fails. The result says so.")
]
SampleOption = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Use only N random cases."),
]
RepeatsOption = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Run each case N times.")
]
BudgetUsdOption = Annotated[float | None, typer.Option(metavar="USD", help="The most to spend.")]
BudgetCallsOption = Annotated[
    int | None, typer.Option(metavar="N", help="The most model calls to make.")
]
HostOption = Annotated[
    str, typer.Option(metavar="ADDRESS", help="Use 0.0.0.0 to share the page with other machines.")
]
PortOption = Annotated[
    int, typer.Option(min=0, max=65535, metavar="N", help="The page's port. 0 picks a free one.")
]
ClimbArgument = Annotated[
    str | None, typer.Argument(help="A climb's id, or part of it. Default: the latest finished.")
]
BatchOption = Annotated[
    bool, typer.Option("--batch", help="Use Message Batches: half the price, within a day.")
]
