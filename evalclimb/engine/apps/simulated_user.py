"""The simulated user: a model or the team's function, who plays a case's scenario."""

import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple, Protocol

from pydantic import Field, JsonValue, StrictBool, ValidationError

from evalclimb.engine.apps.app import User, UserTurn
from evalclimb.engine.apps.metered import MeteredCode, OwnCosts
from evalclimb.engine.apps.programs import files_of, grader_programs
from evalclimb.engine.apps.secrets import Secrets
from evalclimb.engine.apps.user_code import UserCode
from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.context.snapshot import Snapshot
from evalclimb.engine.models.meter import Meter
from evalclimb.engine.models.model import Model, Prompt
from evalclimb.engine.models.names import same_model
from evalclimb.engine.models.session import Models
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.conversation import Message
from evalclimb.ground.base.errors import CallError, TransientError
from evalclimb.ground.base.frozen import Frozen
from evalclimb.ground.base.thinking import without_reasoning
from evalclimb.ground.spec.app import UserSpec

STOP = "###STOP###"
INSTRUCTIONS = f"""\
You are playing a person who is chatting with a company's assistant, in order to test it.
Your scenario is below. Write only that person's next message, in their own words.

- You are never the assistant. Do not offer help, and do not describe what you are doing.
- Keep each message short. Give a detail when it is asked for, not everything at once.
- Know only what the scenario says. If you are asked for anything else, say that you don't know.
- Do not mention the scenario or the test.
- Once you have what you came for, or it is clear that you will not get it, write only {STOP}
- The assistant cannot act after {STOP}, so never write it while you are agreeing to something."""
_STOP_MARK = re.compile(r"[*`]*#{2,} ?STOP ?#{2,}", re.IGNORECASE)
_GREETING = "Hello. How can I help you?"


class Persona(NamedTuple):
    """All that a simulated user knows of a case. It has no expected answer."""

    scenario: str
    metadata: dict[str, JsonValue]


class UserReply(Frozen):
    """A simulated user's message, and whether it is their last."""

    text: str = ""
    done: StrictBool = False
    cost_usd: float | None = Field(None, ge=0, allow_inf_nan=False)


Speak = Callable[[list[Message]], Awaitable[UserReply]]
"""Gives the user's reply to the chat as they see it, without the app's tool calls."""


class SimulatedUser(Protocol):
    def play(self, role: Persona, meter: Meter) -> AbstractAsyncContextManager[Speak]:
        """Takes on a role for one trial. Nothing is remembered after it."""
        ...


def simulated_user(context: RunContext, spec: UserSpec, models: Models) -> SimulatedUser:
    if model := spec.model_spec:
        return ModelUser(
            models.get(model, "user"), model.model, instructions_for(context.snapshot, spec)
        )
    target = spec.python or ""
    code = MeteredCode(context, models, "user", UserCode(context, context.eval_file.root, [target]))
    return FunctionUser(code, target, OwnCosts(context, models.ledger, "user"))


def instructions_for(snapshot: Snapshot, spec: UserSpec) -> str:
    """Returns what a model is told before its scenario."""
    own = [snapshot.read_text(spec.instructions, "user.instructions")] if spec.instructions else []
    return "\n\n".join([INSTRUCTIONS, *own])


def _metadata_for_user(context: RunContext, spec: UserSpec, case: Case) -> dict[str, JsonValue]:
    """By default a model is not told what a grader reads, since it could give that away."""
    if spec.sees is not None or spec.python:
        return {
            key: it for key, it in case.metadata.items() if spec.sees is None or key in spec.sees
        }
    graded = context.snapshot.once(_words_of_graders, partial(_words_of_graders, context))
    for key in graded.intersection(case.metadata):
        context.warnings.log_once(
            f"The simulated user is not told the metadata {key!r}, since a grader reads it. "
            "To choose what it is told, set app.user.sees."
        )
    return {key: it for key, it in case.metadata.items() if key not in graded}


def _words_of_graders(context: RunContext) -> set[str]:
    """Returns each word that the user's graders quote or take as an attribute."""
    root = context.eval_file.root
    programs = grader_programs(context.spec.graders)
    files = (root / name for program in programs for name in files_of(program, root))
    code = "".join(file.read_text(errors="replace") for file in files)
    return set(re.findall(r"(?:[\"'`]|metadata\.)([\w-]+)", code))


