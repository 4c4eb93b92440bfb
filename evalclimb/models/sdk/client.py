"""Starts the SDK process, and makes calls through it."""

import asyncio
import atexit
import pickle
import socket
import subprocess
import sys
from functools import cache
from itertools import count

from evalclimb.errors import ServiceError
from evalclimb.models.sdk.frames import HEADER_BYTES, Answer, ClientSettings, frame, read_frames
from evalclimb.models.wire import Json

_GONE = "The process that calls the model has died. Finished calls are stored; add --resume."


@cache
def start_process() -> socket.socket:
    """Returns at once. The process serves every step, until this one ends in any way."""
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "evalclimb.models.sdk"],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the command to handle
        )
    atexit.register(process.wait)
    atexit.register(process.kill)
    return ours


class SdkClient:
    def __init__(self, settings: ClientSettings) -> None:
        """Waits for the SDK to accept the settings, so that nothing is paid for if it will not."""
        line = _connect(settings)
        self._numbers = count()
        self._waiting: dict[int, asyncio.Future[Answer]] = {}
        self._streams = asyncio.ensure_future(asyncio.open_connection(sock=line))
        self._listening = asyncio.create_task(self._listen())

    async def call(self, body: Json) -> Answer:
        _, writer = await asyncio.shield(self._streams)
        if self._listening.done():
            raise ServiceError(_GONE)
        number = next(self._numbers)
        self._waiting[number] = asyncio.get_running_loop().create_future()
        writer.write(frame((number, body)))
        try:
            return await self._waiting[number]
        except asyncio.CancelledError:
            writer.write(frame((number, None)))
            raise
        finally:
            del self._waiting[number]

    async def aclose(self) -> None:
        _, writer = await self._streams
        writer.transport.abort()
        await self._listening

    async def _listen(self) -> None:
        reader, _ = await asyncio.shield(self._streams)
        async for number, answer in read_frames(reader):
            self._hand_over(number, answer)
        for number in self._waiting:
            self._hand_over(number, Answer(error=ServiceError(_GONE), lost=True))

    def _hand_over(self, number: int, answer: Answer) -> None:
        if (waiting := self._waiting.get(number)) and not waiting.done():
            waiting.set_result(answer)


def _connect(settings: ClientSettings) -> socket.socket:
    ours, theirs = socket.socketpair()
    try:
        with theirs:
            _hand_to_process(theirs)
        ours.sendall(frame(settings))
        with ours.makefile("rb") as replies:
            replies.read(HEADER_BYTES)
            refusal = pickle.load(replies)
    except (OSError, EOFError):
        refusal = ServiceError(_GONE)
    if refusal:
        ours.close()
        raise refusal
    return ours


def _hand_to_process(line: socket.socket) -> None:
    try:
        socket.send_fds(start_process(), [b"."], [line.fileno()])
    except ConnectionError:  # a notebook or a worker outlives one run
        start_process.cache_clear()
        socket.send_fds(start_process(), [b"."], [line.fileno()])
