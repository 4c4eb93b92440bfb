"""What evalclimb and its SDK process say to each other."""

import asyncio
import pickle
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from evalclimb.errors import EvalclimbError
from evalclimb.models.wire import WireMessage

HEADER_BYTES = 4


class ClientSettings(NamedTuple):
    model: str
    provider: str
    base_url: str | None
    api_key: str | None
    silence_s: float
    environment: dict[str, str]
    """The SDK reads its variables from here, since they may have changed since it started."""


@dataclass
class Answer:
    """A call that fails may have a message too: a stream that breaks has still been paid for."""

    message: WireMessage | None = None
    error: EvalclimbError | None = None
    lost: bool = False
    """The call may have been billed beyond what `message` shows."""


def frame(value: object) -> bytes:
    content = pickle.dumps(value)
    return len(content).to_bytes(HEADER_BYTES) + content


async def read_frames(reader: asyncio.StreamReader) -> AsyncIterator[Any]:
    """Ends when the other side has gone."""
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            size = int.from_bytes(await reader.readexactly(HEADER_BYTES))
            yield pickle.loads(await reader.readexactly(size))
