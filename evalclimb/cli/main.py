"""The `evalclimb` command."""

import atexit
import gc
import os
import sys
from collections.abc import Callable

import typer

import evalclimb.api  # noqa: F401  (sets Prefect's defaults before any command imports it)
from evalclimb.cli import cases, climb, confirm, graders, lookup, runs, service, start
from evalclimb.cli.output import fail, fail_on_bug
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.scratch import remove_abandoned

COMMANDS: dict[str, list[Callable[..., None]]] = {
    "Start": [start.docs, start.demo, start.init, start.doctor, start.skill],
    "Cases": [cases.preview, cases.build, cases.review, cases.purge],
    "Graders": [graders.draft, graders.validate, graders.regrade],
    "Runs": [runs.plan, runs.run, runs.side_by_side, runs.check_order],
    "Stored runs": [lookup.runs, lookup.show, runs.compare, runs.report, runs.pin],
    "Climbs": [climb.noise, climb.climb, confirm.confirm, climb.apply],
    "As a service": [service.serve, service.deploy, service.nightly, service.stop],
}

app = typer.Typer(
    help="Test an LLM app on real examples, improve its prompts, and measure the gain.\n\n"
    "To start, run `evalclimb docs` and choose a guide.",
    epilog="Exit codes: 0 done, 1 a check failed, 2 bad input, 3 inconclusive, "
    "4 a service is unavailable, 5 a bug in evalclimb.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for panel, commands in COMMANDS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    # Imports build a million objects that last. Searching them for garbage costs seconds.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # Prefect's own log goes to its UI; the terminal gets ours.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("PREFECT_INTERNAL_LOGGING_LEVEL", "CRITICAL")
    remove_abandoned()
    as_json = "--json" in arguments
    try:
        sys.exit(app(arguments, prog_name="evalclimb", standalone_mode=not as_json))
    except typer.TyperException as misuse:
        fail(misuse.format_message(), InputError.exit_code, as_json)
    except Exception as bug:
        fail_on_bug(bug, as_json)
