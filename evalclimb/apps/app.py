"""The one door to an app, and all that an app is given."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Protocol

from evalclimb.cases.case import Case
from evalclimb.conversation import Message, Output
from evalclimb.errors import CallError, CallTimeoutError
from evalclimb.variant import Variant


class Assignment(NamedTuple):
    """A case without its answer, tags, split or graders."""

    input: str
    history: tuple[Message, ...]
    follow_ups: tuple[str, ...]
    fixtures: dict[str, str]
    variant: Variant

    @classmethod
    def of(cls, case: Case, variant: Variant) -> "Assignment":
        return cls(
            input=case.input,
            history=case.history,
            follow_ups=case.follow_ups,
            fixtures=case.fixtures,
            variant=variant,
        )


class Response(Output):
    stop_reason: str = "end_turn"
    served_model: str | None = None


class App(Protocol):
    async def run(self, assignment: Assignment) -> Response:
        """Makes one attempt. Fails as `Model.complete` does, or with one of the errors below."""
        ...


class CrashError(CallError):
    """The user's code raised, exited, or gave something that is no reply."""


class CodeTimeoutError(CallTimeoutError):
    """The user's code ran past `timeout_s`, and was killed."""


FINISHED = ("end_turn", "stop_sequence", "stop")
Turn = Callable[[tuple[Message, ...], str], Awaitable[Response]]


async def converse(assignment: Assignment, turn: Turn) -> Response:
    """Sends the input and then each scripted turn, until one does not finish."""
    history, said = assignment.history, assignment.input
    response = await turn(history, said)
    for follow_up in assignment.follow_ups:
        if response.stop_reason not in FINISHED:
            break
        earlier = (*history, Message(role="user", text=said), *response.transcript)
        latest = await turn(earlier, follow_up)
        asked = Message(role="user", text=follow_up)
        joined: dict[str, Any] = {
            "transcript": (*response.transcript, asked, *latest.transcript),
            "context": response.context + latest.context,
        }
        response = latest.model_copy(update=joined)
    return response
