"""Calls a user's Python functions: one JSON line in, one out."""

import datetime
import enum
import importlib.util
import json
import os
import sys
import traceback
import types
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

_JSON_TYPES = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    type(None): "null",
}
_FORMATS = {datetime.date: "date", datetime.datetime: "date-time", datetime.time: "time"}
_MODEL_SDK_ERRORS = {"APIStatusError", "APIConnectionError"}
_CALLERS = {"evalclimb", "evalclimb_worker", "asyncio", "concurrent", "importlib"}
"""The packages whose frames come before the user's own in a traceback."""
_modules: dict[tuple[Path, int], types.ModuleType] = {}
_loops: list[Any] = []


class NotFoundError(Exception):
    """A function, or a module that it imports, does not exist."""


def load(
    target: str, folder: Path, file: str | None = None, version: int | None = None
) -> Callable[..., Any]:
    """Returns a function. `file` holds it, unless its module is installed.

    A file is imported again once it, or the `version` given for it, has changed.
    """
    place, _, name = target.rpartition(":")
    try:
        if not file and place.endswith(".py"):
            file = place
        if not file:
            module = importlib.import_module(place)
        elif version is None and not (folder / file).is_file():
            raise NotFoundError(f"there is no file {file}")
        else:
            path = Path(os.path.normpath(folder / file))
            key = (path, path.stat().st_mtime_ns if version is None else version)
            if key not in _modules:
                _modules[key] = _import(path, folder, place)
            module = _modules[key]
    except ModuleNotFoundError as missing:
        raise NotFoundError(f"{missing} in {sys.executable}") from None
    function = getattr(module, name, None)
    if not callable(function) and not callable(_inner(function)):
        raise NotFoundError(f"{place} has no function {name}")
    return function  # type: ignore[return-value]


def import_folder(path: Path, place: str) -> Path:
    """Returns the folder that Python must search for a file. `place` is its module or its name."""
    if not place.endswith(".py"):
        return path.parents[place.count(".") + (path.name == "__init__.py")]
    return next(folder for folder in path.parents if not (folder / "__init__.py").is_file())


def _import(path: Path, folder: Path, place: str) -> types.ModuleType:
    """Imports a file under the name that it has in its package, so relative imports work."""
    top = import_folder(path, place)
    sys.path[:0] = [str(it) for it in dict.fromkeys((top, folder)) if str(it) not in sys.path]
    name = ".".join(path.relative_to(top).with_suffix("").parts).removesuffix(".__init__")
    if package := name.rpartition(".")[0]:
        importlib.import_module(package)
    known = getattr(sys.modules.get(name), "__file__", None)
    if known and Path(known) == path and all(loaded != path for loaded, _ in _modules):
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(name, module)
    spec.loader.exec_module(module)
    return module


def prepared(function: Any, order: dict[str, Any]) -> Callable[[], Any]:
    """Returns the call that an order asks for: of an app or a grader, or of or about a tool."""
    if "request" in order:
        return partial(function, order["request"])
    declared = _declared(function, order["target"].rpartition(":")[2])
    if order.get("describe"):
        return partial(_describe, function, declared)
    hints = _hints(declared)
    arguments = {name: _typed(it, hints.get(name)) for name, it in order["arguments"].items()}
    return partial(_inner(function) or function, **arguments)


def _inner(tool: Any) -> Any:
    """Returns the function that a framework's tool object holds, as `@beta_tool` makes one."""
    if isinstance(tool, (types.FunctionType, partial)):
        return None
    held = (getattr(tool, name, None) for name in ("func", "coroutine", "fn"))
    return next(filter(callable, held), None)


def _declared(tool: Any, name: str) -> Any:
    """Returns the function as it was written, even under a decorator that does not use `wraps`."""
    outermost = _inner(tool) or tool
    layers = [outermost]
    for layer in layers:
        if getattr(layer, "__name__", None) == name:
            return layer
        held = [cell.cell_contents for cell in getattr(layer, "__closure__", None) or ()]
        layers += [it for it in held if isinstance(it, types.FunctionType) and it not in layers]
    return outermost


def _hints(function: Any) -> dict[str, Any]:
    try:
        return get_type_hints(getattr(function, "func", function), include_extras=True)
    except NameError as missing:
        raise NotFoundError(f"in its type hints, {missing}") from None


