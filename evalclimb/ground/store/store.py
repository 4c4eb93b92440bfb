"""Immutable Parquet parts at `<store>/<table>/<partition>/<part>.parquet`.

Parts have unique names and appear whole, so writers need no lock and a crash leaves no half file.
"""

import json
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import fsspec
import pyarrow as pa
import pyarrow.compute as pc
from botocore.exceptions import BotoCoreError

from evalclimb.ground.base.errors import InputError, ServiceError
from evalclimb.ground.store.parts import live_parts, new_part, read_part, rewritten_part
from evalclimb.ground.store.table import Row, Table

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1
UNPARTITIONED = "all"
READ_TRIES = 10
MOST_MERGED_BYTES = 20_000_000  # merging holds the rows in memory, at many times their packed size

Scrub = Callable[[str, str], str]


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
        self, table: Table[Row], rows: Iterable[Row], partition: str = UNPARTITIONED
    ) -> None:
        """Adds one part. A run's rows go in the partition named by its id."""
        if len(encoded := table.encode(rows)):
            name, content = new_part(encoded)
            self.put(f"{table.name}/{partition}/{name}", content)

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
        """Merges the parts of a finished run into one for each table that is not large."""
        # A part that vanishes means that another process is compacting.
        with self._reachable(), suppress(FileNotFoundError):
            for folder in self._table_folders():
                paths = self._list(f"{folder}/{partition}")
                live = live_parts(self.fs, paths)
                if len(live) > 1 and sum(live.values()) <= MOST_MERGED_BYTES:
                    parts = self._parts(live)
                    if all(part.schema == parts[0].schema for part in parts):
                        self._replace(live, parts)
                self._remove(set(paths) - set(live))

    def erase(
        self, case_ids: Collection[str], scrub: Scrub = lambda table, text: text
    ) -> dict[str, int]:
        """Rewrites every part without these cases' rows, and counts the changed rows by table.

        In a table that names no case, `scrub` gets each text, which may quote one.
        """
        erased: Counter[str] = Counter()
        with self._reachable():
            self._check_format(writing=False)
            self._remove(path for path in self.fs.find(self.root) if path.endswith(".tmp"))
            for folder in self._table_folders():
                name, paths = folder.rpartition("/")[2], self._list(folder)
                live = live_parts(self.fs, paths)
                self._remove(set(paths) - set(live))
                for path, size in live.items():
                    rows = read_part(self.fs, path, (), size)
                    kept, changed = _without(name, rows, case_ids, scrub)
                    if changed:
                        self._replace([path], [kept])
                        erased[name] += changed
        return dict(erased)

    def put(self, name: str, content: bytes) -> str:
        """Writes one file, such as a report, and gives its address."""
        with self._reachable():
            self._check_format(writing=True)
            self._publish(f"{self.root}/{name}", content)
        return f"{self.url}/{name}"

    def _load(self, table: str, partition: str, columns: tuple[str, ...] = ()) -> list[Any]:
        folder = f"{self.root}/{table}/{partition}".rstrip("/")
        with self._reachable():
            self._check_format(writing=False)
            # Another process may compact between the listing and the read.
            for _ in range(READ_TRIES - 1):
                with suppress(FileNotFoundError):
                    return self._parts(live_parts(self.fs, self._list(folder)), columns)
            return self._parts(live_parts(self.fs, self._list(folder)), columns)

    def _list(self, folder: str) -> dict[str, int]:
        found = self.fs.find(folder, detail=True)
        return {path: about["size"] for path, about in found.items() if path.endswith(".parquet")}

    def _parts(self, sizes: dict[str, int], columns: tuple[str, ...] = ()) -> list[Any]:
        return [read_part(self.fs, path, columns, size) for path, size in sizes.items()]

    def _table_folders(self) -> list[str]:
        entries = self.fs.ls(self.root, detail=True) if self.fs.exists(self.root) else []
        return [entry["name"].rstrip("/") for entry in entries if entry["type"] == "directory"]

    def _replace(self, paths: Collection[str], parts: list[Any]) -> None:
        self._publish(*rewritten_part(self.fs, paths, parts))
        self._remove(paths)

    def _remove(self, paths: Iterable[str]) -> None:
        for path in paths:
            with suppress(FileNotFoundError):
                self.fs.rm_file(path)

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
                if self.is_local and not self.fs.exists(ignore := f"{self.root}/.gitignore"):
                    self._publish(ignore, b"*\n")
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


def _without(table: str, rows: Any, case_ids: Collection[str], scrub: Scrub) -> tuple[Any, int]:
    column = "id" if table == "cases" else "case_id"
    if column in rows.column_names:
        kept = rows.filter(pc.invert(pc.is_in(rows[column], pa.array(case_ids, pa.string()))))
        return kept, len(rows) - len(kept)
    before = rows.to_pylist()
    after = [
        {key: scrub(table, cell) if isinstance(cell, str) else cell for key, cell in row.items()}
        for row in before
    ]
    changed = sum(old != new for old, new in zip(before, after, strict=True))
    return pa.Table.from_pylist(after, rows.schema), changed
