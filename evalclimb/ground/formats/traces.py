"""Makes a conversation of a trace's steps. Every tracing format reads its rows into steps."""

from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from evalclimb.ground.base.conversation import Message, ToolCall
from evalclimb.ground.base.frozen import Frozen, fingerprint
from evalclimb.ground.formats.blocks import text_of
from evalclimb.ground.formats.conversation import Conversation, Found, attempt, collect
from evalclimb.ground.formats.fields import as_text, decoded, is_empty, unpacked
from evalclimb.ground.formats.messages import read_messages
from evalclimb.ground.formats.packed import pack, unpack
from evalclimb.ground.formats.payloads import (
    after_last_user,
    answered,
    asked,
    exchange,
    looks_serialised,
    passages,
    said,
)
from evalclimb.ground.formats.personal import PersonalKind, personal_values
from evalclimb.ground.formats.record import AS_IT_IS, BadRecordError, Record, TracePart
from evalclimb.ground.spec.cases import SourceSpec

StepKind = Literal["model", "tool", "retrieval", "aside", "other"]
"""An aside, such as a judge, a guardrail or an embedding, is no part of the conversation."""
Messages = tuple[Message, ...]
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
    personal: dict[str, PersonalKind] = {}
    alias: str = ""
    """Another id of its trace, by which a rating may name that."""

    @property
    def marks(self) -> set[str]:
        name = self.id or (self.kind, self.name, self.start)
        held = (key for key in ("input", "output", "thread", "answers") if getattr(self, key))
        return {fingerprint(name, key)[:8] for key in held}


class Traces:
    """Steps arrive in any order and any file, so all are held until the source has been read."""

    def __init__(self, no_input_hint: str, source: SourceSpec) -> None:
        self._steps: dict[str, list[bytes]] = {}
        self._hint, self._source = no_input_hint, source

    def add(self, trace: Any, step: Step) -> None:
        if is_empty(trace):
            raise BadRecordError("it names no trace")
        fields = step.fields if self._source.columns else None
        kept = step.model_copy(update={"fields": fields, "personal": personal_values(step.fields)})
        self._steps.setdefault(as_text(trace), []).append(pack(kept))

    def conversations(self) -> Iterator[Found]:
        for name in list(self._steps):
            steps = [unpack(packed, Step) for packed in self._steps.pop(name)]
            trace = _Trace(steps)
            place = f"{trace.steps[0].place}, trace {name:.32}"
            found = attempt(place, self._conversation, place, trace)
            parts = _trace_parts(name, steps) if self._source.block else {}
            yield found.model_copy(update={"traces": parts})

    def _conversation(self, place: str, trace: "_Trace") -> Conversation:
        steps = trace.steps
        earlier, messages = trace.turns(*self._opening(trace))
        # A retriever that wraps another logs the same passages twice.
        retrievals = dict.fromkeys(tuple(passages(s.output)) for s in trace.of_kind("retrieval"))
        found = tuple(text for texts in retrievals for text in texts)
        return Conversation(
            place=place,
            messages=earlier + messages,
            start=len(earlier) if said(earlier) else 0,
            context={len(said(messages)) - 1: found} if found else {},
            thread=next((step.thread for step in steps if step.thread), ""),
            created_at=next((step.start for step in steps if step.start), None),
            tags=tuple(tag for step in steps for tag in step.tags),
            answers=next((step.answers for step in steps if step.answers), ()),
            fields=next((step.fields for step in steps if step.fields), None),
            personal={text: kind for step in steps for text, kind in step.personal.items()},
        )

    def _opening(self, trace: "_Trace") -> tuple[Step, Messages]:
        """The earliest input is the user's. A model call further in may see it in a template."""
        candidates = trace.of_kind("other", "model", "retrieval")
        written_out = []
        for step in candidates:
            if texts := said(opening := read_messages(asked(step.input))):
                if not any(map(looks_serialised, texts)):
                    return _plainest(step, opening, trace.of_kind("model"))
                written_out.append((step, opening))
        if written_out:
            return written_out[0]
        for step in candidates:  # an agent may log its conversation only as it ends
            if said(whole := exchange([], answered(step.output))):
                return step, whole[: after_last_user(whole)]
        for step in candidates[:1]:
            if isinstance(given := decoded(step.input), dict) and given:
                if self._source.kind != "handwritten":
                    key = max(given, key=lambda key: len(as_text(given[key])))
                    raise BadRecordError(
                        "its input is an object that names no question. Name the field with the "
                        f"person's words, as in `input: input.{key}`. {AS_IT_IS}"
                    )
                return step, (Message(role="user", text=as_text(step.input)),)
        raise BadRecordError(f"the trace holds no user message. {self._hint}")


