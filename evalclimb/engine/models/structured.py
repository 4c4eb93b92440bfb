"""Structured output: asks a model for a typed value, and reads back what it wrote."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from evalclimb.engine.models.model import Json, Model, Prompt
from evalclimb.ground.base.errors import CallError

Value = TypeVar("Value", bound=BaseModel)
ITEM_END = "end_of_item"
_FENCED = re.compile(r"\A\s*```(?:json)?(.*)```\s*\Z", re.DOTALL)


class MalformedReplyError(CallError):
    """The reply was cut off, refused, or not in the shape asked for. It was still paid for."""


async def ask(model: Model, prompt: Prompt, shape: type[Value]) -> Value:
    schema = shape.model_json_schema()
    reply = await model.complete(prompt.model_copy(update={"json_schema": schema}))
    if reply.cut_off or reply.stop_reason == "refusal":
        raise MalformedReplyError(f"The reply stopped early ({reply.stop_reason}).")
    try:
        return shape.model_validate_json(reply.text)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the reply"
        raise MalformedReplyError(f"Not the JSON asked for: {place}: {first['msg']}.") from None


def schema_of(prompt: Prompt) -> Json | None:
    """Returns the schema that a server is to hold the reply to. A label goes in an object."""
    if not prompt.labels:
        return prompt.json_schema
    label = {"type": "string", "enum": list(prompt.labels)}
    return {"type": "object", "properties": {"label": label}, "required": ["label"]}


def with_outline(prompt: Prompt) -> Prompt:
    """Shows the model the JSON to write. A server may only constrain it, or do not even that."""
    if not prompt.json_schema:
        return prompt
    outline = _outline(prompt.json_schema, prompt.json_schema)
    system = f"{prompt.system}\n\nReply with one line of JSON in this form: {outline}"
    return prompt.model_copy(update={"system": system.lstrip("\n")})


def with_outline_alone(prompt: Prompt) -> Prompt:
    """Returns the prompt for a server that refuses schemas."""
    outlined = with_outline(prompt.model_copy(update={"json_schema": schema_of(prompt)}))
    return outlined.model_copy(update={"json_schema": None, "labels": ()})


def _outline(schema: Json, root: Json) -> str:
    schema = resolved(schema, root)
    if values := [schema["const"]] if "const" in schema else schema.get("enum"):
        return " or ".join(json.dumps(value, ensure_ascii=False) for value in values)
    if members := alternatives(schema):
        return " or ".join(_outline(member, root) for member in members)
    match kind := schema.get("type", "string"):
        case "object":
            parts = [
                f"{json.dumps(name, ensure_ascii=False)}: {_outline(member, root)}"
                for name, member in schema.get("properties", {}).items()
            ]
            return f"{{{', '.join(parts)}}}"
        case "array":
            return f"[{_outline(schema.get('items', {}), root)}]"
    return str({"string": '"..."', "boolean": "true or false"}.get(kind, kind))


def alternatives(schema: Json) -> list[Json]:
    """Returns the schemas of which a value must fit one, if there are several."""
    if isinstance(schema.get("type"), list):
        return [schema | {"type": kind} for kind in schema["type"]]
    return list(schema.get("anyOf") or schema.get("oneOf") or [])


def with_objects_changed(schema: Any, change: Callable[[Json], Json]) -> Any:
    """Returns a copy of a schema in which `change` has rewritten the schema of each object."""
    if isinstance(schema, list):
        return [with_objects_changed(member, change) for member in schema]
    if not isinstance(schema, dict):
        return schema
    copy = {key: with_objects_changed(member, change) for key, member in schema.items()}
    return change(copy) if copy.get("type") == "object" else copy


def strict_format(schema: Json) -> Json:
    """Returns a schema in OpenAI's strict form: every property required, and no others allowed."""

    def closed(part: Json) -> Json:
        return part | {"required": list(part.get("properties", ())), "additionalProperties": False}

    return {"name": "reply", "strict": True, "schema": with_objects_changed(schema, closed)}


def with_short_item_ends(schema: Json) -> Json:
    """Ends each array item in a constant, where it would end in free text.

    Claude 5.6 may otherwise cut that text short. `read_structured` takes the constant off again.
    """

    def close_items(parent: Json) -> Json:
        members = dict(parent.get("properties", {}))
        for name, member in members.items():
            item = resolved(member.get("items", {}), schema)
            last: Json = [{}, *item.get("properties", {}).values()][-1]
            if last.get("type") == "string" and not last.keys() & {"enum", "const"}:
                closed = {
                    "properties": item["properties"] | {ITEM_END: {"const": True}},
                    "required": [*item.get("required", ()), ITEM_END],
                }
                members[name] = member | {"items": item | closed}
        return parent | {"properties": members}

    changed: Json = with_objects_changed(schema, close_items)
    return changed


def read_structured(text: str, schema: Json, labels: Sequence[str]) -> str | None:
    """Returns the label or the JSON in a reply, or None if the server ignored the schema."""
    text = _FENCED.sub(r"\1", text)
    try:
        written = json.loads(text)
    except ValueError:
        return None
    if not isinstance(written, dict) or (labels and "label" not in written):
        return None
    value = _as_asked(written, schema, schema)
    if labels:
        return str(value["label"])
    return text if value == written else json.dumps(value, ensure_ascii=False)


def _as_asked(value: Any, schema: Json, root: Json) -> Any:
    """Gives each enum's value the schema's letter case, which Claude may change."""
    schema = resolved(schema, root)
    if isinstance(value, list):
        return [_as_asked(item, schema.get("items", {}), root) for item in value]
    if isinstance(value, dict):
        members = schema.get("properties", {})
        kept = {name: member for name, member in value.items() if name != ITEM_END}
        return {name: _as_asked(kept[name], members.get(name, {}), root) for name in kept}
    if isinstance(value, str):
        alike = [one for one in schema.get("enum", ()) if str(one).casefold() == value.casefold()]
        return alike[0] if len(alike) == 1 else value
    return value


def resolved(schema: Json, root: Json) -> Json:
    return root["$defs"][schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
