"""Checks of an answer that is JSON."""

import json
import re
from contextlib import suppress
from itertools import islice
from typing import Any

from evalclimb.cases.case import Case
from evalclimb.conversation import Output
from evalclimb.errors import InputError
from evalclimb.graders.grader import UngradableError, accepted_answers
from evalclimb.graders.text import normalise
from evalclimb.spec.graders import JsonFieldsSpec, JsonSchemaSpec

MISSING: Any = object()
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_MAX_OPENINGS = 200


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


_DECODER = json.JSONDecoder(parse_constant=_refuse_constant)


def read_json(text: str, embedded: bool = False) -> Any:
    """The text's JSON value, bare or in one code fence, or `MISSING`."""
    fenced = _FENCED.fullmatch(text.strip())
    with suppress(ValueError, RecursionError):
        return _DECODER.decode(fenced[1] if fenced else text)
    for opening in islice(re.finditer(r"[{\[]", text), _MAX_OPENINGS if embedded else 0):
        with suppress(ValueError, RecursionError):
            return _DECODER.raw_decode(text, opening.start())[0]
    return MISSING


def at_path(value: Any, path: str) -> Any:
    """Follows `items.0.sku`. A key that itself holds dots is tried first."""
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
    """1 equals 1.0, but neither `true` nor "1"."""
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
    answer = read_json(output.answer, spec.embedded)
    if answer is MISSING:
        return False, "the answer is not JSON"
    differences = min((_differences(answer, wanted, spec) for wanted in accepted), key=len)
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


class SchemaCheck:
    """A `$ref` to another document is a grader error: nothing is fetched."""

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

        answer = read_json(output.answer, spec.embedded)
        if answer is MISSING:
            return False, "the answer is not JSON"
        try:
            error = next(self._validator.iter_errors(answer), None)
        except (Unresolvable, RecursionError) as problem:
            raise UngradableError(f"cannot follow the schema's $ref: {problem}") from None
        if error is None:
            return True, "the answer fits the schema"
        return False, f"{error.json_path}: {error.message:.200}"