def _trace_parts(name: str, steps: list[Step]) -> dict[str, TracePart]:
    marks = [step.marks for step in steps]
    rating_steps = (step for step, held in zip(steps, marks, strict=True) if not held)
    ratings = tuple(tag for step in rating_steps for tag in step.tags)
    aliases = {step.alias: TracePart() for step in steps if step.alias}
    return aliases | {name: TracePart(marks=frozenset().union(*marks), ratings=ratings)}


def read_traces(
    steps: Callable[[Record], Iterator[tuple[Any, Step]]],
    hint: str,
    records: Iterable[Record],
    source: SourceSpec,
) -> Iterator[Found]:
    """Reads a tracing format. `steps` gives those of one record, each with its trace's id."""
    traces = Traces(hint, source)

    def add(record: Record) -> None:
        for trace, step in steps(record):
            traces.add(trace, step)

    yield from collect(records, add)
    yield from traces.conversations()


class _Call(NamedTuple):
    step: Step
    messages: Messages


class _Trace:
    def __init__(self, parts: list[Step]) -> None:
        """Parts with one id, such as a start and an end, are one step."""
        self._by_id: dict[object, Step] = {}
        for position, part in enumerate(parts):
            if known := self._by_id.get(part.id or position):
                news = {name: getattr(part, name) for name in part.model_fields_set - {"place"}}
                part = known.model_copy(update=news | {"tags": known.tags + part.tags})
            self._by_id[part.id or position] = part
        self.steps = sorted(self._by_id.values(), key=self._order)
        self._of_app = [
            step for step in self.steps if all(s.kind != "aside" for s in self._lineage(step))
        ]

    def of_kind(self, *kinds: StepKind) -> list[Step]:
        return [step for step in self._of_app if step.kind in kinds]

    def turns(self, asker: Step, opening: Messages) -> tuple[Messages, Messages]:
        """Returns what a model was shown before the trace's own input, and all from that on."""
        calls = self._calls()
        # The last call of an agent's loop repeats all that came before it.
        repeating = [
            call
            for call in calls
            if _places(opening, call.messages)
            and (call.step.kind == "model" or not self._encloses(asker, call.step))
        ]
        main = repeating[-1] if repeating else _Call(asker, _own_exchange(asker, opening))
        places = _places(opening, main.messages)
        start, end = places[-1 if asker.kind == "other" else 0]
        rest = main.messages[end:]
        if asker.kind == "other" and self._encloses(asker, main.step):
            # Whatever else a model was told as a user, within one request, the app told it.
            rest = tuple(message for message in rest if message.role == "assistant")
        last = _last_call(calls, main, said(opening)[-1]) if repeating else [main, *calls][-1]
        reply = self._reply(rest[after_last_user(rest) :], asker, main, last)
        sent = [opening, *(call.messages for call in calls[:1])]
        question = _with_attachments(main.messages[start:end], sent)
        messages = (*question, *rest[: after_last_user(rest)], *reply)
        return _without_instructions(main.messages[:start]), messages

    def _reply(self, reply: Messages, asker: Step, main: _Call, last: _Call) -> Messages:
        # The app may have changed the model's words before the user saw them.
        around = (s for s in self.of_kind("other", "model") if s is asker or not s.parent)
        outer = (_exchange(step) for step in around if self._encloses(step, last.step))
        if shown := next(filter(_ends_in_answer, outer), None):
            reply = (*(reply[:-1] if _ends_in_answer(reply) else reply), shown[-1])
        elif last is not main:
            reply += last.messages[-1:]
        tools = tuple(map(_tool_call, self.of_kind("tool")))
        if tools and not any(call.result for message in reply for call in message.tool_calls):
            answer = reply[-1:] if _ends_in_answer(reply) else ()
            return (Message(role="assistant", tool_calls=tools), *answer)
        return reply

    def _calls(self) -> list[_Call]:
        """Returns the model calls that have a reply. If none has, the app's own steps stand in."""
        for kind in ("model", "other"):
            calls = [_Call(step, _exchange(step)) for step in self.of_kind(kind)]
            if replied := [c for c in calls if c.messages and c.messages[-1].role == "assistant"]:
                return replied
        return []

    def _lineage(self, step: Step) -> list[Step]:
        """Returns the step, its parent and so on."""
        lineage = [step]
        while lineage[-1].parent in self._by_id and len(lineage) <= len(self._by_id):
            lineage.append(self._by_id[lineage[-1].parent])
        return lineage

    def _encloses(self, outer: Step, inner: Step) -> bool:
        lineage = self._lineage(inner)
        lost_its_parent = outer.kind == "other" and lineage[-1].kind != "other"
        return lost_its_parent or any(step is outer for step in lineage)

    def _order(self, step: Step) -> tuple[bool, datetime, int, str]:
        # Clocks differ between services, so a root is first whatever its time.
        is_root = not step.parent and step.kind == "other"
        return not is_root, step.start or _UNKNOWN_TIME, len(self._lineage(step)), step.id


