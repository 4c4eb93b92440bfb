"""The one door for graders, built in or a user's own."""

from typing import Protocol

from evalclimb.cases.case import Case
from evalclimb.conversation import Output
from evalclimb.trials.trial import Verdict


class Grader(Protocol):
    async def grade(self, case: Case, output: Output) -> Verdict:
        """Is told nothing of the variant. Raises `UngradableError` if it has no verdict."""
        ...


class UngradableError(Exception):
    """Neither a pass nor a fail: the trial is unscored."""


def accepted_answers(case: Case) -> tuple[str, ...]:
    expected = () if case.expected is None else (case.expected,)
    if not expected and not case.also_accepted:
        raise UngradableError(
            "the case has no expected answer. Give it one, or limit this grader with `tags`"
        )
    return expected + case.also_accepted
