"""Runs a command under bubblewrap: all is read-only but its own folder, and answers are gone."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from evalclimb.apps.folder import Folder
from evalclimb.apps.layout import Layout
from evalclimb.errors import InputError
from evalclimb.spec.app import AppSpec

# The network stays, because an app calls its API.
_BASE = (
    *("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
    *("--unshare-pid", "--unshare-ipc", "--die-with-parent", "--cap-drop", "ALL"),
)


@cache
def _bubblewrap() -> str | None:
    """Its path, if it works here: many containers forbid it."""
    program = shutil.which("bwrap")
    probe = program and subprocess.run([program, *_BASE, "true"], capture_output=True, check=False)
    return program if probe and probe.returncode == 0 else None


def is_sandboxed(app: AppSpec) -> bool:
    if app.isolation == "sandbox" and not _bubblewrap():
        raise InputError(
            "app.isolation: 'sandbox' needs bubblewrap, which is missing or not allowed here. "
            "Install it, or use `auto`."
        )
    return app.isolation in ("auto", "sandbox") and bool(_bubblewrap())


def answers_within_reach(app: AppSpec) -> str | None:
    """A warning for the result, if the app's code could have read the expected answers."""
    if not (app.python or app.command or app.tools) or is_sandboxed(app):
        return None
    why = (
        "bubblewrap is not usable here"
        if app.isolation == "auto"
        else f"isolation: {app.isolation}"
    )
    return f"The answers were within reach of the app's code: it ran with no sandbox ({why})."


def sandboxed(
    command: Sequence[str], layout: Layout, folder: Folder, edited: Iterable[str]
) -> list[str]:
    arguments = [_bubblewrap() or "bwrap", *_BASE]
    # Other trials' folders are in the temporary folder, so each trial gets an empty one.
    scratch = {path.resolve() for path in map(Path, ("/tmp", "/var/tmp", tempfile.gettempdir()))}
    for path in sorted(path for path in scratch if path.is_dir()):
        arguments += ["--tmpfs", str(path)]
    for path in _needed(command, layout, folder):
        if path not in scratch and any(path.is_relative_to(top) for top in scratch):
            arguments += ["--ro-bind-try", str(path), str(path)]
    # An app that finds its prompt by an absolute path sees the edit too.
    for name in edited:
        arguments += ["--ro-bind", str(folder.start / name), str((layout.start / name).resolve())]
    for path in layout.hidden:
        if not any(path != other and path.is_relative_to(other) for other in layout.hidden):
            cover = ["--tmpfs"] if path.is_dir() else ["--ro-bind", os.devnull]
            arguments += [*cover, str(path)]
    own = str(folder.top)
    return [*arguments, "--bind", own, own, "--chdir", str(folder.start), "--", *command]


def _needed(command: Sequence[str], layout: Layout, folder: Folder) -> list[Path]:
    """What the command must still find if it lies in a temporary folder."""
    programs = map(Path, os.environ.get("PATH", "").split(os.pathsep))
    python = [Path(sys.prefix), Path(sys.base_prefix), Path(__file__).parent]
    linked = [*layout.linked, folder.top / "node_modules"]
    paths = [layout.root, *python, *programs, *map(Path, command), *linked]
    found = [path for path in paths if path.is_absolute() and os.access(path, os.F_OK)]
    return sorted(
        {path.resolve() for path in found if not path.resolve().is_relative_to(folder.top)}
    )
