"""Holds a value as compressed JSON: 100,000 conversations as objects would not fit in memory."""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError

from evalclimb.cases.case import Case
from evalclimb.formats.record import BadRecordError

Value = TypeVar("Value", bound=BaseModel)
_NOT_TEXT = "it holds bytes that are not UTF-8 text. Save the file as UTF-8, or set `encoding`"


def pack(value: BaseModel) -> bytes:
    # Setting up zlib's default tables takes twice as long as compressing a small value.
    packer = zlib.compressobj(level=1, wbits=12, memLevel=4)
    return packer.compress(as_json(value)) + packer.flush()


def as_json(value: BaseModel) -> bytes:
    try:
        return value.model_dump_json(exclude_defaults=True).encode()
    except PydanticSerializationError:
        raise BadRecordError(_NOT_TEXT) from None


def unpack(packed: bytes, model: type[Value]) -> Value:
    return model.model_validate_json(zlib.decompress(packed))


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
