"""Finds every file that may hold an expected answer, so that an app never gets to read one."""

import glob
import os
import re
import zipfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from evalclimb.ground.base.errors import InputError
from evalclimb.ground.formats.files import File
from evalclimb.ground.formats.record import MAX_YAML_BYTES, Record
from evalclimb.ground.formats.records import read_records
from evalclimb.ground.spec.cases import SourceSpec
from evalclimb.ground.spec.evalfile import EvalFile
from evalclimb.ground.spec.review import LabelFileSpec, RecordedVerdicts
from evalclimb.ground.store.history import open_store
from evalclimb.ground.store.store import Store

CODE_SUFFIXES = {".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".go", ".java", ".php", ".pl"}
WORKSPACE_MARKER = ".evalclimb-workspace"
"""Marks the folder of `climb --workspace`, which shows train cases with their answers."""
_HEAD_BYTES = 65_536
_EVAL_KEYS = (re.compile(rb'(^|")app"?\s*:', re.M), re.compile(rb'(^|")cases"?\s*:', re.M))
# What evalclimb exports may be saved under any name, so it is known by how it begins.
_SHEET = re.compile(rb"[^\n]*(case_id[^\n]*right_answer|answer_a[^\n]*a_right)")
_REPORT = re.compile(rb'<meta name="generator" content="evalclimb">')
_MAY_REFER = re.compile(rb"file://|\$ref|\b(tests|scenarios|defaultTest|vars)\"?\s*:")
_NAMES_FILES = {"tests", "scenarios", "config", "defaultTest", "vars", "$ref"}
_PROMPTFOO_APP = {"prompts", "providers"}


def answer_files(
    eval_file: EvalFile,
    store: Store,
    start: Path,
    nearby: Collection[Path],
    needed: Collection[Path],
) -> set[Path]:
    """Returns the files and folders to hide from code that starts in the folder `start`.

    `nearby` are the files that it would otherwise get, among which other evals and exports are
    looked for. `needed` are its own code and prompts, which stay.
    """
    found = {Path(os.environ.get("PREFECT_HOME", "~/.prefect")).expanduser()}
    found.update(_folder_of(store))
    for base in {eval_file.root, start}:
        found.update(folder / ".git" for folder in (base, *base.parents))
        found.update(_files_of(eval_file, base, needed))
    code = {*needed, *(path for path in nearby if path.suffix in CODE_SUFFIXES)}
    for path in set(nearby) - found:
        if path.name == WORKSPACE_MARKER:
            found.add(path.parent)
        elif _is_export(path):
            found.add(path)
        elif _is_eval_file(path, eval_file):
            found.add(path)
            with suppress(InputError):  # one that does not load names no cases
                other = EvalFile.load(path)
                found.update(_files_of(other, path.parent, code))
                found.update(_folder_of(open_store(other)))
    found.update(_copies_of(found, nearby))
    return {path for path in found if path.exists() and path not in needed}


def _files_of(eval_file: EvalFile, base: Path, needed: Collection[Path]) -> Iterator[Path]:
    """Yields an eval's own file and all that it reads cases and labels from."""
    yield base / eval_file.path.name
    unread: list[tuple[Path | None, str]] = [(None, name) for name in _named_paths(eval_file.spec)]
    seen: set[Path] = set()
    while unread:
        suite_folder, name = unread.pop()
        for path in set(_matches(suite_folder or base, name, needed)) - seen:
            seen.add(path)
            # However deep a reference lies, it is relative to the suite that began the chain.
            for file in [path] if path.is_file() else _suites_in(path):
                unread += [(suite_folder or file.parent, it) for it in _references(file)]
    yield from seen


def _folder_of(store: Store) -> list[Path]:
    return [Path(store.root)] if store.is_local else []


def _named_paths(section: object) -> Iterator[str]:
    """Walks the whole eval file, so that a source in a section of any name is found."""
    if isinstance(section, SourceSpec | LabelFileSpec | RecordedVerdicts) and section.path:
        yield section.path
    if isinstance(section, BaseModel | tuple):
        for part in section if isinstance(section, tuple) else vars(section).values():
            yield from _named_paths(part)


def _matches(base: Path, name: str, needed: Collection[Path]) -> list[Path]:
    """Returns what a path covers. A pattern covers its whole folder, unless the app is there."""
    written = Path(os.path.expanduser(name.removeprefix("file://")))  # noqa: PTH111
    plain = list(takewhile(lambda part: not glob.has_magic(part), written.parts))
    if os.path.exists(base / written):  # noqa: PTH110  (Path's fails on a name that is too long)
        fixed, below = base / written, "*"
    elif len(plain) < len(written.parts):
        fixed, below = base.joinpath(*plain), "/".join(written.parts[len(plain) :])
    else:
        return []
    fixed = Path(os.path.normpath(fixed))
    if not any(path.is_relative_to(fixed) for path in needed):
        return [fixed]
    found = glob.glob(below, root_dir=fixed, recursive=True) if fixed.is_dir() else []  # noqa: PTH207
    return [path for name in found for path in _matches(fixed, name, needed)]


def _suites_in(folder: Path) -> list[Path]:
    return [path for path in islice(folder.rglob("*"), 1000) if path.suffix in (".yaml", ".yml")]


def _references(path: Path) -> Iterator[str]:
    """Yields the names of the files that a promptfoo suite takes its tests and values from."""
    with suppress(OSError, InputError):  # a build says what is wrong with the file
        if path.stat().st_size <= MAX_YAML_BYTES and _MAY_REFER.search(path.read_bytes()):
            records = read_records(File(str(path), path.name))
            names = _names_in([it.data for it in records if isinstance(it, Record)], "")
            for name in (name.partition("#")[0].removeprefix("file://") for name in names):
                # As in a build, a suite can name only data in its own folder or below.
                is_data = Path(name).suffix not in ("", *CODE_SUFFIXES) or glob.has_magic(name)
                if is_data and not name.startswith(("/", "~")) and ".." not in name:
                    yield name


def _names_in(value: Any, key: str) -> Iterator[str]:
    if isinstance(value, str) and (value.startswith("file://") or key in _NAMES_FILES):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _names_in(item, key)
    elif isinstance(value, dict):
        for name in value.keys() - _PROMPTFOO_APP:
            yield from _names_in(value[name], key if (key, name) == ("tests", "path") else name)


def _is_eval_file(path: Path, eval_file: EvalFile) -> bool:
    if path.suffix not in (".yaml", ".yml", eval_file.path.suffix):
        return False
    head = _head(path)
    return all(key.search(head) for key in _EVAL_KEYS)


def _is_export(path: Path) -> bool:
    """Recognises a report or a review sheet, also after a spreadsheet program has saved it."""
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv", ".txt"):
        return bool(_SHEET.match(_head(path)))
    if suffix == ".xlsx":
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as book:
            parts = {"xl/sharedStrings.xml", "xl/worksheets/sheet1.xml"} & set(book.namelist())
            return any(_SHEET.search(book.open(part).read(4096)) for part in parts)
    return suffix == ".html" and bool(_REPORT.search(_head(path)))


def _head(path: Path) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        return file.read(_HEAD_BYTES).replace(b"\0", b"")  # so that UTF-16 reads as ASCII
    return b""


def _copies_of(found: Collection[Path], nearby: Collection[Path]) -> list[Path]:
    """Returns the backups beside hidden files, such as `cases.csv~` and `.cases.csv.swp`."""
    return [
        path
        for path in nearby
        if path.suffix not in CODE_SUFFIXES
        and any(path.parent / it.strip(".~") in found for it in (path.name, path.stem) if "." in it)
    ]
