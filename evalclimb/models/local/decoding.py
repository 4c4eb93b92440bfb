"""Three ways to answer a prompt: free text, a label, and JSON in a given shape."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evalclimb.errors import CallError
from evalclimb.models.local.chat import ChatTemplate
from evalclimb.models.local.engine import Engine, Generated, Request
from evalclimb.models.local.shape import Shape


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
