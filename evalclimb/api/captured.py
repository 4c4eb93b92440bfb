"""Fingerprints all that a Python function's behaviour depends on, the same way in every process.

That is its code, closure, defaults and object, and the globals and helpers that it names.
An installed package is known by name alone, and one of its objects by its public attributes.
"""

import hashlib
import inspect
import re
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import (
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
    NoneType,
    SimpleNamespace,
)
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from evalclimb.ground.base.keys import is_secret, without_secrets

MAX_DEPTH = 60
_INSTALLED = re.compile(
    rf"<frozen |{re.escape(sysconfig.get_path('stdlib'))}/|.*/(site|dist)-packages/"
)

Variable = tuple[int, str]
"""The id of a cell, a namespace or an object, and a name in it, or "" for the whole."""

_before_runs: dict[tuple[Variable, str], tuple[str, object]] = {}
"""By a variable and the digest that a run left it with: its digest until then, and its owner."""


class Captured:
    """One look at a function."""

    def __init__(self, function: Callable[..., Any], earlier: "Captured | None" = None) -> None:
        self._function = function
        self._earlier = earlier._variables if earlier else {}
        self._variables: dict[Variable, str] = {}
        self._seen: dict[int, tuple[str, object]] = {}
        self._depth = 0
        self.fingerprint = self._digest(function)

    def after_run(self) -> None:
        """Notes that what changed during a run, such as a list of calls, is no change to it."""
        Captured(self._function, earlier=self)

    def _variable(self, owner: object, name: str, value: object) -> str:
        return self._as_before_runs(owner, name, self._digest(_without_credential(name, value)))

    def _as_before_runs(self, owner: object, name: str, digest: str) -> str:
        variable = id(owner), name
        digest, _ = _before_runs.get((variable, digest), (digest, None))
        earlier = self._earlier.get(variable, digest)
        if earlier != digest:
            _before_runs[variable, digest] = earlier, owner  # held, so that its id is not reused
        self._variables[variable] = earlier
        return earlier

    def _digest(self, value: object) -> str:
        if issubclass(type(value), str | bytes | int | float | NoneType):
            return _hash(value)
        if id(value) not in self._seen and self._depth < MAX_DEPTH:
            self._seen[id(value)] = "a cycle", value
            self._depth += 1
            parts: list[object] = [type(value).__name__]
            with suppress(Exception):  # a proxy or a closed handle may refuse to be looked at
                parts += self._parts(value)
            digest = _hash(parts)
            self._seen[id(value)] = self._as_before_runs(value, "", digest), value
            self._depth -= 1
        return self._seen.get(id(value), ("too deep",))[0]

    def _parts(self, value: Any) -> Sequence[object]:
        match value:
            case dict() | MappingProxyType():
                return [
                    (self._digest(key), self._digest(_without_credential(key, item)))
                    for key, item in list(value.items())
                ]
            case list() | tuple() | deque():
                return list(map(self._digest, list(value)))
            case set() | frozenset():
                return sorted(map(self._digest, list(value)))
            case FunctionType():
                return list(self._function_parts(value))
            case partial():
                return list(map(self._digest, (value.func, value.args, value.keywords)))
            case MethodType():
                return [self._digest(value.__func__), self._digest(value.__self__)]
            case staticmethod() | classmethod():
                return [self._digest(value.__func__)]
            case property():
                return [self._digest(value.fget)]
            case type() if _is_own(sys.modules.get(value.__module__)):
                return [_source(value), self._digest(value.__bases__), *self._attributes(value)]
        return self._object_parts(value)

    def _object_parts(self, value: Any) -> list[object]:
        if isinstance(value, type | ModuleType):
            return [value.__name__]
        if _is_own(sys.modules.get(type(value).__module__)):
            return [self._digest(type(value)), *self._attributes(value)]
        if isinstance(value, np.ndarray):
            return [
                value.shape,
                self._digest(value.tolist() if value.dtype.hasobject else value.tobytes()),
            ]
        if isinstance(value, pd.DataFrame | pd.Series):
            return [value.to_csv()]
        if isinstance(value, re.Pattern):
            return [value.pattern, value.flags]
        if inspect.isbuiltin(value):  # such as `ANSWERS.get`
            return [value.__name__, self._digest(value.__self__)]
        attributes = _attributes_of(value)
        hash_method: object = type(value).__hash__
        # A value such as a path or a date, or an object such as `itemgetter("answer")`.
        if hash_method not in (None, object.__hash__) or not attributes:
            return [re.sub(r" at 0x\w+", "", repr(value))]
        return [
            (name, self._variable(value, name, item))
            for name, item in attributes
            if name == "__wrapped__" or (not name.startswith("_") and _is_plain(item))
        ]

    def _attributes(self, owner: object) -> list[object]:
        return [
            (name, self._variable(owner, name, item))
            for name, item in _attributes_of(owner)
            if not name.startswith("__") or isinstance(item, FunctionType)
        ]

    def _function_parts(self, function: FunctionType) -> Iterator[object]:
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # the cell is still empty
                yield self._variable(cell, name, cell.cell_contents)
        defaults = zip(
            code.co_varnames[: code.co_argcount][::-1],
            (function.__defaults__ or ())[::-1],
            strict=False,
        )
        for name, value in [*defaults, *(function.__kwdefaults__ or {}).items()]:
            yield self._variable(function, name, value)
        if _INSTALLED.match(code.co_filename):
            yield function.__qualname__
            return
        source = _source(code)
        # Two lambdas on one line have one source. Otherwise that outlasts an upgrade of Python.
        is_shared = code.co_name == "<lambda>" and source.count("lambda") > 1
        yield _bytecode(code) if is_shared or not source else source
        names = sorted(set(_names(code)))
        namespaces = [function.__globals__]
        for namespace in namespaces:
            for name in filter(namespace.__contains__, names):
                value = namespace[name]
                yield name, self._variable(namespace, name, value)
                is_own_module = isinstance(value, ModuleType) and _is_own(value)
                if is_own_module and not any(vars(value) is seen for seen in namespaces):
                    namespaces.append(vars(value))


