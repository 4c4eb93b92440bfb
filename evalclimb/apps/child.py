"""Calls a user's Python functions: one JSON line in, one out.

This runs as a script in the user's interpreter, so it imports the standard library only.
"""

import importlib.util
import json
import os
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

_JSON_TYPES = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    type(None): "null",
}
_modules: dict[tuple[Path, int], types.ModuleType] = {}
_loops: list[Any] = []


class NotFoundError(Exception):
    pass


def load(target: str, folder: Path) -> Callable[..., Any]:
    file, _, name = target.rpartition(":")
    path = folder / file
    if not path.is_file():
        raise NotFoundError(f"there is no file {file}")
    version = (path, path.stat().st_mtime_ns)
    if version not in _modules:
        _modules[version] = _import(path, folder)
    function = getattr(_modules[version], name, None)
    if not callable(function):
        raise NotFoundError(f"{file} has no function {name}")
    return function  # type: ignore[no-any-return]


def _import(path: Path, folder: Path) -> types.ModuleType:
    """Imports a file under the name that it has in its package, so relative imports work."""
    top, names = path.parent, [path.stem]
    while (top / "__init__.py").is_file():
        top, names = top.parent, [top.name, *names]
    sys.path[:0] = [str(place) for place in (top, folder) if str(place) not in sys.path]
    name = ".".join(names)
    known = getattr(sys.modules.get(name), "__file__", None)
    if known and Path(known) == path and all(loaded != path for loaded, _ in _modules):
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(name, module)
    try:
        spec.loader.exec_module(module)
    except ModuleNotFoundError as missing:
        raise NotFoundError(f"{missing} in {sys.executable}") from None
    return module


def describe(function: Callable[..., Any]) -> dict[str, Any]:
    import inspect

    hints = get_type_hints(function)
    named = [
        parameter
        for parameter in inspect.signature(function).parameters.values()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    schema = {
        "type": "object",
        "properties": {parameter.name: _schema(hints.get(parameter.name)) for parameter in named},
        "required": [parameter.name for parameter in named if parameter.default is parameter.empty],
    }
    description = inspect.getdoc(function) or ""
    return {"name": function.__name__, "description": description, "input_schema": schema}


def _schema(hint: Any) -> dict[str, Any]:
    origin, members = get_origin(hint), get_args(hint)
    if origin is Literal:
        return {"enum": list(members)}
    if origin in (Union, types.UnionType):
        return {"anyOf": [_schema(member) for member in members]}
    if origin is list and members:
        return {"type": "array", "items": _schema(members[0])}
    kind = _JSON_TYPES.get(origin or hint)
    return {"type": kind} if kind else {}


def plain(value: Any) -> Any:
    """Lets a function return pydantic models, dates and the like."""
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)


def failure(error: BaseException) -> dict[str, Any]:
    import traceback

    if isinstance(error, NotFoundError):
        return {"not_found": str(error)}
    lines = traceback.format_exception(type(error), error, error.__traceback__)
    report: dict[str, Any] = {
        "raised": f"{type(error).__name__}: {error}",
        "traceback": "".join(line for line in lines if __file__ not in line)[-2000:],
    }
    # The errors of model SDKs share these names.
    status = getattr(error, "status_code", None)
    if any(kind.__name__ == "APIConnectionError" for kind in type(error).__mro__):
        status = 503
    if isinstance(status, int):
        headers = getattr(getattr(error, "response", None), "headers", {})
        retry = {name: value for name, value in headers.items() if "retry" in name}
        report["api"] = {"status": status, "message": str(error), "headers": retry}
    return report


def _answer(order: dict[str, Any]) -> Any:
    function = load(order["target"], Path.cwd())
    if order.get("describe"):
        return describe(function)
    value = function(*order["args"], **order["kwargs"])
    if not isinstance(value, types.CoroutineType):
        return value
    import asyncio

    _loops[:] = _loops or [asyncio.new_event_loop()]
    return _loops[0].run_until_complete(value)


def _serve() -> None:
    # Keep the real streams for orders and replies; what the user's code prints goes to stderr.
    orders, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.path.remove(str(Path(__file__).parent))
    for line in orders:
        try:
            reply = json.dumps({"value": _answer(json.loads(line))}, default=plain)
        except Exception as error:
            reply = json.dumps(failure(error))
        replies.write(reply.encode() + b"\n")
        replies.flush()


if __name__ == "__main__":
    _serve()
