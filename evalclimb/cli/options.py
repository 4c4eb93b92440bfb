"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

EvalArgument = Annotated[
    Path, typer.Argument(metavar="EVAL", help="The eval file, or its folder.", show_default=False)
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
ResumeOption = Annotated[bool, typer.Option("--resume", help="Continue the latest unfinished one.")]
ForceOption = Annotated[bool, typer.Option("--force", help="Pass a gate; the result says so.")]
SampleOption = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Use only N cases, for a pilot."),
]
RepeatsOption = Annotated[int | None, typer.Option(min=1, help="Trials per case.")]
BudgetUsdOption = Annotated[float | None, typer.Option(help="A hard cap in dollars.")]
BudgetCallsOption = Annotated[int | None, typer.Option(help="A hard cap in calls.")]
HostOption = Annotated[str, typer.Option(help="Any address but loopback puts a token in the link.")]
PortOption = Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")]
ClimbArgument = Annotated[
    str | None, typer.Argument(help="A climb's id, or part of it; else the latest finished.")
]
BatchOption = Annotated[
    bool, typer.Option("--batch", help="Use Message Batches: half the price, within a day.")
]
