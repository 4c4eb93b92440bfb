"""The blocks of a message's content, in any provider's shape: text, media, calls and results."""

import re
from collections.abc import Iterable
from typing import Any

from evalclimb.ground.formats.fields import as_text, unpacked

# The types of content blocks. One of any other type, such as thinking, is left out.
_TEXTS = {"text", "input_text", "output_text", "refusal", "user-prompt", None}
_MEDIA = {"image", "image_url", "input_image", "input_audio", "audio", "file", "input_file", "blob"}
_MEDIA |= {"document", "uri", "video", "binary", "image-url", "audio-url", "document-url"}
# The keys under which a media block holds its content or its address, at any depth.
_HOLDERS = ["source", "data", "base64", "bytes", "file_data", "content", "image_url", "image"]
_HOLDERS += ["file", "document", "input_audio", "url", "uri", "file_url", "fileUri", "path"]
_BASE64 = re.compile(r"[\w+/=\s-]{40,}", re.ASCII)
_CALLS = ("tool_use", "_call", "tool-call")
_RESULTS = ("tool_result", "tool-result", "tool-return", "tool_call_response", "_call_output")
# Bedrock, Gemini and OpenInference name a block's type by its key.
_KEYED = {
    **dict.fromkeys(("toolUse", "functionCall", "function_call", "toolInvocation"), "tool_use"),
    **dict.fromkeys(("toolResult", "functionResponse", "function_response"), "tool_result"),
    **dict.fromkeys(("inlineData", "inline_data", "fileData", "file_data"), "file"),
    **dict.fromkeys(("reasoningContent", "cachePoint", "executableCode", "executable_code"), ""),
    **dict.fromkeys(("codeExecutionResult", "code_execution_result"), ""),
    **{medium: medium for medium in ("image", "document", "video")},
    "message_content": "text",
}
_BLOCK_KEYS = {"text", "part_kind", "toolCallId", "guardContent", *_KEYED}


def is_block(item: Any) -> bool:
    return isinstance(item, dict) and (
        isinstance(item.get("type"), str)
        or not _BLOCK_KEYS.isdisjoint(item)
        or as_text(item.get("kind")) in _MEDIA
    )


def is_media(block: dict[str, Any]) -> bool:
    return block.get("type") in _MEDIA


def text_of(content: Any) -> str:
    """Returns the text of content blocks, or any other value as JSON."""
    if isinstance(content, list) and content and all(map(is_block, content)):
        return "\n".join(filter(None, map(block_text, as_blocks(content))))
    return as_text(content)


def with_blocks(message: Any) -> Any:
    """Reads content blocks that came as JSON text, as they do in a cell or an attribute."""
    blocks = unpacked(message.get("content")) if isinstance(message, dict) else None
    is_blocks = isinstance(blocks, list) and blocks and all(map(is_block, blocks))
    return message | {"content": blocks} if is_blocks else message


def as_blocks(content: Any) -> list[dict[str, Any]]:
    if isinstance(content, dict) and content.get("type") != "text":
        return [{"text": as_text(content)}]  # structured input, which may have a `type` of its own
    items = content if isinstance(content, list) else [content]
    return [_typed_block(item) if is_block(item) else {"text": as_text(item)} for item in items]


def _typed_block(block: dict[str, Any]) -> dict[str, Any]:
    kind = block.get("type") or block.get("part_kind") or block.get("kind")
    if kind == "retry-prompt" and block.get("tool_name"):
        return block | {"type": "tool_result", "is_error": True}
    if "toolCallId" in block and not as_text(kind).endswith((*_RESULTS, "error")):
        name = block.get("toolName") or as_text(kind).removeprefix("tool-")
        return block | {"type": "tool_use", "name": name}
    if kind and kind != "tool-invocation":
        return block if "type" in block else block | {"type": kind}
    for key in _KEYED.keys() & block.keys():
        if isinstance(block[key], dict):
            return {"type": _KEYED[key], **block[key]}
    if isinstance(block.get("guardContent"), dict):
        return {"type": "text", **block["guardContent"].get("text", {})}
    return {"type": "thinking"} if block.get("thought") else block


def is_call(block: dict[str, Any]) -> bool:
    return str(block.get("type")).endswith(_CALLS)


def is_result(block: dict[str, Any]) -> bool:
    return str(block.get("type")).endswith(_RESULTS)


def result_of(block: dict[str, Any]) -> Any:
    """The Vercel AI SDK and Bedrock wrap a result in an object that names its type."""
    match result := pick(block, "content", "response", "result", "output"):
        case {"type": "text" | "json" | "content" | "error-text", "value": value} | [
            {"json": value}
        ]:
            return value
    return result


def with_prompts_opened(blocks: list[dict[str, Any]]) -> Iterable[dict[str, Any]]:
    """Pydantic AI lists a prompt's text and its media inside one part."""
    for block in blocks:
        is_list = block.get("type") == "user-prompt" and isinstance(block.get("content"), list)
        inner = as_blocks(block["content"]) if is_list else []
        yield from inner if any(map(is_media, inner)) else [block]


def origin_of(value: Any) -> str:
    """Returns a media block's content as a `data:` URL, or else its address or path, if any."""
    if isinstance(value, dict):
        return next(filter(None, (origin_of(value[key]) for key in _HOLDERS if key in value)), "")
    if not isinstance(value, str):
        return ""
    return f"data:;base64,{value}" if _BASE64.fullmatch(value) else value


def block_text(block: dict[str, Any]) -> str:
    kind = block.get("type")
    if is_media(block):
        return f"[{kind}]"
    text = pick(block, "text", "content", "refusal") if kind in _TEXTS else None
    if kind == "user-prompt" and isinstance(text, list):
        return "\n".join(map(block_text, as_blocks(text)))
    # The Assistants API keeps a text beside its annotations.
    return as_text(text["value"] if isinstance(text, dict) and "annotations" in text else text)


def pick(raw: dict[str, Any], *names: str) -> Any:
    for name in names:
        if (value := raw.get(name)) is not None:
            return value
    return None
