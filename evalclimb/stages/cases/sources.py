"""Reads sources into redacted candidates, keeping account of all that is left out."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Self, TypeVar

from evalclimb.ground.base.case import FILE_FIELDS, KINDS, Case, Kind, Split, case_id
from evalclimb.ground.base.conversation import Output, final_answer
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.figures import counted
from evalclimb.ground.base.frozen import Result, fingerprint
from evalclimb.ground.base.workers import Workers
from evalclimb.ground.formats.case_files import LEFT_OUT_OF_A_LOG, AnyFile, require_whole
from evalclimb.ground.formats.conversation import Conversation, Found, Made, attempt
from evalclimb.ground.formats.files import File
from evalclimb.ground.formats.marks import Marks
from evalclimb.ground.formats.packed import as_json, compress, unpack
from evalclimb.ground.formats.record import (
    MAX_INPUT_CHARS,
    BadRecordError,
    Note,
    Skipped,
    TracePart,
)
from evalclimb.ground.formats.source import read_parts, sort_by_format
from evalclimb.ground.formats.threads import Part, join_threads
from evalclimb.ground.spec.cases import SourceSpec
from evalclimb.ground.spec.evalfile import EvalSpec
from evalclimb.stages.cases.redaction.losses import Redacted, find_loss, what_changed
from evalclimb.stages.cases.redaction.redactor import Redactor
from evalclimb.stages.cases.similarity import context, wording

if TYPE_CHECKING:  # its libraries are slow to import, and a preview needs none of them
    from evalclimb.ground.store.store import Store

AnyCase = TypeVar("AnyCase", bound=Case)


class Candidate(NamedTuple):
    """The little of a case that choosing and splitting need, with the rest of it packed."""

    id: str
    priority: int
    """Lower wins."""
    answer: str | None
    """The expected answer, without case or spacing."""
    answer_in_input: bool
    tags: tuple[str, ...]
    must_pass: bool
    family: str
    """Names the conversation, the author's group or the synthetic family, if there is one."""
    pinned: Split | None
    """The split that its source asks for."""
    wording: str
    context: str
    digest: str
    """Of the whole case but its place in a file, so that row order decides nothing."""
    source: str
    packed: bytes
    arrival: int = 0
    """For a logged app, the number of the build that first read its record."""
    traces: tuple[str, ...] = ()
    """Those that a block's reading made it of."""

    @classmethod
    def of(cls, case: Case, family: str = "", pinned: Split | None = None) -> "Candidate":
        content = as_json(case, exclude={"source"})
        return cls(
            id=case.id,
            priority=KINDS.index(case.kind),
            answer=None if case.expected is None else " ".join(case.expected.casefold().split()),
            answer_in_input=case.expected is not None and _holds(case.input, case.expected),
            tags=case.tags,
            must_pass=case.must_pass,
            family=family,
            pinned=pinned,
            wording=wording(case),
            context=context(case),
            digest=hashlib.sha256(content).hexdigest()[:16],
            source=case.source,
            packed=compress(content),
        )

    @property
    def case(self) -> Case:
        return self.unpacked(Case)

    def unpacked(self, model: type[AnyCase], **more: str | None) -> AnyCase:
        return model(**vars(unpack(self.packed, Case)) | {"source": self.source, **more})


def _holds(text: str, answer: str) -> bool:
    text, answer = text.casefold(), answer.strip().casefold()
    return answer in text and bool(re.search(rf"(?<!\w){re.escape(answer)}(?!\w)", text))


