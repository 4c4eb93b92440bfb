"""Downloads a checkpoint from the Hugging Face hub."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

from httpx2 import HTTPError
from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.errors import HFValidationError
from tqdm import tqdm  # type: ignore[import-untyped]

from evalclimb.errors import InputError, ServiceError
from evalclimb.models.local.config import ModelConfig
from evalclimb.progress import track

_FILES = ["config.json", "model*.safetensors", "tokenizer*.json", "chat_template.jinja"]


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
