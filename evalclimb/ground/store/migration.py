"""Brings a store of format 1 to format 2. `migration_steps` says what changes in the rows.

One process at a time migrates. It first marks the store as format 2, so that an earlier evalclimb
stops using it. Then it rewrites each part under the same name, and each part records its own
format. So wherever it is interrupted, the next command does just what is left.
"""

import errno
import logging
import os
import random
import re
import time
import uuid
import weakref
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from evalclimb.ground.base.errors import InputError, ServiceError
from evalclimb.ground.store.claim import BusyError, claim, live_holder, prefix_of
from evalclimb.ground.store.files import GITIGNORE, MARKER, PART, StoreFiles, is_ours
from evalclimb.ground.store.marker import FORMAT, Marker, read_marker, write_marker
from evalclimb.ground.store.migration_steps import Facts, Harnesses, migrated
from evalclimb.ground.store.parts import encode_part, is_current, opened_part

log = logging.getLogger("evalclimb")

_JOB = "A migration"
_ANY_CLAIM = re.compile(r"claims/(\w+/|[0-9a-f]{16}-)[0-9a-f]{32}\.json")
_MAY_BE_EMPTY = ("claims", "claims/climb", "claims/night", "reports")
_WRITTEN_TOGETHER_S = 5


class _InUseError(InputError):
    """An earlier evalclimb is in the middle of a run, which a migration would stop."""


def migrate(files: StoreFiles, harnesses: Harnesses) -> Marker:
    """Migrates whatever has an earlier format, or waits for the process that is doing so."""
    while True:
        with suppress(BusyError), claim(files, _JOB):
            return _migrate_alone(files, harnesses)
        time.sleep(random.uniform(0.05, 1))  # two that start together each give way


def readable(files: StoreFiles, harnesses: Harnesses) -> StoreFiles:
    """Returns the migrated store, or a migrated copy in memory if the store may not be changed."""
    try:
        with files.reachable():
            migrate(files, harnesses)
        return files
    except (ServiceError, _InUseError) as error:
        if isinstance(error, ServiceError) and not _is_read_only(error.__cause__):
            raise
    copy = StoreFiles(f"memory://{uuid.uuid4().hex}")
    weakref.finalize(copy, copy.fs.rm, copy.root, recursive=True)
    for path in files.find(PART):
        copy.write(files.name_of(path), files.fs.cat_file(path))
    migrate(copy, harnesses)
    return copy


def _is_read_only(error: BaseException | None) -> bool:
    return isinstance(error, PermissionError) or getattr(error, "errno", None) == errno.EROFS


def _migrate_alone(files: StoreFiles, harnesses: Harnesses) -> Marker:
    marker = read_marker(files)
    if marker and marker.format < FORMAT:
        claims = [path for path in files.find(_ANY_CLAIM, "claims") if prefix_of(_JOB) not in path]
        if holder := live_holder(files, claims):
            raise _InUseError(
                f"An earlier evalclimb is using the store at {files.url}, as {holder}. "
                "Wait for it, or stop it: this version must first migrate the store."
            )
        log.info("Migrating the store at %s to format %d.", files.url, FORMAT)
        if files.is_local:
            _narrow_gitignore(files)
        marker = write_marker(files, migrating=True)

    facts = Facts(harnesses, lambda table: (rows for _, rows in _parts(files, table)))
    for table in files.folders():
        for path, rows in _parts(files, table, outdated_only=True):
            files.write(files.name_of(path), encode_part(migrated(table, rows, facts)))
    if marker and marker.is_current:
        return marker
    if files.is_local:
        _make_private(files)
    return write_marker(files)


def _parts(files: StoreFiles, table: str, outdated_only: bool = False) -> Iterator[tuple[str, Any]]:
    """A damaged part is passed over. It is named by the command that needs its rows."""
    for path in sorted(files.find(PART, table), key=lambda path: path.rpartition("/")[2]):
        rows = None
        with suppress(FileNotFoundError, InputError), opened_part(files.fs, path) as file:
            if not (outdated_only and is_current(file)):
                rows = file.read(use_threads=False)
        if rows is not None:
            yield path, rows


def _narrow_gitignore(files: StoreFiles) -> None:
    """Format 1 hid the whole folder from git. It wrote that file just before the marker."""
    ignore = Path(files.root, ".gitignore")
    if ignore.is_file() and ignore.read_bytes() == b"*\n":
        gap_s = abs(ignore.stat().st_mtime - Path(files.root, MARKER).stat().st_mtime)
        if gap_s < _WRITTEN_TOGETHER_S:
            files.write(".gitignore", GITIGNORE)


def _make_private(files: StoreFiles) -> None:
    """Gives today's permissions to our files, and to the folders that hold nothing else."""
    mode, ours = files.folder_mode(), set[Path]()
    for top, folders, names in os.walk(files.root, topdown=False):
        for path in (Path(top, name) for name in names):
            is_ignore = path.name == ".gitignore" and path.read_bytes() == GITIGNORE
            if is_ignore or is_ours(files.name_of(str(path))):
                ours.add(path)
        is_used = folders or names or files.name_of(top) in _MAY_BE_EMPTY
        if is_used and all(Path(top, name) in ours for name in (*folders, *names)):
            ours.add(Path(top))
    for path in ours:
        with suppress(PermissionError, FileNotFoundError):  # it is another member of the team's
            path.chmod(mode if path.is_dir() else mode & 0o666)
