"""Runs a user's code for one trial: in a fresh process and folder, unless they opt out."""

import asyncio
import inspect
import json
import os
import shutil
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from evalclimb.apps import child as child_script
from evalclimb.apps.app import CodeTimeoutError, CrashError
from evalclimb.apps.contract import reported_fault
from evalclimb.apps.environment import child_environment
from evalclimb.apps.folder import Folder
from evalclimb.apps.layout import layout_of
from evalclimb.apps.process import Child
from evalclimb.apps.sandbox import is_sandboxed, sandboxed
from evalclimb.errors import InputError
from evalclimb.project import Project
from evalclimb.variant import Variant

Program = str | Sequence[str]
"""A Python function as "file.py:function", or a command."""


class RaisedError(CrashError):
    """The user's function raised an exception."""

    def __init__(self, summary: str, traceback: str) -> None:
        super().__init__(traceback)
        self.summary = summary


def files_of(program: Program, start: Path) -> list[str]:
    """The files that a program names by a relative path."""
    names = [program.rpartition(":")[0]] if isinstance(program, str) else program
    return [name for name in names if not os.path.isabs(name) and os.path.isfile(start / name)]  # noqa: PTH113, PTH117


class UserCode:
    def __init__(self, project: Project, start: Path, programs: Sequence[Program]) -> None:
        app = project.spec.app
        self.named = [name for program in programs for name in files_of(program, start)]
        self.layout = layout_of(project, start, [*self.named, *app.editable])
        self.variables = child_environment(project)
        self.timeout_s = app.timeout_s
        self.in_process = app.isolation == "none"
        self.threads = ThreadPoolExecutor(project.spec.concurrency)  # asyncio's own pool is smaller
        self.is_sandboxed = is_sandboxed(app)
        own_pythons = (folder / ".venv/bin/python" for folder in (start, self.layout.root))
        self.python = str(next((path for path in own_pythons if path.exists()), sys.executable))

    @asynccontextmanager
    async def session(
        self, variant: Variant, fixtures: Mapping[str, str | bytes | None]
    ) -> AsyncIterator["Session"]:
        session = Session(self, variant, fixtures)
        try:
            yield session
        finally:
            await session.close()


class Session:
    """One trial's use of the code. Its calls share one Python process and one `timeout_s`."""

    def __init__(
        self, code: UserCode, variant: Variant, fixtures: Mapping[str, str | bytes | None]
    ) -> None:
        self._code = code
        self._edited = list(variant.files)
        self._seed = {**variant.files, **fixtures}
        self._left_s = code.timeout_s
        self._folder: Folder | None = None
        self._python: Child | None = None

    @property
    def folder(self) -> Folder:
        if self._folder is None:
            self._folder = Folder(self._code.layout)
            self._folder.write(
                {
                    name: it.encode() if isinstance(it, str) else it
                    for name, it in self._seed.items()
                }
            )
            self._folder.mark_seeded()
        return self._folder

    async def send(self, program: Program, request: dict[str, Any]) -> object:
        """Gives a function or a command one JSON object, and returns its reply."""
        if isinstance(program, str):
            return await self.call(program, request)
        return await self._timed(self._run_command(program, request))

    async def call(self, target: str, /, *args: object, **kwargs: object) -> Any:
        return await self._order({"target": target, "args": args, "kwargs": kwargs})

    async def describe(self, target: str) -> dict[str, Any]:
        return dict(await self._order({"target": target, "describe": True}))

    async def end_state(self) -> dict[str, str | None]:
        await self._stop_python()
        return self._folder.changes() if self._folder else {}

    async def close(self) -> None:
        try:
            await self._stop_python()
        finally:
            if self._folder:
                self._folder.remove()

    async def _order(self, order: dict[str, Any]) -> Any:
        carry_out = self._in_process if self._code.in_process else self._in_child
        reply = await self._timed(carry_out(order))
        if "not_found" in reply:
            raise InputError(f"Cannot load {order['target']!r}: {reply['not_found']}.")
        if "api" in reply:
            raise reported_fault(reply["api"])
        if "raised" in reply:
            raise RaisedError(reply["raised"], reply["traceback"])
        return reply["value"]

    async def _in_child(self, order: dict[str, Any]) -> Any:
        command = [self._code.python, "-B", child_script.__file__]
        self._python = self._python or await self._start(command)
        self._python.write(json.dumps(order).encode() + b"\n")
        return _parse(await self._python.read_line())

    async def _in_process(self, order: dict[str, Any]) -> Any:
        try:
            function = child_script.load(order["target"], self._code.layout.start)
            if order.get("describe"):
                return {"value": child_script.describe(function)}
            call = partial(function, *order["args"], **order["kwargs"])
            if inspect.iscoroutinefunction(function):
                value = await call()
            else:
                value = await asyncio.wrap_future(self._code.threads.submit(call))
            return {"value": json.loads(json.dumps(value, default=child_script.plain))}
        except (Exception, SystemExit) as error:
            return child_script.failure(error)

    async def _run_command(self, command: Sequence[str], request: dict[str, Any]) -> object:
        program = command[0]
        if not shutil.which(self.folder.start / program if "/" in program else program):
            raise InputError(f"Cannot run {program!r}: it is not on PATH, or not executable.")
        child = await self._start(command)
        try:
            child.write(json.dumps(request).encode() + b"\n", last=True)
            return _parse(await child.read_to_exit())
        finally:
            await child.stop()

    async def _start(self, command: Sequence[str]) -> Child:
        code, folder = self._code, self.folder
        variables = code.variables | {"HOME": str(folder.home), "TMPDIR": str(folder.home)}
        if code.is_sandboxed:
            command = sandboxed(command, code.layout, folder, self._edited)
        return await Child.start(command, folder.start, variables, code.is_sandboxed)

    async def _stop_python(self) -> None:
        child, self._python = self._python, None
        if child:
            await child.stop()

    async def _timed(self, work: Awaitable[Any]) -> Any:
        started = time.monotonic()
        try:
            async with asyncio.timeout(self._left_s):
                return await work
        except TimeoutError:
            limit = self._code.timeout_s
            raise CodeTimeoutError(f"The code ran past app.timeout_s ({limit:g} s).") from None
        finally:
            self._left_s -= time.monotonic() - started


def _parse(output: bytes) -> Any:
    """The whole output as JSON, or its last line, since programs also log there."""
    text = output.decode(errors="replace").strip()
    for candidate in (text, text.rpartition("\n")[2]):
        with suppress(ValueError, RecursionError):
            return json.loads(candidate)
    raise CrashError(f"The command should print JSON, but printed {text[-200:]!r}.")
