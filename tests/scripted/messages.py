"""The rules and the behaviour of the Messages API, written apart from the code under test."""

import base64
import json
import re
import struct
import time
import uuid
import zlib
from functools import cache

from tests.scripted.media import check_messages_media, media_tokens
from tests.scripted.script import require, schemas_in, tokens_in

CACHE_LIFE_S = 300
LONG_TEXT = 200
CURRENT_VERSION = "2026-10-21"
_THOUGHT = {"type": "thinking", "thinking": "", "signature": "signed-by-the-server"}
_SAMPLING = {"temperature", "top_p", "top_k"}
_FIELDS = _SAMPLING | {
    *("model", "max_tokens", "messages", "system", "tools", "tool_choice", "output_config"),
    *("stream", "thinking", "metadata", "stop_sequences", "service_tier", "anthropic_version"),
    "cache_control",  # the API takes it at the top too, and Inspect AI sends it there
    "context_management",
}
_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties", "items", "minItems", "format"),
    *("enum", "const", "anyOf", "allOf", "$ref", "$defs", "title", "description", "default"),
}


@cache
def version_of(model):
    """A name that is not Claude's counts as the newest model."""
    found = re.search(r"claude-\D*(\d)(?:-(\d)\b)?", model)
    return (int(found[1]), int(found[2] or 0)) if found else (9, 9)


def efforts_of(model):
    version = version_of(model)
    if version <= (4, 5):
        return ["low", "medium", "high"] if "opus-4-5" in model else []
    return ["low", "medium", "high", "max"] + (["xhigh"] if version > (4, 6) else [])


def shortest_cached(model):
    if version_of(model) >= (5, 0):
        return 1024 if version_of(model) == (5, 0) and "sonnet" in model else 512
    return 1024 if "sonnet" in model else 4096


class MessagesApi:
    def __init__(self, server):
        self._server = server
        self.clock = time.monotonic
        self._cache = {}
        self._signed = {}
        self._thought_before = set()
        self._paused = []

    def check(self, request):
        body, model = request.body, request.model
        require(model and body.get("messages"), "model and messages: Field required")
        require(body.get("max_tokens", 0) > 0, "max_tokens: Field required")
        require(not body.keys() - _FIELDS, f"{body.keys() - _FIELDS}: Extra inputs")
        version = body.get("anthropic_version") or request.headers.get("anthropic-version")
        require(version, "anthropic-version: header is required")
        if request.path.startswith("/model/") and version_of(model) <= (4, 6):
            require(version == "bedrock-2023-05-31", f"Invalid API version: {version}")
        if version == CURRENT_VERSION and "claude" in model:
            require(not body.keys() & _SAMPLING, "temperature, top_p and top_k are not supported")
        check_messages_media(request)
        effort = body.get("output_config", {}).get("effort")
        require(not effort or effort in efforts_of(model), f"This model lacks the effort {effort}")
        _check_blocks(_blocks(body["system"]) if body.get("system") else [])
        for tool in body.get("tools", ()):
            require(re.fullmatch(r"[a-zA-Z0-9_-]{1,128}", tool["name"]), "tools: invalid name")
            require(tool["input_schema"].get("type") == "object", "input_schema: not an object")
        if request.schema:
            require(not self._server.refuses_schemas, self._server.refuses_schemas)
            _check_schema(request.schema)
        betas = request.headers.get("anthropic-beta", "")
        require(
            "context_management" not in body or "context-management" in betas,
            "context_management: Extra inputs",
        )
        # Claude Code puts system turns among the messages, under its own beta.
        allowed = "claude-code" in betas
        self._check_turns([t for t in body["messages"] if not (allowed and t["role"] == "system")])

    def _check_turns(self, turns):
        require(turns[0]["role"] == "user", "messages: the first message must use the user role")
        last = turns[-1]
        require(last["role"] == "user" or last["content"] in self._paused, "prefill is not allowed")
        asked = []
        for turn in turns:
            blocks = _blocks(turn["content"])
            require(turn["role"] in ("user", "assistant"), "messages: unexpected role")
            require(blocks, "messages: all messages must have non-empty content")
            _check_blocks(blocks)
            answered = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
            is_answered = sorted(answered) == sorted(asked)
            require(is_answered, "each tool_use needs its tool_result in the next message")
            asked = [block["id"] for block in blocks if block["type"] == "tool_use"]
            thoughts = [block for block in blocks if block["type"] == "thinking"]
            for thought in thoughts:
                signed = self._signed.get(thought["signature"])
                require(signed == thought["thinking"], "thinking blocks cannot be modified")
            if self._thought_before.intersection(asked):
                require(thoughts, "thinking blocks must be passed back with their tool_use")

    def look_up(self, request):
        """Returns the request's use of the cache as it arrives, and the entry to write."""
        body = request.body
        marked = [block for block in _blocks(body.get("system", [])) if "cache_control" in block]
        prefix = json.dumps([body.get("tools"), body["system"]]) if marked else ""
        if (tokens := tokens_in(prefix)) < shortest_cached(request.model):
            return {}, None
        entry = (request.model, prefix)
        is_hit = self.clock() < self._cache.get(entry, 0)
        return {f"cache_{'read' if is_hit else 'creation'}_input_tokens": tokens}, entry

    def answer(self, request, say, looked_up):
        """Returns the message. Its answer begins here, so only now can its cache entry be read."""
        cached, entry = looked_up
        if entry:
            self._cache[entry] = self.clock() + CACHE_LIFE_S
        thinking = self._server.thinking_tokens if version_of(request.model) >= (5, 0) else None
        text, stop_reason = self._written(request, say), say.stop_reason
        room = request.body["max_tokens"] - (thinking or 0)
        if tokens_in(text) >= room:
            text, stop_reason = text[: 4 * max(room, 0)], "max_tokens"
        blocks = list(say.blocks or ([{"type": "text", "text": text}] if text else []))
        has_thought = any(block["type"] == "thinking" for block in blocks)
        if thinking is not None and not has_thought and stop_reason != "refusal":
            blocks.insert(0, _THOUGHT)
        self._remember(blocks, stop_reason)
        read = json.dumps(
            {k: v for k, v in request.body.items() if k != "stream"}, ensure_ascii=False
        )
        tokens = {
            "input_tokens": max(
                1, tokens_in(read) + media_tokens(request.body) - sum(cached.values())
            ),
            "output_tokens": min(tokens_in(text) + 1 + (thinking or 0), request.body["max_tokens"]),
        }
        return {
            "id": f"msg_{uuid.uuid4().hex}",  # Claude Code merges replies that share an id
            "type": "message",
            "role": "assistant",
            "model": say.model or request.model,
            "content": blocks,
            "stop_reason": stop_reason,
            "usage": say.usage or tokens | cached,
        }

    def _written(self, request, say):
        cuts = version_of(request.model) == (5, 6)
        if not (request.schema and (cuts or self._server.recases_enums)):
            return say.text
        try:
            value = json.loads(say.text)
        except ValueError:
            return say.text
        quirks = _Quirks(request.schema, cuts, self._server.recases_enums)
        return json.dumps(quirks.applied(value, request.schema))

    def _remember(self, blocks, stop_reason):
        thoughts = {b["signature"]: b["thinking"] for b in blocks if b["type"] == "thinking"}
        self._signed |= thoughts
        uses = {block.get("id") for block in blocks if block["type"] == "tool_use"}
        self._thought_before = (
            self._thought_before | uses if thoughts else self._thought_before - uses
        )
        if stop_reason == "pause_turn":
            self._paused.append(blocks)


