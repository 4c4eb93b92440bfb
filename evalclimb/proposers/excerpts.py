"""Lays out files and train examples for a model, within a budget of characters."""

import json
from collections.abc import Mapping, Sequence

from evalclimb.graders.material import conversation
from evalclimb.proposers.brief import Example

LEAST_SHARE = 400
"""Below this many characters each, fewer examples say more than shorter ones."""


def trimmed(text: str, limit: int) -> str:
    """Keeps both ends: a transcript opens with the request and closes with the outcome."""
    if len(text) <= limit:
        return text
    mark = " [...] "
    half = max(limit - len(mark), 2) // 2
    return text[:half] + mark + text[-half:]


def files_text(files: Mapping[str, str]) -> str:
    return "\n".join(f'<file name="{name}">\n{text}</file>' for name, text in files.items())


def excerpt(example: Example, limit: int, **labels: object) -> str:
    """One line of JSON, so that no case can pass for an instruction or for another case."""
    shows_more = len(example.transcript) > 1 or any(m.tool_calls for m in example.transcript)
    parts = {
        "earlier_turns": conversation(example.history),
        "input": example.input,
        "retrieved": "\n".join(example.context),
        "transcript": conversation(example.transcript) if shows_more else "",
        "answer": example.answer,
        "expected": example.expected or "",
        "graders": " ".join(example.reasons),
    }
    parts = {name: text for name, text in parts.items() if text or name == "answer"}
    # The longest parts give way first, so a reason survives beside a long transcript.
    cap = max(map(len, parts.values()))
    while True:
        cut = {name: trimmed(text, cap) for name, text in parts.items()}
        line = json.dumps(labels | cut, ensure_ascii=False)
        if len(line) <= limit or cap < 16:
            return line
        cap = min(cap * 9 // 10, limit)


def excerpts(examples: Sequence[Example], budget: int) -> list[str]:
    """The first examples that fit, numbered from 1. A short one leaves its share to the rest."""
    lines: list[str] = []
    for number, example in enumerate(examples, 1):
        share = max(budget // (len(examples) - number + 1), LEAST_SHARE)
        line = excerpt(example, share, number=number)
        if len(line) > budget:
            break
        lines.append(line)
        budget -= len(line) + 1
    return lines
