"""What each model API says on the wire, read in one way for our own calls and a user's.

No SDK is imported here. A reader raises one of `MALFORMED` for what its API would never send.
"""

import json
from contextlib import suppress

from evalclimb.engine.models.model import Json, Usage

MALFORMED = (LookupError, TypeError, ValueError, AttributeError)
# OpenAI's reasoning models refuse the old name, and Ollama ignores the new one in silence.
OLD_LIMIT, NEW_LIMIT = "max_tokens", "max_completion_tokens"
SYSTEM_ROLES = ("system", "developer")
_ANSWER_FIELDS = ("model", "usage", "service_tier")
_DELTA_FIELDS = ("text", "thinking", "signature", "partial_json")


class Api:
    """As it stands, this is Embeddings, which reads tokens and writes none."""

    path = "/embeddings"
    limits: tuple[str, ...] = ()
    """The names that a request may give to the limit on a reply's tokens, the newest first."""

    def usage(self, answer: Json) -> Usage | None:
        """Returns the tokens that an answer, whole or not, reports."""
        return _openai_usage(answer, "prompt_tokens", "completion_tokens")

    def extras(self, answer: Json) -> tuple[int, int]:
        """Returns the tokens that were cached for an hour, and the web searches that were made."""
        return 0, 0

    def add_event(self, answer: Json, event: Json) -> None:
        """Builds up from a stream the answer that a call without one would have given."""

    def stop_reason(self, answer: Json) -> str | None:
        """Returns the server's name for why the reply ended, or None if it has not."""
        return None

    def asked(self, body: Json) -> list[Json]:
        """Returns the conversation in a request."""
        return []

    def said(self, answer: Json) -> list[Json]:
        """Returns the reply, as it would be added to that conversation."""
        return []


class MessagesApi(Api):
    path = "/v1/messages"
    limits = (OLD_LIMIT,)

    def usage(self, answer: Json) -> Usage | None:
        if not (usage := answer.get("usage")):
            return None
        return Usage(
            input_tokens=usage.get("input_tokens") or 0,
            output_tokens=usage.get("output_tokens") or 0,
            cache_read_tokens=usage.get("cache_read_input_tokens") or 0,
            cache_write_tokens=usage.get("cache_creation_input_tokens") or 0,
        )

    def extras(self, answer: Json) -> tuple[int, int]:
        cached, used = (
            answer["usage"].get(it) or {} for it in ("cache_creation", "server_tool_use")
        )
        return cached.get("ephemeral_1h_input_tokens") or 0, used.get("web_search_requests") or 0

    def add_event(self, answer: Json, event: Json) -> None:
        match event["type"]:
            case "message_start":
                answer |= event["message"] | {"content": []}
            case "content_block_start":
                answer["content"].append(event["content_block"])
            case "content_block_delta":
                block, delta = answer["content"][event["index"]], event["delta"]
                for field in delta.keys() & _DELTA_FIELDS:
                    block[field] = (block.get(field) or "") + delta[field]
            case "message_delta":
                counts = {key: n for key, n in (event.get("usage") or {}).items() if n is not None}
                answer |= event["delta"] | {"usage": (answer.get("usage") or {}) | counts}
                for block in answer["content"]:
                    written = block.pop("partial_json", "")
                    # A reply that was cut off may end in the middle of a tool's input.
                    if written and answer["stop_reason"] == "tool_use":
                        block["input"] = json.loads(written)
                    elif written:
                        with suppress(ValueError):
                            block["input"] = json.loads(written)

    def stop_reason(self, answer: Json) -> str | None:
        return answer.get("stop_reason")

    def asked(self, body: Json) -> list[Json]:
        return list(body["messages"])

    def said(self, answer: Json) -> list[Json]:
        return [{"role": "assistant", "content": answer["content"]}]


