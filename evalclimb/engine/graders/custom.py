"""A user's own grader, run in a rebuilt copy of the folder that the trial left."""

from functools import partial

from pydantic import Field, StrictBool, ValidationError

from evalclimb.engine.apps.app import Assignment
from evalclimb.engine.apps.end_state import contents
from evalclimb.engine.apps.folder import Seed
from evalclimb.engine.apps.layout import graders_files
from evalclimb.engine.apps.metered import MeteredCode
from evalclimb.engine.apps.programs import CODE_SUFFIXES
from evalclimb.engine.apps.user_code import UserCode
from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.graders.grader import GraderResult, Grading
from evalclimb.engine.graders.hidden_tests import enter_what_was_left
from evalclimb.engine.models.meter import Meter
from evalclimb.engine.models.session import Models
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.conversation import Output
from evalclimb.ground.base.frozen import Frozen
from evalclimb.ground.base.variant import Variant
from evalclimb.ground.spec.graders import CommandSpec, PythonSpec

_CASE_FIELDS = {
    "input", "history", "follow_ups", "scenario", "metadata", "fixtures", "expected",
    "also_accepted", "tags",
}  # fmt: skip


class _Reply(Frozen):
    passed: StrictBool | None = None
    score: float | None = Field(None, ge=0, le=1, strict=True, allow_inf_nan=False)
    reason: str = ""


class CustomGrader:
    def __init__(self, context: RunContext, models: Models, spec: PythonSpec | CommandSpec) -> None:
        self._program, self._case_files = spec.program, context.store.case_files
        self._code = UserCode(context, context.eval_file.root, [self._program])
        self._metered = MeteredCode(context, models, "judge", self._code)
        self._context, self._files, self._warnings = context, spec.files, context.warnings
        named = map(self._code.layout.path, self._code.named)
        files = context.snapshot.once(graders_files, partial(graders_files, context.eval_file))
        self._own = files | {path for path in named if path.suffix in CODE_SUFFIXES}

    async def grade(self, case: Case, output: Output, grading: Grading) -> GraderResult:
        trial = {
            **case.model_dump(mode="json", include=_CASE_FIELDS),
            **output.model_dump(mode="json", exclude={"end_state"}),
            "tool_calls": [call.model_dump(mode="json") for call in output.tool_calls],
        }
        given = await Assignment.of(case, Variant(), Meter()).with_files(case, self._case_files)
        if given.attachments:
            trial["attachments"] = [attachment.name for attachment in given.attachments]
        seed: Seed = {}
        if not case.workdir:
            left = {
                name: it for name, it in output.end_state.items() if self._may_write(name, case)
            }
            seed = {**given.fixtures, **contents(left)}
        async with self._metered.session(None, seed, grading.meter) as (session, channel):
            await session.open_folder()
            if case.workdir:
                await enter_what_was_left(
                    self._context, session, case, given, output.end_state, self._files
                )
            trial["folder"] = str(session.cwd)
            async with self._metered.invoking(channel, grading.meter) as invocation:
                result = _result(await session.send(self._program, trial))
        return result.model_copy(update={"cost_usd": invocation.tally.cost_usd})

    def _may_write(self, name: str, case: Case) -> bool:
        """A patched app could otherwise write a grader, or its tests, over the real ones."""
        path = self._code.layout.path(name)
        if name in case.fixtures or self._own.isdisjoint((path, *path.parents)):
            return True
        self._warnings.log_once(f"The app wrote {name}, which is a grader's, so that is undone.")
        return False


def _result(value: object) -> GraderResult:
    """Returns the result that a grader's return value states, or else a grader error."""
    key = "passed" if isinstance(value, bool) else "score"
    fields = value if isinstance(value, dict) else {key: value}
    try:
        reply = _Reply.model_validate(fields, extra="ignore")
    except ValidationError:
        reply = _Reply()
    if reply.passed is None and (reply.score is None or "passed" in fields):
        return GraderResult(
            passed=None,
            reason="A grader returns true, false, a number from 0 to 1, or an object with "
            f"`passed` or such a `score` and an optional `reason`. It returned {value!r:.200}.",
        )
    passed = reply.score == 1 if reply.passed is None else reply.passed
    return GraderResult(passed=passed, score=reply.score, reason=reply.reason)
