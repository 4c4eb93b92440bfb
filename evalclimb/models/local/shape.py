"""A JSON Schema as a pattern that text can be held to while it is being written."""

import json
import string
from itertools import islice
from typing import Any

import regex

from evalclimb.errors import CallError

_CHARACTER = r'(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})'
_INTEGER = r"-?(?:0|[1-9][0-9]{0,15})"
_SCALARS = {
    "boolean": "(?:true|false)",
    "null": "null",
    "integer": _INTEGER,
    "number": rf"{_INTEGER}(?:\.[0-9]{{1,15}})?",
}
_MAX_DEPTH = 16


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


class Shape:
    """Allows one layout only: one line, with every property, in the schema's order."""

    def __init__(self, schema: dict[str, Any]) -> None:
        self._definitions = schema.get("$defs", {})
        pattern, self.outline = self._compile(schema, 0)
        self._pattern = regex.compile(pattern)
        self._alphabet = sorted(set(string.printable + _json(schema)))

    def allows(self, start: str) -> bool:
        return self._pattern.fullmatch(start, partial=True) is not None

    def is_whole(self, text: str) -> bool:
        return self._pattern.fullmatch(text) is not None

    def extend(self, start: str) -> str:
        """Adds the characters about which there is no choice."""
        while not self.is_whole(start):
            allowed = (start + char for char in self._alphabet if self.allows(start + char))
            longer = list(islice(allowed, 2))
            if len(longer) != 1:
                break
            start = longer[0]
        return start

    def _compile(self, schema: dict[str, Any], depth: int) -> tuple[str, str]:
        """The pattern, and an outline that shows the model what to write."""
        if depth > _MAX_DEPTH:
            raise CallError("A local model cannot follow a recursive JSON Schema.")
        if "$ref" in schema:
            return self._compile(self._definitions[schema["$ref"].rpartition("/")[2]], depth + 1)
        if options := self._options(schema, depth):
            patterns, outlines = zip(*options, strict=True)
            return f"(?:{'|'.join(patterns)})", " or ".join(outlines)
        kind = schema.get("type", "string")
        if kind == "object":
            parts = [
                (f"{_json(name)}: ", *self._compile(member, depth + 1))
                for name, member in schema.get("properties", {}).items()
            ]
            members = ", ".join(regex.escape(key) + pattern for key, pattern, _ in parts)
            outline = ", ".join(key + outline for key, _, outline in parts)
            return rf"\{{{members}\}}", f"{{{outline}}}"
        if kind == "array":
            item, outline = self._compile(schema.get("items", {}), depth + 1)
            fewest, most = schema.get("minItems", 0), schema.get("maxItems")
            more = f"{{{max(fewest - 1, 0)},{most - 1 if most else ''}}}"
            items = f"(?:{item}(?:, {item}){more}){'' if fewest else '?'}"
            return rf"\[{items}\]", f"[{outline}]"
        if kind == "string":
            length = f"{{{schema.get('minLength', 0)},{schema.get('maxLength', '')}}}"
            return f'"{_CHARACTER}{length}"', '"..."'
        return _SCALARS[kind], "true or false" if kind == "boolean" else kind

    def _options(self, schema: dict[str, Any], depth: int) -> list[tuple[str, str]]:
        values = [schema["const"]] if "const" in schema else schema.get("enum", [])
        members = schema.get("anyOf") or schema.get("oneOf") or []
        if isinstance(schema.get("type"), list):
            members = [schema | {"type": kind} for kind in schema["type"]]
        fixed = [(regex.escape(_json(value)), _json(value)) for value in values]
        return fixed or [self._compile(member, depth + 1) for member in members]
