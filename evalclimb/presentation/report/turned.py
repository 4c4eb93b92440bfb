"""The cases whose outcome turned between two sides: counted, and the first few quoted."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from evalclimb.engine.trials.score_table import Measure
from evalclimb.engine.verdicts.comparison import Comparison
from evalclimb.presentation.report.records import Side, compare
from evalclimb.presentation.report.transcripts import clip
from evalclimb.stages.climb.confirm.confirmation import Confirmation, winners_lead

QUOTED_CASES = 5
_QUOTED_CHARS = 200


class Turned(NamedTuple):
    id: str
    split: str
    input: str
    expected: str
    before: str
    after: str


class Turns(NamedTuple):
    ids: list[str]
    quoted: list[Turned]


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
    def of(cls, noun: str, pair: Comparison, measure: Measure = "quality") -> "Tally":
        shared, worse, better = map(len, (pair.shared, pair.worse(measure), pair.better(measure)))
        fixed, broken = (
            map(len, (pair.fixed, pair.broken)) if measure == "quality" else (better, worse)
        )
        lower, higher = worse - broken, better - fixed
        return cls(noun, shared, fixed, broken, lower, higher, len(pair.after.cases) - shared)


class Damage(NamedTuple):
    tallies: list[Tally]
    worse: Turns
    """The broken cases come first."""
    withheld: int
    """How many more got worse, and are sealed."""


def damage(
    sides: Sequence[Side], sets: Mapping[str, Collection[str]], measure: Measure = "quality"
) -> Damage | None:
    """Returns what got worse from the first side to the last, in each named set of cases."""
    if len(sides) < 2:
        return None
    whole = compare(sides)
    tallies = [
        Tally.of(noun, compare([s.on(ids) for s in sides]), measure) for noun, ids in sets.items()
    ]
    broken, fell = set(whole.broken), whole.worse(measure)
    worse = turns(sides[0], sides[-1], sorted(fell, key=lambda case_id: case_id not in broken))
    return Damage([it for it in tallies if it.cases], worse, len(fell) - len(worse.ids))


def confirmed_tally(confirmation: Confirmation) -> Tally:
    """Call it only once the labels are all in, since it tells the two sides apart."""
    if not confirmation.design.labels:
        return Tally.of("fresh input", confirmation.comparison())
    labels = confirmation.labels()
    leads = [winners_lead(pair, labels[pair.case_id]) for pair in confirmation.pairs]
    fixed, broken = sum(lead > 0 for lead in leads), sum(lead < 0 for lead in leads)
    return Tally("labelled pair", len(leads), fixed, broken)


def turns(before: Side, after: Side, ids: Sequence[str], now_passes: bool = False) -> Turns:
    """Leaves out the cases whose text may not be shown."""
    readable = [after.records.readable[id_] for id_ in ids if id_ in after.records.readable]
    quoted = [
        Turned(
            case.id,
            case.split,
            clip(case.subject, _QUOTED_CHARS),
            clip(case.expected or "", _QUOTED_CHARS),
            _answer(before, case.id, not now_passes),
            _answer(after, case.id, now_passes),
        )
        for case in readable[:QUOTED_CASES]
    ]
    return Turns([case.id for case in readable], quoted)


def _answer(side: Side, case_id: str, passed: bool) -> str:
    """Returns the best answer to a case if it passed, and else the worst or the app's error."""
    scores = [s for s in side.by_case.get(case_id, ()) if s.value is not None]
    if not scores:
        return ""
    trial = side.records.trials[(max if passed else min)(scores, key=lambda s: s.value or 0).key]
    # An agent's last words may be the same whatever it did.
    tools = ", ".join(call.name for turn in trial.transcript for call in turn.tool_calls)
    said = trial.error or trial.answer
    return clip(f"[called {tools}] {said}" if tools else said, _QUOTED_CHARS)