class ChatApi(Api):
    path = "/chat/completions"
    limits = (NEW_LIMIT, OLD_LIMIT)

    def add_event(self, answer: Json, event: Json) -> None:
        answer |= {key: event[key] for key in _ANSWER_FIELDS if event.get(key)}
        [choice] = answer.setdefault("choices", [{"message": {"role": "assistant"}}])
        for part in event.get("choices") or ():
            if not part.get("index"):
                _add_delta(choice["message"], part.get("delta") or {})
                choice["finish_reason"] = part.get("finish_reason") or choice.get("finish_reason")

    def stop_reason(self, answer: Json) -> str | None:
        reason: str | None = answer["choices"][0].get("finish_reason")
        return reason

    def asked(self, body: Json) -> list[Json]:
        return list(body["messages"])

    def said(self, answer: Json) -> list[Json]:
        return [answer["choices"][0]["message"]]


class ResponsesApi(Api):
    path = "/responses"
    limits = ("max_output_tokens",)

    def usage(self, answer: Json) -> Usage | None:
        return _openai_usage(answer, "input_tokens", "output_tokens")

    def extras(self, answer: Json) -> tuple[int, int]:
        return 0, sum(item["type"] == "web_search_call" for item in answer.get("output") or ())

    def add_event(self, answer: Json, event: Json) -> None:
        answer |= event.get("response") or {}  # the last event holds the whole answer

    def stop_reason(self, answer: Json) -> str | None:
        reason = (answer.get("incomplete_details") or {}).get("reason")
        status: str | None = reason or answer.get("status")
        return None if status in ("queued", "in_progress") else status

    def asked(self, body: Json) -> list[Json]:
        given = body.get("input") or []
        return [{"role": "user", "content": given}] if isinstance(given, str) else list(given)

    def said(self, answer: Json) -> list[Json]:
        return list(answer["output"])


MESSAGES, CHAT, RESPONSES, EMBEDDINGS = MessagesApi(), ChatApi(), ResponsesApi(), Api()


def api_at(path: str) -> Api | None:
    apis = (MESSAGES, CHAT, RESPONSES, EMBEDDINGS)
    return next((api for api in apis if path.endswith(api.path)), None)


def marks_shared_prefix(body: Json) -> bool:
    """Returns whether a request asks to cache its system prompt or tools, which calls share."""
    turns = body.get("messages") or body.get("input")
    opening = turns[:1] if isinstance(turns, list) else []
    system = [it for it in opening if isinstance(it, dict) and it.get("role") in SYSTEM_ROLES]
    prefix = json.dumps([body.get("tools"), body.get("system"), system])
    return '"cache_control"' in prefix or '"prompt_cache_breakpoint"' in prefix


def _openai_usage(answer: Json, input_key: str, output_key: str) -> Usage | None:
    """OpenAI counts cached tokens as input. Some servers count thinking only in the total."""
    usage = answer.get("usage") or {}
    if not usage.get(input_key):
        return None
    details = usage.get(f"{input_key}_details") or {}
    read, written = details.get("cached_tokens") or 0, details.get("cache_write_tokens") or 0
    output = usage.get(output_key) or 0
    thought = (usage.get(f"{output_key}_details") or {}).get("reasoning_tokens") or 0
    uncounted = (usage.get("total_tokens") or 0) - usage[input_key] - output
    if uncounted <= 0 or uncounted == read + written:
        uncounted = thought if thought > output else 0
    return Usage(
        input_tokens=max(0, usage[input_key] - read - written),
        output_tokens=output + uncounted,
        cache_read_tokens=read,
        cache_write_tokens=written,
    )


def _add_delta(message: Json, delta: Json) -> None:
    for field in ("content", "refusal"):
        if isinstance(delta.get(field), str):
            message[field] = message.get(field, "") + delta[field]
    for piece in delta.get("tool_calls") or ():
        calls = message.setdefault("tool_calls", [])
        index = piece.get("index", len(calls))
        if index >= len(calls):
            calls.append({"id": piece.get("id"), "function": {"name": "", "arguments": ""}})
        function = calls[min(index, len(calls) - 1)]["function"]
        for field in function:
            function[field] += (piece.get("function") or {}).get(field) or ""
