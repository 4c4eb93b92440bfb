"""Each round's story: its patch, and the cases that it fixed and broke."""

from collections.abc import Sequence
from typing import NamedTuple

from evalclimb.climb.record import Round
from evalclimb.report.changes import Changes, attempted, changes
from evalclimb.report.records import Records, Side
from evalclimb.report.transcripts import clip

QUOTED_CASES = 5
_QUOTED_CHARS = 200


class Turned(NamedTuple):
    """A case whose outcome a round changed."""

    id: str
    split: str
    input: str
    before: str
    after: str


class Turns(NamedTuple):
    ids: list[str]
    quoted: list[Turned]


class Story(NamedTuple):
    round: Round
    changes: Changes
    fixed: Turns
    broken: Turns


def story(records: Records, played: Round) -> Story:
    variant = played.variant or played.incumbent
    # Cost and latency climbs hold quality against the starting variant.
    reference = played.incumbent if played.move == "improve" else records.run.baseline
    before, after = records.side("before", reference), records.side("after", variant)
    made = changes(records.variants[played.incumbent], records.variants[variant])
    splits = [change for change in (played.heldout, played.train) if change]

    def turns(ids: Sequence[str], now_passes: bool) -> Turns:
        readable = [records.readable[id_] for id_ in ids if id_ in records.readable]
        quoted = [
            Turned(
                case.id,
                case.split,
                clip(case.input, _QUOTED_CHARS),
                _answer(before, case.id, not now_passes),
                _answer(after, case.id, now_passes),
            )
            for case in readable[:QUOTED_CASES]
        ]
        return Turns([case.id for case in readable], quoted)

    return Story(
        played,
        attempted(played.patch) if played.patch and not played.variant else made,
        fixed=turns([id_ for change in splits for id_ in change.fixed], now_passes=True),
        broken=turns([id_ for change in splits for id_ in change.broken], now_passes=False),
    )


def _answer(side: Side, case_id: str, passed: bool) -> str:
    typical = (score.key for score in side.by_case.get(case_id, ()) if score.passed is passed)
    return next((clip(side.records.trials[key].answer, _QUOTED_CHARS) for key in typical), "")