def _plainest(first: Step, opening: Messages, calls: list[Step]) -> tuple[Step, Messages]:
    """A first call may be a router's or a title's template around what the last one is asked."""
    if first.kind == "model" and first is not calls[-1]:
        last = read_messages(asked(calls[-1].input))
        if said(last) and said(last)[-1] in said(opening)[-1] and not _places(opening, last):
            return calls[-1], last
    return first, opening


def _places(opening: Messages, messages: Messages) -> list[tuple[int, int]]:
    """Returns the start and end of each run of messages that repeats the opening's user turns."""
    turns = [at for at, message in enumerate(messages) if message.role == "user"]
    wanted, texts = said(opening), said(messages)
    starts = [at for at in range(len(texts)) if texts[at : at + len(wanted)] == wanted]
    return [(turns[at], turns[at + len(wanted) - 1] + 1) for at in starts]


def _with_attachments(question: Messages, sent: list[Messages]) -> Messages:
    """An app may log the person's words in one step, and their files only in another."""
    if any(message.attachments for message in question):
        return question
    for messages in filter(said, sent):
        if attachments := messages[after_last_user(messages) - 1].attachments:
            moved = tuple(attachment.model_copy(update={"line": 0}) for attachment in attachments)
            return (*question[:-1], question[-1].model_copy(update={"attachments": moved}))
    return question


def _without_instructions(earlier: Messages) -> Messages:
    """A user message that no reply follows is the app's own instruction."""
    return tuple(
        message
        for message, following in zip(earlier, [*earlier[1:], None], strict=False)
        if message.role == "assistant" or (following and following.role == "assistant")
    )


def _last_call(calls: list[_Call], main: _Call, question: str) -> _Call:
    """Returns the call that answers. The main one may only have routed or handed off."""
    later = calls[next(at for at, call in enumerate(calls) if call is main) + 1 :]
    if _ends_in_answer(main.messages):
        # A call that is shown the answer is about it, as a judge or a title's writer is.
        prompts = [(call, "\n".join(said(call.messages))) for call in later]
        answer = main.messages[-1].text
        later = [call for call, prompt in prompts if question in prompt and answer not in prompt]
    return later[-1] if later else main


def _exchange(step: Step) -> Messages:
    return exchange(asked(step.input), answered(step.output))


def _own_exchange(asker: Step, opening: Messages) -> Messages:
    """A retriever's output is no reply, and an input that names no question is no message."""
    whole = () if asker.kind == "retrieval" else _exchange(asker)
    return whole if _places(opening, whole) else opening + whole[after_last_user(whole) :]


def _tool_call(step: Step) -> ToolCall:
    output = unpacked(step.output)
    for key in ("output", "kwargs", "content"):  # LangChain wraps the result in a message
        output = output.get(key, output) if isinstance(output, dict) else output
    result = None if output is None else text_of(output)
    return ToolCall(name=step.name, arguments=unpacked(step.input), result=result)


def _ends_in_answer(messages: Messages) -> bool:
    return bool(messages) and messages[-1].role == "assistant" and not messages[-1].tool_calls
