"""Joins the logged parts of a conversation, so that it counts once."""

import hashlib
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import NamedTuple

from evalclimb.cases.case import Kind
from evalclimb.cases.packed import pack, unpack
from evalclimb.figures import counted
from evalclimb.formats.conversation import Conversation
from evalclimb.formats.record import MISSHAPEN, Note, Skipped, skip


class Part(NamedTuple):
    """A packed conversation, with what shows whether it belongs to a longer one."""

    packed: bytes
    thread: str = ""
    stages: tuple[bytes, ...] = ()
    """Empty if it is no log, and so stands alone."""
    adds_something: bool = False
    """Tags or an answer of its own show that it is more than an earlier stage."""


def as_part(conversation: Conversation, kind: Kind) -> Part | Skipped:
    try:
        packed = pack(conversation)
    except MISSHAPEN as error:
        return skip(conversation.place, error)
    if kind == "ticket" or conversation.is_case or not conversation.user_turns:
        return Part(packed)
    adds_something = bool(conversation.tags or conversation.answers)
    return Part(packed, conversation.thread, _stages(conversation), adds_something)


def join_threads(found: Iterable[Part | Skipped | Note]) -> Iterator[bytes | Skipped | Note]:
    """Parts belong together if they name one thread, or if one repeats another as its history."""
    threads: dict[str, list[bytes]] = {}
    loose: dict[bytes, list[tuple[bytes, bytes]]] = {}
    continued: set[bytes] = set()
    parts = 0
    for item in found:
        if not (isinstance(item, Part) and item.stages):
            yield item.packed if isinstance(item, Part) else item
            continue
        parts += 1
        if item.thread:
            threads.setdefault(item.thread, []).append(item.packed)
        else:
            continued.update(item.stages[:-1])
            stage = b"" if item.adds_something else item.stages[-1]
            loose.setdefault(item.stages[0], []).append((stage, item.packed))
    whole = len(threads)
    for opening in list(loose):
        last = [held for stage, held in loose.pop(opening) if stage not in continued]
        whole += len(last)
        yield from last
    for name in list(threads):
        logged = [unpack(held, Conversation) for held in threads.pop(name)]
        yield pack(reduce(_continue, sorted(logged, key=_order)))
    if parts > whole:
        yield Note(text=f"{parts:,} logged exchanges form {counted(whole, 'conversation')}.")


def _stages(conversation: Conversation) -> tuple[bytes, ...]:
    """A hash of the conversation up to each message. Results arrive later, so are left out."""
    so_far, stages = hashlib.blake2b(digest_size=8), []
    for message in conversation.messages:
        calls = [call.name for call in message.tool_calls]
        so_far.update(f"{message.role}{calls}{len(message.text)} {message.text}".encode())
        stages.append(so_far.digest())
    return tuple(stages)


def _order(part: Conversation) -> tuple[float, int, list[str]]:
    time = part.created_at.timestamp() if part.created_at else 0
    return time, len(part.messages), [message.text for message in part.messages]


def _continue(so_far: Conversation, part: Conversation) -> Conversation:
    """The part may repeat all, some or none of the turns so far."""
    old, new = so_far.user_turns, part.user_turns
    said = [so_far.messages[at].text for at in old]
    says = [part.messages[at].text for at in new]
    repeated = next((n for n in range(len(says), 0, -1) if said[-n:] == says[:n]), 0)
    if repeated == len(says):  # the last turn again, taken further
        messages = so_far.messages[: old[-1]] + part.messages[new[-1] :]
    else:
        messages = so_far.messages + part.messages[new[repeated] :]
    context = {turn + len(old) - repeated: passages for turn, passages in part.context.items()}
    joined = {"context": so_far.context | context, "tags": so_far.tags + part.tags}
    return so_far.model_copy(update={"messages": messages, **joined})
