"""The `evalclimb` command. Commands import their heavy parts late, so that `--help` is quick."""

import atexit
import gc
import json
import os
import sys
from importlib import import_module

import typer

from evalclimb.errors import InputError

COMMANDS = {
    "Start": ["demo", "init"],
    "Build the eval": ["preview", "build", "draft", "review", "validate", "noise", "check_order"],
    "Score and improve": ["plan", "run", "climb", "apply"],
    "Stored runs": ["report", "compare", "regrade", "purge"],
    "As a service": ["serve", "deploy", "nightly", "pin"],
}

app = typer.Typer(
    help="Build an eval you can trust, then improve an LLM app against it.",
    epilog="Exit codes: 0 done, 1 a check failed, 2 bad input, 3 inconclusive, "
    "4 a service is unusable.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for panel, names in COMMANDS.items():
    for name in names:
        module = import_module(f"evalclimb.cli.{name}")
        app.command(name.replace("_", "-"), rich_help_panel=panel)(module.command)


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    # Imports build a million objects that last. Searching them for garbage costs seconds.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # Prefect's own log goes to its UI; the terminal gets ours.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    if "--json" not in arguments:
        app(arguments, prog_name="evalclimb")
    try:
        sys.exit(app(arguments, prog_name="evalclimb", standalone_mode=False))
    except typer.TyperException as misuse:
        print(json.dumps({"error": misuse.format_message(), "exit_code": InputError.exit_code}))
        print(misuse.format_message(), file=sys.stderr)
        sys.exit(InputError.exit_code)
