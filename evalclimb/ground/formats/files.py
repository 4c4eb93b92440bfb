"""Finds a source's files, and opens them as bytes or text."""

import glob
import gzip
import hashlib
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import fsspec
from botocore.exceptions import BotoCoreError
from fsspec.utils import glob_translate

from evalclimb.ground.base.errors import InputError, ServiceError
from evalclimb.ground.base.private_files import NEVER_COPIED
from evalclimb.ground.formats.record import MAX_PACKING_RATIO, MAX_UNPACKED_BYTES, MAX_WORKDIR_FILES

_ALWAYS_UNPACKED_BYTES = 20_000_000
_USUAL = ("utf-8", "windows-1252")


class Text(NamedTuple):
    text: str
    encoding: str


@dataclass(frozen=True)
class File:
    url: str
    name: str
    """As the user would call it."""

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The content, unpacked if it is gzip."""
        with self._stored() as stored:
            packed = stored.read(2) == b"\x1f\x8b"
            stored.seek(0)
            if not packed:
                yield stored
                return
            with gzip.open(stored) as content:
                while content.read(_ALWAYS_UNPACKED_BYTES // 10):
                    self.check_unpacked(content.tell(), stored.tell())
                content.seek(0)
                yield cast(IO[bytes], content)

    def check_unpacked(self, unpacked: int, packed: int) -> None:
        if unpacked > min(
            MAX_UNPACKED_BYTES, max(_ALWAYS_UNPACKED_BYTES, packed * MAX_PACKING_RATIO)
        ):
            raise InputError(
                f"{self.name}: unpacks to more than the limit, {MAX_PACKING_RATIO} times its "
                f"packed size or {MAX_UNPACKED_BYTES:,} bytes. Unpack it yourself, or split it."
            )

    def read_text(self, content: IO[bytes], limit: int, encoding: str | None = None) -> Text:
        if content.seek(0, 2) > limit:
            raise InputError(
                f"{self.name}: larger than {limit:,} bytes, the limit for this type of file. "
                "Split it, or save it as JSON Lines."
            )
        content.seek(0)
        from bs4.dammit import UnicodeDammit  # slow to import, and most commands read no file

        read = UnicodeDammit(content.read(), [encoding] if encoding else [], user_encodings=_USUAL)
        # NULs are the padding of fixed-width exports.
        return Text(
            (read.unicode_markup or "").replace("\0", ""), read.original_encoding or "utf-8"
        )

    def content(self, most_bytes: int = -1) -> bytes:
        """The bytes as they are, even if they are gzip."""
        with self._stored() as stored:
            return bytes(stored.read(most_bytes))

    def digest(self) -> str:
        with self._stored() as stored:
            return hashlib.file_digest(stored, "sha256").hexdigest()

    @contextmanager
    def _stored(self) -> Iterator[Any]:
        with _reachable(self.name):
            fs, path = _locate(self.url)
            with fs.open(path, "rb") as stored:
                yield stored


def find_files(path: str, root: Path | str) -> list[File]:
    """The file itself, or the visible files of a folder or glob, in order of name."""
    if "://" in str(root) and "://" not in path:
        path = f"{root}/{path}"
    remote = "://" in path
    with _reachable(path):
        fs, full = _locate(path if remote else str(root / Path(path).expanduser()))
        if fs.isfile(full):
            return [File(path if remote else full, path)]
        if "s3" in fs.protocol and ("*" in full or not fs.isdir(full)):
            found = [*s3_objects(fs, full), *s3_objects(fs, f"{full}/**")]
        elif fs.isdir(full):
            found = fs.find(full)
        else:
            # The root is a name, even if it holds brackets.
            pattern = full if remote else str(glob.escape(str(root)) / Path(path).expanduser())
            found = [name for match in fs.glob(pattern) for name in fs.find(match)]
    named = set(Path(full).parts)
    visible = sorted(
        name
        for name in set(found)
        if not any(part.startswith((".", "~$")) for part in set(Path(name).parts) - named)
    )
    if not visible:
        hint = "" if remote else f" Paths are relative to {root}."
        raise InputError(f"{path}: no such file, and no file in a folder or glob so named.{hint}")
    if remote:
        return [File(url, url) for url in map(fs.unstrip_protocol, visible)]
    return [File(name, name.removeprefix(f"{root}/")) for name in visible]


def s3_objects(fs: Any, pattern: str) -> dict[str, dict[str, Any]]:
    """Returns what is known of each object that matches, by its path.

    It lists only the pattern's own prefix. `glob` also asks about the folders above, which a policy
    that is limited to that prefix refuses.
    """
    bucket, _, prefix = re.split(r"[*?\[]", pattern)[0].partition("/")
    matches = re.compile(glob_translate(pattern)).match
    listed = fs.find(bucket, prefix=prefix, detail=True)
    return {name: listed[name] for name in listed if matches(name) and not name.endswith("/")}


def folder_files(url: str, most: int) -> list[str]:
    """Returns the paths within a folder of its files, hidden ones too. Links are left out."""
    if "://" not in url:
        return sorted(islice(_local_files(url), most))
    with _reachable(url):
        fs, top = _locate(url)
        names = [name.removeprefix(f"{top}/") for name in fs.find(top) if name != top]
    return [name for name in names if NEVER_COPIED.isdisjoint(name.split("/"))][:most]


def _local_files(top: str) -> Iterator[str]:
    for folder, folders, names in os.walk(top):
        folders[:] = set(folders) - NEVER_COPIED
        for path in (Path(folder, name) for name in set(names) - NEVER_COPIED):
            if path.is_file() and not path.is_symlink():
                yield path.relative_to(top).as_posix()


def state_of(url: str) -> object:
    """Returns a value that changes when a file or a folder is edited, appears or goes."""
    if names := folder_files(url, MAX_WORKDIR_FILES + 1):
        return [(name, state_of(f"{url}/{name}")) for name in names]
    is_local = "://" not in url
    if is_local and not os.path.isfile(url):  # noqa: PTH113
        return None
    try:
        digest = File(url, url).digest()
    except InputError:
        return None
    return (digest, "executable") if is_local and os.access(url, os.X_OK) else digest


def _locate(url: str) -> tuple[Any, str]:
    if "://" not in url:
        return fsspec.filesystem("file"), url
    if not url.startswith(("s3://", "file://")):
        raise InputError(f"{url}: use a local path or s3://.")
    fs, path = fsspec.url_to_fs(url, use_listings_cache=False)
    return fs, path


@contextmanager
def _reachable(name: str) -> Iterator[None]:
    try:
        yield
    except BotoCoreError as error:
        raise ServiceError(f"Cannot read {name}: {error}") from error
    except (OSError, EOFError, zlib.error) as error:
        problem = getattr(error, "strerror", None) or str(error).removesuffix(".")
        raise InputError(f"{name}: cannot be read: {problem}.") from None
