"""A case, and the id that it keeps for life."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal, get_args

from pydantic import Field, JsonValue

from evalclimb.ground.base.conversation import Message, Output
from evalclimb.ground.base.files import Attachment, StoredFile
from evalclimb.ground.base.frozen import Frozen, fingerprint

Kind = Literal["transcript", "ticket", "handwritten", "synthetic"]
Split = Literal["train", "heldout", "sealed"]
KINDS: tuple[Kind, ...] = get_args(Kind)  # in order of priority
SPLITS: tuple[Split, ...] = get_args(Split)
UNSEALED: tuple[Split, ...] = ("train", "heldout")
FILE_FIELDS = ("files", "workdir", "hidden_tests")
"""The fields of a case that hold stored files, beside the attachments of its messages."""
NEGATIVE_FEEDBACK = "feedback:negative"
POSITIVE_FEEDBACK = "feedback:positive"


class Case(Frozen):
    id: str
    input: str
    """Empty only beside attachments, or when a simulated user opens the conversation."""
    attachments: tuple[Attachment, ...] = ()
    """The images and PDFs that come with `input`."""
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
    files: tuple[StoredFile, ...] = ()
    """The fixtures that were given as files, which may be binary."""
    workdir: tuple[StoredFile, ...] = ()
    """The files of the repository in which the trial starts."""
    hidden_tests: tuple[StoredFile, ...] = ()
    """Files that only graders get, on top of what the trial left."""
    expected: str | None = None
    also_accepted: tuple[str, ...] = ()
    expects_refusal: bool = False
    must_pass: bool = False
    graders: tuple[dict[str, JsonValue], ...] = ()
    """This case's own graders, written as in the eval file."""
    unchecked: tuple[str, ...] = ()
    """Imported assertions that no grader checks, such as code. A case with any never runs."""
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
        """The text that names this case to a person: its input, scenario or attachments."""
        return self.input or self.scenario or ", ".join(it.name for it in self.attachments)

    @property
    def asked(self) -> Message:
        """The input with its attachments."""
        return Message(role="user", text=self.input, attachments=self.attachments)

    @property
    def needs_scenario(self) -> bool:
        """Whether the logged user went on talking, and nothing plays those later turns."""
        later = self.messages[len(self.history) + 1 :]
        return not (self.scenario or self.follow_ups) and any(it.role == "user" for it in later)

    @property
    def all_attachments(self) -> tuple[Attachment, ...]:
        """All that the app is given: those of the history, and then those of the input."""
        return (*(it for message in self.history for it in message.attachments), *self.attachments)

    @property
    def file_hashes(self) -> set[str]:
        """The hash of each file that the store keeps for this case."""
        attached = (it for message in self.messages for it in message.attachments)
        others = (it for name in FILE_FIELDS for it in getattr(self, name))
        return {it.sha256 for it in (*attached, *others) if it.sha256}

    def content_id(self, plays_scenarios: bool) -> str:
        """Returns the id that this case's content gives. A scenario counts only if it is played."""
        played = self.scenario if plays_scenarios or not self.input else ""
        files = self.attachments, self.files, self.workdir
        return case_id(self.input, self.history, self.follow_ups, self.fixtures, played, *files)

    def text_only(self) -> "Case":
        """Returns the case as a reader that knows no files would give it, but for its id."""
        turns = {
            name: tuple(message.text_only() for message in getattr(self, name))
            for name in ("history", "later_turns")
        }
        no_files = dict.fromkeys(("attachments", *FILE_FIELDS), ())
        return self.model_copy(update={"input": self.asked.text_only().text, **turns, **no_files})

    @property
    def messages(self) -> tuple[Message, ...]:
        """The whole logged conversation, with the input in its place."""
        reply = self.logged.transcript if self.logged else ()
        return (*self.history, self.asked, *reply, *self.later_turns)


def case_id(
    text: str,
    history: Sequence[Message] = (),
    follow_ups: Sequence[str] = (),
    fixtures: Mapping[str, str] | None = None,
    scenario: str = "",
    attachments: Sequence[Attachment] = (),
    files: Sequence[StoredFile] = (),
    workdir: Sequence[StoredFile] = (),
) -> str:
    """Hashes only what the app will meet, so correcting an answer or a tag keeps the id.

    A scenario and files add nothing when there are none, so that stored ids stay as they are.
    """
    earlier = [(it.role, it.text, *(one.sha256 for one in it.attachments)) for it in history]
    played = [scenario] if scenario else []
    given = files_identity(attachments, files, workdir)
    return fingerprint([text, earlier, list(follow_ups), dict(fixtures or {}), *played, *given])


def files_identity(
    attachments: Sequence[Attachment], files: Sequence[StoredFile], workdir: Sequence[StoredFile]
) -> list[object]:
    """Returns what tells one case's files from another's. It is empty if there are none."""
    if not (attachments or files or workdir):
        return []
    named = (sorted(file.identity for file in folder) for folder in (files, workdir))
    return [[attachment.sha256 for attachment in attachments], *named]


def turn_id(messages: Sequence[Message], at: int) -> str:
    """Returns the id of the case whose input is one message of a conversation."""
    return case_id(messages[at].text, messages[:at], attachments=messages[at].attachments)


def turn_ids(case: Case) -> set[str]:
    """The case's id, and the id that each other user turn of its conversation would have."""
    messages = case.messages
    turns = [at for at, message in enumerate(messages) if message.role == "user"]
    return {case.id, *(turn_id(messages, at) for at in turns if turns[1:])}
