"""What the CI gate holds today's app against: a stored run, or the app at a git ref."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from evalclimb.engine.apps.folder import DEPENDENCY_FOLDERS
from evalclimb.engine.graders.specs import panel_fingerprint
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.spec.project import Project
from evalclimb.stages.monitor.case_filter import require_whole
from evalclimb.stages.monitor.compare import require_panel
from evalclimb.stages.monitor.pins import named_run, pins
from evalclimb.stages.monitor.run_scores import load_run_scores


class Checkout(NamedTuple):
    """The app as it was at a commit, with today's cases and graders."""

    project: Project
    commit: str


@contextmanager
def open_reference(project: Project, name: str) -> Iterator[LoadedRun | Checkout]:
    """Finds a pinned name, a git ref or a run, in that order, before anything is paid for."""
    commit = None if name in pins(project) else _commit_of(project, name)
    if commit is None:
        yield _stored_run(project, name)
        return
    if project.spec.app.logged:
        raise InputError("--against: a logged app cannot be run at a git ref. Name a stored run.")
    with _app_at(project, commit) as earlier:
        yield Checkout(earlier, commit)


def _stored_run(project: Project, name: str) -> LoadedRun:
    try:
        run = named_run(project, name)
    except InputError as error:
        raise InputError(
            f"--against: {name!r} is no pinned name, run or git ref (a shallow clone may lack "
            f"it). {error}"
        ) from None
    require_whole(run.record)
    panel = panel_fingerprint(project)
    require_panel(load_run_scores(run, panel), panel)
    return run


def _commit_of(project: Project, ref: str) -> str | None:
    """None if `ref` names no commit, or the eval is in no repository."""
    try:
        return _git(project.root, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    except InputError:
        return None


@contextmanager
def _app_at(project: Project, commit: str) -> Iterator[Project]:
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
