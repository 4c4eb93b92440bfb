"""The cases whose outcome turned between two sides: counted, and the first few quoted."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from evalclimb.engine.trials.score import Score
from evalclimb.engine.verdicts.comparison import Comparison
from evalclimb.ground.base.figures import counted
from evalclimb.presentation.report.outcomes import Outcome, outcome
from evalclimb.presentation.report.records import Side, compare
from evalclimb.presentation.report.transcripts import clip, shared_start
from evalclimb.stages.climb.confirm.confirmation import Confirmation, winners_lead

QUOTED_CASES = 5
_QUOTED_CHARS = 200


class Turned(NamedTuple):
    id: str
    input: str
    expected: str
    before: str
    after: str


class Turns(NamedTuple):
    ids: list[str]
    quoted: list[Turned]
    withheld: int
    """How many more there are, whose text is sealed."""


class Tally(NamedTuple):
    """What a change did to one set of cases, which `noun` names."""

    noun: str
    cases: int
    fixed: int
    broken: int
    lower: int = 0
    higher: int = 0
    """These two moved without breaking or being fixed, as with partial credit."""
    unpaired: int = 0
    """Those beyond `cases` that lack a result on one side."""

    @classmethod
    def of(cls, noun: str, pair: Comparison) -> "Tally":
        shared, fixed, broken = map(len, (pair.shared, pair.fixed, pair.broken))
        lower, higher = len(pair.worse()) - broken, len(pair.better()) - fixed
        return cls(noun, shared, fixed, broken, lower, higher, len(pair.after.cases) - shared)

    @property
    def basis(self) -> str:
        return share_of(self.cases, self.cases + self.unpaired, self.noun)


def share_of(compared: int, cases: int, noun: str = "case") -> str:
    """Every section gives both numbers where they differ, so that the sections agree."""
    return f"{compared:,} of {counted(cases, noun)}" if compared < cases else counted(cases, noun)


class Damage(NamedTuple):
    tallies: list[Tally]
    worse: Turns
    """The broken cases come first."""


def damage(sides: Sequence[Side], sets: Mapping[str, Collection[str]]) -> Damage | None:
    """Returns what got worse from the first side to the last, in each named set of cases."""
    if len(sides) < 2:
        return None
    whole = compare(sides)
    tallies = [Tally.of(noun, compare([s.on(ids) for s in sides])) for noun, ids in sets.items()]
    broken = set(whole.broken)
    fell = sorted(whole.worse(), key=lambda case_id: case_id not in broken)
    return Damage([it for it in tallies if it.cases], turns(sides[0], sides[-1], fell))


def confirmed_tally(confirmation: Confirmation) -> Tally:
    """Call it only once the labels are all in, since it tells the two sides apart."""
    if not confirmation.design.labels:
        return Tally.of("fresh input", confirmation.comparison())
    labels = confirmation.labels()
    leads = [winners_lead(pair, labels[pair.case_id]) for pair in confirmation.pairs]
    fixed, broken = sum(lead > 0 for lead in leads), sum(lead < 0 for lead in leads)
    return Tally("labelled pair", len(leads), fixed, broken)


def turns(
    before: Side, after: Side, ids: Sequence[str], now_passes: bool = False, grader: str = ""
) -> Turns:
    """Quotes the repeats that differ most in their score, or in the result of `grader`."""
    readable = [after.records.readable[id_] for id_ in ids if id_ in after.records.readable]

    def result(score: Score) -> float:
        return score.metrics.get(grader, score.value) or 0

    def extreme(side: Side, case_id: str, is_best: bool) -> Outcome | None:
        scores = side.by_case.get(case_id, ())
        scores = [score for score in scores if score.value is not None] or scores
        return (
            outcome(side.records, (max if is_best else min)(scores, key=result)) if scores else None
        )

    quoted = [
        Turned(
            case.id,
            clip(case.subject, _QUOTED_CHARS),
            clip(case.expected or "", _QUOTED_CHARS),
            *_difference(
                extreme(before, case.id, not now_passes), extreme(after, case.id, now_passes)
            ),
        )
        for case in readable[:QUOTED_CASES]
    ]
    withheld = sum(id_ in after.records.cases for id_ in ids) - len(readable)
    return Turns([case.id for case in readable], quoted, withheld)


def _difference(before: Outcome | None, after: Outcome | None) -> list[str]:
    """Quotes two outcomes from where they differ: in the answer, or else earlier in the trial."""
    texts = [_summary(it) if it else "(not run)" for it in (before, after)]
    if before and after and texts[0] == texts[1]:
        pairs = zip(before.turns, after.turns, strict=False)
        texts = next(([old[1], new[1]] for old, new in pairs if old != new), texts)
    return [clip(text, _QUOTED_CHARS, shared_start(texts)) for text in texts]


def _summary(seen: Outcome) -> str:
    """An agent's last words may be the same whatever it did, so its tools are named too."""
    tools = ", ".join(text.partition(" ")[0] for who, text in seen.turns if who == "tool call")
    notes = dict(seen.notes)
    said = notes.get("error") or seen.answer or notes.get("ended") or "(empty)"
    return f"[called {tools}] {said}" if tools else said
