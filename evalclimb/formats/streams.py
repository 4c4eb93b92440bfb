"""Puts a streamed Messages response back together."""

from typing import Any

from evalclimb.formats.fields import unpacked


def reassembled(body: Any) -> Any:
    """`body` is server-sent events as text or as a list. Anything else is given back as it is."""
    events = body
    if isinstance(body, str) and body.lstrip().startswith(("event:", "data:")):
        lines = (line for line in body.split("\n") if line.startswith("data:"))
        events = [unpacked(line.removeprefix("data:")) for line in lines]
    if not isinstance(events, list):
        return body
    events = [event for event in events if isinstance(event, dict)]
    if any("choices" in event for event in events):
        return _chat_completion(events)
    return _message(events) if any(e.get("type") == "message_start" for e in events) else body


def _message(events: list[dict[str, Any]]) -> dict[str, Any]:
    blocks: dict[int, dict[str, Any]] = {}
    message: dict[str, Any] = {"role": "assistant", "error": "the stream ended early"}
    for event in events:
        delta = event.get("delta", {})
        if event.get("type") == "content_block_start":
            blocks[event["index"]] = {**event["content_block"], "input": ""}
        elif delta.get("type") == "text_delta":
            blocks[event["index"]]["text"] += delta["text"]
        elif delta.get("type") == "input_json_delta":
            blocks[event["index"]]["input"] += delta["partial_json"]
        elif delta.get("stop_reason"):
            message = {"role": "assistant", "stop_reason": delta["stop_reason"]}
    return message | {"content": list(blocks.values())}


def _chat_completion(chunks: list[dict[str, Any]]) -> dict[str, Any]:
    choices = [choice for chunk in chunks for choice in chunk.get("choices", ())[:1]]
    calls: dict[int, dict[str, str]] = {}
    for choice in choices:
        for piece in choice["delta"].get("tool_calls") or ():
            call = calls.setdefault(piece.get("index", 0), {"name": "", "arguments": ""})
            for key in call:
                call[key] += piece.get("function", {}).get(key) or ""
    return {
        "role": "assistant",
        "content": "".join(choice["delta"].get("content") or "" for choice in choices),
        "tool_calls": list(calls.values()),
        "stop_reason": choices[-1].get("finish_reason"),
    }
