"""The user's own app: the JSON that it receives and returns, and what each call of it costs."""

import asyncio
import difflib
import json
import uuid
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, JsonValue, ValidationError

from evalclimb.engine.apps.app import (
    Assignment,
    CrashError,
    Response,
    converse,
)
from evalclimb.engine.apps.claude_code import ClaudeCode
from evalclimb.engine.apps.metered import MeteredCode, OwnCosts, require_a_bound
from evalclimb.engine.apps.user_code import Session
from evalclimb.engine.apps.workdir import (
    Tree,
    copied_tree,
    diff_of,
    enter_repository,
    given_tree,
    overlaid,
    stored_tree,
)
from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.models.faults import api_fault
from evalclimb.engine.models.gateway.channel import Channel
from evalclimb.engine.models.ledger import Ledger
from evalclimb.engine.models.model import Usage
from evalclimb.engine.models.stops import stop_reason
from evalclimb.ground.base.conversation import Message, ToolCall
from evalclimb.ground.base.errors import EvalclimbError
from evalclimb.ground.formats.messages import Chat
from evalclimb.ground.formats.record import MISSHAPEN

Send = Callable[[dict[str, Any]], Awaitable[object]]


class _Lenient(BaseModel):
    """An app may pass on what its SDK gave it, other keys and all."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)


class _Usage(_Lenient):
    input_tokens: int = Field(ge=0)
    output_tokens: int = Field(ge=0)
    cache_read_input_tokens: int | None = Field(None, ge=0)
    cache_creation_input_tokens: int | None = Field(None, ge=0)


class _ToolCall(_Lenient):
    name: str
    arguments: JsonValue = Field(None, validation_alias=AliasChoices("arguments", "input"))
    result: JsonValue = None


class _Fault(_Lenient):
    status: int
    message: str = ""
    headers: dict[str, str] = {}
    retry_after: float | None = None


class _Reply(_Lenient):
    answer: JsonValue = None
    transcript: JsonValue = None
    tool_calls: list[_ToolCall] = []
    context: list[JsonValue] = []
    usage: _Usage | None = None
    cost_usd: float | None = Field(None, ge=0)
    model: str | None = None
    stop_reason: str | None = None
    error: JsonValue = None

    @property
    def tokens(self) -> Usage | None:
        if self.usage is None:
            return None
        return Usage(
            input_tokens=self.usage.input_tokens,
            output_tokens=self.usage.output_tokens,
            cache_read_tokens=self.usage.cache_read_input_tokens or 0,
            cache_write_tokens=self.usage.cache_creation_input_tokens or 0,
        )


class CodeApp:
    """A function, a command or an agent. Its turns share one folder, and a function one process."""

    def __init__(self, context: RunContext, caller: "Caller", code: MeteredCode) -> None:
        self._context, self._spec = context, context.spec.app
        self._program = self._spec.python or self._spec.command or ()
        self._caller = caller
        self._code = code

    async def run(self, assignment: Assignment) -> Response:
        variant = assignment.variant
        has_workdir = bool(assignment.workdir) and not self._code.code.in_process
        fixtures = {} if has_workdir else assignment.fixtures
        async with self._code.session(variant, fixtures, assignment.meter) as (session, channel):
            agent = self._spec.agent and ClaudeCode(self._context, session, variant)
            start = await self._enter_workdir(session, assignment, agent) if has_workdir else None
            send = agent.send if agent else partial(session.send, self._program)
            response = await self._caller.converse(assignment, send, channel)
            end_state = await session.end_state()
        with assignment.meter.off_the_clock():
            diff = await asyncio.to_thread(diff_of, start, end_state) if start else ""
        return response.model_copy(update={"end_state": end_state, "diff": diff})

    async def _enter_workdir(
        self, session: Session, assignment: Assignment, agent: ClaudeCode | None
    ) -> Tree:
        """The app's editable files are put in the repository, where an agent looks for them."""

        def tree() -> Tree:
            own = copied_tree(session.folder.start, self._spec.editable_paths)
            own = {
                name: it for name, it in own.items() if not (agent and agent.has_installed(name))
            }
            given = stored_tree(self._context.store.case_files, assignment.workdir)
            return overlaid(given | given_tree(assignment.fixtures), own)

        with assignment.meter.off_the_clock():
            start = await asyncio.to_thread(tree)
            await enter_repository(session, start)
        return start


