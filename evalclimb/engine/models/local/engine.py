"""Greedy decoding on CTranslate2, with concurrent requests batched and prefixes cached."""

import asyncio
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import ctranslate2
import numpy as np
import psutil
from numpy.typing import NDArray

from evalclimb.engine.models.local.checkpoint import ModelConfig

PREFIX_CACHE_BYTES = 2 * 2**30
BATCH_BYTES = 2 * 2**30
LONG_REPLY_TOKENS = 512
_LINGER_S = 0.02


class Generated(NamedTuple):
    tokens: list[int]
    """With the end token, if one was reached."""
    logits: NDArray[np.float32]
    """Those that the last token was chosen from. Empty unless asked for."""


@dataclass(frozen=True, eq=False)
class Request:
    prefix: tuple[int, ...]
    """The start of the prompt that other requests are likely to share."""
    rest: Sequence[int]
    max_tokens: int
    wants_logits: bool = False
    stop: Callable[[list[int]], bool] = lambda _: False
    """Is shown the tokens so far, after each one."""
    result: Future[Generated] = field(default_factory=Future)


def next_batch(pending: Sequence[Request], room_tokens: int) -> list[Request]:
    """The oldest request, and those that are cheaper to run with it than apart.

    A batch reads its shortest prompt in one pass over the weights, and then takes a pass for each
    further token, so lengths may differ only by a fraction of the reply. The two ways of reading
    round differently; a choice of label has equal lengths, and so never depends on its batch.
    """
    oldest = pending[0]
    reply = min(oldest.max_tokens, LONG_REPLY_TOKENS)
    reply_room = reply * (2 if oldest.wants_logits else 1)  # logits take as much again
    alike = [
        request
        for request in pending
        if (request.prefix, request.wants_logits) == (oldest.prefix, oldest.wants_logits)
    ]
    batch: list[Request] = []
    for request in sorted(alike, key=lambda request: len(request.rest)):
        size = len(request.prefix) + len(request.rest) + reply_room
        gap = len(request.rest) - len(batch[-1].rest) if batch else 0
        if gap > min(reply // 4, 32) or size * (len(batch) + 1) > room_tokens:
            if oldest in batch:
                break
            batch = []
        batch.append(request)
    return batch


class Engine:
    """Serves any number of event loops from one thread, which uses every core."""

    def __init__(self, folder: Path, config: ModelConfig, end_tokens: Sequence[int]) -> None:
        self._folder = folder
        self._end_tokens = list(end_tokens)
        # A key and a value for each layer, in float32, and expanded to all heads.
        self._token_bytes = 2 * config.num_hidden_layers * config.hidden_size * 4
        self._generator: Any = None
        self._cached: set[tuple[int, ...]] = set()
        self._pending: list[Request] = []
        self._lock = threading.Lock()
        self._worker = ThreadPoolExecutor(1, "local-model")

    async def run(self, request: Request) -> Generated:
        with self._lock:
            self._pending.append(request)
        self._worker.submit(self._serve)
        return await asyncio.wrap_future(request.result)

    def _serve(self) -> None:
        batch = self._take()
        if not batch:
            return
        try:
            for request, generated in zip(batch, self._generate(batch), strict=True):
                with suppress(InvalidStateError):  # its caller was cancelled
                    request.result.set_result(generated)
        except Exception as error:  # raised again in each caller
            for request in batch:
                with suppress(InvalidStateError):
                    request.result.set_exception(error)

    def _take(self) -> list[Request]:
        seen = 0
        while seen < len(self._pending):  # concurrent callers arrive a moment apart
            seen = len(self._pending)
            time.sleep(_LINGER_S)
        with self._lock:
            waiting = [request for request in self._pending if not request.result.cancelled()]
            batch = next_batch(waiting, BATCH_BYTES // self._token_bytes) if waiting else []
            self._pending = [request for request in waiting if request not in batch]
        return batch

    def _generate(self, batch: list[Request]) -> list[Generated]:
        written: list[list[int]] = [[] for _ in batch]

        def is_finished(step: Any) -> bool:
            index: int = step.batch_id
            request, tokens = batch[index], written[index]
            tokens.append(step.token_id)
            return (
                len(tokens) >= request.max_tokens
                or request.result.cancelled()
                or request.stop(tokens)
            )

        prefix, wants_logits = batch[0].prefix, batch[0].wants_logits
        results = self._generator_with_room_for(prefix).generate_batch(
            [list(map(str, request.rest)) for request in batch],
            static_prompt=list(map(str, prefix)),
            include_prompt_in_result=False,
            max_length=max(request.max_tokens for request in batch),
            end_token=self._end_tokens,
            return_logits_vocab=wants_logits,
            callback=is_finished,
        )
        return [
            Generated(tokens, np.array(result.logits[0][-1] if wants_logits else [], np.float32))
            for tokens, result in zip(written, results, strict=True)
        ]

    def _generator_with_room_for(self, prefix: tuple[int, ...]) -> Any:
        """CTranslate2 never drops a cached prefix, so a full cache means loading afresh."""
        needed = sum(map(len, self._cached | {prefix})) * self._token_bytes
        if needed > PREFIX_CACHE_BYTES and prefix not in self._cached:
            self._generator = None
            self._cached.clear()
        if self._generator is None:
            self._generator = ctranslate2.Generator(str(self._folder), intra_threads=_threads())
        self._cached.add(prefix)
        return self._generator


def _threads() -> int:
    if os.environ.get("OMP_NUM_THREADS"):
        return 0  # CTranslate2 then reads the variable; without it, it would stop at four
    cores: int = psutil.cpu_count(logical=False) or 1
    return min(cores, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else cores
