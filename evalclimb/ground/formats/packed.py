"""Holds a value as compressed JSON: 100,000 conversations as objects would not fit in memory."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

import zstandard
from pydantic import BaseModel
from pydantic_core import PydanticSerializationError

from evalclimb.ground.base.case import Case
from evalclimb.ground.formats.record import BadRecordError

Value = TypeVar("Value", bound=BaseModel)
_NOT_TEXT = "it holds bytes that are not UTF-8 text. Save the file as UTF-8, or set `encoding`"


class _Codec(threading.local):
    """Setting one up takes as long as compressing a small value."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=1).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_codec = _Codec()


def pack(value: BaseModel) -> bytes:
    return compress(as_json(value))


def unpack(packed: bytes, model: type[Value]) -> Value:
    return model.model_validate_json(_codec.decompress(packed))


def as_json(value: BaseModel, exclude: set[str] | None = None) -> bytes:
    try:
        return value.model_dump_json(exclude=exclude, exclude_defaults=True).encode()
    except PydanticSerializationError:
        raise BadRecordError(_NOT_TEXT) from None


def compress(content: bytes) -> bytes:
    return _codec.compress(content)


class PackedCases(Mapping[str, Case]):
    """Cases by id, in the order given. Each lookup unpacks one afresh."""

    def __init__(self, cases: Iterable[Case]) -> None:
        self._packed = {case.id: pack(case) for case in cases}

    def __getitem__(self, case_id: str) -> Case:
        return unpack(self._packed[case_id], Case)

    def __contains__(self, case_id: object) -> bool:
        return case_id in self._packed

    def __iter__(self) -> Iterator[str]:
        return iter(self._packed)

    def __len__(self) -> int:
        return len(self._packed)
