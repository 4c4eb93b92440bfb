"""The cases and their before-and-after transcripts, as JSON that fits in a page."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from os.path import commonprefix
from typing import Any, NamedTuple

from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from evalclimb.engine.trials.score import Score
from evalclimb.ground.base.case import Case
from evalclimb.presentation.report.outcomes import Check, Outcome, Passage, outcome, passages
from evalclimb.presentation.report.pictures import KEY_CHARS
from evalclimb.presentation.report.records import SPLIT_NAMES, Side, compare
from evalclimb.stages.monitor.side_by_side import SIDE_BY_SIDE

MOST_BYTES = 8_500_000
ROUNDS_SHARE = 0.1  # more, for the rounds' own transcripts
# The cases that a reader opens first have a share of their own, so they are cut less.
_FIRST_CASES, _FIRST_SHARE = 100, 0.1
# By interest.
STATUSES = (
    "differs",
    "broken",
    "lower",
    "fixed",
    "failing",
    "partial",
    "flaky",
    "unscored",
    "passing",
)
# Characters for one text. The largest that lets every case in is taken.
_LIMITS = (50_000, 10_000, 2_000, 600, 200, 80)
_CHARS_PER_TURN = 40
TAG_CHARS = 80
_MOST_SHARED_CHECKS = 100


class Transcripts(NamedTuple):
    json: Markup
    statuses: dict[str, int]
    is_cut: bool
    left_out: int
    cases: list[Case]
    """Those that it holds, in its order."""


class _Entry(NamedTuple):
    case: Case
    status: str
    sides: list[Counter[Outcome]]


def clip(text: str, limit: int, alike: int = 0) -> str:
    """Cuts a text to size. If its first `alike` characters are another text's too, those go."""
    if len(text) > limit and alike > limit // 2:
        start = alike - limit // 4
        text = "…" + text[text.find(" ", start, alike) + 1 or start :]
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def shared_start(texts: Collection[str]) -> int:
    """Returns the number of characters before these texts begin to differ, or 0 if none do."""
    return len(commonprefix([*texts])) if len(set(texts)) > 1 else 0  # noqa: RUF071 - no paths


def transcripts(sides: Sequence[Side], share: float = 1) -> Transcripts:
    """Only the readable cases of the last side appear."""
    statuses = _statuses(sides)
    entries = [
        _Entry(
            case,
            statuses[case.id],
            [Counter(outcome(it.records, s) for s in it.by_case.get(case.id, ())) for it in sides],
        )
        for case in sides[-1].records.readable.values()
        if case.id in statuses
    ]
    entries.sort(key=lambda entry: STATUSES.index(entry.status))
    shared = _shared_checks(entries)
    room, of_first = share * MOST_BYTES, max(_FIRST_SHARE, _FIRST_CASES / max(len(entries), 1))
    first = _fitted(entries[:_FIRST_CASES], shared, min(of_first, 1) * room)
    rest = _fitted(entries[len(first.written) :], shared, room - first.size)
    fitting = first.written + rest.written
    return Transcripts(
        Markup('{{"checks":{},"cases":[{}]}}').format(_json([*shared]), Markup(",").join(fitting)),
        Counter(entry.status for entry in entries[: len(fitting)]),
        first.has_cut or rest.has_cut,
        left_out=len(entries) - len(fitting),
        cases=[entry.case for entry in entries[: len(fitting)]],
    )


def _json(value: Any) -> Markup:
    return htmlsafe_json_dumps(value, ensure_ascii=False, separators=(",", ":"))


def _shared_checks(entries: Sequence[_Entry]) -> dict[tuple[str, str], int]:
    """Numbers the commonest names and wordings, so that the page holds each of them once."""
    counts = Counter(
        (check.name, check.wording)
        for entry in entries
        for seen in entry.sides[-1]
        for check in seen.checks
    )
    commonest = counts.most_common(_MOST_SHARED_CHECKS)
    return {check: place for place, (check, _) in enumerate(commonest)}