@dataclass(frozen=True)
class CaseMaker:
    """Makes redacted candidates of conversations, a batch at a time and in any process."""

    new_redactor: Callable[[], Redactor]
    source: SourceSpec
    usual_kind: Kind
    format_name: str
    plays_scenarios: bool

    def make(self, items: Iterable[bytes | Skipped | Note]) -> tuple[list[Candidate], "Gatherer"]:
        """Returns the candidates of packed conversations, and the account of their reading."""
        redactor = self.new_redactor()
        candidates, account = [], Gatherer(redacted=redactor.counts)
        # Each step takes the whole batch, which is a fifth quicker: its code stays in the cache.
        read = [unpack(item, Conversation) if isinstance(item, bytes) else item for item in items]
        read = [account.take_origins(it) if isinstance(it, Conversation) else it for it in read]
        cleaned = [_step(self._cleaned, item, redactor) for item in read]
        made = [_step(self._cases, item) for item in cleaned]
        for original, conversation, cases in zip(read, cleaned, made, strict=True):
            if isinstance(cases, Skipped):
                account.skipped.append(cases)
            elif isinstance(cases, Note):
                account.note(cases.text)
            elif isinstance(conversation, Conversation) and isinstance(original, Conversation):
                candidates += self._candidates(conversation, cases, account)
                account.labelled += bool(original.answers or original.graders)
                if conversation is not original:
                    account.changed += filter(None, (what_changed(it, original) for it in cases))
        return candidates, account

    def _kind(self, conversation: Conversation) -> Kind:
        return self.source.kind or conversation.kind or self.usual_kind

    def _cleaned(self, conversation: Conversation, redactor: Redactor) -> Conversation:
        sizes = [len(conversation.messages[at].text) for at in conversation.user_turns]
        if not sizes:
            raise BadRecordError("it holds no user message, so there is no input")
        if max(sizes) > MAX_INPUT_CHARS:
            raise BadRecordError(
                f"its input is longer than the limit, {MAX_INPUT_CHARS:,} characters"
            )
        redact = self.source.redacts(conversation.kind)
        return redactor.conversation(conversation) if redact else conversation

    def _cases(self, conversation: Conversation) -> list[Case]:
        turn, kind = self.source.turn, self._kind(conversation)
        last = len(conversation.user_turns) - 1
        # A ticket's label is for its opening text, and any other answer for the last thing asked.
        answered = 0 if kind == "ticket" and not conversation.is_case else last
        if conversation.is_case or turn == "last":
            return [self._case(conversation, last, conversation.answers)]
        if turn in ("first", "whole"):
            chosen = answered if conversation.answers else 0
            return [self._case(conversation, chosen, conversation.answers, keep_later=True)]
        return [
            self._case(conversation, number, conversation.answers if number == answered else ())
            for number in range(last + 1)
        ]

    def _case(
        self,
        conversation: Conversation,
        turn: int,
        answers: tuple[str, ...],
        keep_later: bool = False,
    ) -> Case:
        messages = conversation.messages
        start, end = [*conversation.user_turns, len(messages)][turn : turn + 2]
        follow_ups = conversation.follow_ups
        if keep_later and self.source.turn == "whole":
            follow_ups += tuple(it.text for it in messages[end:] if it.role == "user" and it.text)
            end = len(messages)
        text, history, reply = messages[start].text, messages[:start], messages[start + 1 : end]
        turns = range(turn, turn + sum(message.role == "user" for message in reply) + 1)
        context = tuple(text for at in turns for text in conversation.context.get(at, ()))
        answer = final_answer(reply)
        played = conversation.scenario if self.plays_scenarios or not text else ""
        case_files = messages[start].attachments, conversation.files, conversation.workdir
        return Case(
            id=case_id(text, history, follow_ups, conversation.fixtures, played, *case_files),
            input=text,
            attachments=messages[start].attachments,
            history=history,
            follow_ups=follow_ups,
            scenario=conversation.scenario,
            metadata=conversation.metadata,
            fixtures=conversation.fixtures,
            files=conversation.files,
            workdir=conversation.workdir,
            hidden_tests=conversation.hidden_tests,
            expected=answers[0] if answers else None,
            also_accepted=answers[1:],
            expects_refusal=conversation.expects_refusal,
            must_pass=conversation.must_pass,
            graders=conversation.graders,
            unchecked=conversation.unchecked,
            logged=Output(answer=answer, transcript=reply, context=context)
            if reply or context
            else None,
            later_turns=messages[end:] if keep_later else (),
            tags=tuple(sorted(set(conversation.tags))),
            kind=self._kind(conversation),
            source=conversation.place,
            created_at=conversation.created_at,
            split=conversation.split or "train",
        )

    def _candidates(
        self, conversation: Conversation, cases: list[Case], account: "Gatherer"
    ) -> list[Candidate]:
        account.formats[self.format_name] += 1
        name = conversation.group or conversation.thread or (cases[-1].id if cases[1:] else "")
        family = fingerprint(name) if name else ""
        made = [attempt(case.source, _if_whole, case, family, conversation.split) for case in cases]
        account.skipped += [item for item in made if isinstance(item, Skipped)]
        traces = tuple(conversation.traces)
        return [item._replace(traces=traces) for item in made if isinstance(item, Candidate)]


