"""A case's own git repository: making it afresh, and telling what an app changed in it."""

import asyncio
import os
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from cachetools import LRUCache, cached
from pathspec import GitIgnoreSpec

from evalclimb.engine.apps.end_state import EndState, contents
from evalclimb.engine.apps.user_code import Session
from evalclimb.engine.context.targets import is_executable
from evalclimb.ground.base.errors import CallError, InputError
from evalclimb.ground.base.files import StoredFile
from evalclimb.ground.base.lines import unified_diff, with_lf
from evalclimb.ground.formats.files import folder_files
from evalclimb.ground.store.case_files import CaseFiles

MAX_DIFF_CHARS = 100_000
_MAX_COMPARED_LINES = 5000  # difflib takes quadratic time
_MOST_COPIED = 100_000
_AUTHOR = "[user]\n\tname = evalclimb\n\temail = evalclimb@localhost\n"
# The user's own git settings could run hooks. A fixed date gives every trial the same commit.
_GIT_VARIABLES = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_AUTHOR_DATE": "2025-01-01T00:00:00Z",
    "GIT_COMMITTER_DATE": "2025-01-01T00:00:00Z",
}


class RepoFile(NamedTuple):
    content: bytes | Path
    """A path stands for a file that was too large to store."""
    executable: bool = False


Tree = dict[str, RepoFile]
"""Files by their path within a repository."""


def stored_tree(stored: CaseFiles, files: Iterable[StoredFile]) -> Tree:
    return {file.name: RepoFile(stored.read(file.sha256), file.executable) for file in files}


def given_tree(files: Mapping[str, str | bytes]) -> Tree:
    encoded = {name: it.encode() if isinstance(it, str) else it for name, it in files.items()}
    return {name: RepoFile(content, is_executable(content)) for name, content in encoded.items()}


def copied_tree(start: Path, paths: Iterable[str]) -> Tree:
    """Returns the files at or below these paths. Those outside `start` have no place in a tree."""
    tree = {}
    for path in (Path(os.path.normpath(start / path)) for path in paths):
        files = [path / name for name in folder_files(str(path), _MOST_COPIED)] or [path]
        for file in files:
            if file.is_file() and file.is_relative_to(start):
                name = file.relative_to(start).as_posix()
                tree[name] = RepoFile(file.read_bytes(), os.access(file, os.X_OK))
    return tree


def changed_tree(tree: Tree, end_state: EndState) -> Tree:
    """Returns the tree as an app left it."""
    left = {name: file for name, file in tree.items() if name not in end_state}
    for name, content in contents(end_state).items():
        if content is not None:
            is_script = isinstance(content, bytes) and is_executable(content)
            left[name] = RepoFile(content, is_script or (name in tree and tree[name].executable))
    return left


def overlaid(lower: Tree, upper: Tree) -> Tree:
    """Returns both trees' files, less those of the lower one that stand in the other's way."""
    folders = {str(folder) for name in upper for folder in PurePosixPath(name).parents}
    return {
        name: file
        for name, file in lower.items()
        if name not in folders and upper.keys().isdisjoint(map(str, PurePosixPath(name).parents))
    } | upper


async def enter_repository(session: Session, tree: Tree, left: Tree | None = None) -> Path:
    """Makes a repository whose one commit is `tree`, and has the session's code start in it.

    `left` takes the place of the files, as changes that are not committed.
    """
    folder = session.folder.top / "repo"
    await asyncio.to_thread(_make_repository, folder, tree, left)
    await session.work_in(folder)
    return folder


def _make_repository(folder: Path, tree: Tree, left: Tree | None) -> None:
    for name, content in _git_files(tree, folder.parent).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    _write(folder, tree if left is None else left)


# Each trial of a case, and each run of its tests, starts from the same commit.
@cached(LRUCache(32), key=lambda tree, _: frozenset(tree.items()), lock=threading.Lock())
def _git_files(tree: Tree, scratch: Path) -> dict[Path, bytes]:
    """Returns what git keeps under `.git` once it has committed these files."""
    if not (git := shutil.which("git")):
        raise InputError("A case's `workdir` needs git, which is not on PATH. Install it.")

    def run(*arguments: str) -> None:
        done = subprocess.run(
            [git, *arguments], cwd=folder, env=_GIT_VARIABLES, capture_output=True, check=False
        )
        if done.returncode:
            raise CallError(f"git could not make the repository: {done.stderr.decode()[-500:]}")

    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = Path(name)
        run("init", "--quiet", "--template=", "--initial-branch=main")
        with (folder / ".git/config").open("a", encoding="utf-8") as settings:
            settings.write(_AUTHOR)
        _write(folder, tree)
        run("add", "--all")
        run("-c", "maintenance.auto=false", "commit", "--quiet", "--allow-empty", "--message=Start")
        kept = filter(Path.is_file, (folder / ".git").rglob("*"))
        return {path.relative_to(folder): path.read_bytes() for path in kept}


def _write(folder: Path, tree: Tree) -> None:
    for name, file in tree.items():
        path = Path(os.path.normpath(folder / name))
        # git runs outside the sandbox, so a case must not get to write its settings.
        if folder not in path.parents or ".git" in name.lower().split("/"):
            continue
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(file.content, Path):
                shutil.copyfile(file.content, path)
            else:
                path.write_bytes(file.content)
            path.chmod(0o755 if file.executable else 0o644)
        except OSError as error:
            raise CallError(f"Cannot write {name!r}: {error.strerror}.") from None


def diff_of(before: Tree, end_state: EndState) -> str:
    """Returns the changes as a unified diff, without the new files that `.gitignore` names.

    git is not asked, since the app may have changed the repository's history or settings.
    """
    after = changed_tree(before, end_state)
    ignored = GitIgnoreSpec.from_lines((_text(before.get(".gitignore")) or "").splitlines())
    parts, room = [], MAX_DIFF_CHARS
    for name in sorted(end_state):
        if before.get(name) == after.get(name) or (name not in before and ignored.match_file(name)):
            continue
        part = _file_diff(name, before.get(name), after.get(name))
        if len(part) > room:
            part = f"{name} changed, and its diff is too long to keep\n"
        parts.append(part)
        room -= len(part)
    return "".join(parts)[: 2 * MAX_DIFF_CHARS]


def _file_diff(name: str, old: RepoFile | None, new: RepoFile | None) -> str:
    before, after = _text(old), _text(new)
    if (
        before is None
        or after is None
        or min(before.count("\n"), after.count("\n")) > _MAX_COMPARED_LINES
    ):
        return f"{name} changed, and is binary or too large to compare\n"
    diff = unified_diff(name, before if old else None, after if new else None)
    return diff or f"{name} changed, and none of its lines did\n"


def _text(file: RepoFile | None) -> str | None:
    content = file.content if file else b""
    if isinstance(content, Path) or b"\0" in content:
        return None
    return with_lf(content.decode(errors="replace"))
