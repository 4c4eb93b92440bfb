"""Decides which of the user's files some code is given, and where Python finds its modules."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from evalclimb.engine.apps.answer_files import case_folders, holds_cases, named_answers
from evalclimb.engine.apps.dependencies import dependencies, normal
from evalclimb.engine.apps.programs import (
    CODE_SUFFIXES,
    PLUGIN_MANIFEST,
    Program,
    app_programs,
    files_of,
    interpreter_for,
    project_folders,
)
from evalclimb.engine.apps.worker.calls import import_folder
from evalclimb.engine.context.run_context import RunContext
from evalclimb.ground.base import scratch
from evalclimb.ground.base.figures import listed
from evalclimb.ground.base.frozen import fingerprint
from evalclimb.ground.base.private_files import NEVER_COPIED
from evalclimb.ground.spec.evalfile import EvalFile
from evalclimb.ground.spec.graders import CommandSpec, PythonSpec

DEPENDENCY_FOLDERS = ("node_modules", ".venv", "venv")
WORKSPACE_MARKER = ".evalclimb-workspace"
"""Marks the folder of `climb --workspace`, which is no part of the app."""
_LARGE_FOLDER_ENTRIES = 200


class Layout:
    """The folder that holds the eval and all that it names, as the code of `programs` needs it."""

    def __init__(self, eval_file: EvalFile, start: Path, programs: Sequence[Program]) -> None:
        self._eval_file, self._programs, app = eval_file, programs, eval_file.spec.app
        self.start = start
        """Where code starts: the eval's folder, or its place in another checkout."""
        self.files = {it: files_of(it, start) for it in programs}
        self.named = [name for names in self.files.values() for name in names]
        self._graders = [it for it in _own_graders(eval_file) if it.program in programs]
        self._is_app = any(it in programs for it in app_programs(app))
        declared = [name for grader in self._graders for name in grader.files]
        self.needed = {self.path(name) for name in (*self.named, *app.editable_paths, *declared)}
        chosen = [self.path(app.root)] if app.root else []
        top = _common([start, *chosen, *(path.parent for path in self.needed)])
        project = project_folders(eval_file.root)
        self.interpreter = interpreter_for([*project, self._today(top)])
        self.import_folders = list(dict.fromkeys(self._import_folders(top, project[-1])))
        if self._graders and not self._is_app:  # a grader is given all that the trial left
            of_app = Layout(eval_file, start, app_programs(app))
            top = _common([top, of_app.root])
            self.import_folders = list(dict.fromkeys(self.import_folders + of_app.import_folders))
        self.root: Path = _common([top, *self.import_folders])
        """The folder that each trial gets a copy of."""
        self.original = self._today(self.root)
        """The same in today's checkout, which absolute paths and editable installs point to."""
        self.reads = [normal(eval_file.root / Path(it).expanduser()) for it in app.reads]

    def path(self, name: str) -> Path:
        return normal(self.start / name)

    def file_of(self, function: str) -> str | None:
        """Returns the file that holds a function, unless it is in an installed package."""
        return next(iter(self.files[function]), None)

    def has_module(self, name: str) -> bool:
        """Returns whether a module is the user's own, though a copy may be installed too."""
        top, folders = name.partition(".")[0], (self.start, *self.import_folders)
        return any((it / top).is_dir() or (it / f"{top}.py").is_file() for it in folders)

    def _today(self, path: Path) -> Path:
        return normal(self._eval_file.root / os.path.relpath(path, self.start))

    def _import_folders(self, top: Path, project: Path) -> Iterator[Path]:
        for program, names in self.files.items():
            if isinstance(program, str) and names:
                yield import_folder(self.path(names[0]), program.rpartition(":")[0])
        for folder in map(Path.resolve, self.interpreter.editable):
            if folder.is_relative_to(project):
                yield self.path(os.path.relpath(folder, self._eval_file.root))
        for source in (self.start / "src", top / "src"):
            if any(source.glob("*/__init__.py")) and not (source / "__init__.py").exists():
                yield source

    @cached_property
    def entries(self) -> list[Path]:
        """All that lies below the root, each folder before what is in it."""
        return list(walk(self.root, self.needed, self._is_read_in_place))

    def is_linked(self, path: Path) -> bool:
        """Installed packages, and what `app.reads` names, are not copied."""
        return is_installed(path) or self._is_read_in_place(path)

    def _is_read_in_place(self, path: Path) -> bool:
        if not self.reads or self._today(path) not in self.reads:
            return False
        return not any(it.is_relative_to(path) for it in (self.start, *self.needed))

    def left_out(self, context: RunContext) -> set[Path]:
        """Returns the answers, and the files of graders that this code is not one of."""
        hidden = named_answers(context, self.needed)
        if not self._graders:
            files = graders_files(self._eval_file) - self.own_files
            hidden |= {self.path(os.path.relpath(it, self._eval_file.root)) for it in files}
        editable = {self.path(name) for name in context.targets.contents(context.baseline())}
        if self._is_app and context.spec.app.agent and all(case_folders(context, "workdir")):
            hidden |= self._beside_the_agent()
        hidden -= self.needed | editable
        kept = {*self.needed, *editable, *self.own_files}
        copies = {
            path
            for path in outside(self.entries, hidden)
            if path not in kept and path.is_file() and not self.is_linked(path)
            if holds_cases(context, path)
        }
        if copies and (self._is_app or self._graders):
            names = listed(sorted(os.path.relpath(path, self.start) for path in copies))
            context.warnings.log_once(
                f"Your code does not get these files, which hold held-out or sealed cases: {names}."
                " If it needs one, take the cases out of it, or list it under app.reads, or for a "
                "grader under its `files`."
            )
        return hidden | copies

    def _beside_the_agent(self) -> set[Path]:
        """An agent that has a workdir needs none of the user's project, which may be the answer."""
        above = {folder for path in self.needed for folder in path.parents}
        whole = {*self.needed, *(it for it in above if (it / PLUGIN_MANIFEST).is_file())}
        return {
            path
            for path in self.entries
            if path not in above and whole.isdisjoint((path, *path.parents))
            if not self._is_read_in_place(path)
        }

    @cached_property
    def own_files(self) -> set[Path]:
        """What a grader or a simulated user imports or names, and so gets whatever it holds."""
        user = self._eval_file.spec.app.user
        if not self._graders and not (user and user.python in self._programs):
            return set()
        declared = [name for grader in self._graders for name in grader.files]
        return {
            file for it in self._programs for file in dependencies(self._eval_file, it, declared)
        }

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        """A hash of each file of code by name. The code of a large folder has one hash."""
        sizes = Counter(folder for path in self.entries for folder in path.parents)
        needed = {it for path in (self.start, *self.needed) for it in (path, *path.parents)}
        large = {it for it, size in sizes.items() if size > _LARGE_FOLDER_ENTRIES} - needed
        named = set(map(self.path, self.named))
        hashes, folders = {}, defaultdict(list)
        for path in sorted(self.entries):
            if (path in named or path.suffix in CODE_SUFFIXES) and path.is_file():
                if folder := next((it for it in reversed(path.parents) if it in large), None):
                    folders[f"{os.path.relpath(folder, self.start)}/"].append(file_hash(path))
                else:
                    hashes[os.path.relpath(path, self.start)] = file_hash(path)
        return hashes | {name: fingerprint(parts) for name, parts in folders.items()}


