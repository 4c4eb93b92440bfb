"""Finds the files that a user's own code depends on, by reading its code and running none of it.

Code depends on the modules that it imports and on the files that its strings name. Where a name
could mean several files, all of them count: a fingerprint that changes needlessly costs a regrade,
and one that fails to change compares unlike scores.
"""

import ast
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from evalclimb.engine.apps.programs import Program, files_of, project_folders
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.spec.evalfile import EvalFile

_SCRIPTS = (".js", ".mjs", ".cjs", ".ts", ".mts", ".rb", ".php", ".pl", ".pm", ".lua", ".R", ".go")
_CODE = ("", ".py", ".sh", ".bash", ".jq", ".awk", *_SCRIPTS)
_DATA = (".json", ".jsonl", ".yaml", ".yml", ".toml", ".ini", ".csv", ".tsv", ".txt", ".md", ".sql")
_LOADERS = {"import_module", "__import__", "run_module", "run_path", "spec_from_file_location"}
_MODULE_IN_TEXT = re.compile(r"(?:\s-m|\bimport|\bfrom)\s+([A-Za-z_][\w.]*)")
_SCRIPT_IMPORT = re.compile(r"""\b(?:require\w*|import|from|load)[ (]*["'`]([^"'`\n]+)""")
_QUOTED = re.compile(r"""["'`]([^"'`\s]+)["'`]""")
_COMMENT_LINE = re.compile(r"^\s*(?:#|//).*", re.MULTILINE)
_FOLDER_DEPTH = 3
"""A path may be joined from this many strings, as in `here / "lib" / "checks"`."""


@dataclass
class _References:
    """What one piece of code names."""

    modules: set[str] = field(default_factory=set)
    """Python modules, as paths with no suffix."""
    scripts: set[str] = field(default_factory=set)
    """Imports of other languages, which may lack their suffix."""
    strings: set[str] = field(default_factory=set)
    computes_imports: bool = False
    changes_search_path: bool = False


def dependencies(eval_file: EvalFile, program: Program, declared: Iterable[str] = ()) -> list[Path]:
    """Returns a program's own file and all that it reaches. Installed packages are left out."""
    root = eval_file.root
    editable = {normal(root / name) for name in eval_file.spec.app.editable}
    variables = eval_file.spec.app.env
    given = variables.get("PYTHONPATH") if isinstance(variables, dict) else None
    search_path = given.get_secret_value().split(os.pathsep) if given else []
    folders = {root, *(root / folder for folder in search_path)}
    folders |= {folder / "src" for folder in project_folders(root)}
    if isinstance(program, str):
        entry = _References(strings={*files_of(program, root)})
    else:
        entry = _in_shell(" ".join(program))
        entry.strings |= set(program[1:])
    found: set[Path] = set()
    # A command's further files are its arguments, which in an editable folder are what it grades.
    arguments = [normal(root / name) for name in files_of(program, root)[1:]]
    graded = {file for file in arguments if not editable.isdisjoint(file.parents)}
    waiting = {*_resolve(entry, root, folders, editable | graded), *_declared(eval_file, declared)}
    while waiting:
        file = waiting.pop()
        found.add(file)
        if file.suffix in _CODE:
            folders |= _import_folders(file)
            waiting |= {*_resolve(_in_file(file), file.parent, folders, editable), *_packages(file)}
            waiting -= found
    return sorted(found)


def libraries(eval_file: EvalFile, function: str) -> list[str]:
    """Returns the modules from elsewhere that a function's files import at their top level."""
    files = [file for file in dependencies(eval_file, function) if file.suffix == ".py"]
    names = []
    for file in files:
        with suppress(SyntaxError, ValueError):
            for node in ast.parse(file.read_bytes()).body:
                match node:
                    case ast.Import(names=aliases):
                        names += [alias.name for alias in aliases]
                    case ast.ImportFrom(module=str(module), level=0):
                        names.append(module)
    own = {part.removesuffix(".py") for file in files for part in file.parts}
    return [name for name in dict.fromkeys(names) if name.partition(".")[0] not in own]


def _declared(eval_file: EvalFile, names: Iterable[str]) -> Iterator[Path]:
    for name in names:
        path = normal(eval_file.root / name)
        if not path.exists():
            raise InputError(f"{eval_file.path}: graders: files: there is no {path}.")
        inside = (file for file in path.rglob("*") if "__pycache__" not in file.parts)
        yield from filter(Path.is_file, [path, *inside])


def _in_file(file: Path) -> _References:
    data = file.read_bytes()
    if file.suffix == ".py" or b"python" in data.partition(b"\n")[0]:
        with suppress(SyntaxError, ValueError):  # it may be written for a newer Python
            return _in_python(ast.parse(data))
    if b"\0" in data:
        return _References()
    text = _COMMENT_LINE.sub("", data.decode(errors="replace"))
    if file.suffix not in _SCRIPTS:
        return _in_shell(text)
    return _References(scripts={*_SCRIPT_IMPORT.findall(text)}, strings={*_QUOTED.findall(text)})


