"""Contains a user's process: its output is capped, its tree dies with it, and answers are gone."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Self, cast

import psutil

from evalclimb.engine.apps.app import MAX_OUTPUT_BYTES, CrashError, too_much_output
from evalclimb.engine.apps.environment import CERTIFICATES
from evalclimb.engine.apps.folder import CodeCopy, Folder
from evalclimb.ground.base.errors import CallError, InputError
from evalclimb.ground.spec.app import AppSpec

STDERR_TAIL_BYTES = 2000
# The network stays, because an app calls its API.
_BASE = (
    *("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
    *("--unshare-pid", "--unshare-ipc", "--die-with-parent", "--cap-drop", "ALL"),
)


@cache
def _bubblewrap() -> str | None:
    """Returns its path, if it works here: many containers forbid it."""
    program = shutil.which("bwrap")
    probe = program and subprocess.run([program, *_BASE, "true"], capture_output=True, check=False)
    return program if probe and probe.returncode == 0 else None


def has_bubblewrap() -> bool:
    return bool(_bubblewrap())


def is_sandboxed(app: AppSpec) -> bool:
    if app.isolation == "sandbox" and not has_bubblewrap():
        raise InputError(
            "app.isolation: 'sandbox' needs bubblewrap, which is missing or not allowed here. "
            "Install it, or use `auto`."
        )
    return app.isolation in ("auto", "sandbox") and has_bubblewrap()


def answers_within_reach(app: AppSpec) -> str | None:
    """Returns a warning for the result, if the app's code could have read the expected answers."""
    if not app.runs_code or is_sandboxed(app):
        return None
    why = (
        "bubblewrap is not usable here"
        if app.isolation == "auto"
        else f"isolation: {app.isolation}"
    )
    return f"The answers were within reach of the app's code: it ran with no sandbox ({why})."


def sandboxed(
    command: Sequence[str], snapshot: CodeCopy, folder: Folder, edited: Iterable[str], cwd: Path
) -> list[str]:
    """Wraps a command in bubblewrap, where all is read-only but the trial's own folder."""
    layout = snapshot.layout
    arguments = [_bubblewrap() or "bwrap", *_BASE]
    # Other trials' folders are in the temporary folder, so each trial gets an empty one.
    scratch = {path.resolve() for path in map(Path, ("/tmp", "/var/tmp", tempfile.gettempdir()))}
    for path in sorted(path for path in scratch if path.is_dir()):
        arguments += ["--tmpfs", str(path)]
    for path in _needed(command, snapshot):
        if path not in scratch and any(path.is_relative_to(top) for top in scratch):
            arguments += ["--ro-bind-try", str(path), str(path)]
    # An app that finds its prompt by an absolute path, or through a link, sees the edit too.
    for name in edited:
        original = Path(os.path.normpath(layout.start / name))
        for path in filter(Path.exists, (original.resolve(), snapshot.copy_of(original))):
            arguments += ["--ro-bind", str(folder.start / name), str(path)]
    for path in sorted(filter(Path.exists, layout.hidden)):
        if layout.hidden.isdisjoint(path.parents):
            cover = ["--tmpfs"] if path.is_dir() else ["--ro-bind", os.devnull]
            arguments += [*cover, str(path)]
    own = str(folder.top)
    return [*arguments, "--bind", own, own, "--chdir", str(cwd), "--", *command]


def _needed(command: Sequence[str], snapshot: CodeCopy) -> list[Path]:
    """Returns what the command must still find if it lies in a temporary folder."""
    programs = os.environ.get("PATH", "").split(os.pathsep)
    python = [sys.prefix, sys.base_prefix, str(Path(__file__).parent)]
    files = [snapshot.layout.root, snapshot.top, snapshot.top / "node_modules"]
    certificates = [os.path.realpath(os.environ[it]) for it in CERTIFICATES if os.environ.get(it)]
    named = map(Path, [*programs, *python, *command, *certificates])
    paths = [*named, *files, *snapshot.layout.linked]
    found = [path for path in paths if path.is_absolute() and os.access(path, os.F_OK)]
    return sorted({path.resolve() for path in found})


class Child(asyncio.SubprocessProtocol):
    """A running process. As a stream, it would wait for pipes that a stray grandchild holds."""

    _transport: asyncio.SubprocessTransport

    def __init__(self, home: str | None) -> None:
        self._home = home
        self._started_at = time.time()
        self._stdout = bytearray()
        self._stderr = b""
        self._printed = 0
        self._changed = asyncio.Event()
        self._closed = asyncio.Event()

    @classmethod
    async def start(
        cls, arguments: Sequence[str], folder: Path, variables: dict[str, str], contained: bool
    ) -> Self:
        """A `contained` child is in a process namespace, which nothing can leave."""
        home = None if contained else variables["HOME"]
        try:
            _, child = await asyncio.get_running_loop().subprocess_exec(
                lambda: cls(home), *arguments, cwd=folder, env=variables, start_new_session=True
            )
        except (FileNotFoundError, PermissionError) as error:
            raise InputError(f"Cannot start {arguments[0]!r}: {error.strerror}.") from None
        return child

    def write(self, data: bytes, last: bool = False) -> None:
        stdin = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))
        stdin.write(data)
        if last:
            stdin.close()

    async def read_line(self) -> bytes:
        while b"\n" not in self._stdout and not self._closed.is_set():
            self._changed.clear()
            await self._changed.wait()
        line, complete, self._stdout = self._stdout.partition(b"\n")
        if not complete or self._printed > MAX_OUTPUT_BYTES:
            raise self._crash()
        return bytes(line)

    async def read_to_exit(self) -> bytes:
        await self._closed.wait()
        if self._transport.get_returncode() or self._printed > MAX_OUTPUT_BYTES:
            raise self._crash()
        return bytes(self._stdout)

    async def stop(self) -> None:
        if self._transport.get_returncode() is None:
            self._kill_group()
        await self._closed.wait()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._printed += len(data)
        if self._printed > MAX_OUTPUT_BYTES:
            self._kill_group()
        elif fd == 1:
            self._stdout += data
            self._changed.set()
        else:
            self._stderr = (self._stderr + data)[-STDERR_TAIL_BYTES:]

    def process_exited(self) -> None:
        self._kill_group()
        if self._home:
            self._kill_strays()
        # Pipes close by themselves once drained, unless a survivor holds them.
        asyncio.get_running_loop().call_later(2, self._transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport.close()
        self._closed.set()
        self._changed.set()

    def _kill_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._transport.get_pid(), signal.SIGKILL)

    def _kill_strays(self) -> None:
        """A daemon leaves the process group, but keeps this trial's own HOME."""
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                is_new = process.create_time() > self._started_at - 2
                if is_new and process.environ().get("HOME") == self._home:
                    process.kill()

    def _crash(self) -> CallError:
        if self._printed > MAX_OUTPUT_BYTES:
            return too_much_output()
        said = self._stderr.decode(errors="replace").strip()
        if said.startswith("bwrap: "):
            return CallError(f"The sandbox could not be set up. {said}")
        return CrashError(
            f"The process exited with code {self._transport.get_returncode()}. {said}"
        )
