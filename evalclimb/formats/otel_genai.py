"""OpenTelemetry's GenAI conventions: current attributes, numbered attributes, and events."""

from typing import Any

from evalclimb.formats.feedback import score_tags
from evalclimb.formats.fields import as_text, first, unpacked
from evalclimb.formats.messages import is_block
from evalclimb.formats.spans import Attributes, Span, under
from evalclimb.formats.traces import StepKind

_KINDS: dict[str, StepKind] = {
    "execute_tool": "tool",
    "tool": "tool",
    "retrieval": "retrieval",
    **dict.fromkeys(("invoke_agent", "invoke_workflow", "workflow", "agent", "task"), "other"),
}
_INPUTS = (
    "gen_ai.input.messages",
    "gen_ai.prompt",
    "gen_ai.retrieval.query.text",
    "gen_ai.tool.call.arguments",
    "traceloop.entity.input",
    "ai.prompt.messages",
)
_OUTPUTS = (
    "gen_ai.output.messages",
    "gen_ai.completion",
    "gen_ai.retrieval.documents",
    "gen_ai.tool.call.result",
    "traceloop.entity.output",
    "ai.response.text",
)


def step_fields(span: Span) -> dict[str, Any]:
    operation = as_text(span.get("gen_ai.operation.name", "traceloop.span.kind"))
    sources = [span.attributes, *span.events]
    given = _first(sources, _INPUTS) or [_message(e) for e in span.events if _role(e)]
    choices = [event for event in span.events if event["event.name"] == "gen_ai.choice"]
    gave = _first(sources, _OUTPUTS) or [_message(event) for event in choices[:1]]
    if operation == "embeddings":
        given = gave = None
    return {
        "kind": _KINDS.get(operation, "model" if given or gave else "other"),
        "name": as_text(span.get("gen_ai.tool.name", "traceloop.entity.name") or span.name),
        "input": _with_blocks(given) or None,
        "output": _with_blocks(gave) or None,
        "thread": as_text(span.get("gen_ai.conversation.id", "session.id")),
        "tags": tuple(tag for source in sources for tag in _feedback(source)),
    }


def _first(sources: list[Attributes], names: tuple[str, ...]) -> Any:
    values = (under(source, name) for source in sources for name in names)
    # `gen_ai.prompt.name` names a template, and holds no message.
    return next((v for v in values if v and not (isinstance(v, dict) and set(v) == {"name"})), None)


def _role(event: Attributes) -> str | None:
    match as_text(event["event.name"]).split("."):
        case ["gen_ai", role, "message"]:
            return role
    return None


def _message(event: Attributes) -> dict[str, Any]:
    body = unpacked(event.get("gen_ai.event.content")) or event
    message = unpacked(under(body, "message") or body)
    if not isinstance(message, dict):
        message = {"content": message}
    parts = {key: under(message, key) for key in ("content", "tool_calls", "id")}
    return {"role": _role(event) or "assistant", **parts}


def _with_blocks(messages: Any) -> Any:
    """An attribute holds no objects, so content blocks come as JSON text."""
    if not isinstance(messages, list):
        return messages
    for message in messages:
        blocks = unpacked(message.get("content")) if isinstance(message, dict) else None
        if isinstance(blocks, list) and blocks and all(map(is_block, blocks)):
            message["content"] = blocks
    return messages


def _feedback(source: Attributes) -> tuple[str, ...]:
    if "gen_ai.evaluation.name" not in source:
        return ()
    values = [first(source, f"gen_ai.evaluation.score.{part}") for part in ("label", "value")]
    return score_tags(source["gen_ai.evaluation.name"], *values)
