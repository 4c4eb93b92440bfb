"""GEPA on the Banking77 task, with its own reflection prompt."""

import argparse
import asyncio
import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gepa

from benchmarks.real.banking_task import MODEL, PLAIN_PROMPT, QUEUES, Ticket, tickets
from evalclimb.conversation import Message
from evalclimb.models.local.model import open_local
from evalclimb.models.model import Prompt, Reply
from evalclimb.stats.interval import paired

REFLECTION_TOKENS = 384


class Adapter:
    propose_new_texts = None  # GEPA reads this to decide that it should reflect by itself

    def __init__(self) -> None:
        self.model = open_local(MODEL, Path())
        self.calls = 0
        self.reflections: list[Reply] = []

    def evaluate(
        self, batch: Sequence[Ticket], candidate: dict[str, str], capture_traces: bool = False
    ) -> Any:
        texts = [ticket.text for ticket in batch]
        replies = self._complete(texts, system=candidate["prompt"], labels=tuple(QUEUES))
        traces = [(ticket, reply.text) for ticket, reply in zip(batch, replies, strict=True)]
        return gepa.EvaluationBatch(
            outputs=[answer for _, answer in traces],
            scores=[float(answer == ticket.queue) for ticket, answer in traces],
            trajectories=traces if capture_traces else None,
        )

    def make_reflective_dataset(
        self, candidate: dict[str, str], eval_batch: Any, components_to_update: list[str]
    ) -> dict[str, list[dict[str, str]]]:
        records = [
            {
                "Inputs": ticket.text,
                "Generated Outputs": answer,
                "Feedback": "Correct."
                if answer == ticket.queue
                else f"Incorrect. The correct answer is '{ticket.queue}'.",
            }
            for ticket, answer in eval_batch.trajectories
        ]
        return {"prompt": records}

    def reflect(self, prompt: str) -> str:
        self.reflections += self._complete([prompt], max_tokens=REFLECTION_TOKENS)
        return self.reflections[-1].text

    def _complete(self, texts: list[str], **settings: Any) -> list[Reply]:
        async def together() -> list[Reply]:
            turns = [(Message(role="user", text=text),) for text in texts]
            prompts = [Prompt(messages=messages, **settings) for messages in turns]
            return await asyncio.gather(*map(self.model.complete, prompts))

        self.calls += len(texts)
        return asyncio.run(together())


def measure(seed: int, budget: int, minibatch: int, adapter: Adapter) -> dict[str, Any]:
    train, heldout, sealed = (
        [ticket for ticket in tickets(seed) if ticket.split == split]
        for split in ("train", "heldout", "sealed")
    )
    plain = {"prompt": PLAIN_PROMPT}
    result = gepa.optimize(
        plain,
        train,
        heldout,
        adapter=adapter,
        reflection_lm=adapter.reflect,
        # An iteration starts if its minibatches fit, so its validation may go over the budget.
        stop_callbacks=lambda _: adapter.calls + 2 * minibatch > budget - 2 * len(sealed),
        reflection_minibatch_size=minibatch,
        seed=seed,
    )
    before, after = (adapter.evaluate(sealed, c).scores for c in (plain, result.best_candidate))
    gain = paired(new - old for old, new in zip(before, after, strict=True))
    return {
        "seed": seed,
        "baseline": sum(before) / len(sealed),
        "best": sum(after) / len(sealed),
        "gain": gain.mean,
        "interval": gain.interval,
        "validation_scores": result.val_aggregate_scores,
        "calls": adapter.calls,
        "reflections": len(adapter.reflections),
        "reflections_cut_off": sum(reply.cut_off for reply in adapter.reflections),
        "reflection_tokens": sum(reply.usage.output_tokens for reply in adapter.reflections),
        "cpu_s": round(time.process_time()),
        "prompt": result.best_candidate["prompt"],
        "passed": "".join(str(int(score)) for score in after),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--budget", type=int, default=530, help="calls, the sealed ones included")
    # A reflection costs as much CPU as 400 trials, and GEPA's default of 3 needs many of them.
    parser.add_argument("--minibatch", type=int, default=24)
    given = parser.parse_args()
    print(json.dumps(measure(given.seed, given.budget, given.minibatch, Adapter()), indent=2))


if __name__ == "__main__":
    main()