def _without_credential(name: object, value: object) -> object:
    """In code, a variable called `key` or `token` more often holds a setting than a secret."""
    if not isinstance(value, str):
        return value
    is_telling = re.search("(?i)api|pass", str(name)) or re.fullmatch(r"\S{16,}", value)
    return "" if is_telling and is_secret(str(name), value) else without_secrets("", value)


def _is_own(module: ModuleType | None) -> bool:
    if module is None or module.__name__ == "__main__":
        return True
    file = vars(module).get("__file__")
    if not file:  # built in, or a package with no `__init__.py`
        file = next(iter(vars(module).get("__path__", ())), None)
    return file is not None and not _INSTALLED.match(file)


def _is_plain(value: object) -> bool:
    """Tells data, such as a chain's prompt template, from a library's connections and locks."""
    if isinstance(value, BaseModel | SimpleNamespace | PurePath | Enum):
        return True
    kind = type(value)
    return kind.__module__ == "builtins" or _is_own(sys.modules.get(kind.__module__))


def _attributes_of(owner: object) -> list[tuple[str, object]]:
    slots = () if isinstance(owner, type) else getattr(type(owner), "__slots__", ())
    found = {name: getattr(owner, name, None) for name in slots if not name.startswith("__")}
    return sorted((found | dict(getattr(owner, "__dict__", {}))).items(), key=lambda it: it[0])


def _names(code: CodeType) -> Iterator[str]:
    yield from (name for name in code.co_names if not name.startswith("__"))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _bytecode(code: object) -> object:
    if isinstance(code, CodeType):
        return code.co_code, code.co_names, list(map(_bytecode, code.co_consts))
    return sorted(map(repr, code)) if isinstance(code, frozenset) else code


def _source(definition: CodeType | type) -> str:
    with suppress(OSError, TypeError, SyntaxError):
        return inspect.getsource(definition)
    return ""


def _hash(value: object) -> str:
    data = value if isinstance(value, bytes) else repr(value).encode(errors="replace")
    return hashlib.sha256(data).hexdigest()[:16]
