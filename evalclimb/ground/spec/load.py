"""Reads and edits YAML settings, and turns each mistake into its file, key, value and remedy."""

import difflib
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, MappingNode, Node, ScalarNode
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.tokens import ScalarToken

from evalclimb.ground.base.errors import InputError
from evalclimb.ground.spec.section import Unquoted

MAX_BYTES = 1_000_000
MAX_ALIASED_VALUES = 1_000_000
MAX_ALIASED_CHARS = 50_000_000
SECRET_KEYS = {"headers", "env", "api_key"}
_NO_BREAK_SPACE = re.compile(r"^[ -]*(?:\w+:)?\xa0+(?![\xa0\n])", re.MULTILINE)
_PLAIN = re.compile(r"[\w./@-]+(?::[\w./@-]+)*")

Settings = TypeVar("Settings", bound=BaseModel)


class _AsTyped(SafeConstructor):
    """Leaves `007`, `1.10` and `true` as text: the key's type says what they mean."""

    def construct_unquoted(self, node: ScalarNode) -> Unquoted:
        text = Unquoted(node.value)
        text.value = SafeConstructor.yaml_constructors[node.tag](self, node)
        return text


for _tag in ("int", "float", "bool"):
    _AsTyped.add_constructor(f"tag:yaml.org,2002:{_tag}", _AsTyped.construct_unquoted)
_AsTyped.add_constructor("tag:yaml.org,2002:timestamp", _AsTyped.construct_yaml_str)


def parse_yaml(content: str | bytes, place: str) -> list[Any]:
    """Returns the documents of an eval file or a case file, with every scalar as it was typed.

    Aliases are measured before any value is built, because building is what copies merge keys.
    """
    _refuse_no_break_spaces(content, place)
    parser = YAML(typ="safe", pure=True)
    parser.Constructor = _AsTyped
    documents, sizes = list(parser.compose_all(content)), dict[int, tuple[int, int]]()
    values, chars = _expanded_size(documents, sizes)
    if values - len(sizes) > MAX_ALIASED_VALUES or chars - len(content) > MAX_ALIASED_CHARS:
        raise InputError(
            f"{place}: its aliases expand past {MAX_ALIASED_VALUES:,} values or "
            f"{MAX_ALIASED_CHARS:,} characters. Look for anchors that repeat other anchors."
        )
    return [parser.constructor.construct_document(document) for document in documents]


def _refuse_no_break_spaces(content: str | bytes, place: str) -> None:
    """Text copied from a web page is often indented with them, and YAML takes them for letters."""
    text = content if isinstance(content, str) else content.decode(errors="replace")
    lines = {text.count("\n", 0, found.start()) for found in _NO_BREAK_SPACE.finditer(text)}
    with suppress(YAMLError):
        for token in YAML(typ="safe", pure=True).scan(text) if lines else ():
            if isinstance(token, ScalarToken) and not token.plain:  # there, they are text
                end = token.end_mark
                lines -= set(range(token.start_mark.line + 1, end.line + bool(end.column)))
    if lines:
        raise InputError(
            f"{place}, line {min(lines) + 1}: it has a no-break space (U+00A0) where YAML needs a "
            "plain one. Replace them all with plain spaces."
        )


def _expanded_size(nodes: list[Node], known: dict[int, tuple[int, int]]) -> tuple[int, int]:
    """Counts the values and characters that these nodes hold once aliases are written out."""
    for node in nodes:
        if isinstance(node, ScalarNode):
            known[id(node)] = 1, len(node.value)
        elif id(node) not in known:
            inner = chain(*node.value) if isinstance(node, MappingNode) else node.value
            values, chars = _expanded_size(list(inner), known)
            known[id(node)] = values + 1, chars
    sizes = [known[id(node)] for node in nodes]
    return sum(values for values, _ in sizes), sum(chars for _, chars in sizes)


def load_settings(path: Path, model: type[Settings]) -> Settings:
    return check_settings(_read_yaml(path), model, str(path))


def check_settings(data: object, model: type[Settings], place: str) -> Settings:
    try:
        return model.model_validate(data)
    except ValidationError as invalid:
        lines = _explain_all(invalid.errors(), data, model)
        raise InputError("\n".join(f"{place}: {line}" for line in lines)) from None


def _read_yaml(path: Path) -> object:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: larger than {MAX_BYTES:,} bytes. Is it the eval file?")
        data, *others = parse_yaml(path.read_bytes(), str(path)) or [None]
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}. `evalclimb init` writes a starter eval file."
        ) from None
    except (YAMLError, RecursionError, ValueError, TypeError) as error:
        problem = str(error).replace('"<byte string>"', path.name).split("\nTo suppress")[0]
        raise InputError(
            f"{path}: not valid YAML. Indent with spaces, quote text that holds a colon, "
            f"and save it as UTF-8.\n{problem}"
        ) from None
    if any(others):
        raise InputError(f"{path}: holds several documents. Remove the `---` between them.")
    if not isinstance(data, dict):
        raise InputError(f"{path}: expected keys such as `name:` and `app:`, not {data!r:.60}.")
    return data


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
    if close:
        return f"unknown key. Did you mean `{close[0]}`?"
    return "unknown key. Remove it. `evalclimb docs eval-file` lists the keys."


def with_value(text: str, path: Sequence[str | int], key: str, value: str | None) -> str:
    """Sets `key` in the mapping to which these keys and positions lead.

    Every other character stays as it was.
    """
    mapping = member(YAML(typ="safe", pure=True).compose(text), *path)
    first = mapping.value[0][0]
    node = member(mapping, key)
    is_quoted = (node or first).style in ('"', "'")
    is_plain = value is not None and _PLAIN.fullmatch(value) and not is_quoted
    written = value if is_plain else json.dumps(value, ensure_ascii=False)
    if node is not None:
        start, end = node.start_mark.index, node.end_mark.index
        return f"{text[:start]}{' ' * (start == end)}{written}{text[end:]}"
    line_end = "\r\n" if "\r\n" in text else "\n"
    gap = ", " if mapping.flow_style else line_end + " " * first.start_mark.column
    start = first.start_mark.index
    return f"{text[:start]}{json.dumps(key) if is_quoted else key}: {written}{gap}{text[start:]}"


def member(node: Any, *path: str | int) -> Any:
    """Returns the YAML node to which these keys and positions lead, if there is one."""
    for step in path:
        if isinstance(step, int):
            node = node.value[step]
        else:
            node = next((value for name, value in node.value if name.value == step), None)
    return node
