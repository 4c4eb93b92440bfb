"""The one door to a model, for apps, judges, proposers and simulated users alike."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol, Self

from evalclimb.engine.models.stops import FINISHED
from evalclimb.ground.base.conversation import Message, ToolCall
from evalclimb.ground.base.files import Attachment
from evalclimb.ground.base.frozen import Frozen

Json = dict[str, Any]


class Usage(Frozen):
    input_tokens: int = 0
    """Leaves out cached tokens, as the Messages API does."""
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    @property
    def all_input_tokens(self) -> int:
        return self.input_tokens + self.cache_read_tokens + self.cache_write_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: count + vars(other)[name] for name, count in vars(self).items()})


class ToolUse(Frozen):
    """A model's request to call a tool."""

    id: str
    name: str
    arguments: Json | str
    """Text that the model wrote is left as text if it is no JSON object."""

    @classmethod
    def written(cls, id: str, name: str, arguments: Json | str | None) -> Self:
        """Reads a call whose arguments came as text, as in OpenAI's APIs."""
        with suppress(ValueError):
            if isinstance(arguments, str) and isinstance(parsed := json.loads(arguments), dict):
                arguments = parsed
        return cls(id=id, name=name, arguments=arguments or {})

    @property
    def as_json(self) -> str:
        """The arguments. Servers parse those of earlier calls, so broken ones go back as none."""
        arguments = self.arguments if isinstance(self.arguments, dict) else {}
        return json.dumps(arguments, ensure_ascii=False)


class Reply(Frozen):
    text: str
    stop_reason: str = "end_turn"
    """As in the Messages API; `max_tokens` means that the text was cut off."""
    tool_uses: tuple[ToolUse, ...] = ()
    turn: tuple[Json, ...] = ()
    """The reply in its API's own form. A tool loop passes it back, since thinking is signed."""
    served_model: str | None = None
    usage: Usage = Usage()
    cost_usd: float | None = None
    batched: bool = False
    """It came from a batch, which gives the same reply if it is asked again."""

    @property
    def cut_off(self) -> bool:
        return self.stop_reason not in (*FINISHED, "refusal")


class ToolStep(Frozen):
    """One reply in a tool loop, and the result of each tool that it asked for."""

    reply: Reply
    calls: tuple[ToolCall, ...]


class Prompt(Frozen):
    system: str = ""
    """Cached between calls, so put what repeats here."""
    messages: tuple[Message, ...]
    labels: tuple[str, ...] = ()
    """If given, the reply's text is exactly one of these."""
    json_schema: Json | None = None
    """If given, the reply's text is JSON in this shape."""
    max_tokens: int | None = None
    """If left out, the model gets room to answer, and to think if it does."""
    tools: tuple[Json, ...] = ()
    """Each has a `name`, a `description` and an `input_schema`."""
    steps: tuple[ToolStep, ...] = ()
    """The tool loop so far, which follows the last message."""

    @property
    def attachments(self) -> list[Attachment]:
        return [attachment for message in self.messages for attachment in message.attachments]


@dataclass
class Exchange:
    """One request and what has come back so far. A call that fails may still be billed."""

    body: Json
    max_tokens: int
    on_begin: Callable[[], None]
    """Is called when a streamed answer begins."""
    answer: Json | None = None
    lost: bool = False
    """The call may have been billed beyond what `answer` shows."""


class Model(Protocol):
    async def complete(self, prompt: Prompt) -> Reply:
        """Makes one call, with no retry.

        Raises `TransientError` if a retry may help, `CallError` if this prompt cannot
        succeed, `ServiceError` if none can, and `BudgetError` at the cap.
        """
        ...
