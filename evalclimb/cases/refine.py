"""Makes redacted candidates of conversations, a batch at a time and in any process."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from evalclimb.cases.candidate import Candidate
from evalclimb.cases.case import Case, Kind
from evalclimb.cases.packed import unpack
from evalclimb.cases.redact import Redactor
from evalclimb.cases.turns import check_input, to_cases
from evalclimb.formats.conversation import Conversation, Found, Made, attempt
from evalclimb.formats.record import Note, Skipped
from evalclimb.frozen import fingerprint
from evalclimb.spec.cases import BuildSpec, SourceSpec


@dataclass
class Refined:
    candidates: list[Candidate] = field(default_factory=list)
    conversations: int = 0
    remarks: list[Skipped | Note] = field(default_factory=list)
    referred: set[str] = field(default_factory=set)
    redacted: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class Refinery:
    build: BuildSpec
    source: SourceSpec
    usual_kind: Kind
    is_table: bool

    def refine(self, batch: Iterable[bytes | Skipped | Note]) -> Refined:
        """Takes packed conversations. Remarks pass through, and so keep their order."""
        redactor = Redactor(self.build.redact_patterns)
        refined = Refined(redacted=redactor.counts)
        # Each step takes the whole batch, which is a fifth quicker: its code stays in the cache.
        read = [unpack(item, Conversation) if isinstance(item, bytes) else item for item in batch]
        cleaned = [_step(self._cleaned, item, redactor) for item in read]
        made = [_step(self._cases, item) for item in cleaned]
        for conversation, cases in zip(cleaned, made, strict=True):
            if isinstance(cases, Skipped | Note):
                refined.remarks.append(cases)
            elif isinstance(conversation, Conversation):
                self._add(conversation, cases, refined)
        return refined

    def _kind(self, conversation: Conversation) -> Kind:
        return self.source.kind or conversation.kind or self.usual_kind

    def _cleaned(self, conversation: Conversation, redactor: Redactor) -> Conversation:
        check_input(conversation)
        is_private = self._kind(conversation) in ("transcript", "ticket")
        redact = is_private if self.source.redact is None else self.source.redact
        return redactor.conversation(conversation) if redact else conversation

    def _cases(self, conversation: Conversation) -> list[Case]:
        return to_cases(conversation, self.source.turn, self._kind(conversation))

    def _add(self, conversation: Conversation, cases: list[Case], refined: Refined) -> None:
        source, kind = self.source, cases[0].kind
        name = conversation.group or conversation.thread or (cases[-1].id if cases[1:] else "")
        family = fingerprint(name) if name else ""
        refined.candidates += [Candidate.of(case, family, conversation.split) for case in cases]
        refined.conversations += 1
        refined.referred.update(conversation.referred)
        # A table may well be an export, and only its owner knows.
        undecided = source.kind is None and source.redact is None and kind == "handwritten"
        if self.is_table and undecided and Redactor().text(cases[0].input) != cases[0].input:
            warning = (
                f"{source.path or source.block} seems to hold personal data or secrets, and is not "
                "redacted. Set `kind: ticket` or `redact` on it."
            )
            refined.remarks.append(Note(text=warning))


def _step(work: Callable[..., Made], item: Found, *more: object) -> Made | Skipped | Note:
    return attempt(item.place, work, item, *more) if isinstance(item, Conversation) else item
