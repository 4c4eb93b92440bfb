"""A model that runs on this machine's CPU."""

import threading
from functools import lru_cache
from pathlib import Path

from evalclimb.engine.models.model import Model, Prompt, Reply, Usage
from evalclimb.engine.models.names import ANSWER_TOKENS
from evalclimb.engine.models.structured import with_outline
from evalclimb.ground.base.errors import BadRequestError, InputError

try:
    from evalclimb.engine.models.local.chat import ChatTemplate
    from evalclimb.engine.models.local.checkpoint import ModelConfig
    from evalclimb.engine.models.local.convert import converted
    from evalclimb.engine.models.local.decoding import Decoder, Shape
    from evalclimb.engine.models.local.engine import Engine
except ModuleNotFoundError as missing:
    raise InputError(
        f"A local: model needs {missing.name}. In evalclimb's folder, run: pip install '.[local]'"
    ) from None

_opening = threading.Lock()


def open_local(name: str, root: Path) -> Model:
    """`name` is a folder, relative to `root`, or a hub id. Downloads and converts on first use."""
    with _opening:
        return _load(converted(name, root))


class LocalModel:
    def __init__(self, folder: Path) -> None:
        config = ModelConfig.load(folder / "checkpoint.json")
        self._chat = ChatTemplate(folder)
        self._context = config.max_position_embeddings
        ends = config.eos_token_id
        listed = [self._chat.end_token, *(ends if isinstance(ends, list) else [ends])]
        self._end_tokens = [token for token in listed if token is not None]
        self._engine = Engine(folder, config, self._end_tokens)

    async def complete(self, prompt: Prompt) -> Reply:
        shape = Shape(prompt.json_schema) if prompt.json_schema else None
        prefix, rest = self._chat.prompt(with_outline(prompt).system.lstrip("\n"), prompt.messages)
        length = len(prefix) + len(rest)
        if length >= self._context:
            raise BadRequestError(
                f"The prompt has {length:,} tokens, and this model reads {self._context:,}."
            )
        decoder = Decoder(self._engine, self._chat, self._end_tokens, prefix, rest)
        max_tokens = min(prompt.max_tokens or ANSWER_TOKENS, self._context - length)
        if prompt.labels:
            answer = await decoder.label(prompt.labels)
        elif shape:
            answer = await decoder.json(shape, max_tokens)
        else:
            answer = await decoder.text(max_tokens)
        return Reply(
            text=answer.text,
            stop_reason="end_turn" if answer.finished else "max_tokens",
            usage=Usage(input_tokens=length, output_tokens=len(self._chat.encode(answer.text))),
        )


# An app, a judge and a proposer. Each holds gigabytes, so a ladder's earlier models must go.
_load = lru_cache(maxsize=3)(LocalModel)
