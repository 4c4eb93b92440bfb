"""What a script is shown, and what it may answer, whichever API is spoken."""

import json
from dataclasses import dataclass, field


@dataclass
class Request:
    body: dict
    headers: dict
    path: str = "/v1/messages"

    @property
    def model(self):
        return self.body.get("model")

    @property
    def turns(self):
        given = self.body.get("messages") or self.body.get("input") or []
        return [{"role": "user", "content": given}] if isinstance(given, str) else given

    @property
    def system(self):
        turns = [text_of(it["content"]) for it in self.turns if it.get("role") == "system"]
        return text_of(self.body.get("system") or self.body.get("instructions") or "".join(turns))

    @property
    def user(self):
        """The text of the last message."""
        last = self.turns[-1]
        return text_of(last.get("content", last.get("output")))

    @property
    def schema(self):
        of_chat = self.body.get("response_format", {}).get("json_schema", {})
        of_openai = (self.body.get("text") or {}).get("format") or of_chat
        return self.body.get("output_config", {}).get("format", of_openai).get("schema")

    @property
    def text(self):
        return json.dumps(self.body, ensure_ascii=False)


@dataclass
class Say:
    """A reply in full. A script may also return plain text, or a dict to be sent as JSON."""

    text: str = ""
    stop_reason: str = "end_turn"
    blocks: list | None = None
    model: str | None = None
    usage: dict | None = None
    delay_s: float = 0


@dataclass
class Fail:
    status: int
    headers: dict = field(default_factory=dict)
    code: str | None = None
    message: str = "scripted"


@dataclass(frozen=True)
class FailMidway:
    """An error of this type after a stream has begun."""

    kind: str


class RejectedError(Exception):
    """The request breaks a rule of the API."""

    def __init__(self, rule, status=400):
        super().__init__(rule)
        self.status = status


DROP, HANG, END_EARLY, PINGS, EXPIRE = (object() for _ in range(5))
OVERLOAD_MIDWAY = FailMidway("overloaded_error")
OPENROUTER_FLAGS = Fail(
    403, message='This model requires moderation. Your input was flagged for "x"'
)
AZURE_FLAGS = Fail(400, code="content_filter", message="The response was filtered")
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def use_tool(name, **arguments):
    block = {"type": "tool_use", "id": f"toolu_{name}", "name": name, "input": arguments}
    return Say(blocks=[block], stop_reason="tool_use")


def appending(line):
    """A model proposer's reply."""
    edit = {"file": "prompt.md", "old": "", "new": line, "action": "append"}
    draft = {"why": "Guidance is missing.", "edits": [edit], "fixes": []}
    return {"causes": [], "drafts": [draft]}


def as_say(reply, schema):
    if isinstance(reply, Say):
        return reply
    if isinstance(reply, str) and list((schema or {}).get("properties", ())) == ["label"]:
        reply = {"label": reply}
    return Say(reply if isinstance(reply, str) else json.dumps(reply))


def error_body(fail):
    error = {"type": _ERROR_TYPES.get(fail.status, "api_error"), "message": fail.message}
    return {"type": "error", "error": error | {"details": {"error_code": fail.code}}}


def require(condition, rule):
    if not condition:
        raise RejectedError(rule)


def schemas_in(schema):
    """Yields a JSON Schema and each one inside it."""
    yield schema
    inner = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    inner += [*schema.get("anyOf", ()), *schema.get("allOf", ())]
    for member in inner + ([schema["items"]] if "items" in schema else []):
        yield from schemas_in(member)


def text_of(content):
    if isinstance(content, str):
        return content
    return "".join(block.get("text") or text_of(block.get("content", "")) for block in content)


def tokens_in(text):
    return len(text) // 4
