"""The graders that read JSON: `json_schema`, `json_fields`, `json_f1` and `tool_calls`."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from pydantic_core import to_json

from evalclimb.engine.graders.grader import GraderResult, UngradableError, accepted_answers
from evalclimb.engine.graders.text import f1, found_in, normalise
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.conversation import Output, ToolCall
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.thinking import without_reasoning
from evalclimb.ground.spec.graders import (
    CallSpec,
    JsonF1Spec,
    JsonFieldsSpec,
    JsonSchemaSpec,
    ToolCallsSpec,
)

MISSING: Any = object()
NOT_JSON = "the answer is not JSON"
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_OPENING = re.compile(
    r"""\{\s*(?:["'}]|\w+\s*: )|(?<![A-Za-z\d_])\[\s*(?:[-\d"{\[\]]|true|false|null)"""
    r"|(?<=json)\["
)
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\\n]|\\.)*+"?|(?P<opens>[{\[])|(?P<closes>[}\]])')
_CITATION = re.compile(r"\[\d{1,4}\]")
_ANNOUNCING = re.compile(r"(?i)(?:```(?:json)?|:)\s*$")
_SOURCES = re.compile(r"(?i)\b(?:sources?|references?|refs?|citations?|see)\W+$")
_CITATIONS = re.compile(r"\[[\d, ]*\]")
_DEEPEST = 50

Fields = Counter[tuple[str, str]]
"""Each dotted path of a JSON value, with a value that it holds."""


def read_json(text: str) -> Any:
    """Returns the text's JSON value, bare or in one code fence, or else `MISSING`."""
    fenced = _FENCED.fullmatch(text.strip())
    with suppress(ValueError, RecursionError):
        return json.loads(
            fenced[1] if fenced else text, parse_constant=_refuse, object_pairs_hook=_object
        )
    return MISSING


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuses a key with two values, since programs differ on which of them counts."""
    fields = dict(pairs)
    if len(fields) < len(pairs) and any(fields[key] != value for key, value in pairs):
        raise ValueError("a key has two values")
    return fields


def json_answers(text: str, embedded: bool) -> list[Any]:
    """Returns the JSON values that a text gives as its answer. Each of them must be right."""
    if (whole := read_json(text)) is not MISSING:
        return [whole]
    spans = list(_bracketed(without_reasoning(text))) if embedded else []
    spans = [span for span in spans if not _CITATIONS.fullmatch(span)] or spans
    values = list(map(read_json, spans))
    if spans and spans[-1].startswith("{") and values[-1] is MISSING:
        return []  # its last word cannot be read, and may take back the others
    return [value for value in values if value is not MISSING]


def _bracketed(text: str) -> Iterator[str]:
    """Yields the outermost spans that open as JSON does, so a broken value gives no inner part."""
    end = 0
    while opening := _OPENING.search(text, end):
        start, end, depth = opening.start(), len(text), 0
        for token in _STRING_OR_BRACKET.finditer(text, start):
            depth += bool(token["opens"]) - bool(token["closes"])
            if depth == 0:
                end = token.end()
                break
        if not _is_reference(text, start, end):
            yield text[start:end]


def _is_reference(text: str, start: int, end: int) -> bool:
    """Returns whether a span is a citation such as `[1]`, or the words of a Markdown link."""
    ahead = text[max(start - 20, 0) : start]
    if _SOURCES.search(ahead) and _CITATIONS.fullmatch(text, start, end):
        return True
    is_bare_number = _CITATION.fullmatch(text, start, end) and not _ANNOUNCING.search(ahead)
    return bool(is_bare_number) or text.startswith("](", end - 1)


def at_path(value: Any, path: str) -> Any:
    """Returns the value at a path such as `items.0.sku`. A key that holds dots is tried first."""
    if isinstance(value, dict) and path in value:
        return value[path]
    for step in path.split("."):
        if isinstance(value, dict) and step in value:
            value = value[step]
        elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            return MISSING
    return value


def same_json(left: Any, right: Any, case_sensitive: bool = True) -> bool:
    """Returns whether two values are equal. 1 equals 1.0, but neither `true` nor "1"."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(
            same_json(left[key], right[key], case_sensitive) for key in left
        )
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(
            same_json(*pair, case_sensitive=case_sensitive)
            for pair in zip(left, right, strict=True)
        )
    if isinstance(left, str) and isinstance(right, str):
        return normalise(left, case_sensitive) == normalise(right, case_sensitive)
    return isinstance(left, bool) == isinstance(right, bool) and left == right


def check_fields(spec: JsonFieldsSpec, case: Case, output: Output) -> tuple[bool, str]:
    if isinstance(spec.fields, dict):
        accepted = [spec.fields]
    else:
        accepted = [_wanted_fields(spec.fields, text) for text in accepted_answers(case)]
    answers = json_answers(output.answer, spec.embedded)
    if not answers:
        return False, NOT_JSON
    paths = {path for wanted in accepted for path in wanted}
    relevant = [a for a in answers if any(at_path(a, path) is not MISSING for path in paths)]
    closest = (
        min((_differences(answer, wanted, spec) for wanted in accepted), key=len)
        for answer in relevant or answers
    )
    differences = max(closest, key=len)
    return not differences, "; ".join(differences) or "the fields match"


def _wanted_fields(paths: tuple[str, ...], expected: str) -> dict[str, Any]:
    value = read_json(expected)
    fields = value if isinstance(value, dict) else {}
    wanted = {path: at_path(value, path) for path in paths} or fields
    if not wanted or MISSING in wanted.values():
        needed = f" with {', '.join(paths)}" if paths else ""
        raise UngradableError(f"the expected answer is no JSON object{needed}")
    return wanted


def _differences(answer: Any, wanted: dict[str, Any], spec: JsonFieldsSpec) -> list[str]:
    given = {path: at_path(answer, path) for path in wanted}
    return [
        f"{path} is {'missing' if value is MISSING else f'{value!r:.80}'}, not {wanted[path]!r:.80}"
        for path, value in given.items()
        if not same_json(value, wanted[path], spec.case_sensitive)
    ]


def score_fields(spec: JsonF1Spec, case: Case, output: Output) -> GraderResult:
    """Returns the F1 of the answer's fields against those of the closest accepted answer."""
    values = [read_json(text) for text in accepted_answers(case)]
    accepted = [_fields(value, spec) for value in values if isinstance(value, dict | list)]
    if not accepted:
        raise UngradableError("the expected answer is no JSON object or list")
    answers = [a for a in json_answers(output.answer, spec.embedded) if isinstance(a, dict | list)]
    if not answers:
        return GraderResult(passed=False, score=0, reason=f"{NOT_JSON} with fields")
    given: Fields = Counter()
    for answer in answers:
        given |= _fields(answer, spec)
    wanted = max(accepted, key=lambda fields: f1(given, fields))
    reasons = [
        f"{problem} {path or 'item'}: {value:.80}"
        for problem, fields in (("missing", wanted - given), ("unexpected", given - wanted))
        for path, value in fields
    ]
    return GraderResult(
        passed=given == wanted, score=f1(given, wanted), reason="; ".join(reasons[:20])
    )


def _fields(value: Any, spec: JsonF1Spec) -> Fields:
    """Counts a value's fields. A list's items count singly, in any order, and blanks do not."""
    waiting = [(path, at_path(value, path)) for path in spec.fields] or [("", value)]
    fields: Fields = Counter()
    for path, part in waiting:
        if isinstance(part, dict):
            waiting += [(f"{path}.{key}" if path else key, item) for key, item in part.items()]
            continue
        items = part if isinstance(part, list) else [part]
        fields.update(
            (path, json.dumps(_canonical(item, spec), ensure_ascii=False, sort_keys=True))
            for item in items
            if item not in (MISSING, None, "")
        )
    return fields


def _canonical(value: Any, spec: JsonF1Spec, depth: int = 0) -> Any:
    """Returns the value in a form that is written alike whenever `same_json` holds."""
    if depth > _DEEPEST:
        return None
    if isinstance(value, dict):
        return {key: _canonical(item, spec, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_canonical(item, spec, depth + 1) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return normalise(value, spec.case_sensitive) if isinstance(value, str) else value


def check_tool_calls(spec: ToolCallsSpec, case: Case, output: Output) -> tuple[bool, str]:
    calls = output.tool_calls
    for forbidden in spec.not_called:
        made = [call for call in calls if _matches(forbidden, call)]
        if len(made) > spec.at_most:
            often = f" {len(made)} times" if spec.at_most else ""
            return False, f"{made[0].name} was called{often}"
    if spec.ordered == "first":
        firsts = {
            next((at for at, call in enumerate(calls) if _matches(wanted, call)), None)
            for wanted in spec.called
        }
        calls = [call for at, call in enumerate(calls) if at in firsts]
    remaining = iter(calls)
    claims: dict[int, CallSpec] = {}
    for wanted in spec.called:
        if spec.ordered:
            found = any(_matches(wanted, call) for call in remaining)
        else:
            found = _claim(wanted, calls, claims, set())
        if not found:
            arguments = f" with {json.dumps(wanted.arguments)}" if wanted.arguments else ""
            arguments += f" matching {wanted.pattern!r}" if wanted.pattern else ""
            when = " in its turn" if spec.ordered else " as often as listed"
            was_called = any(_matches(wanted, call) for call in calls)
            return False, f"{wanted.name} was not called{arguments}{when if was_called else ''}"
    return True, "the calls are as listed"


def _claim(
    wanted: CallSpec, calls: Sequence[ToolCall], claims: dict[int, CallSpec], tried: set[int]
) -> bool:
    """Gives `wanted` a call of its own, moving an earlier claim to another call if need be."""
    for position, call in enumerate(calls):
        if position not in tried and _matches(wanted, call):
            tried.add(position)
            if position not in claims or _claim(claims[position], calls, claims, tried):
                claims[position] = wanted
                return True
    return False


def _matches(wanted: CallSpec, call: ToolCall) -> bool:
    if wanted.name not in ("*", call.name):
        return False
    if wanted.pattern and not found_in(to_json(call.arguments).decode(), wanted.pattern):
        return False
    return all(
        same_json(at_path(call.arguments, path), value) for path, value in wanted.arguments.items()
    )


class SchemaCheck:
    """Checks answers against one schema. A `$ref` to another document is never fetched."""

    def __init__(self, schema: Any, place: str) -> None:
        import jsonschema  # slow to import, and most evals do without it
        from referencing import Registry

        schema = True if schema is None else schema
        if not isinstance(schema, dict | bool):
            raise InputError(f"{place}: schema: expected a JSON Schema, not {schema!r:.80}.")
        kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
        try:
            kind.check_schema(schema)
        except jsonschema.SchemaError as error:
            raise InputError(
                f"{place}: schema: not a JSON Schema at {error.json_path}: {error.message}."
            ) from None
        self._validator = kind(schema, registry=Registry(), format_checker=kind.FORMAT_CHECKER)

    def __call__(self, spec: JsonSchemaSpec, case: Case, output: Output) -> tuple[bool, str]:
        from referencing.exceptions import Unresolvable

        answers = json_answers(output.answer, spec.embedded)
        if not answers:
            return False, NOT_JSON
        try:
            error = next(
                (e for answer in answers for e in self._validator.iter_errors(answer)), None
            )
        except (Unresolvable, RecursionError) as problem:
            raise UngradableError(f"cannot follow the schema's $ref: {problem}") from None
        if error is None:
            return True, "the answer fits the schema"
        return False, f"{error.json_path}: {error.message:.200}"
