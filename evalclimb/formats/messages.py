"""Reads chat messages in the shape of any provider or framework."""

from dataclasses import dataclass, field
from typing import Any, Literal

from evalclimb.conversation import Message, ToolCall
from evalclimb.formats.fields import as_list, as_text, is_empty, unpacked
from evalclimb.formats.record import BadRecordError
from evalclimb.spec.section import restore

_ROLES = {
    **dict.fromkeys(("user", "human", "customer", "prompter"), "user"),
    **dict.fromkeys(("assistant", "ai", "gpt", "chatgpt", "model", "bot", "agent"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "ipython", "tool_response"), "tool"),
    **dict.fromkeys(("system", "developer", "reasoning"), "system"),
}
_CALLS = {"tool_use", "server_tool_use", "mcp_tool_use", "tool_call", "tool-call", "function_call"}
_RESULTS = ("tool_result", "tool-result", "tool_call_response", "_call_output")
_TEXTS = {"text", "input_text", "output_text", "refusal", None}
_MEDIA = {"image", "image_url", "input_image", "input_audio", "audio", "file", "input_file", "blob"}
_MEDIA |= {"document", "uri"}
# Bedrock, Gemini and OpenInference name a block's type by its key.
_KEYED = {
    **dict.fromkeys(("toolUse", "functionCall", "function_call"), "tool_use"),
    **dict.fromkeys(("toolResult", "functionResponse", "function_response"), "tool_result"),
    "message_content": "text",
    "reasoningContent": "thinking",
}
_CONTENTS = ("content", "parts", "contents", "text", "refusal")
_IDS = ("tool_use_id", "tool_call_id", "toolUseId", "toolCallId", "call_id", "id")


@dataclass
class _Turn:
    role: Literal["user", "assistant"]
    texts: list[str] = field(default_factory=list)
    calls: list[dict[str, Any]] = field(default_factory=list)


class Chat:
    """Collects messages. System prompts and thinking are left out; results join their calls."""

    def __init__(self) -> None:
        self._turns: list[_Turn] = []
        self._waiting: list[tuple[Any, dict[str, Any]]] = []

    def add(self, raw: Any, default_role: str = "user") -> None:
        if isinstance(raw, str):
            raw = {"content": raw}
        elif isinstance(raw, list):  # LangChain's (role, text) pair
            raw = {"role": raw[0], "content": raw[1]}
        raw = _unwrapped(raw)
        if raw.get("type") in _CALLS or str(raw.get("type")).endswith(_RESULTS):
            raw = {"role": "assistant", "content": [raw]}  # an item of the Responses API
        stated = role_of(raw)
        role = stated or (None if raw.get("role") else default_role)
        content = _pick(raw, *_CONTENTS)
        if role is None:
            raise BadRecordError(f"a message has the unknown role {raw['role']!r:.30}")
        if not stated and not raw.keys() & {*_CONTENTS, "tool_calls", "finish_reason", "type"}:
            raise BadRecordError("a message has neither a role nor content")
        if role == "tool" and not any(map(_is_result, _blocks(content))):
            self._answer(raw, content)
        elif role != "system":
            self._add_turn(_Turn("user" if role == "user" else "assistant"), raw, content)

    def extend(self, messages: Any, default_role: str = "user") -> "Chat":
        for message in as_list(messages):
            if isinstance(message, dict) and message.keys() <= _ROLES.keys():
                for role, text in message.items():  # written short, as `user: Hello`
                    self.add({"role": role, "content": text})
            else:
                self.add(message, default_role)
        return self

    @property
    def messages(self) -> tuple[Message, ...]:
        return tuple(
            Message(
                role=turn.role,
                text="\n".join(turn.texts),
                tool_calls=tuple(ToolCall(**call) for call in turn.calls),
            )
            for turn in self._turns
        )

    def _add_turn(self, turn: _Turn, raw: dict[str, Any], content: Any) -> None:
        blocks = _blocks(content)
        for block in blocks:
            if block.get("type") in _CALLS:
                self._call(turn, block)
            elif _is_result(block):
                self._answer(block, _pick(block, "content", "response", "result", "output"))
            elif not is_empty(text := _block_text(block)):
                turn.texts.append(text)
        if not turn.calls:  # LangChain lists the calls in the content and again beside it
            extra = raw.get("additional_kwargs") or {}
            for call in as_list(
                _pick(raw, "tool_calls", "function_call") or extra.get("tool_calls")
            ):
                self._call(turn, call)
        # Text beside a tool's result is the harness speaking, not the user.
        if turn.calls or (
            turn.texts and not (turn.role == "user" and any(map(_is_result, blocks)))
        ):
            self._turns.append(turn)

    def _call(self, turn: _Turn, raw: dict[str, Any]) -> None:
        raw = raw.get("tool_call") or raw
        body = _pick(raw, "function", "custom") or raw
        if isinstance(body, str):  # Inspect names the function and keeps the arguments beside it
            body = {**raw, "name": body}
        arguments = restore(unpacked(_pick(body, "arguments", "input", "args")))
        call = {"name": as_text(_pick(body, "name", "toolName")), "arguments": arguments}
        if "result" in raw:
            call["result"] = as_text(raw["result"])
        else:
            self._waiting.append((_pick(raw, *_IDS), call))
        turn.calls.append(call)

    def _answer(self, raw: dict[str, Any], content: Any) -> None:
        """Ids get reused or left out, so a result goes to the latest turn that waits for it."""
        wanted = _pick(raw, *_IDS)
        latest = {id(call) for turn in self._turns[-1:] for call in turn.calls}
        ranked = sorted(
            self._waiting, key=lambda entry: (entry[0] != wanted, id(entry[1]) not in latest)
        )
        if ranked:
            self._waiting = [entry for entry in self._waiting if entry is not ranked[0]]
            failed = bool(raw.get("is_error")) or raw.get("status") == "error"
            ranked[0][1].update(result=text_of(content), is_error=failed)


