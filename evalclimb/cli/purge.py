"""`evalclimb purge`."""

from typing import TYPE_CHECKING, Annotated

import typer

from evalclimb.cli.options import EvalArgument, JsonOption
from evalclimb.cli.output import finish, stdout
from evalclimb.figures import counted

if TYPE_CHECKING:
    from evalclimb.cases.purge import PurgeResult


def command(
    eval_file: EvalArgument,
    case_ids: Annotated[list[str], typer.Argument(metavar="CASE...", help="Ids, or their starts.")],
    as_json: JsonOption = False,
) -> None:
    """Erase cases, with their trials, from the store for good."""
    from evalclimb.api.purge import purge

    finish(lambda: purge(eval_file, *case_ids), show, as_json)


def show(result: "PurgeResult") -> None:
    stdout.print(f"Purged {counted(len(result.purged), 'case')}: {', '.join(result.purged)}")
    for table, rows in result.rows.items():
        stdout.print(f"  {table}: {counted(rows, 'row')}")
    if result.reports:
        stdout.print(f"Deleted {counted(result.reports, 'stored report')}; `report` writes anew.")
    stdout.print("Your source files are unchanged. Builds leave these cases out from now on.")
