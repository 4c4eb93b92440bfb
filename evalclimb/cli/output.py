"""How every command ends: a result or an error, as text or as one JSON object."""

import json
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import typer
from rich.console import Console

from evalclimb import progress
from evalclimb.errors import EvalclimbError

if TYPE_CHECKING:
    from evalclimb.frozen import Result

Shown = TypeVar("Shown", bound="Result")
INTERRUPTED = 130

# Markup is off, so that users' text stays text. Style with `style=` or `rich.text.Text`.
stdout = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def finish(work: Callable[[], Shown], show: Callable[[Shown], None], as_json: bool) -> NoReturn:
    """Does a command's work, prints its result and exits with its code."""
    try:
        with redirect_stdout(sys.stderr), _logging_to_stderr(), progress.showing():
            result = work()
    except EvalclimbError as error:
        _fail(str(error), error.exit_code, error.details, as_json)
    except KeyboardInterrupt:
        message = "Interrupted. Finished calls are stored; --resume continues a run or a climb."
        _fail(message, INTERRUPTED, {}, as_json)
    except Exception as bug:
        if as_json:
            print(json.dumps({"error": repr(bug), "exit_code": 1}))
        raise
    if as_json:
        print(result.model_dump_json(indent=2))
    else:
        show(result)
    raise typer.Exit(result.exit_code)


def warn(message: str) -> None:
    stdout.print(f"Note: {message}", style="yellow")


def _fail(message: str, code: int, details: dict[str, Any], as_json: bool) -> NoReturn:
    progress.stderr.print(message, style="red", soft_wrap=True)
    if as_json:
        print(json.dumps({**details, "error": message, "exit_code": code}, indent=2, default=str))
    raise typer.Exit(code)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        style = "yellow" if record.levelno >= logging.WARNING else None
        progress.stderr.print(record.getMessage(), style=style, soft_wrap=True)


@contextmanager
def _logging_to_stderr() -> Iterator[None]:
    log, handler = logging.getLogger("evalclimb"), _StderrHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.propagate = True