def _describe(tool: Any, declared: Any) -> dict[str, Any]:
    """A tool may carry its own `description` and `input_schema`; else its signature gives them."""
    import inspect

    description = getattr(tool, "description", None) or inspect.getdoc(declared) or ""
    if isinstance(own := getattr(tool, "input_schema", None), dict):
        return {"description": description, "input_schema": own}
    hints, shared = _hints(declared), dict[str, Any]()
    named = [
        parameter
        for parameter in inspect.signature(declared).parameters.values()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    schema = {
        "type": "object",
        "properties": {it.name: _schema(hints.get(it.name), shared) for it in named},
        "required": [it.name for it in named if it.default is it.empty],
    }
    return {
        "description": description,
        "input_schema": schema | ({"$defs": shared} if shared else {}),
    }


def _schema(hint: Any, shared: dict[str, Any]) -> dict[str, Any]:
    """Returns a hint's JSON Schema, and adds the definitions that it refers to to `shared`."""
    origin, members = get_origin(hint), get_args(hint)
    if origin is Annotated and isinstance(members[1], str):
        return _schema(members[0], shared) | {"description": members[1]}
    if origin is Literal:
        return {"enum": [getattr(member, "value", member) for member in members]}
    if origin in (Union, types.UnionType):
        return {"anyOf": [_schema(member, shared) for member in members]}
    if origin is list and members:
        return {"type": "array", "items": _schema(members[0], shared)}
    if isinstance(hint, enum.EnumMeta):
        return {"enum": [member.value for member in list[Any](hint)]}
    if isinstance(hint, type) and hint in _FORMATS:
        return {"type": "string", "format": _FORMATS[hint]}
    if adapter := _adapter(hint):
        schema: dict[str, Any] = adapter.json_schema()
        shared.update(schema.pop("$defs", {}))
        return schema
    return {"type": _JSON_TYPES[origin or hint]} if (origin or hint) in _JSON_TYPES else {}


def _typed(value: Any, hint: Any) -> Any:
    """Returns an argument as the type that its hint names. JSON's own types pass as they are."""
    origin, members = get_origin(hint), get_args(hint)
    if value is None:
        return None
    if origin in (Union, types.UnionType) and members[1:] == (type(None),):
        return _typed(value, members[0])
    if origin is list and members and isinstance(value, list):
        return [_typed(item, members[0]) for item in value]
    if isinstance(hint, enum.EnumMeta):
        return hint(value)
    if isinstance(hint, type) and hint in _FORMATS:
        return hint.fromisoformat(value)  # type: ignore[attr-defined]
    adapter = _adapter(hint)
    return adapter.validate_python(value) if adapter else value


def _adapter(hint: Any) -> Any:
    """Returns pydantic's reader for a hint that is more than JSON, if the app has pydantic."""
    if _is_json(hint):
        return None
    try:
        from pydantic import TypeAdapter

        return TypeAdapter(hint)
    except (ImportError, TypeError, RuntimeError):  # pydantic's errors for a type that it lacks
        return None


def _is_json(hint: Any) -> bool:
    origin, members = get_origin(hint), get_args(hint)
    if origin is Literal:
        return not any(isinstance(member, enum.Enum) for member in members)
    if origin in (Union, types.UnionType, list, dict):
        return all(map(_is_json, members))
    return hint in (None, Any, *_JSON_TYPES)


def is_numeric(value: Any) -> bool:
    """Returns whether this is a number or an array of numpy, or of a library that is like it."""
    kind = getattr(getattr(value, "dtype", None), "kind", "f")
    return hasattr(value, "tolist") and not hasattr(value, "index") and kind not in "mM"


def plain(value: Any) -> Any:
    """Lets a function return pydantic models, numpy values, dates and the like."""
    if is_numeric(value):
        return value.tolist()
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)


def failure(error: BaseException) -> dict[str, Any]:
    """Describes an exception as JSON, for the process that decides whose fault it is."""
    if isinstance(error, NotFoundError):
        return {"not_found": str(error)}
    start = error.__traceback__
    while start and start.tb_frame.f_globals.get("__name__", "").partition(".")[0] in _CALLERS:
        start = start.tb_next
    report: dict[str, Any] = {
        "raised": f"{type(error).__name__}: {error}",
        "traceback": "".join(traceback.format_exception(type(error), error, start))[-2000:],
    }
    kinds = {kind.__name__ for kind in type(error).__mro__}
    status = 503 if "APIConnectionError" in kinds else getattr(error, "status_code", None)
    if isinstance(status, int):
        headers = getattr(getattr(error, "response", None), "headers", {})
        retry = {name: value for name, value in headers.items() if "retry" in name}
        report["http"] = {"status": status, "body": str(error), "headers": retry}
        report["from_model_sdk"] = bool(kinds & _MODEL_SDK_ERRORS)
    return report


def _answer(order: dict[str, Any]) -> Any:
    function = load(order["target"], Path(order["folder"]), order["file"])
    value = None if order.get("load_only") else prepared(function, order)()
    if not isinstance(value, types.CoroutineType):
        return value
    import asyncio

    _loops[:] = _loops or [asyncio.new_event_loop()]
    return _loops[0].run_until_complete(value)


def editable_installs() -> list[dict[str, str]]:
    """Returns the tables in which `pip install -e` has noted where each package lies."""
    names = (getattr(finder, "__module__", "") for finder in sys.meta_path)
    finders = (sys.modules.get(name) for name in names if name.startswith("__editable__"))
    return [getattr(finder, "MAPPING", {}) for finder in finders]


def _import_from_copy(original: str, copy: str) -> None:
    """Makes every import of the user's own code find the trial's copy."""

    def moved(place: str) -> str:
        if not f"{place}/".startswith(f"{original}/"):
            return place
        # Installed packages move too, since some look for a `.env` file above their own folder.
        there = copy + place.removeprefix(original)
        is_installed = place.startswith((f"{sys.prefix}/lib", f"{sys.base_prefix}/lib"))
        return place if is_installed and not Path(there).exists() else there

    given = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    sys.path = [*map(os.path.abspath, given), *map(moved, sys.path)]
    for places in editable_installs():
        places.update({package: moved(place) for package, place in places.items()})


def main(original: str, copy: str, report: Callable[[], dict[str, Any]] = dict) -> None:
    # Keep the real streams for orders and replies; what the user's code prints goes to stderr.
    orders, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    del sys.argv[1:]
    _import_from_copy(original, copy)
    for line in orders:
        try:
            value = _answer(json.loads(line))
            reply = json.dumps({"value": value, "imports": report()}, default=plain)
        except Exception as error:
            reply = json.dumps(failure(error) | {"imports": report()})
        replies.write(reply.encode() + b"\n")
        replies.flush()
