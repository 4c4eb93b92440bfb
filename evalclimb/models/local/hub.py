"""Downloads a checkpoint from the Hugging Face hub."""

from pathlib import Path

from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.errors import HFValidationError, HTTPError

from evalclimb.errors import InputError, ServiceError
from evalclimb.models.local.config import ModelConfig

_FILES = ["config.json", "model*.safetensors", "tokenizer*.json", "chat_template.jinja"]


class DownloadError(ServiceError):
    """The hub is out of reach, or does not give this model."""


def download(name: str) -> Path:
    try:
        # A model that cannot run is refused before its gigabytes are fetched.
        ModelConfig.load(Path(hf_hub_download(name, "config.json")), name)
        return Path(snapshot_download(name, allow_patterns=_FILES))
    except HFValidationError as error:
        raise InputError(f"local:{name}: neither a folder nor a hub id. {error}") from None
    except (OSError, HTTPError) as error:
        raise DownloadError(
            f"Cannot download {name}: {str(error).strip().splitlines()[0]} Check the name and "
            "the connection, set HF_TOKEN for a gated model, or name a folder that holds it."
        ) from None
