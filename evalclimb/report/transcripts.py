"""The cases and their before-and-after transcripts, as JSON that fits in a page."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup
from pydantic_core import to_json

from evalclimb.cases.case import Case
from evalclimb.conversation import Message
from evalclimb.report.records import SPLIT_NAMES, Side
from evalclimb.trials.trial import Score

MOST_BYTES = 8_500_000
# The cases that a reader opens first have a share of their own, so they are cut less.
_FIRST_CASES, _FIRST_SHARE = 100, 0.1
STATUSES = ("broken", "fixed", "failing", "flaky", "unscored", "passing")  # by interest
# Characters for one text. The largest that lets every case in is taken.
_LIMITS = (50_000, 10_000, 2_000, 600, 200, 80)
_CHARS_PER_TURN = 40

Turn = tuple[str, str]
"""Who or what it is from, and its text."""


class Transcripts(NamedTuple):
    json: Markup
    statuses: dict[str, int]
    is_cut: bool
    left_out: int


class _Outcome(NamedTuple):
    """Repeats that went alike are shown once."""

    verdict: str
    turns: tuple[Turn, ...]
    notes: tuple[Turn, ...]


class _Entry(NamedTuple):
    case: Case
    status: str
    sides: list[Counter[_Outcome]]


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def transcripts(sides: Sequence[Side]) -> Transcripts:
    """The last side is the one that the page is about, and only its readable cases appear."""
    rates = [side.case_means() for side in sides]
    entries = [
        _Entry(
            case,
            _status(rates[0].get(case.id), rates[-1].get(case.id)),
            [Counter(_outcome(side, s) for s in side.by_case.get(case.id, ())) for side in sides],
        )
        for case in sides[-1].records.readable.values()
        if case.id in sides[-1].by_case
    ]
    entries.sort(key=lambda entry: STATUSES.index(entry.status))
    share = min(max(_FIRST_SHARE, _FIRST_CASES / max(len(entries), 1)), 1)
    first = _fitted(entries[:_FIRST_CASES], share * MOST_BYTES)
    rest = _fitted(entries[len(first.written) :], MOST_BYTES - first.size)
    fitting = first.written + rest.written
    return Transcripts(
        Markup("[{}]").format(Markup(",").join(fitting)),
        Counter(entry.status for entry in entries[: len(fitting)]),
        first.has_cut or rest.has_cut,
        left_out=len(entries) - len(fitting),
    )


def _status(before: float | None, after: float | None) -> str:
    """Fixed and broken mean what they do in a round: it mostly passes on one side only."""
    if after is None:
        return "unscored"
    if before is not None and (before - 0.5) * (after - 0.5) < 0:
        return "fixed" if after > before else "broken"
    return {0.0: "failing", 1.0: "passing"}.get(after, "flaky")


def _outcome(side: Side, score: Score) -> _Outcome:
    trial = side.records.trials[score.key]
    turns = [*(("passage", passage) for passage in trial.context), *_turns(trial.transcript)]
    if trial.is_graded and ("assistant", trial.answer) not in turns[-1:]:
        turns.append(("assistant", trial.answer))
    notes = [*side.records.reasons.get(score.key, {}).items()]
    notes += [("error", trial.error)] if trial.error else []
    verdict = {True: "pass", False: "fail", None: score.outcome.replace("_", " ")}[score.passed]
    return _Outcome(verdict, tuple(turns), tuple(notes))


def _turns(messages: Sequence[Message]) -> Iterator[Turn]:
    for message in messages:
        if message.text:
            yield message.role, message.text
        for call in message.tool_calls:
            yield "tool call", f"{call.name} {to_json(call.arguments).decode()}"
            if call.result is not None:
                yield "tool error" if call.is_error else "tool result", call.result


class _Writer:
    """Writes entries with no text over `limit`, until the room is used up."""

    def __init__(self, limit: int) -> None:
        self.limit, self.has_cut, self.size = limit, False, 0
        self.written: list[Markup] = []

    def fill(self, entries: Sequence[_Entry], room: float) -> None:
        for entry in entries:
            text = htmlsafe_json_dumps(
                self._plain(entry), ensure_ascii=False, separators=(",", ":")
            )
            size = self.size + len(text.encode()) + 1
            if size > room:
                return
            self.written.append(text)
            self.size = size

    def _plain(self, entry: _Entry) -> dict[str, Any]:
        case = entry.case
        return {
            "id": case.id,
            "status": entry.status,
            "split": SPLIT_NAMES[case.split],
            "tags": [self._cut(tag) for tag in (case.kind, *case.tags)],
            "turns": self._cut_turns([*_turns(case.history), ("user", case.input)]),
            "expected": case.expected and self._cut(case.expected),
            "sides": [
                [
                    [seen.verdict, count, self._cut_turns(seen.turns), self._cut_turns(seen.notes)]
                    for seen, count in outcomes.items()
                ]
                for outcomes in entry.sides
            ],
        }

    def _cut_turns(self, turns: Sequence[Turn]) -> list[Turn]:
        """A long conversation keeps its end."""
        kept = [(who, self._cut(text)) for who, text in turns[-self.limit // _CHARS_PER_TURN :]]
        if len(kept) == len(turns):
            return kept
        self.has_cut = True
        return [("left out", f"{len(turns) - len(kept):,} earlier"), *kept]

    def _cut(self, text: str) -> str:
        self.has_cut |= len(text) > self.limit
        return clip(text, self.limit)


def _fitted(entries: Sequence[_Entry], room: float) -> _Writer:
    for limit in _LIMITS:
        writer = _Writer(limit)
        writer.fill(entries, room)
        if len(writer.written) == len(entries):
            break
    return writer
