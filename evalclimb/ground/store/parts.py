"""One Parquet part, and which parts of a folder count.

A part that merges or rewrites others names them in its metadata. So neither a crash before their
removal nor two processes that merge at once can double a row.
"""

import json
import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from cachetools import RRCache, cached

from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.frozen import fingerprint
from evalclimb.ground.store.marker import FORMAT

_REWRITTEN = "+"
_CACHED_PART_BYTES = 100_000
_CACHE_BYTES = 300_000_000
_FORMAT_MARK = {b"format": str(FORMAT).encode()}


class OutdatedPartError(Exception):
    """The part has an earlier format than its store: it was restored, or was being written."""


def new_part(rows: Any) -> tuple[str, bytes]:
    """A name and its content. Names sort by time."""
    return f"{time.time_ns():020d}-{uuid.uuid4().hex[:8]}.parquet", encode_part(rows)


def rewritten_part(fs: Any, paths: Collection[str], rows: Any) -> tuple[str, bytes]:
    """A name and content that take the place of `paths`, in their place in time."""
    replaces = sorted({name for path in paths for name in (_name(path), *_replaces(fs, path))})
    rows = rows.replace_schema_metadata({"replaces": json.dumps(replaces)})
    stem = _name(min(paths)).removesuffix(".parquet").partition(_REWRITTEN)[0]
    return f"{stem}{_REWRITTEN}{fingerprint(replaces, len(rows))}.parquet", encode_part(rows)


def live_parts(fs: Any, sizes: dict[str, int]) -> dict[str, int]:
    """Those whose rows no other part stands for, oldest first."""
    covered = {name for path in sizes for name in _replaces(fs, path)}
    originals = {
        path: {name for name in _replaces(fs, path) if _REWRITTEN not in name} or {_name(path)}
        for path in sizes
        if _name(path) not in covered
    }
    live, taken = [], set[str]()
    for path in sorted(originals, key=lambda path: (-len(originals[path]), path)):
        if not originals[path] <= taken:
            live.append(path)
            taken |= originals[path]
    return {path: sizes[path] for path in sorted(live, key=_name)}


def read_part(fs: Any, path: str, columns: tuple[str, ...], size: int) -> Any:
    return (_read_cached if size < _CACHED_PART_BYTES else _read)(fs, path, columns)


def _read(fs: Any, path: str, columns: tuple[str, ...]) -> Any:
    with opened_part(fs, path) as file:
        if not is_current(file):
            file.read(use_threads=False)  # the migration passes over a damaged part
            raise OutdatedPartError(path)
        return file.read(columns or None, use_threads=False)


def is_current(file: Any) -> bool:
    return _FORMAT_MARK.items() <= (file.schema_arrow.metadata or {}).items()


@contextmanager
def opened_part(fs: Any, path: str) -> Iterator[Any]:
    """The bytes are fetched first, so that any later error is the part's and not the store's."""
    content = fs.cat_file(path)
    try:
        yield pq.ParquetFile(pa.BufferReader(content))
    except (pa.ArrowException, OSError, LookupError, ValueError) as error:
        raise InputError(
            f"{path} is damaged ({str(error).strip()}). Restore it from a backup, or move it out "
            "of the store and lose its rows."
        ) from None


def _bytes_held(rows: Any) -> int:
    return int(rows.get_total_buffer_size() + 1000 * rows.num_columns)


# A part never changes, and a climb rereads its small ones at every step. They are read in order, so
# a full cache that dropped the oldest would always have just dropped the next.
_read_cached = cached(RRCache[Any, Any](_CACHE_BYTES, getsizeof=_bytes_held), lock=Lock())(_read)


def _replaces(fs: Any, path: str) -> list[str]:
    return _read_replaces(fs, path) if _REWRITTEN in _name(path) else []


@cached(RRCache(100_000), lock=Lock())
def _read_replaces(fs: Any, path: str) -> list[str]:
    with opened_part(fs, path) as file:
        return list(json.loads((file.schema_arrow.metadata or {})[b"replaces"]))


def _name(path: str) -> str:
    return path.rpartition("/")[2]


def encode_part(rows: Any) -> bytes:
    content = pa.BufferOutputStream()
    marked = rows.replace_schema_metadata((rows.schema.metadata or {}) | _FORMAT_MARK)
    pq.write_table(marked, content, compression="zstd", row_group_size=20_000)
    return bytes(content.getvalue())
