"""Finds the handbook's closest passages by shared words, and has Claude answer from them."""

import re
from pathlib import Path
from typing import Any

import anthropic

PASSAGES = (Path(__file__).parent / "handbook.md").read_text("utf-8").strip().split("\n\n")


def stems(text: str) -> set[str]:
    return {word[:5] for word in re.findall(r"\w{3,}", text.lower())}


def retrieve(question: str, count: int = 2) -> list[str]:
    return sorted(PASSAGES, key=lambda passage: -len(stems(passage) & stems(question)))[:count]


def answer(request: dict[str, Any]) -> dict[str, Any]:
    context = retrieve(request["input"])
    asked = "\n\n".join([*context, f"Question: {request['input']}"])
    reply = anthropic.Anthropic(max_retries=0).messages.create(
        model=request["model"],
        max_tokens=2048,
        system=request["files"]["prompt.md"],
        messages=[{"role": "user", "content": asked}],
    )
    return {
        "answer": "".join(block.text for block in reply.content if block.type == "text"),
        "context": context,
        "usage": reply.usage.model_dump(),
        "stop_reason": reply.stop_reason,
    }
