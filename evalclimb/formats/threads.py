"""Joins the logged parts of a conversation, so that it counts once."""

from collections.abc import Iterable, Iterator
from functools import reduce

from evalclimb.cases.packed import pack, unpack
from evalclimb.figures import counted
from evalclimb.formats.conversation import Conversation, Found
from evalclimb.formats.record import MISSHAPEN, Note, skip


def join_threads(found: Iterable[Found]) -> Iterator[Found]:
    """Parts belong together if they name one thread, or if one repeats another as its history."""
    threads: dict[str, list[bytes]] = {}
    loose: dict[int, list[tuple[int, bytes]]] = {}
    continued: set[int] = set()
    parts = 0
    for item in found:
        if not isinstance(item, Conversation) or item.is_case or not item.user_turns:
            yield item
            continue
        try:
            packed = pack(item)
        except MISSHAPEN as error:
            yield skip(item.place, error)
            continue
        parts += 1
        if item.thread:
            threads.setdefault(item.thread, []).append(packed)
        else:
            stages = _stages(item)
            continued.update(stages[:-1])
            # Tags or an answer of its own show that it is more than an earlier stage.
            stage = 0 if item.tags or item.answers else stages[-1]
            loose.setdefault(stages[0], []).append((stage, packed))
    whole = len(threads)
    for opening in list(loose):
        last = [packed for stage, packed in loose.pop(opening) if stage not in continued]
        whole += len(last)
        yield from (unpack(packed, Conversation) for packed in last)
    for name in list(threads):
        logged = [unpack(packed, Conversation) for packed in threads.pop(name)]
        yield reduce(_continue, sorted(logged, key=_order))
    if parts > whole:
        yield Note(text=f"{parts:,} logged exchanges form {counted(whole, 'conversation')}.")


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
