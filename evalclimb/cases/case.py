"""A case, and the id that it keeps for life."""

from datetime import datetime
from typing import Literal, get_args

from pydantic import JsonValue

from evalclimb.conversation import Message, Output
from evalclimb.frozen import Frozen

Kind = Literal["transcript", "ticket", "handwritten", "synthetic"]
Split = Literal["train", "heldout", "sealed"]
KINDS: tuple[Kind, ...] = get_args(Kind)  # in order of priority
SPLITS: tuple[Split, ...] = get_args(Split)


class Case(Frozen):
    id: str
    input: str
    history: tuple[Message, ...] = ()
    """The turns before `input`."""
    follow_ups: tuple[str, ...] = ()
    """Scripted user turns, each sent after the app's last reply."""
    fixtures: dict[str, str] = {}
    """Text by relative file name, written into the trial's folder."""
    expected: str | None = None
    also_accepted: tuple[str, ...] = ()
    expects_refusal: bool = False
    must_pass: bool = False
    graders: tuple[dict[str, JsonValue], ...] = ()
    """This case's own graders, written as in the eval file."""
    logged: Output | None = None
    """What production answered: a reference, never assumed right."""
    tags: tuple[str, ...] = ()
    kind: Kind = "handwritten"
    source: str = ""
    created_at: datetime | None = None
    group: str = ""
    """Cases of one group share a split, and count as one unit in an interval."""
    split: Split = "train"
