"""Commands that look into the store. They start no server and call no model."""

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from rich import box
from rich.table import Table

import evalclimb
from evalclimb.cli.options import EvalArgument, JsonOption
from evalclimb.cli.output import finish, stdout
from evalclimb.ground.base.figures import dollars, percent, points, printable

if TYPE_CHECKING:
    from evalclimb.api.lookup import ListedRun, RunList, ShownCase, ShownTrial
    from evalclimb.engine.models.gateway.record import ModelCall
    from evalclimb.ground.base.conversation import Message

PROMPT_CHARS = 200


def runs(
    eval_file: EvalArgument,
    limit: Annotated[
        int, typer.Option(min=1, metavar="N", help="Runs to list. --json has all.")
    ] = 20,
    as_json: JsonOption = False,
) -> None:
    """List the stored runs, the latest first."""
    most = None if as_json else limit
    finish(lambda: evalclimb.Eval(eval_file).runs(limit=most), _show_runs, as_json)


def _show_runs(found: "RunList") -> None:
    if not found.runs:
        stdout.print("This eval has no run yet. `evalclimb run` makes one.")
        return
    table = Table("Run", "Result", "Calls", "Cost", "Notes", box=box.SIMPLE_HEAD)
    table.columns[0].no_wrap = True
    for run in found.runs:
        result = percent(run.score) if run.score is not None else ""
        result = f"{points(run.gain)} points" if run.gain is not None else result
        table.add_row(run.run, result, f"{run.calls:,}", dollars(run.cost_usd), _notes(run))
    stdout.print(table, soft_wrap=False)
    if earlier := found.total - len(found.runs):
        stdout.print(f"{earlier:,} earlier ones are left out; raise --limit to see them.")


def _notes(run: "ListedRun") -> str:
    notes = [
        "" if run.finished else "unfinished",
        (run.verdict or "").replace("_", " "),
        run.filter and f"only {run.filter}",
        run.sample and f"a sample of {run.sample}",
        *(f"pinned as {name}" for name in run.pinned_as),
    ]
    return "; ".join(printable(str(note)) for note in notes if note)


def show(
    eval_file: EvalArgument,
    case: Annotated[str, typer.Argument(help="A case's id, or its first characters.")],
    run: Annotated[
        str | None,
        typer.Argument(help="A run or a pinned name. Default: the latest with that case."),
    ] = None,
    sealed: Annotated[
        bool,
        typer.Option(
            "--sealed", help="Allow a sealed case. Once read, it is no longer a fair test."
        ),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Show one case: its conversation, the answer and each grader's reason."""
    finish(lambda: evalclimb.Eval(eval_file).show(case, run, sealed=sealed), _show_case, as_json)


def _show_case(found: "ShownCase") -> None:
    about = ", ".join([found.split, *found.tags])
    stdout.print(printable(f"Case {found.case} ({about}) in {found.run}"), style="bold")
    asked = [("scenario", found.scenario), *_turns(found.history), ("user", found.input)]
    asked += [("attached", attachment.label) for attachment in found.attachments]
    _print([*asked, ("expected", found.expected)])
    for trial in found.trials:
        style = {True: "bold green", False: "bold red", None: "bold yellow"}[trial.passed]
        stdout.print(
            f"\n{printable(trial.name)}, trial {trial.repeat + 1}: {_fate(trial)}", style=style
        )
        for number, call in enumerate(trial.calls, 1):
            _print(_call_lines(number, call))
        said = [*(("passage", passage) for passage in trial.context), *_turns(trial.transcript)]
        if ("assistant", trial.answer) not in said:
            said.append(("assistant", trial.answer))
        _print([*said, ("ended", trial.ending), ("diff", trial.diff), ("error", trial.error)])
        for grade in trial.grades:
            verdict = {True: "passed", False: "failed", None: "gave no verdict"}[grade.passed]
            credit = "" if grade.score is None else f" at {grade.score:.2f}"
            reason = f": {grade.reason}" if grade.reason else ""
            _print([("grader", f"{grade.grader} {verdict}{credit}{reason}")])


def _fate(trial: "ShownTrial") -> str:
    if trial.score is None:
        return f"unscored ({trial.outcome.replace('_', ' ')})"
    if trial.error:
        return f"failed ({trial.outcome.replace('_', ' ')})"
    credit = "" if trial.score in (0, 1) else f", scoring {trial.score:.2f}"
    return ("passed" if trial.passed else "failed") + credit


def _call_lines(number: int, call: "ModelCall") -> list[tuple[str, str | None]]:
    """The app's replies follow in its transcript, and `--json` has the prompts in full."""
    read = (call.input_tokens, call.cache_read_tokens, call.cache_write_tokens)
    tokens = f"{sum(filter(None, read)):,} tokens in and {call.output_tokens or 0:,} out"
    whose = {"judge": " for a grader", "user": " for the user"}.get(call.role, "")
    result = call.error or f"{tokens}, {dollars(call.cost_usd)}, {call.latency_s:.1f} s"
    result += ", replayed" if call.replayed else ""
    texts = [("  system", call.system), *(("  sent", it.text) for it in call.sent[-1:])]
    return [
        (f"call {number}", f"{call.model}{whose}: {result}"),
        *((who, _start_of(text)) for who, text in texts),
    ]


def _start_of(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= PROMPT_CHARS else f"{line[:PROMPT_CHARS]}…"


def _turns(messages: "Sequence[Message]") -> Iterator[tuple[str, str | None]]:
    for message in messages:
        yield message.role, message.text
        yield from (("attached", attachment.label) for attachment in message.attachments)
        for call in message.tool_calls:
            yield "tool call", f"{call.name} {json.dumps(call.arguments, ensure_ascii=False)}"
            yield "tool error" if call.is_error else "result", call.result


def _print(lines: Sequence[tuple[str, str | None]]) -> None:
    for who, text in lines:
        if text:
            stdout.print(f"  {who:<11}" + f"\n{'':13}".join(map(printable, text.splitlines())))
