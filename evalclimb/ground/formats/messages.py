"""Reads chat messages in the shape of any provider or framework.

It knows Anthropic, Chat Completions, Responses, Gemini, Bedrock Converse, the Vercel AI SDK,
Pydantic AI, LangChain, ShareGPT and OpenTelemetry's GenAI conventions.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from evalclimb.ground.base.conversation import Message, ToolCall
from evalclimb.ground.base.files import Attachment
from evalclimb.ground.formats.blocks import (
    as_blocks,
    block_text,
    is_call,
    is_media,
    is_result,
    origin_of,
    pick,
    result_of,
    text_of,
    with_prompts_opened,
)
from evalclimb.ground.formats.fields import CUSTOMERS, as_list, as_text, fold, is_empty, unpacked
from evalclimb.ground.formats.record import BadRecordError
from evalclimb.ground.spec.section import restore

_NAMES_OF_ROLES = {
    "user": f"{CUSTOMERS} human prompter enduser inbound incoming",
    "assistant": "assistant ai gpt chatgpt model bot chatbot bing bard agent support operator "
    "admin staff outbound outgoing",
    "tool": "tool function observation ipython toolresponse",
    "call": "functioncall toolcall",
    "system": "system developer reasoning",
}
_ROLES = {name: role for role, names in _NAMES_OF_ROLES.items() for name in names.split()}
_PYDANTIC_ROLES = {"request": "user", "response": "assistant"}
_SPEAKERS = ("role", "from", "sender", "speaker", "author", "type")
_CONTENTS = (
    "content",
    "parts",
    "contents",
    "blocks",
    "text",
    "value",
    "message",
    "body",
    "refusal",
)
_CALL_LISTS = ("tool_calls", "function_call", "toolCalls")
_BODIES = {*_CONTENTS, *_CALL_LISTS}
_IDS = ("tool_use_id", "tool_call_id", "toolUseId", "toolCallId", "call_id", "id")

# smolagents and Pydantic AI give their answer as the arguments of a call.
_ANSWERING_TOOLS = ("final_answer", "final_result")
_UNNAMED_TOOL = "unnamed_tool"
_SMOLAGENTS_TASK = "New task:\n"
_ADK_HAND_OFF = "For context:"
_NOT_PLAIN = (_SMOLAGENTS_TASK, _ADK_HAND_OFF)


@dataclass
class _PartialMessage:
    role: Literal["user", "assistant"]
    texts: list[str] = field(default_factory=list)
    calls: list[dict[str, Any]] = field(default_factory=list)
    attachments: tuple[Attachment, ...] = ()
    is_inferred: bool = False
    """The log has only the results of these calls."""

    @property
    def has_results(self) -> bool:
        return any("result" in call for call in self.calls)


class Chat:
    """Collects messages. System prompts and thinking are left out; results join their calls."""

    def __init__(self) -> None:
        self._turns: list[_PartialMessage] = []
        self._waiting: list[tuple[Any, dict[str, Any]]] = []

    def extend(self, messages: Any, default_role: str = "user") -> "Chat":
        for message in as_list(messages):
            if _is_plain(message):
                self._turns.append(_PartialMessage(message["role"], [message["content"]]))
            elif is_shorthand(message):
                for role, text in message.items():
                    self._add({"role": role, "content": text}, default_role)
            else:
                self._add(message, default_role)
        return self

    @property
    def messages(self) -> tuple[Message, ...]:
        return tuple(
            Message(
                role=turn.role,
                text="\n".join(turn.texts),
                tool_calls=tuple(ToolCall(**call) for call in turn.calls),
                attachments=turn.attachments,
            )
            for turn in self._in_order()
        )

    def _in_order(self) -> list[_PartialMessage]:
        """Moves results that were logged after a reply in front of it, so it stays the answer."""
        turns = list(self._turns)
        for at in range(1, len(turns)):
            if turns[at].is_inferred and turns[at - 1].role == "assistant":
                is_last = at + 1 == len(turns) or turns[at + 1].role == "user"
                if is_last and not turns[at - 1].calls:
                    turns[at - 1], turns[at] = turns[at], turns[at - 1]
        return turns

    def _add(self, raw: Any, default_role: str) -> None:
        if isinstance(raw, str):
            raw = {"content": raw}
        elif isinstance(raw, list):  # LangChain's (role, text) pair
            raw = {"role": raw[0], "content": raw[1]}
        raw = _unwrapped(raw)
        if _is_item(raw):
            self._add_item(raw)
            return
        role, content = _role(raw) or _unstated(raw, default_role), _content(raw)
        if role == "call":  # ShareGPT's calls are JSON, and smolagents' only describe one
            calls = [call for call in as_list(content) if isinstance(call, dict) and "name" in call]
            self._add_assistant({"tool_calls": calls}, [])
        elif role == "tool" and not any(map(is_result, as_blocks(content))):
            self._answer(raw, content)
        elif role == "user":
            self._add_user(as_blocks(content))
        elif role != "system" and not raw.get("partial"):
            self._add_assistant(raw, as_blocks(content))

    def _add_item(self, item: dict[str, Any]) -> None:
        """The Responses API lists a reply's words, its calls and their results one by one."""
        if is_result(item):
            self._answer(item, result_of(item))
            return
        if not self._turns or self._turns[-1].role == "user" or self._turns[-1].has_results:
            self._turns.append(_PartialMessage("assistant"))
        self._call(self._turns[-1], item)

    def _add_user(self, blocks: list[dict[str, Any]]) -> None:
        results = list(filter(is_result, blocks))
        for block in results:
            self._answer(block, result_of(block))
        # Text beside a tool's result is the harness speaking. Pydantic AI marks what is not.
        typed = [b for b in blocks if b.get("type") == "user-prompt"] if results else blocks
        turn = _PartialMessage("user")
        for block in with_prompts_opened(typed):
            if is_media(block):
                line = sum(text.count("\n") + 1 for text in turn.texts)
                found = Attachment(name="", origin=origin_of(block), block=block["type"], line=line)
                turn.attachments += (found,)
            elif not is_empty(text := block_text(block)):
                turn.texts.append(text if turn.texts else text.removeprefix(_SMOLAGENTS_TASK))
        if (turn.texts or turn.attachments) and turn.texts[:1] != [_ADK_HAND_OFF]:
            self._turns.append(turn)

    def _add_assistant(self, raw: dict[str, Any], blocks: list[dict[str, Any]]) -> None:
        turn = _PartialMessage("assistant")
        for block in blocks:
            if is_result(block):
                self._answer(block, result_of(block))
            elif is_call(block):
                self._call(turn, block)
            elif not is_empty(text := block_text(block)):
                if turn.has_results:  # one message holds an agent's whole loop
                    self._turns.append(turn)
                    turn = _PartialMessage("assistant")
                turn.texts.append(text)
        if not any(map(is_call, blocks)):  # LangChain lists its calls twice
            extra = raw.get("additional_kwargs") or {}
            for call in as_list(pick(raw, *_CALL_LISTS) or extra.get("tool_calls")):
                self._call(turn, call)
        if turn.texts or turn.calls:
            self._turns.append(turn)
        if turn.calls and turn.calls[-1]["name"] in _ANSWERING_TOOLS:
            self._turns.append(
                _PartialMessage("assistant", [_given_answer(turn.calls[-1]["arguments"])])
            )

    def _call(self, turn: _PartialMessage, raw: dict[str, Any]) -> None:
        raw = raw.get("tool_call") or raw
        body = pick(raw, "function", "custom") or raw
        if isinstance(body, str):  # Inspect names the function and keeps the arguments beside it
            body = {**raw, "name": body}
        built_in = as_text(raw.get("type")).removesuffix("_call")
        call = {
            "name": as_text(pick(body, "name", "toolName", "tool_name") or built_in),
            "arguments": restore(unpacked(pick(body, "arguments", "input", "args", "action"))),
        }
        if (result := pick(raw, "result", "output")) is not None:
            call["result"] = as_text(result)
        else:
            self._waiting.append((pick(raw, *_IDS), call))
        turn.calls.append(call)

    def _answer(self, raw: dict[str, Any], content: Any) -> None:
        """Ids get reused or left out, so a result goes to the latest turn that waits for it."""
        wanted = pick(raw, *_IDS)
        latest = {id(call) for turn in self._turns[-1:] for call in turn.calls}
        ranked = sorted(
            self._waiting, key=lambda entry: (entry[0] != wanted, id(entry[1]) not in latest)
        )
        self._waiting = [entry for entry in self._waiting if entry is not ranked[0]]
        call = ranked[0][1] if ranked else self._unlogged_call(raw)
        failed = bool(raw.get("is_error")) or raw.get("status") == "error"
        call.update(result=text_of(content), is_error=failed)

    def _unlogged_call(self, result: dict[str, Any]) -> dict[str, Any]:
        """Adds the call that a result must have had, where a log keeps only results."""
        if not (self._turns and self._turns[-1].is_inferred):
            self._turns.append(_PartialMessage("assistant", is_inferred=True))
        name = as_text(pick(result, "name", "toolName", "tool_name")) or _UNNAMED_TOOL
        self._turns[-1].calls.append({"name": name})
        return self._turns[-1].calls[-1]


