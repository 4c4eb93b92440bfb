"""Immutable Parquet parts at `<store>/<table>/<partition>/<part>.parquet`.

Parts have unique names and appear whole, so writers need no lock and a crash leaves no half file.
"""

import json
import time
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import fsspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from botocore.exceptions import BotoCoreError

from evalclimb.errors import InputError, ServiceError
from evalclimb.frozen import fingerprint
from evalclimb.store.table import Row, Table

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1
UNPARTITIONED = "all"
_CACHED_PART_BYTES = 100_000


class Store:
    def __init__(self, url: str, options: dict[str, str] | None = None) -> None:
        self.url = url.rstrip("/")
        try:
            # Another process may add parts at any time, so listings are never cached.
            self.fs, self.root = fsspec.url_to_fs(url, use_listings_cache=False, **(options or {}))
        except (ValueError, ImportError) as error:
            raise InputError(f"store: {url!r}: {error}. Use a folder or s3://.") from None
        self.is_local = "file" in self.fs.protocol

    def append(
        self, table: Table[Row], rows: Sequence[Row], partition: str = UNPARTITIONED
    ) -> None:
        """Adds one part. A run's rows go in the partition named by its id."""
        if rows:
            name = f"{time.time_ns():020d}-{uuid.uuid4().hex[:8]}"
            self._write(f"{self.root}/{table.name}/{partition}/{name}", [table.encode(rows)])

    def read(self, table: Table[Row], partition: str = "") -> list[Row]:
        """The rows of one partition, or of all, oldest first."""
        return [row for part in self._load(table.name, partition) for row in table.decode(part)]

    def arrow(self, table: Table[Any], partition: str = "", columns: Sequence[str] = ()) -> Any:
        """The same as an Arrow table. Naming `columns` keeps a large run cheap to read."""
        empty = table.schema.empty_table().select(columns or table.schema.names)
        parts = self._load(table.name, partition, tuple(columns))
        return pa.concat_tables([empty, *parts], promote_options="default")

    def frame(
        self, table: Table[Any], partition: str = "", columns: Sequence[str] = ()
    ) -> "pd.DataFrame":
        return self.arrow(table, partition, columns).to_pandas()

    def compact(self, partition: str) -> None:
        """Merges the parts of a finished run into one for each table."""
        with self._reachable():
            for folder in self._table_folders():
                paths = self._list(f"{folder}/{partition}")
                live = self._live(paths)
                if len(live) > 1:
                    parts = self._parts(live)
                    if all(part.schema == parts[0].schema for part in parts):
                        self._replace(live, parts)
                self._remove(set(paths) - set(live))

    def erase(self, case_ids: Collection[str]) -> dict[str, int]:
        """Rewrites every part without these cases' rows, and counts those rows by table."""
        erased: dict[str, int] = {}
        doomed = pa.array(sorted(case_ids), pa.string())
        with self._reachable():
            for folder in self._table_folders():
                name = folder.rpartition("/")[2]
                column = "id" if name == "cases" else "case_id"
                paths = self._list(folder)
                self._remove(set(paths) - set(self._live(paths)))
                for path in self._live(paths):
                    part = _read_part(self.fs, path, ())
                    if column not in part.column_names:
                        continue
                    kept = part.filter(pc.invert(pc.is_in(part[column], doomed)))
                    if len(kept) < len(part):
                        self._replace([path], [kept])
                        erased[name] = erased.get(name, 0) + len(part) - len(kept)
        return erased

    def put(self, name: str, content: bytes) -> str:
        """Writes a file that is no table, such as a report, and gives its address."""
        with self._reachable():
            self._check_format(writing=True)
            self._publish(f"{self.root}/{name}", content)
        return f"{self.url}/{name}"

    def _load(self, table: str, partition: str, columns: tuple[str, ...] = ()) -> list[Any]:
        folder = f"{self.root}/{table}/{partition}".rstrip("/")
        with self._reachable():
            self._check_format(writing=False)
            # Another process may compact between the listing and the read.
            with suppress(FileNotFoundError):
                return self._parts(self._live(self._list(folder)), columns)
            return self._parts(self._live(self._list(folder)), columns)

    def _list(self, folder: str) -> dict[str, int]:
        found = self.fs.find(folder, detail=True)
        return {path: about["size"] for path, about in found.items() if path.endswith(".parquet")}

    def _live(self, sizes: dict[str, int]) -> dict[str, int]:
        """The parts that no later part replaces, oldest first."""
        rewritten = [path for path in sizes if "+" in path.rpartition("/")[2]]
        replaced = {name for path in rewritten for name in _replaced_by(self.fs, path)}
        names = {path: path.rpartition("/")[2] for path in sizes}
        return {
            p: sizes[p] for p in sorted(sizes, key=names.__getitem__) if names[p] not in replaced
        }

    def _parts(self, sizes: dict[str, int], columns: tuple[str, ...] = ()) -> list[Any]:
        return [
            (_read_small_part if size < _CACHED_PART_BYTES else _read_part)(self.fs, path, columns)
            for path, size in sizes.items()
        ]

    def _table_folders(self) -> list[str]:
        entries = self.fs.ls(self.root, detail=True) if self.fs.exists(self.root) else []
        return [entry["name"].rstrip("/") for entry in entries if entry["type"] == "directory"]

    def _replace(self, paths: Collection[str], parts: list[Any]) -> None:
        """The new part names the old ones, so a crash before their removal doubles no row."""
        first = min(paths).removesuffix(".parquet").partition("+")[0]
        replaced = [path.rpartition("/")[2] for path in paths]
        # Two processes that merge the same parts write the same name.
        self._write(
            f"{first}+{fingerprint(sorted(replaced), sum(map(len, parts)))}", parts, replaced
        )
        self._remove(paths)

    def _remove(self, paths: Iterable[str]) -> None:
        for path in paths:
            with suppress(FileNotFoundError):
                self.fs.rm_file(path)

    def _write(self, stem: str, parts: list[Any], replaces: Sequence[str] = ()) -> None:
        content = pa.BufferOutputStream()
        table = pa.concat_tables(parts).replace_schema_metadata({"replaces": json.dumps(replaces)})
        pq.write_table(table, content, compression="zstd", row_group_size=20_000)
        with self._reachable():
            self._check_format(writing=True)
            self._publish(f"{stem}.parquet", content.getvalue().to_pybytes())

    def _publish(self, path: str, content: bytes) -> None:
        if not self.is_local:  # an object store's put is atomic already
            self.fs.pipe_file(path, content)
            return
        folder = path.rpartition("/")[0]
        draft = f"{folder}/.{uuid.uuid4().hex}.tmp"
        self.fs.makedirs(folder, exist_ok=True)
        self.fs.pipe_file(draft, content)
        Path(draft).replace(path)

    def _check_format(self, writing: bool) -> None:
        marker = f"{self.root}/format.json"
        try:
            found = json.loads(self.fs.cat_file(marker))["format"]
        except FileNotFoundError:
            if writing:
                self._publish(f"{self.root}/.gitignore", b"*\n")
                self._publish(marker, json.dumps({"format": FORMAT}).encode())
            return
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{marker} is damaged, or this folder is not a store.") from None
        if found != FORMAT:
            raise InputError(
                f"The store at {self.url} has format {found}, and this evalclimb reads format "
                f"{FORMAT}. Upgrade evalclimb; the store has not been changed."
            )

    @contextmanager
    def _reachable(self) -> Iterator[None]:
        try:
            yield
        except (OSError, BotoCoreError) as error:
            raise ServiceError(f"Cannot use the store at {self.url}: {error}") from error


def _read_part(fs: Any, path: str, columns: tuple[str, ...]) -> Any:
    try:
        file = pq.ParquetFile(pa.BufferReader(fs.cat_file(path)))
        present = [name for name in columns if name in file.schema_arrow.names]
        return file.read(present if columns else None, use_threads=False)
    except pa.ArrowInvalid as error:
        raise InputError(f"{path} is damaged: {error} Restore it, or move it away.") from None


@lru_cache(maxsize=4096)
def _replaced_by(fs: Any, path: str) -> list[str]:
    with fs.open(path) as file:
        return list(json.loads(pq.read_schema(file).metadata[b"replaces"]))


# A part never changes, and a climb rereads its small ones at every step.
_read_small_part = lru_cache(maxsize=2048)(_read_part)
