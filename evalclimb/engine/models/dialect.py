"""The form of request that a server takes for a model: guessed from its name, and then learnt."""

import re
from dataclasses import dataclass
from typing import Self

from evalclimb.engine.models.names import identify

FIRST_WITH_BREAKPOINTS = (5, 6)
_WANTS_RESPONSES = re.compile(r"/responses|Responses API|not a chat model|chatCompletion operation")
_NAMES_THE_LIMIT = re.compile(r"max_(?:completion_|output_)?tokens|maximum context length")
_IS_ABOUT_SIZE = re.compile(r"too (?:large|high)|exceed|at most|less than|range|maximum|between")
_NAMES_THE_SCHEMA = re.compile(
    r"output_config(?:\.format|: Extra)|text\.format|response_format|json_schema|structured.output",
    re.IGNORECASE,
)
_NAMES_A_BREAKPOINT = re.compile(r"prompt_cache_(?:options|breakpoint)")


@dataclass
class Dialect:
    new_limit: bool = False
    """Chat Completions takes the token limit under its new name."""
    breakpoints: bool | None = None
    """OpenAI's cache shares a prefix only if it is marked. None until that is known."""
    responses: bool = False
    """The request needs OpenAI's Responses API."""
    schemas: bool = True
    """It takes a JSON schema. Otherwise the prompt has to carry it."""

    @classmethod
    def of(cls, model: str) -> Self:
        named = identify(model)
        is_openai = named.maker == "openai"
        is_recent = is_openai and (named.version or (0, 0)) >= FIRST_WITH_BREAKPOINTS
        return cls(new_limit=is_openai, breakpoints=is_recent or None)

    def learn_from(self, refusal: str) -> None:
        """Stops using what a refusal names."""
        if _WANTS_RESPONSES.search(refusal):
            self.responses = True
        elif _NAMES_A_BREAKPOINT.search(refusal):
            self.breakpoints = False
        elif _NAMES_THE_SCHEMA.search(refusal):
            self.schemas = False
        elif _NAMES_THE_LIMIT.search(refusal) and not refuses_the_size(refusal):
            self.new_limit = True


def refuses_the_size(refusal: str) -> bool:
    """Returns whether a refusal says that the limit on the reply's tokens is too high."""
    return bool(_NAMES_THE_LIMIT.search(refusal) and _IS_ABOUT_SIZE.search(refusal))
