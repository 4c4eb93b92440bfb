"""The replies that a climb has paid for, which answer the same request under another variant."""

import asyncio
import base64
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple
from weakref import WeakValueDictionary

import pyarrow as pa
import pyarrow.compute as pc

from evalclimb.ground.base.frozen import Frozen
from evalclimb.ground.store.erasure import REPLIES_TABLE
from evalclimb.ground.store.store import Store
from evalclimb.ground.store.table import Table

MOST_CHARS = 200_000
"""Of one trial's replies, packed. Its earliest are stored, as the likeliest to be asked for."""


class Reply(NamedTuple):
    """A provider's whole answer, as it was sent."""

    body: bytes
    content_type: str
    latency_s: float


class StoredReply(Frozen):
    run: str
    case_id: str
    repeat: int
    request: str
    """A hash of the request, and how often its trial had sent the same before."""
    body: str
    """Compressed with zlib, in Base64."""
    content_type: str
    latency_s: float


REPLIES = Table(REPLIES_TABLE, StoredReply)


@dataclass(eq=False)
class Slot:
    """One request of a case and repeat. Whoever pays for its reply holds the lock meanwhile."""

    request: str
    reply: Reply | None = None
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class AttemptReplies:
    """What one attempt at a trial shares with the other variants on its case and repeat."""

    def __init__(self, slots: dict[str, Slot], is_secret: Callable[[str], bool]) -> None:
        self._slots, self._is_secret = slots, is_secret
        self._taken: set[str] = set()
        self._paid: list[Slot] = []

    @contextmanager
    def slot(self, request: str) -> Iterator[Slot]:
        """The same request sent again gets another slot, as a second sample, unless it failed."""
        name = next(it for n in count() if (it := f"{request}-{n}") not in self._taken)
        self._taken.add(name)
        try:
            yield self._slots.setdefault(name, Slot(name))
        except BaseException:
            self._taken.remove(name)
            raise

    def share(self, slot: Slot, reply: Reply, said: str) -> None:
        """`said` is the reply in one piece, since a stream may split a secret."""
        if not self._is_secret(f"{said}\n{reply.body.decode(errors='replace')}"):
            slot.reply = reply
            self._paid.append(slot)

    def withdraw(self) -> None:
        """Takes back the replies of an attempt that does not count."""
        for slot in self._paid:
            slot.reply = None

    def rows(self, run: str, case_id: str, repeat: int) -> Iterator[StoredReply]:
        room = MOST_CHARS
        for slot in self._paid:
            assert slot.reply
            packed = base64.b64encode(zlib.compress(slot.reply.body)).decode()
            if len(packed) <= room:
                room -= len(packed)
                reply = slot.reply._asdict() | {"body": packed}
                yield StoredReply(
                    run=run, case_id=case_id, repeat=repeat, request=slot.request, **reply
                )


class _Slots(dict[str, Slot]):
    """A dict that can be referred to weakly."""


class StepReplies:
    """The replies on one step's cases. Only those of running trials are unpacked."""

    def __init__(self, store: Store, run: str, case_ids: Collection[str]) -> None:
        rows = store.arrow(REPLIES, run)
        rows = rows.filter(pc.is_in(rows["case_id"], pa.array(list(case_ids), pa.string())))
        self._stored: dict[tuple[str, int], list[StoredReply]] = defaultdict(list)
        self._in_use = WeakValueDictionary[tuple[str, int], _Slots]()
        self.add(REPLIES.decode(rows))

    def add(self, rows: Iterable[StoredReply]) -> None:
        for row in rows:
            self._stored[row.case_id, row.repeat].append(row)

    def slots(self, case_id: str, repeat: int) -> dict[str, Slot]:
        if (slots := self._in_use.get((case_id, repeat))) is None:
            stored = self._stored[case_id, repeat]
            slots = _Slots({row.request: Slot(row.request, _unpacked(row)) for row in stored})
            self._in_use[case_id, repeat] = slots
        return slots


def _unpacked(row: StoredReply) -> Reply:
    return Reply(zlib.decompress(base64.b64decode(row.body)), row.content_type, row.latency_s)
