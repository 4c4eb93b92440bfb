"""Holds a value as compressed JSON: 100,000 conversations as objects would not fit in memory."""

import zlib
from typing import TypeVar

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError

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
