"""All that a proposer is told. Nothing here has a place for a held-out or sealed case."""

from typing import Literal, Protocol

from evalclimb.conversation import Message
from evalclimb.frozen import Frozen
from evalclimb.variant import Patch

Goal = Literal["quality", "shorten"]


class RefusalError(Exception):
    """A draft will not be scored. The message says why, in words that a proposer can act on."""


class Example(Frozen):
    """A train case, with one scored trial of it: a failed one, if there is any."""

    id: str
    input: str
    history: tuple[Message, ...] = ()
    expected: str | None = None
    tags: tuple[str, ...] = ()
    answer: str = ""
    transcript: tuple[Message, ...] = ()
    context: tuple[str, ...] = ()
    reasons: tuple[str, ...] = ()
    """What the graders that failed this trial said."""
    pass_rate: float = 0
    """Over all scored trials of the case."""


class Tried(Frozen):
    """An earlier patch."""

    patch: Patch
    train_change: float | None = None
    """Null if it was discarded before it had run on all of train."""
    kept: bool = False


class Refused(Frozen):
    """A draft that a patch check turned down."""

    patch: Patch | None
    reason: str


class Brief(Frozen):
    files: dict[str, str]
    """The text of each file that a patch may edit, by name. The system prompt is first."""
    failures: list[Example] = []
    passes: list[Example] = []
    labels: tuple[str, ...] = ()
    tried: list[Tried] = []
    refused: list[Refused] = []
    """Drafts of earlier rounds that a patch check turned down."""
    goal: Goal = "quality"
    """`shorten` asks for less text at the same quality."""
    round: int = 1
    number: int = 0
    """Which of the round's drafts this is, from 0. Drafts should differ."""
    repair: Refused | None = None
    """Set when a model gets its second attempt at this draft."""


class Proposer(Protocol):
    async def propose(self, brief: Brief) -> Patch | None:
        """Gives None if it has nothing to propose. Raises `RefusalError` for a useless reply."""
        ...
