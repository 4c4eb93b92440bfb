"""Calls a user's functions in our own process, for `isolation: none`."""

import asyncio
import inspect
import json
import sys
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from threading import Lock, Thread
from typing import Any, TextIO

from evalclimb.engine.apps.layout import Layout
from evalclimb.engine.apps.secrets import Secrets
from evalclimb.engine.apps.worker import calls
from evalclimb.engine.context.run_context import RunContext


class InProcess:
    """Its functions are imported at once, and stay as they are for the run."""

    def __init__(self, context: RunContext, layout: Layout, targets: Sequence[str]) -> None:
        self._layout, self._secrets = layout, Secrets(context)
        self._threads = ThreadPoolExecutor(
            context.spec.concurrency
        )  # asyncio's own pool is smaller
        self._versions = context.snapshot.once(
            (InProcess, *targets),
            lambda: {name: layout.path(name).stat().st_mtime_ns for name in layout.named},
        )
        sys.path[:0] = [it for it in map(str, layout.import_folders) if it not in sys.path]
        for target in targets:
            with suppress(Exception, SystemExit), hiding_printed(self._secrets):
                self._load(target)  # its first call reports what is wrong

    async def carry_out(self, order: dict[str, Any]) -> dict[str, Any]:
        try:
            with hiding_printed(self._secrets):
                call = calls.prepared(self._load(order["target"]), order)
                if inspect.iscoroutinefunction(call):
                    value = call()
                else:
                    value = await asyncio.wrap_future(self._threads.submit(call))
                if inspect.iscoroutine(value):
                    running = asyncio.run_coroutine_threadsafe(_caught(value), _users_loop())
                    value, exited = await asyncio.wrap_future(running)
                    if exited:
                        raise exited
            return {"value": json.loads(json.dumps(value, default=calls.plain))}
        except (Exception, SystemExit) as error:
            return calls.failure(error)

    def _load(self, target: str) -> Callable[..., Any]:
        file = self._layout.file_of(target)
        return calls.load(target, self._layout.start, file, self._versions.get(file or ""))


@cache
def _users_loop() -> asyncio.AbstractEventLoop:
    """Returns the one loop for a user's coroutines, whose clients and locks outlive a run."""
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, name="evalclimb-user-code", daemon=True).start()
    return loop


async def _caught(work: Coroutine[Any, Any, Any]) -> tuple[Any, SystemExit | None]:
    """An exit would otherwise stop the loop."""
    try:
        return await work, None
    except SystemExit as exited:
        return None, exited


class _Filtered:
    """A stream that hides secrets. It passes on whole lines, so that none is cut in two."""

    def __init__(self, stream: TextIO, secrets: Secrets) -> None:
        self.stream, self._secrets = stream, secrets
        self._unfinished = ""
        self._lock = Lock()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def write(self, text: str) -> int:
        with self._lock:
            lines, end, self._unfinished = (self._unfinished + text).rpartition("\n")
        self.stream.write(self._secrets.hide_in_error(lines + end))
        return len(text)

    def writelines(self, lines: Sequence[str]) -> None:
        self.write("".join(lines))

    def finish(self) -> None:
        with self._lock:
            rest, self._unfinished = self._unfinished, ""
        self.stream.write(self._secrets.hide_in_error(rest))


_callers: list[Secrets] = []
_swapping = Lock()


@contextmanager
def hiding_printed(secrets: Secrets) -> Iterator[None]:
    """Hides secrets in what Python code prints or logs within the block. Blocks may overlap."""
    with _swapping:
        _callers.append(secrets)
        for name in ("stdout", "stderr"):
            if not isinstance(stream := getattr(sys, name), _Filtered):
                setattr(sys, name, _Filtered(stream, secrets))
    try:
        yield
    finally:
        with _swapping:
            _callers.remove(secrets)
            for name in () if _callers else ("stdout", "stderr"):
                if isinstance(stream := getattr(sys, name), _Filtered):
                    stream.finish()
                    setattr(sys, name, stream.stream)
