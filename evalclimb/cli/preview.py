"""`evalclimb preview`."""

from typing import TYPE_CHECKING, Annotated

import typer

from evalclimb.cli.options import JsonOption
from evalclimb.cli.output import finish, stdout, warn
from evalclimb.figures import counted

if TYPE_CHECKING:
    from evalclimb.cases.preview import Preview, PreviewedCase

_MOST_REMARKS = 50


def command(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A file, folder, glob or eval file.")],
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", help="The input's column; repeat to join several."),
    ] = None,
    expected: Annotated[str | None, typer.Option(help="The right answer's column.")] = None,
    kind: Annotated[str | None, typer.Option(help="transcript, ticket or handwritten.")] = None,
    turn: Annotated[str | None, typer.Option(help="first, last or each user turn.")] = None,
    sheet: Annotated[str | None, typer.Option(help="The sheet of a workbook.")] = None,
    encoding: Annotated[str | None, typer.Option(help="The text's encoding.")] = None,
    limit: Annotated[int, typer.Option(min=0, help="Cases to show; --json has all.")] = 10,
    as_json: JsonOption = False,
) -> None:
    """Show the cases that a file or an eval's sources give. Nothing is stored."""
    from evalclimb.api.preview import preview

    keys = {"expected": expected, "kind": kind, "turn": turn, "sheet": sheet, "encoding": encoding}
    finish(lambda: preview(file, input=inputs, **keys), lambda found: show(found, limit), as_json)


def show(found: "Preview", limit: int) -> None:
    from evalclimb.cases.summary import listed, tally

    for case in found.cases[:limit]:
        stdout.print(f"{case.id}  {_line(case.source)}", style="bold")
        for name, text in _details(case).items():
            if text:
                stdout.print(f"  {name:<9} {_line(text)}")
    more = f"; the first {limit} are shown" if len(found.cases) > limit else ""
    stdout.print(f"\n{counted(len(found.cases), 'case')}, read as {found.format}{more}.")
    if found.repeated:
        stdout.print(f"A build collapses the {found.repeated:,} that repeat another's input.")
    if found.redacted:
        stdout.print(f"Redacted: {tally(found.redacted)}.")
    for remark in found.notes[:_MOST_REMARKS] + listed("Skipped", found.skipped, _MOST_REMARKS):
        warn(_line(remark, 500))


def _details(case: "PreviewedCase") -> dict[str, str | None]:
    logged = case.logged
    return {
        "history": (case.history and counted(len(case.history), "message")) or None,
        "input": case.input,
        "expected": case.expected,
        "logged": logged.answer if logged else None,
        "tools": ", ".join(call.name for call in logged.tool_calls) if logged else None,
        "context": counted(len(logged.context), "passage") if logged and logged.context else None,
        "later": (case.later_turns and counted(len(case.later_turns), "message")) or None,
        "graders": ", ".join(str(grader["type"]) for grader in case.graders),
        "tags": ", ".join(case.tags),
    }


def _line(text: str, width: int = 160) -> str:
    """One line, with nothing in it that a terminal would act on."""
    words = " ".join(text.split())
    shown = "".join(char if char.isprintable() else "?" for char in words[:width])
    return shown + "…" * (len(words) > width)
