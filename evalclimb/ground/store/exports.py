"""The files that we wrote outside the store, such as a workspace, so that a purge reaches them."""

import html
import zipfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from evalclimb.ground.base.errors import EvalclimbError, InputError
from evalclimb.ground.base.frozen import Frozen
from evalclimb.ground.store.erasure import Erasure
from evalclimb.ground.store.store import Store
from evalclimb.ground.store.table import Table

_WRITTEN_ANEW = (".html", ".htm", ".csv", ".tsv", ".xlsx", ".xml")
"""A file of these types is deleted, and not edited: the command that wrote it can do so again."""


class Export(Frozen):
    path: str
    sha256: str
    """While the file has this content it is ours. Once edited, it is the user's."""


EXPORTS = Table("exports", Export)


class Cleaned(NamedTuple):
    changed: list[str]
    left: list[str]
    """Files that hold a purged case, and that someone has edited or that we may not change."""


def export(store: Store, texts: Mapping[Path, str], remedy: str) -> None:
    """Writes and records these files. `remedy` is the advice if one cannot be written."""
    for path, text in texts.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}. {remedy}") from None
    note_exports(store, texts)


def note_exports(store: Store, paths: Iterable[Path], run: str = "") -> None:
    """Records files that were just written, and cleans them of any purge that came meanwhile."""
    exports = [_export(path) for path in paths if path.is_file()]
    with suppress(EvalclimbError):  # a report can be exported from a read-only store
        store.append(EXPORTS, exports)
        clean_exports(store, store.erasure(run, store.revision()), exports)


def clean_exports(store: Store, erasure: Erasure, exports: Iterable[Export]) -> Cleaned:
    cleaned, ours = Cleaned([], []), set(exports)
    for path in sorted({Path(export.path) for export in ours}) if erasure.case_ids else ():
        if path.is_file() and holds_purged(path, erasure):
            is_done = _export(path) in ours and _clean(store, path, erasure)
            (cleaned.changed if is_done else cleaned.left).append(str(path))
    return cleaned


def holds_purged(path: Path, erasure: Erasure) -> bool:
    try:
        text = f"{path.name}\n{html.unescape(_content(path).decode(errors='replace'))}"
    except (OSError, zipfile.BadZipFile):  # it is another user's, or damaged
        return False
    return erasure.is_named_in(text) or erasure.quotes.scrub(text) != text


def _content(path: Path) -> bytes:
    if not zipfile.is_zipfile(path):
        return path.read_bytes()
    with zipfile.ZipFile(path) as workbook:
        return b"\n".join(map(workbook.read, workbook.namelist()))


def _clean(store: Store, path: Path, erasure: Erasure) -> bool:
    try:
        if path.suffix.lower() in _WRITTEN_ANEW or erasure.is_named_in(path.name):
            path.unlink()
            return True
        lines = path.read_text("utf-8").splitlines(keepends=True)
        kept = "".join(line for line in lines if not erasure.is_named_in(line))
        path.write_text(erasure.quotes.scrub(kept), "utf-8")
    except OSError:
        return False
    store.append(EXPORTS, [_export(path)])
    return True


def _export(path: Path) -> Export:
    return Export(path=str(path.resolve()), sha256=sha256(path.read_bytes()).hexdigest())
