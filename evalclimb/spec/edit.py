"""Changes one value of an eval file, and leaves every other character as it was."""

import json
import re
from typing import Any

from ruamel.yaml import YAML

_PLAIN = re.compile(r"[\w./@-]+(?::[\w./@-]+)*")


def with_value(text: str, section: str, key: str, value: str | None) -> str:
    """Sets `key` in a top-level section, or at the top level if `section` is empty."""
    mapping = YAML(typ="safe", pure=True).compose(text)
    mapping = _member(mapping, section) if section else mapping
    first = mapping.value[0][0]
    node = _member(mapping, key)
    is_quoted = (node or first).style in ('"', "'")
    is_plain = value is not None and _PLAIN.fullmatch(value) and not is_quoted
    written = value if is_plain else json.dumps(value)
    if node is not None:
        start, end = node.start_mark.index, node.end_mark.index
        return f"{text[:start]}{' ' * (start == end)}{written}{text[end:]}"
    line_end = "\r\n" if "\r\n" in text else "\n"
    gap = ", " if mapping.flow_style else line_end + " " * first.start_mark.column
    start = first.start_mark.index
    return f"{text[:start]}{json.dumps(key) if is_quoted else key}: {written}{gap}{text[start:]}"


def _member(mapping: Any, key: str) -> Any:
    return next((value for name, value in mapping.value if name.value == key), None)