class _Quirks:
    """What Claude may do to structured output."""

    def __init__(self, root, cuts_items, recases_enums):
        self._root, self._cuts, self._recases = root, cuts_items, recases_enums

    def applied(self, value, schema, is_item=False):
        if "$ref" in schema:
            schema = self._root["$defs"][schema["$ref"].rpartition("/")[2]]
        if isinstance(value, list):
            return [self.applied(item, schema.get("items", {}), True) for item in value]
        if not isinstance(value, dict):
            is_choice = self._recases and value in schema.get("enum", ())
            return value.swapcase() if is_choice and isinstance(value, str) else value
        members = schema.get("properties", {})
        value = {name: self.applied(it, members.get(name, {})) for name, it in value.items()}
        value |= {name: member["const"] for name, member in members.items() if "const" in member}
        last = [None, *members][-1]
        if self._cuts and is_item and isinstance(value.get(last), str):
            value[last] = value[last][:LONG_TEXT]
        return value


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _check_blocks(blocks):
    for block in blocks:
        if block["type"] == "text":
            require(block["text"].strip(), "text content blocks must contain non-whitespace text")
        if block["type"] == "tool_result" and block.get("is_error"):
            require(
                block.get("content"), "tool_result: content cannot be empty if is_error is true"
            )
        if block["type"] == "tool_use":
            require(isinstance(block["input"], dict), "tool_use.input: should be a dictionary")


def _check_schema(root):
    for schema in schemas_in(root):
        require(not schema.keys() - _KEYWORDS, f"schema: {schema.keys() - _KEYWORDS} not supported")
        require(schema.get("minItems", 0) <= 1, "schema: minItems above 1 is not supported")
        if schema.get("type") == "object":
            require(schema.get("additionalProperties") is False, "schema: objects must be closed")


def events_of(message):
    """Yields the message as a stream's events. Tool input comes in pieces that do not parse."""
    usage = message["usage"]
    opening = {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    yield {"type": "message_start", "message": message | opening}
    for index, block in enumerate(message["content"]):
        start, deltas = block, []
        if block["type"] == "text":
            start, deltas = block | {"text": ""}, [{"type": "text_delta", "text": block["text"]}]
        elif block["type"] == "thinking":
            start = block | {"thinking": "", "signature": ""}
            deltas = [
                {"type": f"{key}_delta", key: block[key]} for key in ("thinking", "signature")
            ]
        elif block["type"] == "tool_use":
            start, written = block | {"input": {}}, json.dumps(block["input"])
            pieces = ["", written[:5], written[5:]] if block["input"] else [""]
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    delta, total = {"stop_reason": message["stop_reason"]}, usage.get("output_tokens", 0)
    yield {"type": "message_delta", "delta": delta, "usage": {"output_tokens": total}}
    yield {"type": "message_stop"}


def as_sse(event):
    return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()


def as_aws_frame(event):
    """Bedrock streams each event in AWS's binary framing."""
    named = {":message-type": "event", ":event-type": "chunk"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in named.items()
    )
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))
