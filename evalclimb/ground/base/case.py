"""A case, and the id that it keeps for life."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal, get_args

from pydantic import Field, JsonValue

from evalclimb.ground.base.conversation import Message, Output
from evalclimb.ground.base.frozen import Frozen, fingerprint

Kind = Literal["transcript", "ticket", "handwritten", "synthetic"]
Split = Literal["train", "heldout", "sealed"]
KINDS: tuple[Kind, ...] = get_args(Kind)  # in order of priority
SPLITS: tuple[Split, ...] = get_args(Split)
UNSEALED: tuple[Split, ...] = ("train", "heldout")
NEGATIVE_FEEDBACK = "feedback:negative"
POSITIVE_FEEDBACK = "feedback:positive"


class Case(Frozen):
    id: str
    input: str
    """Empty only beside a `scenario`, when the simulated user opens the conversation."""
    history: tuple[Message, ...] = ()
    """The turns before `input`."""
    follow_ups: tuple[str, ...] = ()
    """Scripted user turns, each sent after the app's last reply."""
    scenario: str = ""
    """Who the simulated user is, and what they know and want. The app never sees it."""
    metadata: dict[str, JsonValue] = Field(default_factory=dict)
    """The team's own facts, for graders and the simulated user. The app never sees them."""
    fixtures: dict[str, str] = Field(default_factory=dict)
    """Text by relative file name, written into the trial's folder."""
    expected: str | None = None
    also_accepted: tuple[str, ...] = ()
    expects_refusal: bool = False
    must_pass: bool = False
    graders: tuple[dict[str, JsonValue], ...] = ()
    """This case's own graders, written as in the eval file."""
    unchecked: tuple[str, ...] = ()
    """Imported assertions that no grader checks, such as code."""
    logged: Output | None = None
    """What production answered: a reference, never assumed right."""
    later_turns: tuple[Message, ...] = ()
    """How the logged conversation went on. No app or grader is given it."""
    tags: tuple[str, ...] = ()
    kind: Kind = "handwritten"
    source: str = ""
    created_at: datetime | None = None
    group: str = ""
    """Cases of one group share a split, and count as one unit in an interval."""
    split: Split = "train"

    @property
    def subject(self) -> str:
        """The text that names this case to a person: its input, or else its scenario."""
        return self.input or self.scenario

    @property
    def messages(self) -> tuple[Message, ...]:
        """The whole logged conversation, with the input in its place."""
        reply = self.logged.transcript if self.logged else ()
        return (*self.history, Message(role="user", text=self.input), *reply, *self.later_turns)


def case_id(
    text: str,
    history: Sequence[Message] = (),
    follow_ups: Sequence[str] = (),
    fixtures: Mapping[str, str] | None = None,
    scenario: str = "",
) -> str:
    """Hashes only what the app will meet, so correcting an answer or a tag keeps the id."""
    earlier = [(message.role, message.text) for message in history]
    played = [scenario] if scenario else []  # an id from before scenarios stays as it is
    return fingerprint([text, earlier, list(follow_ups), dict(fixtures or {}), *played])


def turn_ids(case: Case) -> set[str]:
    """The case's id, and the id that each other user turn of its conversation would have."""
    messages = case.messages
    turns = [at for at, message in enumerate(messages) if message.role == "user"]
    return {case.id, *(case_id(messages[at].text, messages[:at]) for at in turns if turns[1:])}