def _if_whole(case: Case, family: str, pinned: Split | None) -> Candidate:
    require_whole((*case.all_attachments, *case.files, *case.workdir, *case.hidden_tests))
    return Candidate.of(case, family, pinned)


def _step(work: Callable[..., Made], item: Found, *more: object) -> Made | Skipped | Note:
    return attempt(item.place, work, item, *more) if isinstance(item, Conversation) else item


@dataclass
class Gatherer:
    """Reads sources, and counts what it has read, redacted and skipped."""

    new_redactor: Callable[[], Redactor] = Redactor
    plays_scenarios: bool = False
    """The eval has a simulated user, so a scenario is part of a case's id."""
    formats: Counter[str] = field(default_factory=Counter)
    """Conversations by format."""
    redacted: Counter[str] = field(default_factory=Counter)
    skipped: list[Skipped] = field(default_factory=list)
    notes: dict[str, None] = field(default_factory=dict)
    referred: set[str] = field(default_factory=set)
    origins: dict[str, str] = field(default_factory=dict)
    """Where the content of each file of a case lies, by its hash."""
    traces: dict[str, TracePart] = field(default_factory=dict)
    labelled: int = 0
    changed: list[Redacted] = field(default_factory=list)

    @classmethod
    def of(cls, spec: EvalSpec) -> Self:
        return cls(partial(Redactor.of, spec.build), plays_scenarios=spec.app.user is not None)

    def read(
        self,
        source: SourceSpec,
        files: Sequence[File],
        marks: dict[File, Marks] | None = None,
        spool: str | None = None,
        only_traces: Collection[str] = (),
    ) -> Iterator[Candidate]:
        by_format, passed_over = sort_by_format(files, source)
        self.skipped += [] if only_traces else passed_over
        with Workers() as workers:
            for form, members in by_format.items():
                self.formats[form.name] += 0
                parts = read_parts(form, members, source, workers, marks, spool)
                whole = join_threads(self._take_traces(parts, source, only_traces))
                maker = CaseMaker(
                    self.new_redactor, source, form.kind, form.name, self.plays_scenarios
                )
                for candidates, account in workers.in_batches(maker.make, whole):
                    self.add(account)
                    yield from candidates

    def _take_traces(
        self, found: Iterable[Part | Skipped | Note], source: SourceSpec, only: Collection[str]
    ) -> Iterator[Part | Skipped | Note]:
        """Notes the traces of what passes, even of what gives no case."""
        redactor = self.new_redactor() if source.block and source.redacts() else None
        for item in found:
            traces = {} if isinstance(item, Note) else item.traces or {}
            if only and not any(trace in only for trace in traces):
                continue
            for trace, part in traces.items():
                ratings = redactor.value(part.ratings) if redactor else part.ratings
                self.traces[trace] = TracePart(marks=part.marks, ratings=ratings)
            yield item

    def add(self, other: "Gatherer") -> None:
        """Takes in the account of another reading."""
        self.formats.update(other.formats)
        self.redacted += other.redacted
        self.skipped += other.skipped
        self.notes |= other.notes
        self.referred |= other.referred
        self.origins |= other.origins
        self.labelled += other.labelled
        self.changed += other.changed

    def require_answerable(self, where: str) -> None:
        if (loss := find_loss(self.changed, self.labelled)) and loss.stops_the_build:
            raise InputError(f"{where}: {loss.message}")

    def take_origins(self, conversation: Conversation) -> Conversation:
        """Notes the files that a conversation refers to. Where they lie is no part of a case."""

        def without_origins(files: tuple[AnyFile, ...]) -> tuple[AnyFile, ...]:
            self.origins.update((file.sha256, file.origin) for file in files if file.origin)
            return tuple(file.model_copy(update={"origin": ""}) for file in files)

        self.referred.update(conversation.referred)
        if not conversation.has_files:
            return conversation
        messages = tuple(
            message.model_copy(update={"attachments": without_origins(message.attachments)})
            for message in conversation.messages
        )
        folders = {key: without_origins(getattr(conversation, key)) for key in FILE_FIELDS}
        return conversation.model_copy(update={"messages": messages, **folders})

    def files_of(self, cases: Iterable[Case]) -> set[str]:
        """Returns the hashes of those of the cases' files that were read."""
        hashes = (sha256 for case in cases for sha256 in case.file_hashes)
        return self.origins.keys() & hashes if self.origins else set()

    def store_files(self, store: "Store", hashes: set[str]) -> None:
        for sha256 in hashes and hashes - store.case_files.hashes():
            file = File(self.origins[sha256], self.origins[sha256])
            if hashlib.sha256(content := file.content()).hexdigest() != sha256:
                raise InputError(f"{file.name} changed while it was being read. Try again.")
            store.case_files.add(content)

    def note(self, text: str) -> None:
        self.notes[text] = None

    def all_notes(self) -> list[str]:
        """Starts with how many cases a setting would bring in."""
        counts = [
            f"Skipped {counted(len(places), 'case')}, such as {places[0]}: {reason}."
            for reason in LEFT_OUT_OF_A_LOG
            if (places := [item.place for item in self.skipped if item.reason == reason])
        ]
        loss = find_loss(self.changed, self.labelled)
        return [*counts, *self.notes, *([loss.message] if loss else [])]

    def nothing_found(self, where: str) -> InputError:
        reasons = "".join(f"\n{item.place}: {item.reason}." for item in self.skipped[:5])
        details = {
            "format": ", ".join(self.formats) or None,
            "cases": [],
            "skipped": [item.model_dump() for item in self.skipped],
        }
        more = f"\n{len(self.skipped):,} were skipped in all." if self.skipped[5:] else ""
        return InputError(f"{where} gives no cases.{reasons}{more}", details)


class PreviewedCase(Case):
    split: Split | None = None  # type: ignore[assignment]
    """Only if its source sets one: a build decides the rest."""


class Preview(Result):
    format: str
    """Several are joined by commas."""
    conversations: int
    cases: list[PreviewedCase]
    """Redacted, and with duplicates still apart."""
    repeated: int
    """Cases whose input an earlier one has too."""
    skipped: list[Skipped]
    redacted: dict[str, int]
    notes: list[str]


def preview_sources(
    name: str, gatherer: Gatherer, sources: Iterable[tuple[SourceSpec, Sequence[File]]]
) -> Preview:
    cases = [
        found.unpacked(PreviewedCase, split=found.pinned, group=found.family)
        for source, files in sources
        for found in gatherer.read(source, files)
    ]
    if not cases:
        raise gatherer.nothing_found(name)
    return Preview(
        format=", ".join(gatherer.formats),
        conversations=gatherer.formats.total(),
        cases=cases,
        repeated=len(cases) - len(Counter(case.id for case in cases)),
        skipped=gatherer.skipped,
        redacted=gatherer.redacted,
        notes=gatherer.all_notes(),
    )
