"""The one type that every format gives, and what a format is."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

from pydantic import Field, JsonValue

from evalclimb.ground.base.case import Kind, Split
from evalclimb.ground.base.conversation import Message
from evalclimb.ground.base.files import StoredFile
from evalclimb.ground.base.frozen import Frozen
from evalclimb.ground.formats.personal import PersonalKind
from evalclimb.ground.formats.record import (
    MISSHAPEN,
    BadRecordError,
    Note,
    Record,
    Skipped,
    TracePart,
    skip,
)
from evalclimb.ground.spec.cases import SourceSpec

Made = TypeVar("Made")


class Conversation(Frozen):
    place: str
    messages: tuple[Message, ...]
    start: int = 0
    """The messages before this one are only history: a trace named a later one as its input."""
    context: dict[int, tuple[str, ...]] = Field(default_factory=dict)
    """Retrieved passages, by user turn from 0."""
    thread: str = ""
    """Conversations with one thread are parts of a longer one."""
    group: str = ""
    """Conversations with one group are distinct, but share a split."""
    created_at: datetime | None = None
    tags: tuple[str, ...] = ()
    is_case: bool = False
    """Its author wrote it as one case, whose input is the last user turn."""
    answers: tuple[str, ...] = ()
    """The expected answer, then others that are accepted."""
    follow_ups: tuple[str, ...] = ()
    fixtures: dict[str, str] = Field(default_factory=dict)
    files: tuple[StoredFile, ...] = ()
    workdir: tuple[StoredFile, ...] = ()
    """As a reader gives it, an entry with no `name` stands for the folder at its `origin`."""
    hidden_tests: tuple[StoredFile, ...] = ()
    scenario: str = ""
    metadata: dict[str, JsonValue] = Field(default_factory=dict)
    graders: tuple[dict[str, JsonValue], ...] = ()
    unchecked: tuple[str, ...] = ()
    expects_refusal: bool = False
    must_pass: bool = False
    kind: Kind | None = None
    split: Split | None = None
    referred: tuple[str, ...] = ()
    """Other files that it was read from."""
    personal: dict[str, PersonalKind] = Field(default_factory=dict)
    """What its record says of the customer. It is redacted wherever the text repeats it."""
    traces: dict[str, TracePart] = Field(default_factory=dict)
    """The traces that it was made of, by id. Only a block's reading keeps them."""
    url: str = Field("", exclude=True)
    """The file that it was written in, to which the paths that it names are relative."""
    fields: Any = Field(None, exclude=True, repr=False)
    """The record in which the source's named columns are looked up."""

    @property
    def has_files(self) -> bool:
        has_attachments = any(message.attachments for message in self.messages)
        return has_attachments or bool(self.files or self.workdir or self.hidden_tests)

    @property
    def user_turns(self) -> list[int]:
        turns = range(self.start, len(self.messages))
        return [at for at in turns if self.messages[at].role == "user"]


Found = Conversation | Skipped | Note
Reader = Callable[[Iterable[Record], SourceSpec], Iterator[Found]]


@dataclass(frozen=True)
class Format:
    name: str
    kind: Kind
    recognises: Callable[[dict[str, Any]], bool]
    """Whether a record shows that its file has this format."""
    read: Reader
    """Gets the records of all the source's files in this format, since some refer to others."""
    source: SourceSpec | None = None
    """The source, with the records and the columns that were chosen for these files."""


@dataclass(frozen=True)
class OneByOne:
    """The reader of a format in which each record stands alone, so that workers can share it."""

    read: Callable[[Record], Conversation]

    def __call__(self, records: Iterable[Record], _: SourceSpec) -> Iterator[Found]:
        return iter([attempt(record.place, self.read, record) for record in records])


def attempt(place: str, read: Callable[..., Made], *parts: Any) -> Made | Skipped:
    try:
        return read(*parts)
    except MISSHAPEN as error:
        return skip(place, error)


def collect(records: Iterable[Record], add: Callable[[Record], None]) -> Iterator[Skipped]:
    """For a format whose records must be joined: hands each to `add`, and yields the bad ones."""
    for record in records:
        try:
            add(record)
        except MISSHAPEN as error:
            yield skip(record.place, error)


def as_object(record: Record) -> dict[str, Any]:
    if not isinstance(record.data, dict):
        raise BadRecordError("it is not an object with named fields")
    return record.data
