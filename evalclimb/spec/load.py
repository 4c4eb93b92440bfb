"""Reads YAML settings, and turns each mistake into its file, key, value and remedy."""

import difflib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, ScalarNode
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError

from evalclimb.errors import InputError
from evalclimb.spec.section import Unquoted

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000
SECRET_KEYS = {"headers", "env", "api_key"}

Settings = TypeVar("Settings", bound=BaseModel)


class AsTyped(SafeConstructor):
    """Leaves `007`, `1.10` and `true` as text: the key's type says what they mean."""

    def construct_unquoted(self, node: ScalarNode) -> Unquoted:
        text = Unquoted(node.value)
        text.value = SafeConstructor.yaml_constructors[node.tag](self, node)
        return text


for _tag in ("int", "float", "bool"):
    AsTyped.add_constructor(f"tag:yaml.org,2002:{_tag}", AsTyped.construct_unquoted)
AsTyped.add_constructor("tag:yaml.org,2002:timestamp", AsTyped.construct_yaml_str)


def load_settings(path: Path, model: type[Settings]) -> Settings:
    return check_settings(_read_yaml(path), model, str(path))


def check_settings(data: object, model: type[Settings], place: str) -> Settings:
    try:
        return model.model_validate(data)
    except ValidationError as invalid:
        lines = _explain_all(invalid.errors(), data, model)
        raise InputError("\n".join(f"{place}: {line}" for line in lines)) from None


def _read_yaml(path: Path) -> object:
    parser = YAML(typ="safe", pure=True)
    parser.Constructor = AsTyped
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: larger than {MAX_BYTES:,} bytes. Is it the eval file?")
        data = parser.load(path.read_bytes())
        if any(count > MAX_VALUES for count, _ in enumerate(_walk(data))):
            raise InputError(f"{path}: holds more than {MAX_VALUES:,} values. Check its aliases.")
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}. `evalclimb init` writes a starter eval file."
        ) from None
    except (YAMLError, RecursionError, ValueError) as error:
        problem = str(error).replace('"<byte string>"', path.name).split("\nTo suppress")[0]
        raise InputError(
            f"{path}: not valid YAML. Indent with spaces, quote text that holds a colon, "
            f"and save it as UTF-8.\n{problem}"
        ) from None
    if not isinstance(data, dict):
        raise InputError(f"{path}: expected keys such as `name:` and `app:`, not {data!r:.60}.")
    return data


def _walk(data: object) -> Iterator[object]:
    yield data
    if isinstance(data, dict | list):
        for child in data.values() if isinstance(data, dict) else data:
            yield from _walk(child)


def _explain_all(errors: list[ErrorDetails], data: object, model: type[BaseModel]) -> list[str]:
    by_key: dict[str, str] = {}
    for error in errors:
        key = _key(error, data)
        by_key.setdefault(key, _explain(error, key, model))
    # A list or a union also fails as a whole when something inside it does.
    return [
        f"{key}: {problem}" if key else problem
        for key, problem in by_key.items()
        if not any(other.startswith((f"{key}.", f"{key}[")) for other in by_key)
    ]


def _key(error: ErrorDetails, data: Any) -> str:
    """The path as the user wrote it, without the names that pydantic gives to union members."""
    key = ""
    for position, part in enumerate(error["loc"], 1):
        if isinstance(data, list) and isinstance(part, int):
            key, data = f"{key}[{part}]", data[part]
        elif isinstance(data, dict) and part == data.get("type") and position < len(error["loc"]):
            continue
        elif isinstance(data, dict) and part in data:
            key, data = f"{key}.{part}", data[part]
        elif error["type"] == "missing" and position == len(error["loc"]):
            key = f"{key}.{part}"
    return key.lstrip(".")


def _explain(error: ErrorDetails, key: str, model: type[BaseModel]) -> str:
    if error["type"] == "missing":
        return "this key is required; add it."
    if error["type"] == "extra_forbidden":
        return _unknown_key(str(error["loc"][-1]), model)
    if error["type"] == "union_tag_not_found":
        return "add a `type`."
    if error["type"] == "union_tag_invalid":
        tags = error["ctx"]
        return f"type {tags['tag']!r} is not valid: it should be one of {tags['expected_tags']}."
    remedy = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if error["type"] == "tuple_type":
        remedy = "it should be a list, such as [a, b]"
    elif error["type"] in ("model_type", "model_attributes_type", "dict_type"):
        remedy = "it should be a mapping of keys to values"
    if isinstance(error["input"], dict) or SECRET_KEYS & set(key.split(".")):
        return f"{remedy}."
    shown = "an empty value" if error["input"] is None else f"{error['input']!r:.80}"
    return f"{shown} is not valid: {remedy}."


def _unknown_key(name: str, model: type[BaseModel]) -> str:
    schema = model.model_json_schema()
    sections = [schema, *schema.get("$defs", {}).values()]
    known = sorted({key for section in sections for key in section.get("properties", {})})
    if name in known:
        return "this key does not belong here. Check its indentation and its section."
    close = difflib.get_close_matches(name.lower(), known, n=1)
    advice = f"Did you mean `{close[0]}`?" if close else "Remove it; docs/eval-file.md lists all."
    return f"unknown key. {advice}"