def read_messages(messages: Any) -> tuple[Message, ...]:
    return Chat().extend(messages).messages


def join_bursts(messages: tuple[Message, ...]) -> tuple[Message, ...]:
    """In a live chat, a person often says one thing in several messages before any reply."""
    joined: list[Message] = []
    for message in messages:
        if joined and joined[-1].role == message.role == "user":
            message = _joined(joined.pop(), message)
        joined.append(message)
    return tuple(joined)


def _joined(first: Message, second: Message) -> Message:
    lines = first.text.count("\n") + 1 if first.text else 0
    moved = (it.model_copy(update={"line": it.line + lines}) for it in second.attachments)
    text = "\n".join(filter(None, (first.text, second.text)))
    return Message(role="user", text=text, attachments=(*first.attachments, *moved))


def role_named(name: Any) -> str | None:
    """Returns `user`, `assistant`, `tool`, `call` or `system` for a role in any spelling."""
    if not isinstance(name, str):
        return None
    return _ROLES.get(name) or _ROLES.get(
        fold(name[-40:].rpartition(".")[2]).removesuffix("chunk").removesuffix("message")
    )


def role_of(raw: Any) -> str | None:
    """Returns a message's role, or None for anything that is no message."""
    if not isinstance(raw, dict):
        return None
    raw = _unwrapped(raw)
    if _is_item(raw):
        return "tool"
    role = _role(raw)
    # A record such as {"role": "user", "name": "Kim"} is someone's data.
    is_silent_reply = raw.get("role") in ("assistant", "model", "system")
    return role if is_silent_reply or not _BODIES.isdisjoint(raw) else None


