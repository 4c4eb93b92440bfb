"""What every kind of app is given and gives back, how it can fail, and the turns of a trial."""

import asyncio
import base64
from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple, Protocol

from evalclimb.engine.models.faults import api_fault
from evalclimb.engine.models.meter import Meter
from evalclimb.engine.models.stops import FINISHED
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.conversation import Ending, Message, Output
from evalclimb.ground.base.errors import (
    CallError,
    EvalclimbError,
    ServiceError,
    TransientError,
)
from evalclimb.ground.base.files import Attachment, StoredFile
from evalclimb.ground.base.variant import Variant
from evalclimb.ground.store.case_files import CaseFiles

MAX_OUTPUT_BYTES = 10_000_000
_BUSY_OR_AWAY = (408, 429, 502, 503, 504, 529)


class UserTurn(NamedTuple):
    """What the user says next. With an `ending`, the reply to it is the last."""

    text: str = ""
    ending: Ending | None = None


User = Callable[[tuple[Message, ...]], Awaitable[UserTurn]]
"""Gives the user's next turn, from the conversation so far."""


class Assignment(NamedTuple):
    """A case without its answer, scenario, metadata, tags, split or graders."""

    input: str
    history: tuple[Message, ...]
    follow_ups: tuple[str, ...]
    fixtures: Mapping[str, str | bytes]
    """All that is written into the trial's folder, the attachments too."""
    variant: Variant
    meter: Meter
    user: User | None = None
    attachments: tuple[Attachment, ...] = ()
    """Those of the input. Like those of the history, each has its content as its `origin`."""
    workdir: tuple[StoredFile, ...] = ()

    @classmethod
    def of(cls, case: Case, variant: Variant, meter: Meter) -> "Assignment":
        given = (case.input, case.history, case.follow_ups, case.fixtures)
        return cls(*given, variant, meter, workdir=case.workdir)

    async def with_files(self, case: Case, stored: CaseFiles) -> "Assignment":
        """Adds the case's attachments and its other files, from the store."""
        if not (case.all_attachments or case.files):
            return self
        with self.meter.off_the_clock():
            *history, asked = await asyncio.to_thread(stored.to_send, [*case.history, case.asked])
            files = await asyncio.to_thread(stored.by_name, case.files)
        for message in (*history, asked):
            files |= {it.name: base64.b64decode(it.base64) for it in message.attachments}
        fixtures: dict[str, str | bytes] = {**case.fixtures, **files}
        return self._replace(
            history=tuple(history), fixtures=fixtures, attachments=asked.attachments
        )


class Response(Output):
    stop_reason: str = "end_turn"
    served_model: str | None = None
    steps: tuple[Message, ...] = ()
    """If the gateway saw the app's inner steps, the transcript with those in it."""


class App(Protocol):
    async def run(self, assignment: Assignment) -> Response:
        """Makes one attempt.

        `CrashError`, `CodeTimeoutError` and `BadRequestError` are the app's own faults, and count
        against it. Any other `CallError` is the fault of the infrastructure.
        """
        ...


class CrashError(CallError):
    """The app raised, exited, or gave something that is no reply."""


class CodeTimeoutError(CallError):
    """The app ran past `timeout_s`."""


def too_much_output() -> CrashError:
    return CrashError(f"The output passed the limit of {MAX_OUTPUT_BYTES // 10**6} MB.")


def own_fault(who: str, status: int, body: str, headers: Mapping[str, str]) -> EvalclimbError:
    """Returns the error for a status of the app's own. Rate limits and gateways are not its own."""
    fault = api_fault(who, status, body, headers)
    if isinstance(fault, CallError):
        is_passing = isinstance(fault, TransientError) and status in _BUSY_OR_AWAY
        return fault if is_passing else CrashError(str(fault), refusal=fault.refusal)
    is_relayed = status in (401, 402, *_BUSY_OR_AWAY) or (
        status == 400 and "invalid_request_error" in body
    )
    if is_relayed or not isinstance(fault, ServiceError):
        return fault
    # Only its words suggest a spend limit, so it stops the run only if every case gets it.
    return CrashError(f"{who} answered {status}: {body[:500]}", refusal=fault)


Respond = Callable[[tuple[Message, ...], Message], Awaitable[Response]]
"""Gives the app's reply to a history and to what the user said after it."""


async def converse(assignment: Assignment, respond: Respond) -> Response:
    """Plays the input, the scripted turns and then the simulated user, while replies finish."""
    user, scripted = assignment.user, list(assignment.follow_ups)
    messages = list(assignment.history)
    # The app's inner steps are in the transcript, but are neither said to the user nor its history.
    with_steps, shown = list(messages), list(messages)
    # The transcript leaves out only what the case itself holds.
    attached = assignment.attachments
    if user and not (assignment.input or attached):
        start, said = len(messages), await user(tuple(messages))
    else:
        start, said = len(messages) + 1, UserTurn(assignment.input)
    response, context = Response(), list[str]()
    try:
        while said.text or not said.ending:
            history = tuple(messages)
            for each in (messages, with_steps, shown):
                each.append(Message(role="user", text=said.text, attachments=attached))
            response, attached = await respond(history, messages[-1]), ()
            messages += response.transcript
            with_steps += response.steps or response.transcript
            shown += [it.model_copy(update={"text": ""}) for it in response.steps]
            shown += response.transcript
            context += response.context
            if said.ending or response.stop_reason not in FINISHED or not (scripted or user):
                break
            said = await user(tuple(shown)) if user and not scripted else UserTurn(scripted.pop(0))
    except CallError as error:
        error.transcript = (*with_steps[start:], *error.transcript)
        raise
    whole = {"transcript": tuple(with_steps[start:]), "context": tuple(context)}
    return response.model_copy(update=whole | {"ended_by": said.ending})
