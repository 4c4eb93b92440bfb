"""Makes redacted candidates of conversations, a batch at a time and in any process."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from evalclimb.cases.candidate import Candidate
from evalclimb.cases.case import Kind
from evalclimb.cases.packed import unpack
from evalclimb.cases.redact import Redactor
from evalclimb.cases.turns import check_input, to_cases
from evalclimb.formats.conversation import Conversation
from evalclimb.formats.record import MISSHAPEN, Note, Skipped, skip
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
        for item in batch:
            if isinstance(item, bytes):
                conversation = unpack(item, Conversation)
                try:
                    self._add(conversation, redactor, refined)
                except MISSHAPEN as error:
                    refined.remarks.append(skip(conversation.place, error))
            else:
                refined.remarks.append(item)
        return refined

    def _add(self, conversation: Conversation, redactor: Redactor, refined: Refined) -> None:
        source = self.source
        kind = source.kind or conversation.kind or self.usual_kind
        check_input(conversation)
        if kind in ("transcript", "ticket") if source.redact is None else source.redact:
            conversation = redactor.conversation(conversation)
        cases = to_cases(conversation, source.turn, kind)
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
