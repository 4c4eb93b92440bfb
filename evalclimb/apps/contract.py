"""The JSON that a user's own app receives and returns."""

import json
from typing import Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, JsonValue, ValidationError

from evalclimb.apps.app import CrashError, Response
from evalclimb.conversation import Message, ToolCall
from evalclimb.models.faults import http_fault
from evalclimb.models.model import Usage
from evalclimb.spec.app import AppSpec
from evalclimb.variant import Variant


def request_for(
    app: AppSpec, variant: Variant, history: tuple[Message, ...], said: str
) -> dict[str, Any]:
    return {
        "input": said,
        "history": [message.model_dump(mode="json") for message in history],
        "files": dict(variant.files),
        "model": variant.model,
        "effort": variant.effort,
        "labels": list(app.labels),
    }


class _Lenient(BaseModel):
    """An app may pass on what its SDK gave it, other keys and all."""

    model_config = ConfigDict(extra="ignore", allow_inf_nan=False)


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


class AppReply(_Lenient):
    answer: JsonValue
    tool_calls: list[_ToolCall] = []
    context: list[JsonValue] = []
    usage: _Usage | None = None
    cost_usd: float | None = Field(None, ge=0)
    model: str | None = None
    stop_reason: str | None = None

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

    @property
    def response(self) -> Response:
        answer = as_text(self.answer)
        calls = tuple(
            ToolCall(name=call.name, arguments=call.arguments, result=as_text(call.result) or None)
            for call in self.tool_calls
        )
        acted = [Message(role="assistant", tool_calls=calls)] if calls else []
        return Response(
            answer=answer,
            transcript=(*acted, Message(role="assistant", text=answer)),
            context=tuple(map(as_text, self.context)),
            stop_reason=self.stop_reason or "end_turn",
            served_model=self.model,
        )


def read_reply(value: object) -> AppReply:
    if isinstance(value, str | int | float):
        return AppReply(answer=value)
    if isinstance(value, dict) and value.get("error") and not value.get("answer"):
        raise reported_fault(value["error"])
    try:
        return AppReply.model_validate(value)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the reply"
        raise CrashError(
            f'The app should return text or {{"answer": ...}}, but returned {value!r:.200} '
            f"({place}: {first['msg']})."
        ) from None


def reported_fault(error: object) -> Exception:
    """An app's own API failure is treated as ours would be: retried, and never a score."""
    try:
        fault = _Fault.model_validate(error)
    except ValidationError:
        return CrashError(f"The app reported an error: {error!r:.500}")
    wait = {} if fault.retry_after is None else {"retry-after": str(fault.retry_after)}
    return http_fault("The app's API", fault.status, fault.message, fault.headers | wait)


def as_text(value: JsonValue) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
