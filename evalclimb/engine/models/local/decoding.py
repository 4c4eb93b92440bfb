"""Three ways to answer a prompt: free text, a label, and JSON in a given shape."""

import heapq
import json
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import regex

from evalclimb.engine.models.local.chat import ChatTemplate
from evalclimb.engine.models.local.engine import Engine, Generated, Request
from evalclimb.engine.models.structured import alternatives, resolved
from evalclimb.ground.base.errors import CallError

_CHARACTER = r'(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})'
_INTEGER = r"-?(?:0|[1-9][0-9]{0,15})"
_SCALARS = {
    "boolean": "(?:true|false)",
    "null": "null",
    "integer": _INTEGER,
    "number": rf"{_INTEGER}(?:\.[0-9]{{1,15}})?",
}
_MAX_DEPTH = 16


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


class Shape:
    """A JSON Schema as a pattern that text can be held to while it is being written.

    It allows one layout only: one line, with every property, in the schema's order.
    """

    def __init__(self, schema: dict[str, Any]) -> None:
        self._root = schema
        self._pattern = regex.compile(self._compile(schema, 0))
        self._alphabet = sorted(set(string.printable + _json(schema)))

    def allows(self, start: str) -> bool:
        return self._pattern.fullmatch(start, partial=True) is not None

    def is_whole(self, text: str) -> bool:
        return self._pattern.fullmatch(text) is not None

    def extend(self, start: str) -> str:
        """Adds the characters about which there is no choice."""
        while not self.is_whole(start):
            allowed = (start + char for char in self._alphabet if self.allows(start + char))
            longer = list(islice(allowed, 2))
            if len(longer) != 1:
                break
            start = longer[0]
        return start

    def _compile(self, schema: dict[str, Any], depth: int) -> str:
        if depth > _MAX_DEPTH:
            raise CallError("A local model cannot follow a recursive JSON Schema.")
        schema = resolved(schema, self._root)
        values = [schema["const"]] if "const" in schema else schema.get("enum", [])
        options = [regex.escape(_json(value)) for value in values]
        if options := options or [self._compile(one, depth + 1) for one in alternatives(schema)]:
            return f"(?:{'|'.join(options)})"
        kind = schema.get("type", "string")
        if kind == "object":
            members = ", ".join(
                regex.escape(f"{_json(name)}: ") + self._compile(member, depth + 1)
                for name, member in schema.get("properties", {}).items()
            )
            return rf"\{{{members}\}}"
        if kind == "array":
            item = self._compile(schema.get("items", {}), depth + 1)
            fewest, most = schema.get("minItems", 0), schema.get("maxItems")
            more = f"{{{max(fewest - 1, 0)},{most - 1 if most else ''}}}"
            return rf"\[(?:{item}(?:, {item}){more}){'' if fewest else '?'}\]"
        if kind == "string":
            return f'"{_CHARACTER}{{{schema.get("minLength", 0)},{schema.get("maxLength", "")}}}"'
        return _SCALARS[kind]


class Answer(NamedTuple):
    text: str
    finished: bool = True


@dataclass(frozen=True)
class Decoder:
    """Answers one prompt."""

    engine: Engine
    chat: ChatTemplate
    end_tokens: Sequence[int]
    prefix: tuple[int, ...]
    rest: list[int]

    async def text(self, max_tokens: int) -> Answer:
        tokens, _ = await self.engine.run(Request(self.prefix, self.rest, max_tokens))
        finished = tokens[-1] in self.end_tokens
        return Answer(self.chat.decode(tokens[:-1] if finished else tokens).strip(), finished)

    async def label(self, labels: Sequence[str]) -> Answer:
        """The likeliest label, if at each token the model may only go on with some label.

        The search is best-first, so the model runs again only where the labels that lead
        share their first tokens.
        """
        spelt = {(*self.chat.encode(label), self.end_tokens[0]): label for label in labels}
        frontier = [(0.0, sorted(spelt))]
        while True:
            surprise, group = heapq.heappop(frontier)
            if len(group) == 1:
                return Answer(spelt[group[0]])
            fork = next(i for i, token in enumerate(group[0]) if token != group[-1][i])
            _, logits = await self._continue(group[0][:fork], 1)
            branches = sorted({tokens[fork] for tokens in group})
            total = np.logaddexp.reduce(logits[branches])
            for branch in branches:
                members = [tokens for tokens in group if tokens[fork] == branch]
                heapq.heappush(frontier, (surprise + float(total - logits[branch]), members))

    async def json(self, shape: Shape, max_tokens: int) -> Answer:
        """Lets the model write freely, and steps in only where a token would break the shape.

        CTranslate2 cannot mask tokens or resume, so each step in reads the prompt again.
        """
        previous, text = None, shape.extend("")
        while not shape.is_whole(text):
            # A space belongs to the token that follows it, unless the model has put it alone.
            written = self.chat.encode(text if text == previous else text.removesuffix(" "))
            previous = text
            if len(written) >= max_tokens:
                return Answer(text, finished=False)
            text = shape.extend(await self._write_on(shape, written, max_tokens - len(written)))
        return Answer(text)

    async def _write_on(self, shape: Shape, written: list[int], max_tokens: int) -> str:
        def spell(tokens: Sequence[int]) -> str:
            return self.chat.decode([*written, *tokens])

        def should_stop(tokens: list[int]) -> bool:
            return not shape.allows(spell(tokens)) or shape.is_whole(shape.extend(spell(tokens)))

        tokens, logits = await self._continue(written, max_tokens, should_stop)
        before = spell(tokens[:-1])
        for last in np.argsort(-logits).tolist():
            text = spell([*tokens[:-1], last])
            # Of `",` at the end of a full list, the quote still says that the string is over.
            if not shape.allows(text) and '"' in text[len(before) :]:
                text = text[: text.index('"', len(before)) + 1]
            if text != before and shape.allows(text):  # a control token spells nothing
                return text
        raise CallError("The local model has no token that fits the JSON Schema.")

    async def _continue(
        self,
        written: Sequence[int],
        max_tokens: int,
        stop: Callable[[list[int]], bool] = Request.stop,
    ) -> Generated:
        request = Request(self.prefix, [*self.rest, *written], max_tokens, True, stop)
        return await self.engine.run(request)
