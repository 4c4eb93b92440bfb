"""Commands about cases: `preview`, `build`, `review` and `purge`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import evalclimb
from evalclimb.cli.options import EvalArgument, HostOption, JsonOption, PortOption
from evalclimb.cli.output import finish, link_announcer, stdout, warn
from evalclimb.ground.base.figures import counted

if TYPE_CHECKING:
    from evalclimb.stages.cases.audit import BuildResult
    from evalclimb.stages.cases.purge import PurgeResult
    from evalclimb.stages.cases.review.status import ReviewStatus
    from evalclimb.stages.cases.sources import Preview, PreviewedCase

_MOST_REMARKS = 50


def _column(holding: str) -> Any:
    return typer.Option(metavar="COLUMN", help=holding)


def preview(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A file, folder, glob or eval file.")],
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", metavar="COLUMN", help="The inputs. Repeat it to join columns."),
    ] = None,
    expected: Annotated[str | None, _column("The right answers.")] = None,
    logged: Annotated[str | None, _column("The answers that an app gave.")] = None,
    context: Annotated[str | None, _column("The passages that it retrieved.")] = None,
    options: Annotated[list[str] | None, _column("The options, or one of them each time.")] = None,
    first_option: Annotated[
        int | None, typer.Option(metavar="N", help="Whether answers count options from 0 or 1.")
    ] = None,
    history: Annotated[str | None, _column("The earlier turns.")] = None,
    follow_ups: Annotated[str | None, _column("The user's later messages.")] = None,
    scenario: Annotated[str | None, _column("What a simulated user wants.")] = None,
    metadata: Annotated[list[str] | None, _column("Values that only graders read.")] = None,
    records: Annotated[str | None, _column("The list in a document that holds the cases.")] = None,
    kind: Annotated[
        str | None, typer.Option(help="The kind of source: transcript, ticket or handwritten.")
    ] = None,
    turn: Annotated[
        str | None,
        typer.Option(help="Which user messages become cases: first, last, each or whole."),
    ] = None,
    sheet: Annotated[
        str | None, typer.Option(metavar="NAME", help="The sheet of a workbook.")
    ] = None,
    encoding: Annotated[str | None, typer.Option(metavar="NAME", help="The text encoding.")] = None,
    attachments: Annotated[
        bool, typer.Option("--attachments", help="Use a log's images and PDFs, unredacted.")
    ] = False,
    limit: Annotated[
        int, typer.Option(min=0, metavar="N", help="Cases to show. --json has all.")
    ] = 10,
    as_json: JsonOption = False,
) -> None:
    """Show how a file is read as cases, and what is skipped. Nothing is stored."""
    from evalclimb.stages.cases.preview import preview

    keys = {
        "input": inputs,
        "expected": expected,
        "logged": logged,
        "options": options,
        "first_option": first_option,
        "history": history,
        "follow_ups": follow_ups,
        "context": context,
        "scenario": scenario,
        "metadata": metadata,
        "records": records,
        "kind": kind,
        "turn": turn,
        "sheet": sheet,
        "encoding": encoding,
        "attachments": attachments or None,
    }
    finish(
        lambda: preview(file, **keys),
        lambda found: _show_preview(found, limit),
        as_json,
    )


def _show_preview(found: "Preview", limit: int) -> None:
    from evalclimb.stages.cases.audit import listed, tally

    for case in found.cases[:limit]:
        stdout.print(f"{case.id}  {_line(case.source)}", style="bold")
        for name, text in _details(case).items():
            if text:
                stdout.print(f"  {name:<9} {_line(text)}")
    more = f"; the first {limit} are shown" if len(found.cases) > limit else ""
    stdout.print(f"\n{counted(len(found.cases), 'case')}, read as {found.format}{more}.")
    if found.repeated:
        stdout.print(f"{found.repeated:,} of them repeat another's input, and will be merged.")
    if found.redacted:
        stdout.print(f"Redacted: {tally(found.redacted)}.")
    for remark in found.notes[:_MOST_REMARKS] + listed("Skipped", found.skipped, _MOST_REMARKS):
        warn(_line(remark, 500))


def _details(case: "PreviewedCase") -> dict[str, str | None]:
    logged = case.logged
    return {
        "history": (case.history and counted(len(case.history), "message")) or None,
        "input": case.input,
        "then": " | ".join(case.follow_ups),
        "attached": ", ".join(attachment.label for attachment in case.all_attachments),
        "scenario": case.scenario,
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


def build(eval_file: EvalArgument, as_json: JsonOption = False) -> None:
    """Read the sources, then redact, deduplicate, split and store their cases."""
    finish(lambda: evalclimb.Eval(eval_file).build(), _show_build, as_json)


def _show_build(result: "BuildResult") -> None:
    from evalclimb.stages.cases.audit import cautions, describe

    stdout.print("\n".join(describe(result)))
    for caution in cautions(result):
        warn(caution)


def review(
    eval_file: EvalArgument,
    settle: Annotated[
        bool, typer.Option("--settle", help="Show only what reviewers disagree on.")
    ] = False,
    host: HostOption = "127.0.0.1",
    port: PortOption = 0,
    status: Annotated[
        bool, typer.Option("--status", help="Print the progress so far, and exit.")
    ] = False,
    export_to: Annotated[
        Path | None,
        typer.Option(
            "--export", metavar="FILE", help="Write a .csv or .xlsx file to review in, and exit."
        ),
    ] = None,
    import_from: Annotated[
        Path | None, typer.Option("--import", metavar="FILE", help="Read a filled-in spreadsheet.")
    ] = None,
    reviewer: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Whose spreadsheet it is. Others' answers are left out."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Open a web page on which people check cases and label answers. Ctrl-C stops it."""
    from evalclimb.api.commands import exchange_reviews, review

    announce = link_announcer(as_json)

    def work() -> "ReviewStatus":
        if status or export_to or import_from:
            return exchange_reviews(
                eval_file, import_from=import_from, export_to=export_to, reviewer=reviewer
            )
        return review(eval_file, host=host, port=port, settle=settle, on_ready=announce)

    finish(work, _show_review, as_json)