def graders_files(eval_file: EvalFile) -> set[Path]:
    """Returns the graders' programs, their `files`, and the code that they alone import."""
    app, root = eval_file.spec.app, eval_file.root
    shared = {file for it in app_programs(app) for file in dependencies(eval_file, it)}
    packages = {file.parent for file in shared if file.name == "__init__.py"}
    found = set()
    for grader in _own_graders(eval_file):
        # A command's further files are its arguments, and may be the ones that it grades.
        own = files_of(grader.program, root)[:1]
        found |= {normal(root / name) for name in (*own, *grader.files)}
        found |= {
            file
            for file in (dependencies(eval_file, ["", *own]) if own else ())
            if file.suffix in CODE_SUFFIXES and file not in shared
            if packages.isdisjoint(file.parents)
        }
    needed = {normal(root / name) for it in app_programs(app) for name in files_of(it, root)}
    needed |= {root, *(normal(root / name) for name in app.editable_paths)}
    return {path for path in found if not any(it.is_relative_to(path) for it in needed)}


def walk(
    folder: Path,
    needed: Collection[Path] = (),
    is_leaf: Callable[[Path], bool] = lambda _: False,
    above: tuple[Path, ...] = (),
) -> Iterator[Path]:
    """Yields the user's readable files and folders. It follows links, but not in a circle."""
    above = (*above, folder.resolve())
    is_home = above[-1] == Path.home()
    for path in sorted(folder.iterdir()):
        name = path.name
        if name in NEVER_COPIED or name.startswith(scratch.PREFIX) or not os.access(path, os.R_OK):
            continue
        is_private = is_home and name.startswith(".") and not name.startswith((".env", ".venv"))
        if is_private and not any(it.is_relative_to(path) for it in needed):
            continue
        if path.is_file() or is_installed(path) or is_leaf(path):
            yield path
        elif path.is_dir() and not os.path.exists(path / WORKSPACE_MARKER):  # noqa: PTH110
            real = path.resolve()
            if not any(it.is_relative_to(real) for it in above):
                yield path
                yield from walk(path, needed, is_leaf, above)


def outside(paths: Sequence[Path], hidden: set[Path]) -> Iterator[Path]:
    """Yields those of a walk's paths that neither lie in a hidden one nor lead into it."""
    dropped, through_links = set(hidden), set[Path]()
    for path in paths:
        leads_to: tuple[Path, ...] = ()
        if path.parent in through_links or path.is_symlink():
            through_links.add(path)
            leads_to = (path.resolve(), *path.resolve().parents)
        if path in dropped or path.parent in dropped or not hidden.isdisjoint(leads_to):
            dropped.add(path)
        else:
            yield path


def is_installed(path: Path) -> bool:
    markers = (path / name for name in ("pyvenv.cfg", "conda-meta"))
    return path.is_dir() and (path.name in DEPENDENCY_FOLDERS or any(map(os.path.exists, markers)))


def file_hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]


def _own_graders(eval_file: EvalFile) -> list[PythonSpec | CommandSpec]:
    return [it for it in eval_file.spec.graders if isinstance(it, PythonSpec | CommandSpec)]


def _common(paths: Sequence[Path]) -> Path:
    return Path(os.path.commonpath(paths))
