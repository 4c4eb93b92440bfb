"""The app as it was at a git ref, beside today's cases and graders."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from evalclimb.apps.layout import DEPENDENCY_FOLDERS
from evalclimb.errors import InputError
from evalclimb.project import Project


def commit_of(project: Project, ref: str) -> str | None:
    """None if `ref` names no commit, or the eval is in no repository."""
    try:
        return _git(project.root, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    except InputError:
        return None


@contextmanager
def app_at(project: Project, commit: str) -> Iterator[Project]:
    """Checks out into a temporary folder, leaving the work tree and its index alone."""
    top = Path(_git(project.root, "rev-parse", "--show-toplevel")).resolve()
    with TemporaryDirectory(prefix="evalclimb-against-") as temporary:
        copy = Path(temporary).resolve() / "checkout"
        index = {"GIT_INDEX_FILE": f"{temporary}/index"}
        _git(top, "read-tree", commit, **index)
        _git(top, "checkout-index", "--all", f"--prefix={copy}/", **index)
        _link_dependencies(top, copy)
        eval_file = copy / project.path.relative_to(top)
        if not eval_file.exists():
            raise InputError(
                f"{project.path.relative_to(top)} is not in commit {commit[:12]}, so the app of "
                "that time is unknown. Name a later commit, or a stored run."
            )
        spec = project.spec.model_copy(update={"app": Project.load(eval_file).spec.app})
        earlier = project.model_copy(update={"spec": spec, "app_folder": eval_file.parent})
        earlier.baseline()  # a missing file should fail before anything is paid for
        yield earlier


def _link_dependencies(top: Path, copy: Path) -> None:
    """What git ignores but an app needs, such as node_modules and .env, is today's."""
    ignored = _git(
        top, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
    )
    for name in filter(None, ignored.split("\0")):
        source, link = top / name, copy / name
        wanted = source.is_file() or source.name in DEPENDENCY_FOLDERS
        if wanted and link.parent.is_dir() and not os.path.lexists(link):
            link.symlink_to(source)


def _git(folder: Path, *arguments: str, **variables: str) -> str:
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, env=os.environ | variables, capture_output=True
        )
    except OSError as error:
        raise InputError(f"Cannot run git: {error.strerror}.") from None
    if done.returncode:
        raise InputError(f"git {arguments[0]} failed: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")
