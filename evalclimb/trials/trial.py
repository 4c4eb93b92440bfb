"""A trial, its grades, and the score that they add up to."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal, NamedTuple

from pydantic import Field, JsonValue

from evalclimb.conversation import Message, Output
from evalclimb.frozen import Frozen
from evalclimb.store.table import Table

Outcome = Literal[
    "answered", "refused", "cut_off", "timed_out", "api_error", "app_crash", "wrong_model"
]
GRADED_OUTCOMES = ("answered", "refused")
GRADER_ERROR = "grader_error"


class TrialKey(NamedTuple):
    """Names a trial within a run. Repeats count from 0."""

    variant: str
    case_id: str
    repeat: int


class Trial(Frozen):
    """One attempt. Failed attempts are kept too; a key's first graded outcome counts."""

    run: str
    variant: str
    case_id: str
    repeat: int
    step: str
    """The step that asked for it, such as `round 3: held-out`."""
    started_at: datetime
    outcome: Outcome
    error: str | None = None
    transient: bool = False
    """Another attempt may succeed."""
    answer: str = ""
    transcript: tuple[Message, ...] = ()
    context: tuple[str, ...] = ()
    end_state: dict[str, str | None] = Field(default_factory=dict)
    stop_reason: str | None = None
    served_model: str | None = None
    latency_s: float = 0
    calls: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    cost_usd: float | None = None

    @property
    def key(self) -> TrialKey:
        return TrialKey(self.variant, self.case_id, self.repeat)

    @property
    def is_graded(self) -> bool:
        return self.outcome in GRADED_OUTCOMES

    @property
    def output(self) -> Output:
        return Output(
            answer=self.answer,
            transcript=self.transcript,
            context=self.context,
            end_state=self.end_state,
            refused=self.outcome == "refused",
        )


class Verdict(Frozen):
    """What one grader says of one output."""

    grader: str = ""
    required: bool = True
    passed: bool | None
    """Null is a grader error: neither a pass nor a fail."""
    reason: str = ""
    criteria: dict[str, bool] = Field(default_factory=dict)
    flipped: tuple[str, ...] = ()
    """Criteria on which a judge's two verdicts differed."""
    details: JsonValue = None
    """A judge's evidence and raw replies."""
    cost_usd: float | None = 0


class Grade(Verdict):
    run: str
    variant: str
    case_id: str
    repeat: int
    panel: str
    """The fingerprint of all the eval's graders. Scores of two panels are never compared."""


class Score(NamedTuple):
    """All that statistics need of a trial."""

    key: TrialKey
    passed: bool | None
    """None if unscored; `outcome` then gives the class."""
    outcome: str
    metrics: dict[str, bool]
    """Each grader's own verdict."""
    cost_usd: float | None
    """Of the app's counted attempt alone."""
    latency_s: float
    pending: bool = False
    """Unscored only so far: a passing fault stopped the app or the judge."""


def combined(verdicts: Iterable[Verdict]) -> bool | None:
    """A trial passes when all required graders pass, and is unscored if one of them erred."""
    return all_passed([verdict.passed for verdict in verdicts if verdict.required])


def all_passed(required: list[bool | None]) -> bool | None:
    return None if not required or None in required else all(required)


TRIALS = Table("trials", Trial)
GRADES = Table("grades", Grade)