def names_its_speaker(raw: Any) -> bool:
    """Says whether this is a message, though maybe by a name that is no role."""
    keys = raw.keys() if isinstance(raw, dict) else set()
    return bool(keys & {"from", "sender", "speaker"} and keys & {"text", "content", "message"})


def is_shorthand(raw: Any) -> bool:
    """Says whether this is written short, as `user: Hello`."""
    return isinstance(raw, dict) and raw.keys() <= _ROLES.keys()


def _is_plain(raw: Any) -> bool:
    """Most messages are a role and a text, and need none of the slower steps."""
    if not isinstance(raw, dict) or len(raw) != 2 or raw.get("role") not in ("user", "assistant"):
        return False
    text = raw.get("content")
    return isinstance(text, str) and bool(text.strip()) and not text.startswith(_NOT_PLAIN)


def _unwrapped(raw: dict[str, Any]) -> dict[str, Any]:
    """LangChain serialises a message as its class and arguments; others put it under a key."""
    if "lc" in raw and isinstance(raw.get("kwargs"), dict):
        return {"type": next(reversed(as_list(raw.get("id"))), None), **raw["kwargs"]}
    content = raw.get("content")
    is_gemini = isinstance(content, dict) and "parts" in content
    inner = content if is_gemini else raw.get("message") or raw.get("data")
    if not isinstance(inner, dict):
        return raw
    return {key: raw[key] for key in (*_SPEAKERS, "partial") if key in raw} | inner


def _role(raw: dict[str, Any]) -> str | None:
    if raw.get("role"):
        return role_named(raw["role"])
    if "parts" in raw and isinstance(raw.get("kind"), str):
        return _PYDANTIC_ROLES.get(raw["kind"])
    # Other things have a `type` too, and a `value` or a `body`.
    names = (raw[key] for key in _SPEAKERS if key in raw and (key != "type" or "value" not in raw))
    named = (pick(name, "role", "type") if isinstance(name, dict) else name for name in names)
    return next(filter(None, map(role_named, named)), None)


def _unstated(raw: dict[str, Any], default_role: str) -> str:
    if speaker := pick(raw, "role", "from", "sender", "speaker"):
        raise BadRecordError(
            f"a message has the unknown role {speaker!r:.30}. Rename it to user or assistant"
        )
    if raw.keys().isdisjoint({*_BODIES, "finish_reason", "finishReason", "type", "actions"}):
        raise BadRecordError("a message has neither a role nor content")
    return default_role


def _content(raw: dict[str, Any]) -> Any:
    # The Vercel AI SDK's `content` is a summary of its `parts`.
    return raw.get("parts") or raw.get("content") or pick(raw, *_CONTENTS)


def _is_item(raw: dict[str, Any]) -> bool:
    return "role" not in raw and (is_call(raw) or is_result(raw))


def _given_answer(arguments: Any) -> str:
    match arguments:
        case {"answer": answer, **others} | {"response": answer, **others} if not others:
            return as_text(answer)
    return as_text(arguments)
