"""What a source has delivered so far, and the files that hold what is new."""

import json
import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

from evalclimb.engine.dataset.case_sets import Owned, append_own, read_own
from evalclimb.ground.base.frozen import fingerprint
from evalclimb.ground.store.history import History
from evalclimb.ground.store.table import Table

ROWS_FILE = "rows.jsonl"


@dataclass(frozen=True)
class Record:
    """One row or one file of a source."""

    key: str
    """A key is taken once. Put a version in it, and a changed record is taken again."""
    content: Mapping[str, Any] | BinaryIO
    """A row, read like a line of a JSON Lines file; or an open file in any known format."""
    at: datetime | None = None
    """When it was made. A time without a zone is UTC."""
    name: str = "file"
    """A file's name, for messages."""


class Receipt(Owned):
    """Says that a record's cases are stored. The key is hashed: it may name a person."""

    source: str
    key: str
    at: datetime | None
    pulled_at: datetime | None = None


RECEIPTS = Table("receipts", Receipt)


class Watermark:
    """`key in watermark` says whether a record was taken; `latest` is the newest one's time."""

    def __init__(self, keys: Iterable[str] = (), latest: datetime | None = None) -> None:
        self._keys = frozenset(keys)
        self.latest = latest

    def __contains__(self, key: str) -> bool:
        return fingerprint(key) in self._keys


def load_watermark(history: History, source: str, repeat: Collection[datetime] = ()) -> Watermark:
    """With pulls to `repeat`, their records count as not taken."""
    receipts = [it for it in read_own(history, RECEIPTS, source) if it.pulled_at not in repeat]
    before = [it for it in receipts if not (repeat and it.pulled_at and it.pulled_at > min(repeat))]
    latest = max(filter(None, (receipt.at for receipt in before)), default=None)
    return Watermark((receipt.key for receipt in receipts), latest)


def advance_watermark(history: History, receipts: Sequence[Receipt], pulled_at: datetime) -> None:
    if receipts:
        rows = (receipt.model_copy(update={"pulled_at": pulled_at}) for receipt in receipts)
        append_own(history, RECEIPTS, rows, receipts[0].source)


def spool(
    records: Iterable[Record], watermark: Watermark, source: str, folder: Path
) -> list[Receipt]:
    """Writes the records that are new into `folder`: each file apart, all rows in one."""
    receipts: dict[str, Receipt] = {}
    rows_file = folder / ROWS_FILE
    with rows_file.open("w", encoding="utf-8") as rows:
        for record in records:
            key = fingerprint(record.key)
            if key in receipts or record.key in watermark:
                continue
            if isinstance(record.content, Mapping):
                rows.write(json.dumps(dict(record.content), default=_as_text) + "\n")
            else:
                _copy(record.content, folder / key / (PurePosixPath(record.name).name or "file"))
            at = record.at and record.at.replace(tzinfo=record.at.tzinfo or UTC)
            receipts[key] = Receipt(source=source, key=key, at=at)
    if not rows_file.stat().st_size:
        rows_file.unlink()
    return list(receipts.values())


def _copy(content: BinaryIO, path: Path) -> None:
    path.parent.mkdir()
    with path.open("wb") as copy:
        shutil.copyfileobj(content, copy)


def _as_text(value: object) -> str:
    return value.isoformat() if isinstance(value, datetime) else str(value)
