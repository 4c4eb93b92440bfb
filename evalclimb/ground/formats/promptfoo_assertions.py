"""The assertions of promptfoo, as the graders that do the same."""

import re
from collections.abc import Iterator
from typing import Any

from evalclimb.ground.formats.fields import (
    as_list,
    as_text,
    field,
    unpacked,
)
from evalclimb.ground.formats.record import (
    BadRecordError,
)
from evalclimb.ground.formats.table import as_graders
from evalclimb.ground.spec.section import restore

_CODE_TYPES = ("javascript", "python", "ruby", "webhook")
_SHORT_NAMES = {"grade": "llm-rubric", "fn": "javascript", "eval": "javascript"}
MEASURES = ("cost", "latency")
"""They limit a call and say nothing of its answer, so a case runs without them."""
VARIABLE = re.compile(r"\{\{\s*([\w.]+)\s*\}\}")
# A value in quotes may hold commas, and a quote after a backslash or another quote.
_LISTED = re.compile(r'\s*(?:"((?:\\.|""|[^"])*)"\s*(?=,|$)|([^,]+))')
_CONTAINS = re.compile(r"(i?)contains(?:-(all|any))?")
# In a cell, a prefix that promptfoo does not know is part of the text that must be equalled.
_TYPES = (
    r"equals|i?contains(?:-[a-z]+)?|starts-with|regex|is-[a-z-]+|llm-rubric|grade|fn|eval"
    r"|javascript|python|ruby|webhook|similar(?::(?:cosine|dot|euclidean))?|cost|latency|bleu|gleu"
    r"|levenshtein|meteor|rouge-n|perplexity(?:-score)?|classifier|moderation|factuality|g-eval"
    r"|answer-relevance|context-[a-z]+|model-graded-[a-z]+|conversation-relevance|finish-reason"
    r"|guardrails|word-count|select-best|max-score|search-rubric|tool-call-f1|trace-[a-z-]+"
)
_CELL = re.compile(rf"(not-)?({_TYPES})(?:\(([\d.]+)\))?(?::(.*))?", re.DOTALL)


def from_cell(cell: str) -> dict[str, Any]:
    """Reads `[not-]type[(threshold)]:value`."""
    if cell.startswith("file://"):
        return {"type": "javascript", "value": cell}
    if not (match := _CELL.fullmatch(cell)):
        return {"type": "equals", "value": cell}
    negated, kind, _, value = match.groups("")
    return {"type": negated + _SHORT_NAMES.get(kind, kind), "value": value.strip()}


def to_grader(assertion: dict[str, Any]) -> dict[str, Any]:
    """Raises `BadRecordError` or `ValidationError` with the reason why no grader does the same."""
    written = as_text(assertion.get("type")).lower()
    kind, value = written.removeprefix("not-"), assertion.get("value")
    if kind in _CODE_TYPES or assertion.get("transform") or "file://" in as_text(value):
        raise BadRecordError("it runs code or loads a file")
    if re.search(r"\{\{|\{%", as_text(value)) and not isinstance(value, dict):
        raise BadRecordError("its value is a template with more than plain variables")
    grader = _grader(kind, value)
    if kind != written:
        grader["negate"] = True
    if is_optional(assertion):
        grader["required"] = False
    return as_graders([grader])[0]


def is_optional(assertion: dict[str, Any]) -> bool:
    return as_text(assertion.get("weight")) in ("0", "0.0")


def _split(text: str) -> list[str]:
    values = (
        re.sub(r'\\([\\"])|"(")', r"\1\2", quoted) or bare.strip()
        for quoted, bare in _LISTED.findall(text)
    )
    return list(filter(None, values))


def _grader(kind: str, value: Any) -> dict[str, Any]:
    if kind in ("is-json", "contains-json"):
        schema = {"schema": unpacked(value)} if value else {}
        if isinstance(schema.get("schema"), str):
            raise BadRecordError("its schema is not JSON")
        return {"type": "json_schema", "embedded": kind == "contains-json", **schema}
    if not as_text(value):
        raise BadRecordError("no grader does the same")
    if contains := _CONTAINS.fullmatch(kind):
        listed = _split(value) if contains[2] and isinstance(value, str) else value
        values = list(map(as_text, listed if contains[2] else [value]))
        how = {"match": contains[2] or "all", "case_sensitive": not contains[1]}
        return {"type": "contains", "value": values, **how}
    if kind == "equals" and isinstance(value, dict | list):
        return {"type": "json_schema", "schema": {"const": restore(value)}}
    text = as_text(value)
    graders: dict[str, dict[str, Any]] = {
        "equals": {"type": "exact", "value": text, "case_sensitive": True},
        "starts-with": {"type": "regex", "pattern": f"^{re.escape(text)}"},
        "regex": {"type": "regex", "pattern": text},
        "llm-rubric": {"type": "rubric", "criteria": [text]},
    }
    if kind not in graders:
        raise BadRecordError("no grader does the same")
    return graders[kind]


def flat(assertions: list[Any]) -> Iterator[dict[str, Any]]:
    for assertion in assertions:
        if assertion.get("type") == "assert-set" and "threshold" not in assertion:
            yield from flat(as_list(assertion.get("assert")))
        else:
            yield assertion


def filled(value: Any, variables: dict[str, Any]) -> Any:
    if isinstance(value, list):
        return [filled(item, variables) for item in value]
    if not isinstance(value, str) or not VARIABLE.search(value):
        return value
    return VARIABLE.sub(lambda match: _rendered(field(variables, match[1], match[0])), value)


def _rendered(value: Any) -> str:
    """A template writes a list with commas between its items."""
    return ",".join(map(as_text, value)) if isinstance(value, list) else as_text(value)
