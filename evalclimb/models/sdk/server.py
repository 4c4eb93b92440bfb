"""The SDK process. Each socket that it is handed is one client; it ends with its parent."""

import asyncio
import os
import socket
from contextlib import aclosing, closing

from evalclimb.errors import EvalclimbError, ServiceError
from evalclimb.models.sdk.calls import SdkCaller
from evalclimb.models.sdk.frames import ClientSettings, frame, read_frames
from evalclimb.models.wire import Json


async def serve(parent: socket.socket) -> None:
    clients: set[asyncio.Task[None]] = set()
    while handed := (await asyncio.to_thread(socket.recv_fds, parent, 1, 1))[1]:
        client = asyncio.create_task(_serve_client(socket.socket(fileno=handed[0])))
        clients.add(client)
        client.add_done_callback(clients.discard)
    os._exit(0)


async def _serve_client(line: socket.socket) -> None:
    reader, writer = await asyncio.open_connection(sock=line)
    requests = read_frames(reader)
    running: dict[int, asyncio.Task[None]] = {}

    async def answer(number: int, body: Json) -> None:
        try:
            writer.write(frame((number, await caller.call(body))))
        finally:
            running.pop(number, None)

    with closing(writer):
        try:
            caller = _caller(await anext(requests))
        except Exception as error:
            known = isinstance(error, EvalclimbError)
            writer.write(frame(error if known else ServiceError(f"The SDK fails: {error!r}")))
            return
        writer.write(frame(None))
        async with aclosing(caller):
            async for number, body in requests:
                if body:
                    running[number] = asyncio.create_task(answer(number, body))
                elif unwanted := running.pop(number, None):
                    unwanted.cancel()
            for unwanted in running.values():
                unwanted.cancel()


def _caller(settings: ClientSettings) -> SdkCaller:
    os.environ.clear()
    os.environ.update(settings.environment)
    return SdkCaller(settings)
