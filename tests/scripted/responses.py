"""The rules of OpenAI's Responses API, by the types and the docstrings of its SDK."""

import json
import re
import uuid

from tests.scripted.script import require, schemas_in, tokens_in

_FIELDS = {
    *("model", "input", "instructions", "max_output_tokens", "max_tool_calls", "metadata"),
    *("include", "parallel_tool_calls", "previous_response_id", "prompt_cache_key", "reasoning"),
    *("prompt_cache_options", "prompt_cache_retention", "safety_identifier", "service_tier"),
    *("store", "stream", "stream_options", "temperature", "top_p", "text", "tool_choice", "tools"),
    *("truncation", "user"),
}
_PARTS = {
    "assistant": {"output_text", "refusal"},
    **{it: {"input_text", "input_image", "input_file"} for it in ("user", "system", "developer")},
}


class ResponsesApi:
    def __init__(self, openai):
        self._openai = openai
        self._stored = {}
        """By its id, each stored response with all that led to it."""
        self._reasoning_of = {}

    def check(self, request):
        body = request.body
        require(request.model and body.get("input"), "model and input are required")
        require(not body.keys() - _FIELDS, f"Unknown parameter: {body.keys() - _FIELDS}")
        require((body.get("max_output_tokens") or 16) >= 16, "max_output_tokens: below 16")
        require(body.get("stream") or not body.get("stream_options"), "stream_options: no stream")
        require("include_usage" not in (body.get("stream_options") or {}), "Unknown: include_usage")
        self._openai.check(request)
        for tool in body.get("tools") or ():
            if tool["type"] == "function":
                require(re.fullmatch(r"[\w-]{1,128}", tool.get("name", "")), "tools: no name")
                require(tool["parameters"]["type"] == "object", "tools: not an object")
                _check_strict(tool["parameters"] if tool.get("strict") else {})
        shape = (body.get("text") or {}).get("format") or {}
        _check_strict(shape["schema"] if shape.get("strict") else {})
        earlier = body.get("previous_response_id")
        require(not earlier or earlier in self._stored, "Previous response not found.")
        self._check_items(self._conversation(request))
        for item in request.turns if body.get("store") is False else ():
            is_whole = item.get("type") != "reasoning" or item.get("encrypted_content")
            require(is_whole, "Items are not persisted when `store` is set to false.")

    def _conversation(self, request):
        return self._stored.get(request.body.get("previous_response_id"), []) + request.turns

    def _check_items(self, items):
        asked, ids = set(), {item.get("id") for item in items}
        for item in items:
            kind = item.get("type", "message")
            if kind == "function_call":
                require(isinstance(item["arguments"], str), "arguments: expected a string")
                needed = self._reasoning_of.get(item.get("id"))
                require(not needed or needed in ids, "a function_call lacks its reasoning item")
                asked.add(item["call_id"])
            elif kind == "function_call_output":
                require(item["call_id"] in asked, "No tool call found for function call output")
                require(isinstance(item["output"], str | list), "output: expected a string")
                asked.remove(item["call_id"])
            elif kind == "message":
                require(item["role"] in _PARTS, f"Invalid role: {item['role']}")
                parts = [] if isinstance(item["content"], str) else item["content"]
                require({it["type"] for it in parts} <= _PARTS[item["role"]], "Invalid content")
            else:
                require(kind == "reasoning" and "summary" in item, f"Invalid item: {kind}")
        require(not asked, "No tool output found for function call")

    def answer(self, request, say):
        body, text = request.body, say.text
        reason = {"refusal": "content_filter"}.get(say.stop_reason)
        if tokens_in(text) >= (limit := body.get("max_output_tokens") or 2**20):
            text, reason = text[: 4 * limit], "max_output_tokens"
        output = [_function_call(block) for block in say.blocks or ()] or [_message(text)]
        if not request.model.startswith("gpt-4"):
            thought = {"type": "reasoning", "id": _new_id("rs"), "summary": []}
            self._reasoning_of |= dict.fromkeys((item["id"] for item in output), thought["id"])
            if "reasoning.encrypted_content" in (body.get("include") or ()):
                thought["encrypted_content"] = "sealed-by-the-server"
            output.insert(0, thought)
        conversation = self._conversation(request)
        read = tokens_in(json.dumps([body.get("instructions"), body.get("tools"), conversation]))
        written = min(tokens_in(text) + 1, limit)
        usage = {
            "input_tokens": read,
            "input_tokens_details": self._openai.cache_use(request, read),
            "output_tokens": written,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": read + written,
        }
        response = {
            "id": _new_id("resp"),
            "object": "response",
            "created_at": 1,
            "model": say.model or self._openai.served(request),
            "service_tier": self._openai.tier(request),
            "status": "incomplete" if reason else "completed",
            "incomplete_details": reason and {"reason": reason},
            "error": None,
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": body.get("tools") or [],
            "usage": usage | (say.usage or {}),
        }
        if body.get("store") is not False:
            self._stored[response["id"]] = conversation + output
        return response


def events_of(response):
    """Returns a stream's events. Only the last one has the usage."""
    opening = response | {"status": "in_progress", "output": [], "usage": None}
    opening["incomplete_details"] = None
    events = [{"type": f"response.{it}", "response": opening} for it in ("created", "in_progress")]
    for index, item in enumerate(response["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        start, middle = item, []
        if item["type"] == "message":
            [part], place = item["content"], place | {"content_index": 0}
            start = item | {"content": []}
            middle = [
                {"type": "response.content_part.added", "part": part | {"text": ""}},
                {"type": "response.output_text.delta", "delta": part["text"], "logprobs": []},
                {"type": "response.output_text.done", "text": part["text"], "logprobs": []},
                {"type": "response.content_part.done", "part": part},
            ]
        elif item["type"] == "function_call":
            start, written = item | {"arguments": ""}, item["arguments"]
            kind = "response.function_call_arguments"
            middle = [{"type": f"{kind}.delta", "delta": it} for it in (written[:3], written[3:])]
            middle.append({"type": f"{kind}.done", "arguments": written, "name": item["name"]})
        events.append({"type": "response.output_item.added", "output_index": index, "item": start})
        events += [event | place for event in middle]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": f"response.{response['status']}", "response": response})
    return [event | {"sequence_number": number} for number, event in enumerate(events)]


def failure_event(events, kind):
    failed = {"status": "failed", "error": {"code": kind, "message": "scripted"}}
    return {"type": "response.failed", "response": events[0]["response"] | failed}


def _check_strict(root):
    for schema in schemas_in(root):
        if schema.get("type") == "object":
            require(schema.get("additionalProperties") is False, "objects must be closed")
            require({*schema.get("required", ())} == {*schema["properties"]}, "all are required")


def _new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def _message(text):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    item = {"type": "message", "id": _new_id("msg"), "status": "completed"}
    return item | {"role": "assistant", "content": content}


def _function_call(block):
    item = {"type": "function_call", "id": _new_id("fc"), "status": "completed"}
    written = block["input"] if isinstance(block["input"], str) else json.dumps(block["input"])
    return item | {"call_id": block["id"], "name": block["name"], "arguments": written}
