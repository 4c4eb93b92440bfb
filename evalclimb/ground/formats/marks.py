"""Tells one record of a log from another, by what its file holds and not by how it is read."""

from collections import Counter
from functools import lru_cache
from hashlib import blake2b
from typing import Any

from evalclimb.ground.formats.fields import as_time, fold, is_empty
from evalclimb.ground.formats.record import Record

OWN = "@"
"""Starts the mark of a record that has an id or a time of its own, and so is known in any file."""

_REQUEST_IDS = ("requestid", "traceid", "uuid")
_TIMES = ("timestamp", "createdat", "created", "createtime", "starttime", "datetime", "time", "ts")


class Marks:
    """The marks of one file's records. Records that are alike are numbered."""

    def __init__(self) -> None:
        self.by_place: dict[str, str] = {}
        self._alike: Counter[str] = Counter()

    def add(self, record: Record) -> None:
        own = _own_fields(record.data) if isinstance(record.data, dict) else None
        digest = blake2b(repr(own or record.data).encode(), digest_size=8).hexdigest()
        self._alike[digest] += 1
        self.by_place[record.place] = f"{OWN if own else ''}{digest}{self._alike[digest]}"


def _own_fields(data: dict[str, Any]) -> list[str] | None:
    """A date is shared by a whole day's records, and a plain `id` may be the question's."""
    ids, times = _telling_columns(tuple(data))
    values = [str(data[name]) for name in ids if not is_empty(data[name])]
    for time in filter(None, (as_time(data[name]) for name in times)):
        if time.hour or time.minute or time.second:
            values.append(str(time.timestamp()))
    return [*values, str(data.get("id", ""))] if values else None


@lru_cache(maxsize=256)
def _telling_columns(columns: tuple[str, ...]) -> list[list[str]]:
    return [sorted(it for it in columns if fold(it) in usual) for usual in (_REQUEST_IDS, _TIMES)]
