"""Which of the user's files a trial gets a copy of, a link to, or must not see."""

import glob
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path

from evalclimb.errors import InputError
from evalclimb.project import Project

DEPENDENCY_FOLDERS = ("node_modules", ".venv", "venv")
NEVER_COPIED = (".git", "__pycache__", ".evalclimb")
# Anything larger is linked, so that a trial starts in milliseconds.
MAX_COPIED_FILE_BYTES = 5_000_000
MAX_COPIED_FOLDER_FILES = 200
MAX_COPIED_FILES = 5000


@dataclass(frozen=True)
class Layout:
    root: Path
    """The folder that is mirrored."""
    start: Path
    """Where code starts: the eval's folder."""
    copied: tuple[Path, ...]
    linked: tuple[Path, ...]
    hidden: tuple[Path, ...]


def layout_of(project: Project, start: Path, named: Iterable[str]) -> Layout:
    """`named` are the code and editable files, relative to `start`."""
    needed = [start, *(Path(os.path.normpath(start / name)) for name in named)]
    chosen = [(start / project.spec.app.root).resolve()] if project.spec.app.root else []
    root = Path(os.path.commonpath([*chosen, start, *(path.parent for path in needed[1:])]))
    hidden = [path for path in _answers(project, start, needed) if path.exists()]
    walked_into = {folder for path in (*needed, *hidden) for folder in (path, *path.parents)}
    entries = list(islice(_walk(root, set(hidden), walked_into), MAX_COPIED_FILES + 1))
    if len(entries) > MAX_COPIED_FILES:
        raise InputError(
            f"{root} holds over {MAX_COPIED_FILES:,} files to copy for each trial. "
            "Move the eval and its app into a smaller folder."
        )
    return Layout(
        root=root,
        start=start,
        copied=tuple(path for path, copy in entries if copy),
        linked=tuple(path for path, copy in entries if not copy),
        hidden=tuple(dict.fromkeys(path.resolve() for path in hidden)),
    )


def _answers(project: Project, start: Path, needed: list[Path]) -> Iterator[Path]:
    """Every place that may hold an expected answer, git's history included."""
    store = project.store
    yield from [Path(store.root)] if store.is_local else []
    yield Path(os.environ.get("PREFECT_HOME", "~/.prefect")).expanduser()
    for base in {project.root, start}:
        yield base / project.path.name
        yield from (folder / ".git" for folder in (base, *base.parents))
        for source in project.spec.cases:
            if source.path and "://" not in source.path:
                pattern = os.path.normpath(base / Path(source.path).expanduser())
                yield from _case_files(Path(pattern), needed)


def _case_files(pattern: Path, needed: list[Path]) -> list[Path]:
    fixed = Path(*takewhile(lambda part: not glob.has_magic(part), pattern.parts))
    fixed = pattern if pattern.exists() else fixed
    if not any(path.is_relative_to(fixed) for path in needed):
        return [fixed]
    below = "**/*" if fixed == pattern else str(pattern.relative_to(fixed))
    return [path for path in fixed.glob(below) if path.is_file() and path not in needed]


def _walk(folder: Path, hidden: set[Path], walked_into: set[Path]) -> Iterator[tuple[Path, bool]]:
    """Yields each path, and whether it is copied rather than linked."""
    for path in sorted(folder.iterdir()):
        if path in hidden or path.name in NEVER_COPIED:
            continue
        if path.is_dir() and (path in walked_into or _is_small(path)):
            yield path, True
            yield from _walk(path, hidden, walked_into)
        elif path.is_dir():
            yield path, False
        elif path.is_file() and path.resolve() not in hidden and os.access(path, os.R_OK):
            yield path, path in walked_into or path.stat().st_size <= MAX_COPIED_FILE_BYTES


def _is_small(folder: Path) -> bool:
    if folder.name in DEPENDENCY_FOLDERS or folder.is_symlink() or not os.access(folder, os.R_OK):
        return False
    return next(islice(folder.rglob("*"), MAX_COPIED_FOLDER_FILES, None), None) is None
