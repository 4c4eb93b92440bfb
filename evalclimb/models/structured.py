"""Asks a model for a typed value."""

from typing import TypeVar

from pydantic import BaseModel, ValidationError

from evalclimb.errors import CallError
from evalclimb.models.model import Model, Prompt, Reply

Value = TypeVar("Value", bound=BaseModel)


class MalformedReplyError(CallError):
    """The reply was cut off, refused, or not in the shape asked for. It was still paid for."""

    def __init__(self, message: str, reply: Reply) -> None:
        super().__init__(message)
        self.reply = reply


async def ask(model: Model, prompt: Prompt, shape: type[Value]) -> tuple[Value, Reply]:
    schema = shape.model_json_schema()
    reply = await model.complete(prompt.model_copy(update={"json_schema": schema}))
    if reply.cut_off or reply.stop_reason == "refusal":
        raise MalformedReplyError(f"The reply stopped early ({reply.stop_reason}).", reply)
    try:
        return shape.model_validate_json(reply.text), reply
    except ValidationError as invalid:
        first = invalid.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the reply"
        raise MalformedReplyError(
            f"Not the JSON asked for: {place}: {first['msg']}.", reply
        ) from None