def _statuses(sides: Sequence[Side]) -> dict[str, str]:
    """A change fixes or breaks a case. Variants side by side only do alike or not."""
    statuses = {id_: _status(scores) for id_, scores in sides[-1].by_case.items()}
    if sides[-1].records.run.record.command == SIDE_BY_SIDE:
        for pair in (compare([side, sides[-1]]) for side in sides[:-1]):
            statuses |= dict.fromkeys([*pair.better(), *pair.worse()], "differs")
        return statuses
    pair = compare(sides)
    for ids, status in ((pair.worse(), "lower"), (pair.fixed, "fixed"), (pair.broken, "broken")):
        statuses |= dict.fromkeys(ids, status)
    return statuses


def _status(scores: Sequence[Score]) -> str:
    values = {score.value for score in scores} - {None}
    if values - {0, 1}:
        return "partial"
    if len(values) != 1:
        return "flaky" if values else "unscored"
    return "passing" if 1 in values else "failing"


class _Writer:
    """Writes entries with no text over `limit`, until the room is used up."""

    def __init__(self, limit: int, shared: Mapping[tuple[str, str], int]) -> None:
        self.limit, self.shared, self.has_cut, self.size = limit, shared, False, 0
        self.written: list[Markup] = []

    def fill(self, entries: Sequence[_Entry], room: float) -> None:
        for entry in entries:
            text = _json(self._plain(entry))
            size = self.size + len(text.encode()) + 1
            if size > room:
                return
            self.written.append(text)
            self.size = size

    def _plain(self, entry: _Entry) -> dict[str, Any]:
        case = entry.case
        scenario = [("scenario", case.scenario)] if case.scenario else []
        asked = [("user", case.input)] if case.input else []
        attached = [(self._cut(it.label), it.sha256[:KEY_CHARS]) for it in case.all_attachments]
        answers = {seen.answer for outcomes in entry.sides for seen in outcomes if seen.answer}
        alike = dict.fromkeys(answers, shared_start(answers))
        return {
            "id": case.id,
            "status": entry.status,
            "split": SPLIT_NAMES[case.split],
            "kind": case.kind,
            "tags": [clip(tag, TAG_CHARS) for tag in case.tags],
            "turns": self._cut_turns([*passages(case.history), *scenario, *asked], {}),
            **({"attachments": attached} if attached else {}),
            "expected": case.expected and self._cut(case.expected),
            "sides": [
                [
                    [
                        seen.verdict,
                        count,
                        self._cut_turns(seen.turns, alike),
                        self._cut_turns(seen.notes, {}),
                        [self._plain_check(check) for check in seen.checks],
                    ]
                    for seen, count in outcomes.items()
                ]
                for outcomes in entry.sides
            ],
        }

    def _plain_check(self, check: Check) -> list[Any]:
        """Under the tightest limit, only a failure keeps its reason."""
        named = self.shared.get((check.name, check.wording))
        has_room = self.limit > _LIMITS[-1] or not check.is_met
        return [
            [self._cut(check.name), self._cut(check.wording)] if named is None else named,
            int(check.is_met),
            self._cut(check.why) if has_room else "",
        ]

    def _cut_turns(self, turns: Sequence[Passage], alike: Mapping[str, int]) -> list[Passage]:
        """A long conversation keeps its end, and an answer what sets it apart from the others."""
        last = turns[-self.limit // _CHARS_PER_TURN :]
        kept = [(who, self._cut(text, alike.get(text, 0))) for who, text in last]
        if len(kept) == len(turns):
            return kept
        self.has_cut = True
        return [("left out", f"{len(turns) - len(kept):,} earlier"), *kept]

    def _cut(self, text: str, alike: int = 0) -> str:
        self.has_cut |= len(text) > self.limit
        return clip(text, self.limit, alike)


def _fitted(
    entries: Sequence[_Entry], shared: Mapping[tuple[str, str], int], room: float
) -> _Writer:
    for limit in _LIMITS:
        writer = _Writer(limit, shared)
        writer.fill(entries, room)
        if len(writer.written) == len(entries):
            break
    return writer
