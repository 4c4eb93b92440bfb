"""Finds out whether this machine has a working sandbox, and lists what a trial may read in it."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from evalclimb.engine.apps.programs import WORKER
from evalclimb.engine.apps.worker.confine import TEMPORARY_FOLDERS, Rules
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.scratch import new_scratch_folder, remove, scratch_root, using_scratch
from evalclimb.ground.spec.app import AppSpec

_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/etc/resolv.conf", "/opt"),
    *("/proc", "/sys", "/nix", "/snap", "/var/cache/fontconfig"),
    *("/Library", "/System/Library", "/System/Cryptexes", "/System/Volumes/Preboot"),
    *("/Applications/Xcode.app", "/var/db/timezone", "/var/select"),
)
_PROBE = """
echo 1 > "$1/own/file" && cat "$1/own/file" && cat "$1/given" || exit 1
cat "$1/hidden"
echo 3 > "$1/given"
exit 0
"""


class Support(NamedTuple):
    problem: str | None
    """Why there is no sandbox."""
    mounts: bool = False
    """Trials can have temporary folders of their own, as on the machines that allow bubblewrap."""


@cache
def support() -> Support:
    """Tries the sandbox for real, so that where it does not hold it is not trusted."""
    if sys.platform == "linux" and not _probe(mounts=True):
        return Support(None, mounts=True)
    return Support(_probe(mounts=False))


def _probe(mounts: bool) -> str | None:
    top = new_scratch_folder()
    with using_scratch():
        (top / "own").mkdir()
        (top / "given").write_text("2\n")
        (top / "hidden").write_text("secret\n")
    readable, listable = allowed([top / "given"], [])
    rules = Rules(own=str(top / "own"), readable=readable, listable=listable, mounts=mounts)
    confined = [sys.executable, "-B", "-E", "-S", str(WORKER), "confine", json.dumps(rules)]
    command = [*confined, "/bin/sh", "-c", _PROBE, "sh", str(top)]
    done = subprocess.run(command, capture_output=True, text=True, env={"PATH": os.defpath})
    is_unchanged = (top / "given").read_text() == "2\n"
    remove(top)
    if done.returncode:
        return done.stderr.strip().rpartition("\n")[2] or "it stopped the probe"
    return None if is_unchanged and done.stdout == "1\n2\n" else "it let the probe through"


def why_no_sandbox() -> str | None:
    problem = support().problem
    return problem and f"{mechanism()} does not work here: {problem}"


def mechanism() -> str:
    return "Seatbelt" if sys.platform == "darwin" else "Landlock"


def is_sandboxed(app: AppSpec) -> bool:
    if app.isolation == "sandbox" and (problem := why_no_sandbox()):
        raise InputError(f"app.isolation: 'sandbox' is not possible. {problem}. Use `auto`.")
    if app.agent and app.isolation == "auto" and (problem := why_no_sandbox()):
        raise InputError(
            f"app.agent: the agent has a shell, and no sandbox would keep it from your files. "
            f"{problem}. On a machine that you can throw away, set `isolation: process`."
        )
    return app.isolation in ("auto", "sandbox") and not why_no_sandbox()


def answers_within_reach(app: AppSpec) -> str | None:
    """Returns a warning for the result, if the app's code could have read the expected answers."""
    if not app.runs_code or is_sandboxed(app):
        return None
    why = why_unconfined(app)
    return f"The answers were within reach of the app's code: it ran with no sandbox ({why})."


def why_unconfined(app: AppSpec) -> str | None:
    return why_no_sandbox() if app.isolation == "auto" else f"isolation: {app.isolation}"


def program_folders(names: Iterable[str], search_path: str) -> Iterator[Path]:
    """Yields the folders on PATH, and the places where these programs are installed."""
    programs = [
        Path(it).resolve() for name in names if (it := shutil.which(name, path=search_path))
    ]
    yield from programs
    for folder in {*map(Path, search_path.split(os.pathsep)), *(it.parent for it in programs)}:
        if folder.is_absolute() and folder.name in ("bin", "sbin", "shims"):
            # An installation keeps its libraries beside its programs. `~/.local` holds much else.
            if any(folder.parent.glob("lib*")) and folder.parent.name != ".local":
                yield folder.parent
            yield folder
        elif folder.is_absolute() and str(folder) in search_path.split(os.pathsep):
            yield folder


def allowed(wanted: Iterable[Path], hidden: Iterable[Path]) -> tuple[list[str], list[str]]:
    """Returns the paths that may be read, and the folders that may only be listed.

    The system and `wanted` may be read, except where they hold what is hidden. A wanted path
    within a hidden one, such as a virtual environment in the home folder, may be read.
    """
    never = {scratch_root().parent, scratch_root(), *map(Path, TEMPORARY_FOLDERS), *hidden}
    closed = {path.resolve() for path in never}
    holders = {folder for path in closed for folder in path.parents}
    readable, listable = set[Path](), set[Path]()

    def add(path: Path) -> None:
        if path in holders and path not in closed:
            listable.add(path)
            with suppress(OSError):
                for inner in path.iterdir():
                    if not inner.is_symlink():
                        add(inner)
        elif path not in closed and os.access(path, os.F_OK):
            readable.add(path)

    for real in {os.path.realpath(str(path)) for path in (*_SYSTEM, *wanted)} - {"/"}:
        add(Path(real))
    outermost = (path for path in readable if readable.isdisjoint(path.parents))
    return sorted(map(str, outermost)), sorted(map(str, listable))
