"""What the sections of an eval file share, short forms included."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    JsonValue,
    field_validator,
    model_validator,
)
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema, core_schema

from evalclimb.ground.base.frozen import Frozen
from evalclimb.ground.base.variant import Effort

LOCAL_PREFIX = "local:"
ProviderName = Literal["anthropic", "bedrock", "vertex", "openai"]
_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_OWN_PARAMETERS = {
    "model",
    "messages",
    "system",
    "tools",
    "stream",
    "n",
    "output_config",
    "response_format",
}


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
    """How hard the model thinks. Claude takes `low` and above."""
    base_url: str | None = None
    """The address of any server that implements the provider's API."""
    provider: ProviderName = "anthropic"
    """Which API to call."""
    temperature: float | None = Field(None, ge=0, le=2)
    """For servers that accept one. Claude's API does not."""
    parameters: dict[str, FreeJson] = {}
    """More fields for each request, such as `seed` or `max_tokens`."""

    @property
    def is_local(self) -> bool:
        return (getattr(self, "model", None) or "").startswith(LOCAL_PREFIX)

    @field_validator("parameters")
    @classmethod
    def _check_parameters(cls, parameters: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for name, value in parameters.items():
            if name in _OWN_PARAMETERS:
                raise ValueError(f"evalclimb sets {name} itself; remove it")
            if name in _TOKEN_LIMITS and not (isinstance(value, int) and value > 0):
                raise ValueError(f"{name} must be a whole number above 0")
        return parameters

    @model_validator(mode="after")
    def _check_local_has_no_parameters(self) -> Self:
        if self.is_local and (self.temperature or self.parameters):
            raise ValueError("a local model decodes greedily; remove temperature and parameters")
        return self


class ModelSpec(ModelAccess):
    model: str
    """The model's name, or `local:` and a Hugging Face id or folder."""

    @property
    def token_limit(self) -> int | None:
        """The limit of a reply, if `parameters` gives one under any of its names."""
        limits = [self.parameters.get(name) for name in _TOKEN_LIMITS]
        return next((limit for limit in limits if isinstance(limit, int)), None)

    @property
    def passed_on(self) -> dict[str, JsonValue]:
        """The parameters that go into each request as they are."""
        given = {name: it for name, it in self.parameters.items() if name not in _TOKEN_LIMITS}
        return given if self.temperature is None else given | {"temperature": self.temperature}

    def __hash__(self) -> int:
        return hash((self.model, self.effort))


class OptionalModel(ModelAccess):
    """A section that may name a model."""

    model: str | None = None
    """The model's name, or `local:` and a Hugging Face id or folder."""

    @property
    def model_spec(self) -> ModelSpec | None:
        if self.model is None:
            return None
        return ModelSpec(**{name: getattr(self, name) for name in ModelSpec.model_fields})


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str | dict | int | float) else value


class OneOrMore:
    """Marks a list whose only item may stand alone."""

    @staticmethod
    def __get_pydantic_core_schema__(source: object, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_before_validator_function(_as_list, handler(source))

    @staticmethod
    def __get_pydantic_json_schema__(
        schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        many = handler(schema)
        return {"anyOf": [many, many["items"]]}


Names = Annotated[tuple[str, ...], OneOrMore]


class Abbreviable(Section):
    """A section that may be written as the text of its main key."""

    main_key: ClassVar[str]

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, given: object) -> object:
        return {cls.main_key: given} if isinstance(given, str) else given

    @classmethod
    def __get_pydantic_json_schema__(
        cls, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        described = handler(schema)
        handler.resolve_ref_schema(described)["type"] = ["object", "string"]
        return described
