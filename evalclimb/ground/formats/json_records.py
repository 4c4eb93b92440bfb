"""Streams the records of JSON Lines, of a JSON list, or of JSON values one after another."""

import io
import json
import re
from collections.abc import Iterator
from typing import IO, Any

from evalclimb.ground.base.errors import InputError
from evalclimb.ground.formats.fields import TypedNumber
from evalclimb.ground.formats.files import File
from evalclimb.ground.formats.record import (
    MAX_NESTING,
    MAX_RECORD_CHARS,
    TOO_DEEP,
    TOO_LARGE,
    Record,
    Skipped,
    too_deep,
)

_CHUNK = 1_000_000
_DECODER = json.JSONDecoder(parse_float=TypedNumber, strict=False)
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")
# In JSON Lines, an object at the left margin follows the end of another, with no comma.
_LINES = re.compile(r"\}[ \t]*\n\s*?^\ufeff?\{.*\}[ \t]*$|\A\s*\{\".*[^\[\n]\n\{\"", re.MULTILINE)


def read_json(file: File, content: IO[bytes], encoding: str) -> Iterator[Record | Skipped]:
    # An undecodable byte costs its own record, not the file: `pack` refuses it.
    text = io.TextIOWrapper(content, encoding, errors="surrogateescape")
    head = text.read(_CHUNK)
    if len(head) == _CHUNK and "\n" not in head:  # the first line is too long to tell by
        while (rest := text.readline(_CHUNK)) and not rest.endswith("\n"):
            pass
        head = f"{head[:2]}{rest[-2:]}{text.read(_CHUNK)}"
    text.seek(0)
    lines = not head.lstrip().startswith("[") and _LINES.search(head)
    return _read_lines(file, text) if lines else _Values(file, text).read()


def _read_lines(file: File, text: IO[str]) -> Iterator[Record | Skipped]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_RECORD_CHARS + 1), ""), 1):
        if line.isspace():
            continue
        place = f"{file.name}, line {number}"
        if len(line) > MAX_RECORD_CHARS:
            while line and not line.endswith("\n"):
                line = text.readline(_CHUNK)
            yield Skipped(place=place, reason=TOO_LARGE)
            continue
        try:
            data = _DECODER.decode(line.lstrip("\ufeff").rstrip().removesuffix(","))
        except RecursionError:
            yield Skipped(place=place, reason=TOO_DEEP)
        except ValueError as error:
            yield Skipped(place=place, reason=f"it is not valid JSON: {_problem(error)}")
        else:
            yield _checked(Record(place, data, file.url, chars=len(line)), line)


def _checked(record: Record, text: str) -> Record | Skipped:
    if text.count("{") + text.count("[") > MAX_NESTING and too_deep(record.data):
        return Skipped(place=record.place, reason=TOO_DEEP)
    return record


def _problem(error: ValueError) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"{error.msg.removesuffix(' at')} at column {error.colno}"
    return "a number is too long"


class _Values:
    """Holds one top-level value or list item at a time, so a file of any size fits in memory."""

    def __init__(self, file: File, text: IO[str]) -> None:
        self.file, self.text = file, text
        self.buffer, self.position, self.lines_dropped = "", 0, 0

    def read(self) -> Iterator[Record | Skipped]:
        in_list, lists, number = False, 0, 0
        while mark := self._next_mark():
            if mark == ("]" if in_list else "["):
                in_list = not in_list
                lists += in_list
                self.position += 1
                continue
            number += 1
            data, text = self._decode()
            place = f"{self.file.name}, item {number}"
            yield _checked(Record(place, data, self.file.url, lists, len(text)), text)
        if in_list:
            raise InputError(f"{self.file.name}: the JSON list never ends. Is the file cut off?")

    def _next_mark(self) -> str:
        while True:
            if gap := _BETWEEN_VALUES.match(self.buffer, self.position):
                self.position = gap.end()
            if self.position < len(self.buffer) or not self._read_more():
                return self.buffer[self.position : self.position + 1]

    def _decode(self) -> tuple[Any, str]:
        while True:
            try:
                data, end = _DECODER.raw_decode(self.buffer, self.position)
            except RecursionError:
                raise self._refusal(self.position, TOO_DEEP) from None
            except ValueError as error:
                at = getattr(error, "pos", self.position)
                unfinished = "Unterminated" in str(error) or at > len(self.buffer) - 10
                if unfinished and len(self.buffer) - self.position > MAX_RECORD_CHARS:
                    raise self._refusal(self.position, TOO_LARGE) from None
                if not (unfinished and self._read_more()):
                    raise self._refusal(at, f"not valid JSON: {_problem(error)}") from None
            else:
                text, self.position = self.buffer[self.position : end], end
                return data, text

    def _read_more(self) -> bool:
        pending = len(self.buffer) - self.position
        more = self.text.read(max(_CHUNK, min(3 * pending, MAX_RECORD_CHARS + 1 - pending)))
        if more:
            self.lines_dropped += self.buffer.count("\n", 0, self.position)
            self.buffer, self.position = self.buffer[self.position :] + more, 0
        return bool(more)

    def _refusal(self, position: int, problem: str) -> InputError:
        line = self.lines_dropped + self.buffer.count("\n", 0, position) + 1
        return InputError(f"{self.file.name}, line {line}: {problem}.")
