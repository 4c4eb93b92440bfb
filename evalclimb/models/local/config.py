"""A checkpoint's `config.json`, and which checkpoints can run."""

from pathlib import Path
from typing import Literal, Self

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from evalclimb.errors import InputError


class Rope(BaseModel):
    rope_type: Literal["default", "linear", "llama3"] = Field(
        "default", validation_alias=AliasChoices("rope_type", "type")
    )
    rope_theta: float | None = None
    factor: float = 1
    low_freq_factor: float = 1
    high_freq_factor: float = 4
    original_max_position_embeddings: int = 0


class ModelConfig(BaseModel):
    model_type: Literal["llama", "smollm3"]
    hidden_act: Literal["silu"] = "silu"
    quantization_config: None = None
    use_sliding_window: Literal[False] = False
    vocab_size: int
    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int | None = None
    head_dim: int | None = None
    max_position_embeddings: int = 2048
    rms_norm_eps: float = 1e-6
    tie_word_embeddings: bool = False
    eos_token_id: int | list[int] | None = None
    no_rope_layers: list[int] | None = None
    rope_theta: float = 10_000
    rope_scaling: Rope | None = None
    rope_parameters: Rope | None = None
    """Where transformers 5 keeps the two keys above."""

    @property
    def rope(self) -> Rope:
        return self.rope_parameters or self.rope_scaling or Rope()

    @classmethod
    def load(cls, path: Path, name: str = "") -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except OSError as error:
            problem = f"{path}: {error.strerror}"
        except ValidationError as invalid:
            first = invalid.errors()[0]
            key = ".".join(map(str, first["loc"]))
            wrong_value = key and first["type"] != "missing"
            found = f"has {key} {first['input']!r:.60}" if wrong_value else f"{key}: {first['msg']}"
            problem = f"its config.json {found}"
        raise InputError(
            f"local:{name or path.parent} cannot run here: {problem}. Use an unquantised "
            "Llama-family or SmolLM3 model, or serve this one and set `base_url`."
        )
