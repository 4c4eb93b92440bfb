"""Joins the logged parts of a conversation, so that it counts once."""

from collections.abc import Iterable, Iterator
from functools import reduce
from typing import TypeGuard

from evalclimb.cases.packed import pack, unpack
from evalclimb.figures import counted
from evalclimb.formats.conversation import Conversation, Found
from evalclimb.formats.record import MISSHAPEN, Note, Skipped, skip


def packed(item: Found) -> bytes | Skipped | Note:
    """A conversation as bytes, unless it holds what cannot be stored."""
    if not isinstance(item, Conversation):
        return item
    try:
        return pack(item)
    except MISSHAPEN as error:
        return skip(item.place, error)


def join_threads(found: Iterable[Found]) -> Iterator[bytes | Skipped | Note]:
    """Parts belong together if they name one thread, or if one repeats another as its history."""
    threads: dict[str, list[bytes]] = {}
    loose: dict[int, list[tuple[int, bytes]]] = {}
    continued: set[int] = set()
    parts = 0
    for item in found:
        held = packed(item)
        if not (isinstance(held, bytes) and _is_log(item)):
            yield held
            continue
        parts += 1
        if item.thread:
            threads.setdefault(item.thread, []).append(held)
        else:
            stages = _stages(item)
            continued.update(stages[:-1])
            # Tags or an answer of its own show that it is more than an earlier stage.
            stage = 0 if item.tags or item.answers else stages[-1]
            loose.setdefault(stages[0], []).append((stage, held))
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


def _is_log(item: Found) -> TypeGuard[Conversation]:
    return isinstance(item, Conversation) and not item.is_case and bool(item.user_turns)


def _stages(conversation: Conversation) -> list[int]:
    """A hash of the conversation up to each message. Results arrive later, so are left out."""
    stages = [0]
    for message in conversation.messages:
        calls = tuple(call.name for call in message.tool_calls)
        stages.append(hash((stages[-1], message.role, message.text, calls)))
    return stages[1:]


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
