"""A checkpoint as its publisher saved it: whether it can run here, and its download."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self

from httpx2 import HTTPError
from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.errors import HFValidationError
from pydantic import AliasChoices, BaseModel, Field, ValidationError
from tqdm import tqdm  # type: ignore[import-untyped]

from evalclimb.ground.base.errors import InputError, ServiceError
from evalclimb.ground.base.progress import track

_FILES = ["config.json", "model*.safetensors", "tokenizer*.json", "chat_template.jinja"]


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


def download(name: str) -> Path:
    try:
        # A model that cannot run is refused before its gigabytes are fetched.
        config = hf_hub_download(name, "config.json", tqdm_class=_bar_for(lambda _: None))
        ModelConfig.load(Path(config), name)
        with track(f"Downloading {name} (%)", 100) as advance:
            return Path(
                snapshot_download(name, allow_patterns=_FILES, tqdm_class=_bar_for(advance))
            )
    except HFValidationError as error:
        raise InputError(f"local:{name}: neither a folder nor a hub id. {error}") from None
    except (OSError, HTTPError) as error:
        cause = (str(error).strip() or repr(error)).splitlines()[0]
        raise ServiceError(
            f"Cannot download {name}: {cause}\nCheck the name and the connection, set HF_TOKEN "
            "for a gated model, or name a folder that holds the model."
        ) from None


def _bar_for(advance: Callable[[int], None]) -> Any:
    """The hub draws with tqdm, which would fight our own bars for the terminal."""
    shown = 0

    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, *args: Any, **settings: Any) -> None:
            super().__init__(*args, **settings | {"file": io.StringIO()})

        def display(self, *_: Any, **__: Any) -> None:
            nonlocal shown
            if self.unit == "B" and self.total and self.n:
                percent = int(100 * self.n / self.total)
                advance(percent - shown)
                shown = percent

    return Bar
