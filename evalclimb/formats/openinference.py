"""OpenInference's span attributes, as Arize Phoenix and its instrumentations write them."""

from typing import Any

from evalclimb.formats.feedback import score_tags
from evalclimb.formats.fields import as_list, as_tags, as_text, field, first
from evalclimb.formats.spans import Span
from evalclimb.formats.traces import StepKind

_KINDS: dict[str, StepKind] = {"LLM": "model", "TOOL": "tool", "RETRIEVER": "retrieval"}
_NOT_THE_APP = {"EMBEDDING", "RERANKER", "EVALUATOR", "GUARDRAIL"}
_FEEDBACK = [
    scope + name for scope in ("", "trace.", "session.") for name in ("annotations", "evaluations")
]


def applies(span: Span) -> bool:
    return any(key.startswith(("openinference.", "llm.input_messages")) for key in span.attributes)


def step_fields(span: Span) -> dict[str, Any]:
    kind = as_text(span.get("openinference.span.kind") or "LLM").upper()
    if kind in _NOT_THE_APP:
        return {"tags": tuple(_feedback(span))}
    messages = span.get("llm.input_messages")
    hidden = "__REDACTED__" in as_text(messages)
    return {
        "kind": _KINDS.get(kind, "other"),
        "name": as_text(span.get("tool.name") or span.name),
        "input": None if hidden else messages or span.get("input.value"),
        "output": span.get("retrieval.documents", "llm.output_messages", "output.value"),
        "thread": as_text(span.get("session.id")),
        "tags": (*as_tags(span.get("tag.tags")), *_feedback(span)),
    }


def _feedback(span: Span) -> list[str]:
    tags: list[str] = []
    for entry in (entry for name in _FEEDBACK for entry in as_list(span.get(name))):
        score = first(entry, "annotation", "evaluation") or entry
        annotator = as_text(field(score, "annotator_kind")).upper()
        if annotator not in ("LLM", "CODE"):
            values = field(score, "label"), field(score, "score")
            tags += score_tags(field(score, "name"), *values, by_person=annotator == "HUMAN")
    return tags
