"""What the sections of an eval file share."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, ConfigDict, JsonValue

from evalclimb.frozen import Frozen
from evalclimb.variant import Effort

LOCAL_PREFIX = "local:"


class Unquoted(str):
    """A YAML number or boolean as it was typed, beside the value that YAML gives it."""

    value: JsonValue


def restore(data: object) -> object:
    if isinstance(data, dict):
        return {str(key): restore(value) for key, value in data.items()}
    if isinstance(data, list):
        return [restore(value) for value in data]
    return data.value if isinstance(data, Unquoted) else data


FreeJson = Annotated[JsonValue, BeforeValidator(restore)]
"""For a key of no fixed type, where an unquoted number or boolean is one."""


class Section(Frozen):
    model_config = ConfigDict(
        allow_inf_nan=False, coerce_numbers_to_str=True, use_attribute_docstrings=True
    )


class ModelAccess(Section):
    """How a model is reached and how hard it thinks."""

    effort: Effort | None = None
    """Claude's effort; the model's own default if left out."""
    base_url: str | None = None
    """Any server that speaks the Messages API."""
    provider: Literal["anthropic", "bedrock", "vertex"] = "anthropic"


class ModelSpec(ModelAccess):
    model: str
    """A Claude model, or `local:` and a hub id or folder."""

    @property
    def is_local(self) -> bool:
        return self.model.startswith(LOCAL_PREFIX)


class OptionalModel(ModelAccess):
    """A section that may name a model."""

    model: str | None = None
    """A Claude model, or `local:` and a hub id or folder."""

    @property
    def model_spec(self) -> ModelSpec | None:
        if self.model is None:
            return None
        return ModelSpec(**{name: getattr(self, name) for name in ModelSpec.model_fields})
