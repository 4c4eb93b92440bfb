"""What every grader is, built in or a user's own, and what its results add up to."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean
from typing import Protocol

from pydantic import Field, JsonValue

from evalclimb.engine.models.meter import Meter
from evalclimb.engine.models.model import Reply
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.conversation import Output
from evalclimb.ground.base.frozen import Frozen


class GraderResult(Frozen):
    """What one grader says of one output."""

    grader: str = ""
    required: bool = True
    passed: bool | None
    """Null is a grader error: neither a pass nor a fail."""
    score: float | None = None
    """Partial credit from 0 to 1. It is null for a yes-or-no grader."""
    reason: str = ""
    criteria: dict[str, bool] = Field(default_factory=dict)
    flipped: tuple[str, ...] = ()
    """Criteria on which a judge's two results differed."""
    details: JsonValue = None
    """A judge's evidence and raw replies."""
    cost_usd: float | None = 0


@dataclass(frozen=True)
class Grading:
    """The calls that the graders make about one output."""

    meter: Meter
    replies: list[tuple[str, Reply]] = field(default_factory=list)
    """Each with the fingerprint of its model and prompt, to be kept if grading is interrupted."""


class Grader(Protocol):
    async def grade(self, case: Case, output: Output, grading: Grading) -> GraderResult:
        """Returns a result, or raises `UngradableError` or `CallError`. It is told no variant."""
        ...


class UngradableError(Exception):
    """The output is neither a pass nor a fail, so its trial is unscored."""


def combined_score(results: Iterable[GraderResult]) -> float | None:
    """Returns what one output scores, or None if a required grader gave no result.

    It is 0 if a required yes-or-no grader fails. Otherwise it is the mean of the required numeric
    graders, or 1 if there are none.
    """
    required = [result for result in results if result.required]
    if not required or any(result.passed is None for result in required):
        return None
    if not all(result.passed for result in required if result.score is None):
        return 0.0
    return fmean([result.score for result in required if result.score is not None] or [1])


def accepted_answers(case: Case) -> tuple[str, ...]:
    """Returns the case's expected answer, and then the others that it accepts."""
    expected = () if case.expected is None else (case.expected,)
    if not expected and not case.also_accepted:
        raise UngradableError(
            "the case has no expected answer. Give it one, or limit this grader with `tags`"
        )
    return expected + case.also_accepted
