"""Makes an eval of Python values and functions, by writing the folder that they stand for.

So such an eval is stored, fingerprinted and reported like any other. Each function gets a file that
fetches it from this process and is named after its source, and beside that a fingerprint of the
values that it has captured.
"""

import inspect
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import pandas as pd
from pydantic_core import PydanticSerializationError, to_json

from evalclimb.api.captured import Captured
from evalclimb.engine.apps.programs import CAPTURED_SUFFIX
from evalclimb.engine.apps.worker.calls import is_numeric
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.frozen import fingerprint
from evalclimb.ground.base.keys import secrets_in
from evalclimb.ground.formats.given import listed_attachments

Function = Callable[..., Any]

_MARKER, _NAMELESS = "GENERATED", "function"
_functions: dict[str, Function] = {}
_writers: dict[Path, str] = {}
"""By folder, which `ValuesFolder` wrote it last."""


def fetch(key: str) -> Function:
    if key not in _functions:
        raise InputError("This eval's functions live in the program that made it. Run it there.")
    return _functions[key]


@dataclass
class ValuesFolder:
    path: Path
    texts: dict[str, bytes] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)
    id: str = field(default_factory=lambda: uuid4().hex)
    _captured: dict[str, Captured] = field(default_factory=dict)

    def write(self) -> Path:
        """Returns the eval file, written anew if another eval of this name has been used since."""
        _functions.update(self.functions)  # an eval in another folder may have the same keys
        self._captured = {key: Captured(function) for key, function in self.functions.items()}
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)  # settings may hold a key
            if _writers.get(self.path) != self.id or not (self.path / "eval.yaml").exists():
                for stale in self.path.glob(f"function_{'?' * 16}.*"):
                    stale.unlink()
                for name, text in self.texts.items():
                    (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                    (self.path / name).write_bytes(text)
            for key, captured in self._captured.items():
                (self.path / f"function_{key}{CAPTURED_SUFFIX}").write_text(captured.fingerprint)
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from None
        _writers[self.path] = self.id
        return self.path / "eval.yaml"

    def after_run(self) -> None:
        for captured in self._captured.values():
            captured.after_run()

    def add_file(self, name: str, text: str) -> None:
        if not (self.path / name).resolve().is_relative_to(self.path):
            raise InputError(f"files: {name!r} lies outside the eval's folder. Give a plain name.")
        self.texts[name] = text.encode()

    def add_function(self, function: Function) -> str:
        """Returns the function as an eval file names it."""
        name, key = _name_of(function), fingerprint(self.path.name, _source_of(function))
        while key in self.functions and self.functions[key] is not function:
            key = fingerprint(key)  # two closures of one source
        self.functions[key] = function
        file = f"function_{key}.py"
        self.add_file(file, f'from evalclimb.api.values import fetch\n\n{name} = fetch("{key}")\n')
        return f"{file}:{name}"

    def with_files(self, value: Any) -> Any:
        """Returns settings in which each function is replaced by the name of its file."""
        if callable(value):
            return self.add_function(value)
        if isinstance(value, Mapping):
            return {key: self.with_files(item) for key, item in value.items()}
        return [*map(self.with_files, value)] if isinstance(value, list | tuple) else value


def _located(case: Any) -> Any:
    """A program's paths are relative to where it runs, and a file's to that file."""
    if not isinstance(case, Mapping) or not case.get("attachments"):
        return case
    origins = (attachment.origin for attachment in listed_attachments(case["attachments"]))
    return {**case, "attachments": [it if ":" in it else Path(it).absolute() for it in origins]}


def _plain(value: Any) -> Any:
    if not is_numeric(value):
        raise TypeError(f"{type(value).__name__} is not one")
    return value.tolist()


def _with_gaps_mended(given: Iterable[Any]) -> list[Any]:
    """Undoes what pandas does to a column of integers with a gap: it makes them all floats."""
    cases = [dict(case) if isinstance(case, Mapping) else case for case in given]
    columns = defaultdict(list)
    for case in cases:
        for key, value in case.items() if isinstance(case, dict) else ():
            if value is None or value is pd.NA or isinstance(value, float):
                columns[key].append(case)
    for key, rows in columns.items():
        values = [None if pd.isna(row[key]) else row[key] for row in rows]
        are_integers = None in values and all(it is None or it.is_integer() for it in values)
        for row, value in zip(rows, values, strict=True):
            row[key] = int(value) if are_integers and value is not None else value
    return cases


def values_folder(
    name: str,
    app: Function | str | Mapping[str, Any],
    cases: Iterable[Mapping[str, Any]] | pd.DataFrame,
    graders: Iterable[Function | str | Mapping[str, Any]],
    prompt: str | None,
    folder: str | Path | None,
    redact: bool,
    settings: Mapping[str, Any],
) -> ValuesFolder:
    place = Path(folder or Path("evalclimb-evals", re.sub(r"[^\w-]+", "-", name))).resolve()
    made = ValuesFolder(place, {_MARKER: b"Eval.from_values writes this folder anew.\n"})
    section = {"python": app} if callable(app) else {"model": app} if isinstance(app, str) else app
    if prompt is not None:
        made.add_file("prompt.md", prompt)
        section = {"system": "prompt.md", **section}
    sections = {"app": section, "graders": [*map(_grader_section, graders)], **settings}
    source = {"path": "cases.jsonl"} | ({} if redact else {"redact": False})
    spec = {"name": name, "cases": [source], **made.with_files(sections)}
    if made.functions:
        spec["app"] = {**spec["app"], "isolation": "none"}
    if isinstance(cases, pd.DataFrame):
        cases = json.loads(cases.to_json(orient="records", date_format="iso", double_precision=15))
    try:
        lines = (to_json(_located(case), fallback=_plain) for case in _with_gaps_mended(cases))
        made.texts["cases.jsonl"] = b"".join(line + b"\n" for line in lines)
        made.texts["eval.yaml"] = to_json(spec, indent=2, fallback=_plain)
    except (PydanticSerializationError, TypeError) as error:
        raise InputError(f"Cases and settings must be plain values: {error}.") from None
    taken = [name for name in made.texts if (place / name).exists()]
    if taken and _MARKER not in taken:
        raise InputError(f"{place} holds a {taken[0]} that a person wrote. Name another `folder`.")
    return made


def _grader_section(grader: Function | str | Mapping[str, Any]) -> Mapping[str, Any]:
    if callable(grader):
        # Lambdas are left to be numbered, as unnamed graders in an eval file are.
        named = {} if _name_of(grader) == _NAMELESS else {"name": _name_of(grader)}
        return {"type": "python", "python": grader, **named}
    return {"type": grader} if isinstance(grader, str) else grader


def _name_of(function: Function) -> str:
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() and name != "fetch" else _NAMELESS


def _source_of(function: Function) -> str:
    """Returns what names a function's file. All else about it is left to `Captured`."""
    if isinstance(function, partial):
        given = [*(("", value) for value in function.args), *function.keywords.items()]
        is_constant = all(
            isinstance(value, str | int | float | None) and not secrets_in(name, str(value))
            for name, value in given
        )
        arguments = f"{function.args!r}{function.keywords!r}" if is_constant else ""
        return _source_of(function.func) + arguments
    try:
        return inspect.getsource(function if inspect.isroutine(function) else type(function))
    except (OSError, TypeError):
        return ""
