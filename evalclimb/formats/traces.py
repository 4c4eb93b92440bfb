"""Makes a conversation of a trace's steps. Every tracing format reads its rows into steps."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, Literal

from evalclimb.cases.packed import pack, unpack
from evalclimb.conversation import Message, ToolCall
from evalclimb.formats.conversation import Conversation, Found, attempt
from evalclimb.formats.fields import as_text, is_empty, unpacked
from evalclimb.formats.messages import Chat, text_of
from evalclimb.formats.payloads import answered, asked, passages
from evalclimb.formats.record import BadRecordError
from evalclimb.frozen import Frozen

StepKind = Literal["model", "tool", "retrieval", "other"]
_UNKNOWN_TIME = datetime.max.replace(tzinfo=UTC)


class Step(Frozen):
    place: str
    id: str = ""
    parent: str = ""
    kind: StepKind = "other"
    name: str = ""
    start: datetime | None = None
    input: Any = None
    output: Any = None
    thread: str = ""
    tags: tuple[str, ...] = ()
    answers: tuple[str, ...] = ()
    fields: Any = None


class Traces:
    """Steps arrive in any order and any file, so all are held until the source has been read."""

    def __init__(self, no_input_hint: str, keep_fields: bool) -> None:
        self._steps: dict[str, list[bytes]] = {}
        self._hint, self._keep_fields = no_input_hint, keep_fields

    def add(self, trace: Any, step: Step) -> None:
        if is_empty(trace):
            raise BadRecordError("it names no trace")
        kept = step if self._keep_fields else step.model_copy(update={"fields": None})
        self._steps.setdefault(as_text(trace), []).append(pack(kept))

    def conversations(self) -> Iterator[Found]:
        for trace in list(self._steps):
            steps = _in_order([unpack(packed, Step) for packed in self._steps.pop(trace)])
            place = f"{steps[0].place}, trace {trace:.32}"
            yield attempt(place, _conversation, place, steps, self._hint)


def _in_order(parts: list[Step]) -> list[Step]:
    """By time, outer steps first. Parts with one id, such as a start and an end, are one step."""
    by_id: dict[object, Step] = {}
    for position, part in enumerate(parts):
        known = by_id.get(part.id or position)
        news = {name: getattr(part, name) for name in part.model_fields_set - {"place"}}
        if known:
            news["tags"] = known.tags + part.tags
        by_id[part.id or position] = known.model_copy(update=news) if known else part

    def order(step: Step) -> tuple[bool, datetime, int, str]:
        depth, inner = 0, step
        while inner.parent in by_id and depth < len(by_id):
            depth, inner = depth + 1, by_id[inner.parent]
        # Clocks differ between services, so a root is first whatever its time.
        is_root = not step.parent and step.kind == "other"
        return not is_root, step.start or _UNKNOWN_TIME, depth, step.id

    return sorted(by_id.values(), key=order)


def _conversation(place: str, steps: list[Step], hint: str) -> Conversation:
    # The earliest input is the user's. A model call further in may see it inside a template.
    inputs = ((step, _input_of(step)) for step in steps if step.kind != "tool")
    asker, opening = next(((s, found) for s, found in inputs if _said(found)), (steps[0], ()))
    if not opening and isinstance(unpacked(asker.input), dict) and not is_empty(asker.input):
        opening = (Message(role="user", text=as_text(asker.input)),)
    if not opening:
        raise BadRecordError(f"the trace holds no user message. {hint}")
    messages = _messages(steps, asker, opening)
    # A retriever that wraps another logs the same passages twice.
    retrievals = dict.fromkeys(tuple(passages(s.output)) for s in steps if s.kind == "retrieval")
    found = tuple(text for texts in retrievals for text in texts)
    return Conversation(
        place=place,
        messages=messages,
        context={len(_said(messages)) - 1: found} if found else {},
        thread=next((step.thread for step in steps if step.thread), ""),
        created_at=next((step.start for step in steps if step.start), None),
        tags=tuple(tag for step in steps for tag in step.tags),
        answers=asker.answers,
        fields=next((step.fields for step in steps if step.fields), None),
    )


def _messages(steps: list[Step], asker: Step, opening: tuple[Message, ...]) -> tuple[Message, ...]:
    calls = [_exchange(step) for step in steps if step.kind == "model"]
    outer = _exchange(asker) if asker.kind == "other" else ()
    # The last call of an agent's loop repeats all that came before it.
    continuing = (found for found in reversed(calls) if _continues(found, opening))
    messages = next(continuing, outer if _continues(outer, opening) else opening)
    end = max(at for at, message in enumerate(messages) if message.role == "user") + 1
    reply = list(messages[end:])
    final = next((found[-1] for found in (outer, *calls[::-1]) if _ends_in_answer(found)), None)
    if final and _ends_in_answer(reply) and _ends_in_answer(outer):
        reply.pop()  # the app may have changed the model's words before the user saw them
    tools = [_tool_call(step) for step in steps if step.kind == "tool"]
    if tools and not any(call.result for message in reply for call in message.tool_calls):
        reply = [Message(role="assistant", tool_calls=tuple(tools))] + [
            message for message in reply if not message.tool_calls
        ]
    if final and not _ends_in_answer(reply):
        reply.append(final)
    return (*messages[:end], *reply)


def _input_of(step: Step) -> tuple[Message, ...]:
    return Chat().extend(asked(step.input)).messages


def _exchange(step: Step) -> tuple[Message, ...]:
    output = answered(step.output)
    alone = Chat().extend(output, "assistant").messages
    if _said(alone):  # a graph's state, which repeats its input
        return alone
    return Chat().extend(asked(step.input)).extend(output, "assistant").messages


def _tool_call(step: Step) -> ToolCall:
    output = unpacked(step.output)
    for key in ("output", "kwargs", "content"):  # LangChain wraps the result in a message
        output = output.get(key, output) if isinstance(output, dict) else output
    result = None if output is None else text_of(output)
    return ToolCall(name=step.name, arguments=unpacked(step.input), result=result)


def _said(messages: tuple[Message, ...]) -> list[str]:
    return [message.text.strip() for message in messages if message.role == "user"]


def _continues(messages: tuple[Message, ...], opening: tuple[Message, ...]) -> bool:
    said, first = _said(messages), _said(opening)
    return said[: len(first)] == first or said[-len(first) :] == first


def _ends_in_answer(messages: tuple[Message, ...] | list[Message]) -> bool:
    return bool(messages) and messages[-1].role == "assistant" and not messages[-1].tool_calls