def read_messages(messages: Any) -> tuple[Message, ...]:
    return Chat().extend(messages).messages


def role_of(raw: Any) -> str | None:
    """`user`, `assistant`, `tool` or `system`; None for something that is no message."""
    if not isinstance(raw, dict):
        return None
    raw = _unwrapped(raw)
    if raw.get("type") in ("function_call", "function_call_output"):
        return "tool"
    name = str(raw.get("role") or raw.get("type")).strip().casefold()
    return _ROLES.get(name.removesuffix("chunk").removesuffix("message"))


def text_of(content: Any) -> str:
    """The text of content blocks, or any other value as JSON."""
    if isinstance(content, list) and content and all(map(is_block, content)):
        return "\n".join(filter(None, map(_block_text, content)))
    return as_text(content)


def _unwrapped(raw: dict[str, Any]) -> dict[str, Any]:
    """LangChain serialises a message as its class and arguments; others put it under a key."""
    if "lc" in raw and "kwargs" in raw:
        return {"type": raw["id"][-1], **raw["kwargs"]}
    inner = raw.get("message") or raw.get("data")
    return {"type": raw.get("type"), **inner} if isinstance(inner, dict) else raw


def _blocks(content: Any) -> list[dict[str, Any]]:
    if isinstance(content, dict) and content.get("type") != "text":
        return [{"text": as_text(content)}]  # structured input, which may have a `type` of its own
    items = content if isinstance(content, list) else [content]
    return [_typed_block(item) if is_block(item) else {"text": as_text(item)} for item in items]


def _typed_block(block: dict[str, Any]) -> dict[str, Any]:
    for key, kind in _KEYED.items():
        if isinstance(block.get(key), dict):
            return {"type": kind, **block[key]}
    return block


def is_block(item: Any) -> bool:
    return isinstance(item, dict) and (
        isinstance(item.get("type"), str) or any(key in item for key in ("text", *_KEYED))
    )


def _is_result(block: dict[str, Any]) -> bool:
    return str(block.get("type")).endswith(_RESULTS)


def _block_text(block: dict[str, Any]) -> str:
    if block.get("type") in _MEDIA:
        return f"[{block['type']}]"
    return (
        as_text(_pick(block, "text", "content", "refusal")) if block.get("type") in _TEXTS else ""
    )


def _pick(raw: dict[str, Any], *names: str) -> Any:
    for name in names:
        if (value := raw.get(name)) is not None:
            return value
    return None
