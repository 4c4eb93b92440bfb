"""The most tokens that a request can make a model read, and the fewest."""

import base64
import math
from typing import Any

from evalclimb.engine.models.model import Json, Prompt, Usage
from evalclimb.engine.models.names import identify
from evalclimb.ground.base.errors import CallError
from evalclimb.ground.formats.media import page_texts
from evalclimb.ground.formats.record import BadRecordError

HIDDEN_TOKENS = 1000  # the API adds its own instructions for tools and structured output
# A picture is scaled down before it is counted. OpenAI's small models count the most for one.
CLAUDE_IMAGE_TOKENS, IMAGE_TOKENS = 5000, 50_000
SMALLEST_CONTEXT, CHARS_PER_TOKEN = 1024, 4
_IMAGES = ("image", "image_url", "input_image")
_DOCUMENTS = ("document", "file", "input_file")
_RUN_BY_THE_PROVIDER = ("web_search", "web_fetch", "file_search", "code_", "mcp", "image_gen")
_KEPT_BY_THE_PROVIDER = ("conversation", "prompt", "mcp_servers", "web_search_options")


def most_input_tokens(model: str, request: Json) -> float:
    """Returns infinity if the provider adds input that the request does not show."""
    kinds = (str(tool.get("type")) for tool in request.get("tools") or ())
    if any(kind.startswith(_RUN_BY_THE_PROVIDER) for kind in kinds):
        return math.inf
    if any(request.get(key) is not None for key in _KEPT_BY_THE_PROVIDER):
        return math.inf
    is_claude = identify(model).maker == "anthropic"
    return HIDDEN_TOKENS + _tokens(request, CLAUDE_IMAGE_TOKENS if is_claude else IMAGE_TOKENS)


def require_whole_prompt(model: str, prompt: Prompt, usage: Usage) -> None:
    """Raises if the usage shows that a server cut the prompt to fit its context, as Ollama does.

    It did if it read fewer tokens than the prompt has words, or exactly a power of two where the
    prompt's length suggests more.
    """
    if (read := usage.all_input_tokens) < SMALLEST_CONTEXT:
        return
    results = [call.result or "" for step in prompt.steps for call in step.calls]
    text = " ".join([prompt.system, *(message.text for message in prompt.messages), *results])
    if read < len(text.split()) or (read.bit_count() == 1 and read < len(text) / CHARS_PER_TOKEN):
        raise CallError(
            f"{model} read only {read:,} tokens of a prompt of {len(text):,} characters, so its "
            "server cut the prompt short. Give the server a larger context. For Ollama, set "
            "OLLAMA_CONTEXT_LENGTH where it runs."
        )


def _tokens(value: Any, per_image: int) -> float:
    """No token of text is shorter than a byte."""
    if isinstance(value, list | tuple):
        return 2 + sum(_tokens(item, per_image) for item in value)
    if not isinstance(value, dict):
        return 4 + len(str(value).encode(errors="replace"))
    kind = value.get("type")
    if kind in _IMAGES:
        return per_image
    if kind in _DOCUMENTS:
        source = value.get("source") or value.get("file") or value
        if isinstance(source, dict) and source.get("type") not in ("text", "content"):
            return _pdf_tokens(str(source.get("data") or source.get("file_data")), per_image)
    return sum(4 + len(key) + _tokens(item, per_image) for key, item in value.items())


def _pdf_tokens(encoded: str, per_image: int) -> float:
    """Each page is read as its text and as a picture. `encoded` is base64, or a data URL."""
    try:
        pages = page_texts(base64.b64decode(encoded.rpartition(",")[2]))
    except (ValueError, BadRecordError):  # such as a file that is named by its address
        return math.inf
    return sum(per_image + len(page.encode(errors="replace")) for page in pages)
