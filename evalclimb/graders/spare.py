"""Keeps a judge's paid replies when the grade that they belong to is interrupted.

This is no cache: a reply is handed out once, so two votes are always two calls.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache

from evalclimb.frozen import fingerprint
from evalclimb.models.model import Model, Prompt, Reply
from evalclimb.spec.section import ModelSpec

Spare = dict[str, list[Reply]]
"""Replies by the fingerprint of their model and prompt."""

_received: ContextVar[list[tuple[str, Reply]]] = ContextVar("received")


@lru_cache(maxsize=16)
def spare_of(run: str) -> Spare:
    """Outlives a task's attempt, so that its retry finds it."""
    return {}


@contextmanager
def keeping_replies(spare: Spare) -> Iterator[None]:
    received: list[tuple[str, Reply]] = []
    token = _received.set(received)
    try:
        yield
    except BaseException:
        for key, reply in received:
            spare.setdefault(key, []).append(reply)
        raise
    finally:
        _received.reset(token)


@dataclass(frozen=True)
class SpareFirst:
    """A model that uses up spare replies before it calls. Use it within `keeping_replies`."""

    spec: ModelSpec
    model: Model
    spare: Spare

    async def complete(self, prompt: Prompt) -> Reply:
        key = fingerprint(self.spec, prompt)
        kept = self.spare.get(key)
        reply = kept.pop(0) if kept else await self.model.complete(prompt)
        _received.get().append((key, reply))
        return reply