class Caller:
    """Speaks the JSON contract, and joins what the app reports to what the gateway saw."""

    def __init__(self, context: RunContext, ledger: Ledger) -> None:
        require_a_bound(context.eval_file)
        self._context = context
        self._spec = context.spec
        self._costs = OwnCosts(context, ledger, "app")

    async def converse(
        self, assignment: Assignment, send: Send, channel: Channel | None = None
    ) -> Response:
        variant = assignment.variant
        settings = {
            "files": dict(variant.files),
            "model": variant.model,
            "effort": variant.effort,
            "labels": list(self._spec.app.labels),
            # Only with a simulated user, because a strict app may refuse a key that is new to it.
            **({"conversation_id": uuid.uuid4().hex} if self._spec.app.user else {}),
        }

        async def respond(history: tuple[Message, ...], said: Message) -> Response:
            earlier = [it.model_dump(mode="json") | _attachments(it) for it in history]
            given = {"input": said.text, **_attachments(said), "history": earlier, **settings}
            name = variant.model or "app"
            async with self._costs.request(name, channel, assignment.meter) as request:
                reply = _read_reply(await send(given))
                request.cost_usd, request.usage = reply.cost_usd, reply.tokens
                request.model = variant.model or reply.model
            for key in reply.model_extra or ():
                self._context.warnings.log_once(_unknown_key(key))
            own = _after_input(self._messages(reply), history, said.text)
            response = _response(reply, own)
            return response if own else _with_steps(response, request.invocation.steps())

        return await converse(assignment, respond)

    def _messages(self, reply: _Reply) -> tuple[Message, ...]:
        """Reads the reply's `transcript`, whose messages may be in any provider's shape."""
        if reply.transcript is None:
            return ()
        try:
            if isinstance(reply.transcript, list):
                messages = Chat().extend(reply.transcript, "assistant").messages
                return tuple(message.text_only() for message in messages)
        except MISSHAPEN:
            pass
        problem = "The app's `transcript` is not a list of messages with `role` and `content`"
        if reply.answer is None:
            raise CrashError(f"{problem}: {reply.transcript!r:.200}")
        self._context.warnings.log_once(f"{problem}, so it is left out.")
        return ()


def _attachments(message: Message) -> dict[str, Any]:
    """The key is left out if there are none, because a strict app may refuse one that is new."""
    sent = [
        {"name": it.name, "media_type": it.media_type, "data": it.base64}
        for it in message.attachments
    ]
    return {"attachments": sent} if sent else {}


def _read_reply(value: object) -> _Reply:
    if isinstance(value, str | int | float):
        return _Reply(answer=value)
    if isinstance(value, dict) and value.get("error") and not value.get("answer"):
        raise _reported_fault(value["error"])
    try:
        reply = _Reply.model_validate(value)
        if "answer" in reply.model_fields_set or reply.transcript:
            return reply
        problem = "it has no `answer`"
    except ValidationError as invalid:
        first = invalid.errors()[0]
        problem = f"{'.'.join(map(str, first['loc'])) or 'the reply'}: {first['msg']}"
    raise CrashError(
        f'The app should return text or {{"answer": ...}}, but returned {value!r:.200} ({problem}).'
    )


def _reported_fault(error: object) -> EvalclimbError:
    """An app's own API failure is treated as ours would be: retried, and never a score."""
    try:
        fault = _Fault.model_validate(error)
    except ValidationError:
        return CrashError(f"The app reported an error: {error!r:.500}")
    wait = {} if fault.retry_after is None else {"retry-after": str(fault.retry_after)}
    return api_fault("The app's API", fault.status, fault.message, fault.headers | wait)


def _unknown_key(key: str) -> str:
    known = list(_Reply.model_fields)
    close = ["transcript"] if key == "messages" else difflib.get_close_matches(key, known, n=1)
    advice = f"Did you mean `{close[0]}`?" if close else f"These are read: {', '.join(known)}."
    return f"The app's reply has the unknown key {key!r:.60}, which is left out. {advice}"


def _after_input(
    messages: tuple[Message, ...], history: tuple[Message, ...], said: str
) -> tuple[Message, ...]:
    """Drops the history and the input, if the app's transcript begins by repeating them."""
    if not messages or (messages[0].role != "user" and not history):
        return messages
    turns_so_far = 1 + sum(message.role == "user" for message in history)
    asked = [at for at, message in enumerate(messages) if message.role == "user"][:turns_so_far]
    # An app may have wrapped the input in a template.
    repeats = [at for at in asked if said.strip() in messages[at].text]
    return messages[repeats[-1] + 1 :] if repeats else messages


def _response(reply: _Reply, messages: tuple[Message, ...]) -> Response:
    """The answer and the tool calls are added to the app's own transcript where it lacks them."""
    last = next((message.text for message in messages[::-1] if message.role == "assistant"), None)
    answer = _as_text(last if reply.answer is None else reply.answer)
    transcript = [*messages, *([] if answer == last else [Message(role="assistant", text=answer)])]
    if reply.tool_calls and not any(message.tool_calls for message in messages):
        calls = tuple(
            ToolCall(name=call.name, arguments=call.arguments, result=_as_text(call.result) or None)
            for call in reply.tool_calls
        )
        transcript.insert(-1, Message(role="assistant", tool_calls=calls))
    return Response(
        answer=answer,
        transcript=tuple(transcript),
        context=tuple(map(_as_text, reply.context)),
        stop_reason=stop_reason(reply.stop_reason),
        served_model=reply.model,
    )


def _with_steps(response: Response, steps: tuple[Message, ...]) -> Response:
    """Puts the models' replies before the answer. A reported tool call is added if it is new."""
    if not steps:
        return response
    *reported, answer = response.transcript
    if not steps[-1].tool_calls and steps[-1].text.strip() == answer.text.strip():
        steps = steps[:-1]
    seen = {call.name for step in steps for call in step.tool_calls}
    unseen = tuple(call for it in reported for call in it.tool_calls if call.name not in seen)
    others = [Message(role="assistant", tool_calls=unseen)] if unseen else []
    return response.model_copy(update={"steps": (*others, *steps, answer)})


def _as_text(value: JsonValue) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
