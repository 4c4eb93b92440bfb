"""A trial's own folder: a fresh mirror of the app, with the variant and the fixtures written in."""

import base64
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from evalclimb.apps.app import CrashError
from evalclimb.apps.layout import Layout
from evalclimb.apps.process import MAX_OUTPUT_BYTES, too_much_output


class Folder:
    def __init__(self, layout: Layout) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="evalclimb-", ignore_cleanup_errors=True)
        self.top = Path(self._scratch.name).resolve()
        self.home = self.top / "home"
        self._mirror = self.top / "app"
        self.start = self._mirror / layout.start.relative_to(layout.root)
        self._seeded: dict[Path, tuple[int, int]] = {}
        self.home.mkdir()
        self.start.mkdir(parents=True)
        self._fill(layout)

    def write(self, files: Mapping[str, bytes | None]) -> None:
        """Names are relative to the start folder, and None deletes."""
        for name, content in files.items():
            path = Path(os.path.normpath(self.start / name))
            if not path.parent.resolve().is_relative_to(self._mirror):
                raise CrashError(f"The file {name!r} lies outside the trial's folder.")
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.unlink(missing_ok=True)  # never write through a link
                if content is not None:
                    path.write_bytes(content)
                    os.utime(path, (0, 0))  # so that any later write shows
            except OSError as error:
                raise CrashError(f"Cannot write {name!r}: {error.strerror}.") from None

    def mark_seeded(self) -> None:
        self._seeded = dict(self._files())

    def changes(self) -> dict[str, str | None]:
        """What was written (as base64) or deleted since seeding."""
        current = dict(self._files())
        written = [path for path, about in current.items() if self._seeded.get(path) != about]
        if sum(current[path][0] for path in written) > MAX_OUTPUT_BYTES:
            raise too_much_output()
        deleted = {self._name(path): None for path in self._seeded if path not in current}
        return deleted | {self._name(p): base64.b64encode(p.read_bytes()).decode() for p in written}

    def remove(self) -> None:
        self._scratch.cleanup()

    def _fill(self, layout: Layout) -> None:
        for path in layout.copied:
            copy = self._mirror / path.relative_to(layout.root)
            if path.is_dir():
                copy.mkdir(exist_ok=True)
            elif path.exists():
                shutil.copy2(path, copy)
        for path in layout.linked:
            (self._mirror / path.relative_to(layout.root)).symlink_to(path)
        # Node also looks for packages above a script's folder.
        above = (folder / "node_modules" for folder in layout.root.parents)
        if packages := next((folder for folder in above if folder.is_dir()), None):
            (self.top / "node_modules").symlink_to(packages)

    def _files(self) -> Iterator[tuple[Path, tuple[int, int]]]:
        """Regular files only: a link could lead to what the sandbox hides."""
        for folder, folders, names in os.walk(self._mirror):
            folders[:] = [name for name in folders if name != "__pycache__"]
            for name in names:
                about = (path := Path(folder, name)).lstat()
                if stat.S_ISREG(about.st_mode) and os.access(path, os.R_OK):
                    yield path, (about.st_size, about.st_mtime_ns)

    def _name(self, path: Path) -> str:
        return os.path.relpath(path, self.start)