def _show_review(result: "ReviewStatus") -> None:
    from evalclimb.presentation.validation import between_reviewers, describe_notes

    if result.imported is not None:
        stdout.print(f"Imported {counted(result.imported, 'new answer')}.")
    if result.exported is not None:
        stdout.print(f"Exported {counted(result.exported, 'row')}.")
    stdout.print("Cases: " + ", ".join(f"{n:,} {name}" for name, n in result.cases.items()))
    for reviewer, count in result.answers.items():
        stdout.print(f"{reviewer}: {counted(count, 'answer')}")
        if reviewer in result.notes:
            stdout.print(f"  {describe_notes(result.notes[reviewer])}")
    for line in between_reviewers(result.agreement):
        stdout.print(line)
    if result.model_answers:
        warn(f"Ignored {counted(result.model_answers, 'answer')} given under a model's name.")
    for dispute in result.disputes[:_MOST_REMARKS]:
        said = ("unclear" if it is None else it or "clear" for it in dispute.answers)
        stdout.print(f"Disputed: {dispute.case}  {_line(dispute.input or '(sealed)', 60)}")
        stdout.print("  " + " / ".join(_line(text, 60) for text in said))
    for reply in result.reply_disputes[:_MOST_REMARKS]:
        stdout.print(f"Disputed reply: {reply.case}  {_line(reply.reply, 60)}")
        stdout.print(f"  {_line(reply.criterion, 60)}: {reply.yes} yes, {reply.no} no")
    if more := len(result.disputes[_MOST_REMARKS:]) + len(result.reply_disputes[_MOST_REMARKS:]):
        stdout.print(f"--json lists the other {more:,}.")
    if result.disputed or result.reply_disputes:
        warn("Disputed cases and labels are not used. Resolve them with `review --settle`.")


def purge(
    eval_file: EvalArgument,
    case_ids: Annotated[
        list[str], typer.Argument(metavar="CASE...", help="Case ids, or their first characters.")
    ],
    as_json: JsonOption = False,
) -> None:
    """Permanently erase cases and their trials from the store."""
    from evalclimb.api.runtime import open_context
    from evalclimb.stages.cases.purge import purge_cases

    def work() -> "PurgeResult":
        context = open_context(eval_file)
        return purge_cases(context.eval_file, context.history, case_ids)

    finish(work, _show_purge, as_json)


def _show_purge(result: "PurgeResult") -> None:
    stdout.print(f"Purged {counted(len(result.purged), 'case')}: {', '.join(result.purged)}")
    for table, rows in result.rows.items():
        stdout.print(f"  {table}: {counted(rows, 'row')}")
    if result.reports:
        stdout.print(f"Deleted {counted(result.reports, 'stored report')}. `report` rewrites them.")
    for path in result.files:
        stdout.print(f"Erased the purged text in {path}")
    for path in result.still_in:
        warn(f"{path} still contains a purged case. You wrote or edited it, so clean it yourself.")
    if kept_by := result.files_kept_by:
        ids = ", ".join(kept_by[:_MOST_REMARKS])
        warn(f"An attachment stays in the store for {counted(len(kept_by), 'other case')}: {ids}")
    stdout.print("Your source files are unchanged. Builds leave these cases out from now on.")