def _in_shell(text: str) -> _References:
    words = re.findall(r"[\w./-]+", text)
    return _References(
        modules=_runnable(_MODULE_IN_TEXT.findall(text)),
        scripts=set(_SCRIPT_IMPORT.findall(text)),
        strings={*words, *(word.lstrip("/") for word in words)},  # as in "$HERE"/helper.sh
    )


def _in_python(tree: ast.AST) -> _References:
    found, written = _References(), set[str]()
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                found.modules |= {alias.name.replace(".", "/") for alias in names}
            case ast.ImportFrom(module=module, names=names, level=level):
                package = "../" * (level - 1) + (module.replace(".", "/") if module else ".")
                found.modules |= {package, *(f"{package}/{alias.name}" for alias in names)}
            case ast.Constant(value=str(text)) if text.isprintable():
                found.strings.add(text)
            case ast.Attribute(value=ast.Name(id="sys"), attr="path"):
                found.changes_search_path = True
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if name in _LOADERS:
                found.computes_imports = True
            case ast.Call(args=[ast.Constant(value=str(file)), ast.Constant(value="w" | "a")]):
                written.add(file)
    if "-m" in found.strings:
        found.modules |= _runnable(found.strings)
    # A log that the grader writes, or data kept elsewhere on the machine, is no part of it.
    elsewhere = {text for text in found.strings if text.startswith("/") and text.endswith(_DATA)}
    found.strings -= written | elsewhere
    return found


def _runnable(names: Iterable[str]) -> set[str]:
    """Returns the modules that `python -m` may run for these names."""
    paths = [name.replace(".", "/") for name in names if name.strip("./")]
    return {*paths, *(f"{path}/__main__" for path in paths)}


def _resolve(named: _References, home: Path, folders: set[Path], editable: set[Path]) -> set[Path]:
    """Returns the files that code in the folder `home` may mean.

    Code that changes `sys.path` adds to `folders`, which every later import then searches.
    """
    near = {home, *folders, *(home.parents[:2] if named.changes_search_path else ())}
    near |= _folders_named(named.strings, near)
    if named.changes_search_path:
        folders |= near
    files = _modules(named.modules, {home, *folders})
    files |= _existing(
        home / f"{name}{ending}{suffix}"
        for name in named.scripts
        for ending in ("", "/index")
        for suffix in ("", *_SCRIPTS)
    )
    loaded = {
        file
        for file in _existing(folder / name for folder in near for name in named.strings)
        if _is_dependency(file, folders) and file not in editable
    }
    if named.computes_imports:
        as_modules = {name.strip(".").replace(".", "/") for name in named.strings} - {""}
        loaded |= _modules(as_modules, near)
        if not any(file.suffix == ".py" and file.stem != "__init__" for file in loaded):
            packages = _folders_named(as_modules, near) or {home}
            loaded |= {file for folder in packages for file in folder.glob("*.py")} - editable
    return files | loaded


def _is_dependency(file: Path, folders: set[Path]) -> bool:
    """Returns whether a named file is code or data, rather than a log or an installed program."""
    if {".venv", "venv", "node_modules"} & {*file.parts[-4:]}:
        return False
    is_near = any(file.is_relative_to(folder) for folder in folders)
    if not file.suffix:
        return is_near and os.access(file, os.X_OK)
    return file.suffix in _CODE or (is_near and file.suffix in _DATA)


def _folders_named(strings: set[str], starts: set[Path]) -> set[Path]:
    found: set[Path] = set()
    names = [name for name in strings if name.strip("./")]
    for _ in range(_FOLDER_DEPTH):
        paths = (normal(folder / name) for folder in starts for name in names)
        starts = set(filter(os.path.isdir, paths)) - found
        found |= starts
    return found


def _modules(names: set[str], folders: set[Path]) -> set[Path]:
    endings = (".py", "/__init__.py")
    return _existing(
        folder / f"{name}{end}" for folder in folders for name in names for end in endings
    )


def _packages(file: Path) -> list[Path]:
    """Returns the `__init__.py` files that Python runs before this one, the innermost first."""
    inits = (folder / "__init__.py" for folder in file.parents if file.suffix == ".py")
    return list(takewhile(Path.is_file, inits))


def _import_folders(file: Path) -> set[Path]:
    """Returns the folder that Python searches on this file's account."""
    packages = _packages(file)
    return {packages[-1].parent.parent if packages else file.parent}


def _existing(paths: Iterable[Path]) -> set[Path]:
    # Unlike Path.is_file, this takes a string that is too long to be a file name.
    files = filter(os.path.isfile, map(normal, paths))
    return {file for file in files if os.access(file, os.R_OK)}


def normal(path: Path) -> Path:
    return Path(os.path.normpath(path))
