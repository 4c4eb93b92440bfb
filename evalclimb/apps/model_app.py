"""A model with a system prompt, and for Claude a loop over the user's tools."""

from typing import Any

from evalclimb.apps.app import Assignment, Response, converse
from evalclimb.apps.tools import Toolbox
from evalclimb.apps.user_code import Session
from evalclimb.conversation import Message
from evalclimb.models.model import USUAL_MAX_TOKENS, Model, Prompt, Reply
from evalclimb.models.names import same_model
from evalclimb.models.session import Models
from evalclimb.models.wire import label_of, request_body, tool_result
from evalclimb.spec.app import AppSpec
from evalclimb.spec.section import ModelSpec
from evalclimb.variant import Variant

THINKING_MAX_TOKENS = 16_000


def model_of(app: AppSpec, variant: Variant) -> ModelSpec:
    return ModelSpec(
        model=variant.model or "",
        effort=variant.effort,
        base_url=app.base_url,
        provider=app.provider,
    )


def prompt_for(app: AppSpec, variant: Variant, history: tuple[Message, ...], said: str) -> Prompt:
    names = dict.fromkeys(name for name in (app.system, *app.files) if name)
    thinks_long = variant.effort in ("high", "xhigh", "max")
    usual = THINKING_MAX_TOKENS if thinks_long else USUAL_MAX_TOKENS
    return Prompt(
        system="\n\n".join(variant.files[name] for name in names),
        messages=(*history, Message(role="user", text=said)),
        labels=app.labels,
        max_tokens=app.max_tokens or usual,
    )


def _response(reply: Reply, earlier: list[Message]) -> Response:
    return Response(
        answer=reply.text,
        transcript=(*earlier, Message(role="assistant", text=reply.text)),
        stop_reason=reply.stop_reason,
        served_model=reply.served_model,
    )


class ModelApp:
    def __init__(self, spec: AppSpec, models: Models) -> None:
        self._spec = spec
        self._models = models
        self._opened: dict[tuple[str | None, str | None], Model] = {}

    async def run(self, assignment: Assignment) -> Response:
        variant = assignment.variant
        if (settings := (variant.model, variant.effort)) not in self._opened:
            self._opened[settings] = self._models.get(model_of(self._spec, variant), "app")
        model = self._opened[settings]

        async def turn(history: tuple[Message, ...], said: str) -> Response:
            reply = await model.complete(prompt_for(self._spec, variant, history, said))
            return _response(reply, [])

        return await converse(assignment, turn)


class AgentApp:
    def __init__(self, spec: AppSpec, models: Models, toolbox: Toolbox) -> None:
        self._spec = spec
        self._models = models
        self._toolbox = toolbox

    async def run(self, assignment: Assignment) -> Response:
        tools = await self._toolbox.definitions(assignment.variant)
        async with self._toolbox.code.session(assignment.variant, assignment.fixtures) as session:

            async def turn(history: tuple[Message, ...], said: str) -> Response:
                prompt = prompt_for(self._spec, assignment.variant, history, said)
                return await self._loop(assignment.variant, prompt, tools, session)

            response = await converse(assignment, turn)
            return response.model_copy(update={"end_state": await session.end_state()})

    async def _loop(
        self, variant: Variant, prompt: Prompt, tools: list[dict[str, Any]], session: Session
    ) -> Response:
        claude = self._models.claude(model_of(self._spec, variant), "app")
        body = request_body(claude.spec, prompt, tools)
        steps: list[Message] = []
        for _ in range(self._spec.max_turns):
            blocks, reply = await claude.send(body)
            wants_more = reply.stop_reason in ("tool_use", "pause_turn")
            if not wants_more or not same_model(variant.model, reply.served_model):
                text = label_of(reply.text) if prompt.labels else reply.text
                return _response(reply.model_copy(update={"text": text}), steps)
            calls = [
                (block["id"], await self._toolbox.call(session, block["name"], block["input"]))
                for block in blocks
                if block.get("type") == "tool_use"
            ]
            made = tuple(call for _, call in calls)
            steps.append(Message(role="assistant", text=reply.text, tool_calls=made))
            # Thinking blocks are signed, so every block goes back as it came.
            body["messages"].append({"role": "assistant", "content": blocks})
            if calls:
                results = [tool_result(call_id, call) for call_id, call in calls]
                body["messages"].append({"role": "user", "content": results})
        return Response(transcript=tuple(steps), stop_reason="max_turns")
