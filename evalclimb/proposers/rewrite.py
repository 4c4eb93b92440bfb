"""Writes a variant into the user's own files, or as a patch for `git apply`."""

import difflib
import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from evalclimb.errors import InputError
from evalclimb.project import Project
from evalclimb.proposers.diff import file_diff
from evalclimb.spec.edit import with_value
from evalclimb.spec.evalfile import EvalFile
from evalclimb.spec.load import load_settings
from evalclimb.variant import Variant

BOM = "\ufeff"
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_LINE_END = re.compile(r"\r\n|\r|\n")


class Rewrite(NamedTuple):
    path: Path
    before: str
    after: str
    """Both as on disk: with their byte-order mark and their own line ends."""


def rewrites(project: Project, winner: Variant) -> list[Rewrite]:
    found = []
    for name, text in winner.files.items():
        path = (project.root / name).resolve()
        before = path.read_bytes().decode()
        found.append(Rewrite(path, before, _in_style_of(before, text)))
    app = project.spec.app
    settings = {"effort": winner.effort, "model": winner.model}
    if changed := {key: value for key, value in settings.items() if value != getattr(app, key)}:
        found.append(_eval_file(project, changed))
    return [rewrite for rewrite in found if rewrite.before != rewrite.after]


def _in_style_of(original: str, text: str) -> str:
    """An unchanged line keeps its own end, and a new one gets the file's usual end."""
    old, new = _LINE.findall(original.removeprefix(BOM)), _LINE.findall(text)
    usual = Counter(_LINE_END.findall(original) or ["\n"]).most_common(1)[0][0]
    lines = [line.replace("\n", usual) for line in new]
    plain = [_LINE_END.sub("\n", line) for line in old]
    for at, to, size in difflib.SequenceMatcher(None, plain, new, False).get_matching_blocks():
        lines[to : to + size] = old[at : at + size]
    return BOM * original.startswith(BOM) + "".join(lines)


def _eval_file(project: Project, settings: dict[str, str | None]) -> Rewrite:
    """The edit counts only if the file then reads the same, but for these settings."""
    spec = load_settings(project.path, EvalFile)
    wanted = spec.model_copy(update={"app": spec.app.model_copy(update=settings)})
    with suppress(InputError, UnicodeDecodeError), tempfile.TemporaryDirectory() as scratch:
        before = after = project.path.read_bytes().decode()
        for key, value in settings.items():
            after = with_value(after, "app", key, value)
        trial = Path(scratch) / project.path.name
        trial.write_bytes(after.encode())
        if load_settings(trial, EvalFile) == wanted:
            return Rewrite(project.path, before, after)
    change = " and ".join(f"app.{key} to {value or 'null'}" for key, value in settings.items())
    raise InputError(
        f"{project.path}: cannot set {change} and nothing else, so no file was changed. "
        "Write those keys without YAML anchors, save the file as UTF-8, and apply again."
    )


def write(changes: Sequence[Rewrite]) -> None:
    """Stages every file before it replaces any, so that a full disk changes nothing."""
    with ExitStack() as cleanup:
        staged = {
            change.path: change.path.with_name(f".{change.path.name}.new") for change in changes
        }
        try:
            for path, _, after in changes:
                cleanup.callback(staged[path].unlink, missing_ok=True)
                staged[path].write_bytes(after.encode())
                shutil.copymode(path, staged[path])
            for path, draft in staged.items():
                draft.replace(path)
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}. Try --patch.") from None


def git_patch(changes: Sequence[Rewrite]) -> str:
    """Paths start at the top of the repository; outside one, at the working folder if they can."""
    if not changes:
        return ""
    shared = Path(os.path.commonpath([change.path.parent for change in changes]))
    repositories = (folder for folder in (shared, *shared.parents) if (folder / ".git").exists())
    top = next(repositories, Path.cwd() if shared.is_relative_to(Path.cwd()) else shared)
    names = [change.path.relative_to(top).as_posix() for change in changes]
    return "".join(
        f"diff --git a/{name} b/{name}\n{file_diff(name, change.before, change.after)}"
        for name, change in zip(names, changes, strict=True)
    )
