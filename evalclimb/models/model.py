"""The one door to a model, for apps, judges and proposers alike."""

from typing import Any, Protocol

from evalclimb.conversation import Message
from evalclimb.frozen import Frozen

USUAL_MAX_TOKENS = 4096


class Usage(Frozen):
    input_tokens: int = 0
    """Leaves out cached tokens, as the Messages API does."""
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: count + vars(other)[name] for name, count in vars(self).items()})


class Prompt(Frozen):
    system: str = ""
    """Cached between calls, so put what repeats here."""
    messages: tuple[Message, ...]
    labels: tuple[str, ...] = ()
    """If given, the reply's text is exactly one of these."""
    json_schema: dict[str, Any] | None = None
    """If given, the reply's text is JSON in this shape."""
    max_tokens: int = USUAL_MAX_TOKENS


class Reply(Frozen):
    text: str
    stop_reason: str = "end_turn"
    """As in the Messages API; `max_tokens` means that the text was cut off."""
    served_model: str | None = None
    usage: Usage = Usage()
    cost_usd: float | None = None

    @property
    def cut_off(self) -> bool:
        return self.stop_reason not in ("end_turn", "stop_sequence", "refusal")


class Model(Protocol):
    async def complete(self, prompt: Prompt) -> Reply:
        """Makes one call, with no retry.

        Raises `TransientError` if a retry may help, `CallError` if this prompt cannot
        succeed, `ServiceError` if none can, and `BudgetError` at the cap.
        """
        ...
