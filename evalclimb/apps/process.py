"""A child process whose output is capped and whose whole tree dies with it."""

import asyncio
import os
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self, cast

import psutil

from evalclimb.apps.app import CrashError
from evalclimb.errors import InputError

MAX_OUTPUT_BYTES = 10_000_000
STDERR_TAIL_BYTES = 2000


def too_much_output() -> CrashError:
    return CrashError(f"The output passed the limit of {MAX_OUTPUT_BYTES // 10**6} MB.")


class Child(asyncio.SubprocessProtocol):
    """A protocol, not a stream: a stream would wait for pipes that a stray grandchild holds."""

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

    def _crash(self) -> CrashError:
        if self._printed > MAX_OUTPUT_BYTES:
            return too_much_output()
        said = self._stderr.decode(errors="replace").strip()
        return CrashError(
            f"The process exited with code {self._transport.get_returncode()}. {said}"
        )