@asynccontextmanager
async def playing(
    context: RunContext, user: SimulatedUser, spec: UserSpec, case: Case, meter: Meter
) -> AsyncIterator[User]:
    """Yields the user of one trial, who stops at the eval's limits. `meter` is the app's."""
    turns, secrets = 0, Secrets(context)

    async def next_turn(messages: tuple[Message, ...]) -> UserTurn:
        nonlocal turns
        calls = (call for message in messages[len(case.history) :] for call in message.tool_calls)
        if any(call.name in spec.ends_on and not call.is_error for call in calls):
            return UserTurn(ending="app")
        if turns == spec.max_turns:
            return UserTurn(ending="turn_limit")
        turns += 1
        chat = [secrets.hide_in_output(message, case) for message in _as_chat(messages)]
        turn = _as_turn(await _apart_from_the_app(speak, chat, meter))
        if not turn.text and len(messages) == len(case.history):
            raise CallError("The simulated user was done before the app had been asked anything.")
        return turn

    role, own = Persona(case.scenario, _metadata_for_user(context, spec, case)), Meter()
    own.recorded = meter.recorded  # its calls are kept with the trial, but are not the app's cost
    async with user.play(role, own) as speak:
        yield next_turn


async def _apart_from_the_app(speak: Speak, chat: list[Message], meter: Meter) -> UserReply:
    """The user's time, cost and faults are the harness's, so none is put down to the app."""
    try:
        with meter.off_the_clock():
            return await speak(chat)
    except TransientError as error:
        message = f"The simulated user failed: {error}"
        raise TransientError(message, error.retry_after_s, error.rate_limited) from None
    except CallError as error:
        raise CallError(f"The simulated user failed: {error}", refusal=error.refusal) from None


def _as_chat(messages: tuple[Message, ...]) -> list[Message]:
    """Returns one message for each turn, holding only what a chat window would show."""
    return [
        Message(role=role, text="\n\n".join(message.text for message in turn if message.text))
        for role, turn in groupby(messages, attrgetter("role"))
    ]


def _as_turn(reply: UserReply) -> UserTurn:
    """A user who has nothing to say is done."""
    text, *after_stop = (it.strip() for it in _STOP_MARK.split(without_reasoning(reply.text)))
    return UserTurn(text, "user" if after_stop or reply.done or not text else None)


class ModelUser:
    def __init__(self, model: Model, name: str, instructions: str) -> None:
        self._model = model
        self._name = name
        self._instructions = instructions

    @asynccontextmanager
    async def play(self, role: Persona, meter: Meter) -> AsyncIterator[Speak]:
        parts = [self._instructions, f"Your scenario:\n{role.scenario}"]
        if role.metadata:
            parts.append(f"What else you know:\n{json.dumps(role.metadata, ensure_ascii=False)}")
        yield partial(self._speak, "\n\n".join(parts))

    async def _speak(self, system: str, chat: list[Message]) -> UserReply:
        # A model always writes as the assistant, so the two sides change places.
        swapped = [
            Message(
                role="assistant" if it.role == "user" else "user", text=it.text or "(No reply.)"
            )
            for it in chat
        ]
        if not swapped or swapped[0].role != "user":
            swapped.insert(0, Message(role="user", text=_GREETING))
        prompt = Prompt(system=system, messages=tuple(swapped))
        reply = await self._model.complete(prompt)
        if not (reply.cut_off or reply.text.strip()):  # one blank reply may be a slip
            reply = await self._model.complete(prompt)
        if not same_model(self._name, reply.served_model):
            raise CallError(f"Asked for {self._name}, but {reply.served_model} answered.")
        if reply.cut_off or reply.stop_reason == "refusal":
            raise CallError(f"Its reply stopped early: {reply.stop_reason}.")
        return UserReply(text=reply.text)


class FunctionUser:
    """It runs in a process and a folder of its own, so the app cannot come upon the scenario."""

    def __init__(self, code: MeteredCode, target: str, costs: OwnCosts) -> None:
        self._code = code
        self._target = target
        self._costs = costs

    @asynccontextmanager
    async def play(self, role: Persona, meter: Meter) -> AsyncIterator[Speak]:
        async with self._code.session(None, {}, meter) as (session, channel):

            async def speak(chat: list[Message]) -> UserReply:
                history = [message.model_dump(include={"role", "text"}) for message in chat]
                async with self._costs.request(self._target, channel, meter) as request:
                    value = await session.send(self._target, role._asdict() | {"history": history})
                    reply = _read_reply(value)
                    request.cost_usd = reply.cost_usd
                return reply

            yield speak


def _read_reply(value: object) -> UserReply:
    if value is None or isinstance(value, str):
        return UserReply(text=value or "", done=value is None)
    try:
        return UserReply.model_validate(value)
    except ValidationError:
        shape = 'text, None or {"text": ..., "done": ..., "cost_usd": ...}'
        raise CallError(f"It should return {shape}, not {value!r:.200}.") from None
