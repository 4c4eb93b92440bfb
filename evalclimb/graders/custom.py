"""A user's own grader, run in a rebuilt copy of the folder that the trial left."""

import base64
from collections.abc import Sequence

from pydantic import StrictBool, ValidationError

from evalclimb.apps.app import CodeTimeoutError, CrashError
from evalclimb.apps.user_code import UserCode
from evalclimb.cases.case import Case
from evalclimb.conversation import Output
from evalclimb.frozen import Frozen
from evalclimb.project import Project
from evalclimb.trials.trial import Verdict
from evalclimb.variant import Variant

_CASE_FIELDS = {"input", "history", "follow_ups", "fixtures", "expected", "also_accepted", "tags"}


class _Reply(Frozen):
    passed: StrictBool
    reason: str = ""


class CustomGrader:
    def __init__(
        self, project: Project, python: str | None = None, command: Sequence[str] | None = None
    ) -> None:
        self._program = python or command or ()
        self._code = UserCode(project, project.root, [self._program])

    async def grade(self, case: Case, output: Output) -> Verdict:
        left = {name: data and base64.b64decode(data) for name, data in output.end_state.items()}
        trial = {
            **case.model_dump(mode="json", include=_CASE_FIELDS),
            **output.model_dump(mode="json", exclude={"end_state"}),
            "tool_calls": [call.model_dump(mode="json") for call in output.tool_calls],
        }
        try:
            async with self._code.session(Variant(), {**case.fixtures, **left}) as session:
                trial["folder"] = str(session.folder.start)
                value = await session.send(self._program, trial)
        except (CrashError, CodeTimeoutError) as error:
            return Verdict(passed=None, reason=str(error))
        try:
            fields = {"passed": value} if isinstance(value, bool) else value
            reply = _Reply.model_validate(fields, extra="ignore")
        except ValidationError:
            shape = 'true, false or {"passed": ..., "reason": ...}'
            return Verdict(passed=None, reason=f"A grader returns {shape}, not {value!r:.200}.")
        return Verdict(passed=reply.passed, reason=reply.reason)
