"""Joins the logged parts of a conversation, so that it counts once."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from typing import Any, NamedTuple

from evalclimb.ground.base.case import Kind
from evalclimb.ground.base.conversation import Message
from evalclimb.ground.base.figures import counted
from evalclimb.ground.formats.conversation import Conversation
from evalclimb.ground.formats.packed import pack, unpack
from evalclimb.ground.formats.record import MISSHAPEN, Note, Skipped, TracePart, skip

_HASH_BYTES = 8


class Part(NamedTuple):
    """A packed conversation, with what shows whether it belongs to a longer one."""

    packed: bytes
    thread: str = ""
    hashes: bytes = b""
    """One for each message, end to end. Empty if it is no log, and so stands alone."""
    adds_something: bool = False
    """Tags or an answer of its own show that it is more than an earlier stage."""
    start: int = 0
    traces: Mapping[str, TracePart] | None = None

    @property
    def stages(self) -> list[bytes]:
        return [
            self.hashes[at : at + _HASH_BYTES] for at in range(0, len(self.hashes), _HASH_BYTES)
        ]


def as_part(conversation: Conversation, kind: Kind) -> Part | Skipped:
    try:
        packed = pack(conversation)
    except MISSHAPEN as error:
        return skip(conversation.place, error)
    traces = conversation.traces or None
    if kind == "ticket" or conversation.is_case or not conversation.user_turns:
        return Part(packed, traces=traces)
    thread, adds_something = conversation.thread, bool(conversation.tags or conversation.answers)
    return Part(packed, thread, _hashes(conversation), adds_something, conversation.start, traces)


def join_threads(found: Iterable[Part | Skipped | Note]) -> Iterator[bytes | Skipped | Note]:
    """Parts belong together if they name one thread, or if one repeats another as its history."""
    threads: dict[str, list[bytes]] = {}
    loose: dict[bytes, list[Part]] = {}
    parts = 0
    for item in found:
        if not (isinstance(item, Part) and item.hashes):
            yield item.packed if isinstance(item, Part) else item
            continue
        parts += 1
        if item.thread:
            threads.setdefault(item.thread, []).append(item.packed)
        else:
            loose.setdefault(item.hashes[:_HASH_BYTES], []).append(item)
    whole = len(threads)
    for opening in list(loose):
        last = _longest(loose.pop(opening))
        whole += len(last)
        yield from last
    for name in list(threads):
        logged = [unpack(held, Conversation) for held in threads.pop(name)]
        yield pack(reduce(_continue, sorted(logged, key=_order)))
    if parts > whole:
        yield Note(text=f"{parts:,} records were joined into {counted(whole, 'conversation')}.")


def branch(parents: Mapping[Any, Any], leaf: Any) -> list[Any]:
    """Returns the keys that lead to a leaf of a tree of messages, from the root on."""
    followed: dict[Any, None] = {}
    while leaf in parents and leaf not in followed:
        followed[leaf], leaf = None, parents[leaf]
    return list(reversed(followed))


def _longest(parts: list[Part]) -> list[bytes]:
    """Leaves out each part that another continues. That one then starts where the first did."""
    continued = {stage for part in parts for stage in part.stages[:-1]}
    kept, starts = [], {}
    for part in parts:
        if part.adds_something or part.stages[-1] not in continued:
            kept.append(part)
        else:
            starts[part.stages[-1]] = part.start
    return [_from(part, min(starts.get(s, part.start) for s in part.stages)) for part in kept]


def _from(part: Part, start: int) -> bytes:
    if start == part.start:
        return part.packed
    conversation = unpack(part.packed, Conversation)
    added = sum(message.role == "user" for message in conversation.messages[start : part.start])
    context = {turn + added: passages for turn, passages in conversation.context.items()}
    return pack(conversation.model_copy(update={"start": start, "context": context}))


def _hashes(conversation: Conversation) -> bytes:
    """A hash of the conversation up to each message. Results arrive later, so are left out."""
    so_far, stages = hashlib.blake2b(digest_size=_HASH_BYTES), []
    for message in conversation.messages:
        calls = [call.name for call in message.tool_calls]
        so_far.update(f"{message.role}{calls}{len(message.text)} {message.text}".encode())
        for attachment in message.attachments:
            so_far.update(attachment.sha256.encode())
        stages.append(so_far.digest())
    return b"".join(stages)


def _order(part: Conversation) -> tuple[float, int, list[str]]:
    time = part.created_at.timestamp() if part.created_at else 0
    return time, len(part.messages), [message.text for message in part.messages]


def _said(message: Message) -> tuple[str, ...]:
    return message.text, *(attachment.sha256 for attachment in message.attachments)


def _continue(so_far: Conversation, part: Conversation) -> Conversation:
    """The part may repeat all, some or none of the turns so far."""
    old, new = so_far.user_turns, part.user_turns
    said = [_said(so_far.messages[at]) for at in old]
    says = [_said(part.messages[at]) for at in new]
    repeated = next((n for n in range(len(says), 0, -1) if said[-n:] == says[:n]), 0)
    if repeated == len(says):  # the last turn again, taken further
        messages = so_far.messages[: old[-1]] + part.messages[new[-1] :]
    else:
        messages = so_far.messages + part.messages[new[repeated] :]
    context = {turn + len(old) - repeated: passages for turn, passages in part.context.items()}
    joined = {
        "context": so_far.context | context,
        "tags": so_far.tags + part.tags,
        "personal": so_far.personal | part.personal,
        "traces": so_far.traces | part.traces,
    }
    return so_far.model_copy(update={"messages": messages, **joined})
