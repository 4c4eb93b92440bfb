"""Writes drafted graders as YAML for the user to edit."""

import json
from collections.abc import Sequence

from evalclimb.frozen import Frozen, Result
from evalclimb.graders.drafting import FailureMode
from evalclimb.spec.section import ModelSpec

SHOWN_EXAMPLES = 3


class DraftedMode(Frozen):
    name: str
    count: int
    cases: list[str]
    grader: str | None
    """The type of grader drafted for it; null if the model gave nothing checkable."""


class DraftResult(Result):
    run: str
    model: str
    transcripts: int
    failure_modes: list[DraftedMode]
    file: str | None
    """Null if there was nothing to write."""


def summarise(mode: FailureMode) -> DraftedMode:
    grader = mode.check["type"] if mode.check else "rubric" if mode.criterion else None
    cases = [example.case.id for example in mode.examples]
    return DraftedMode(name=mode.name, count=len(cases), cases=cases, grader=grader)


def draft_yaml(modes: Sequence[FailureMode], model: ModelSpec, transcripts: int) -> str:
    lines = [
        f"# Drafted by {_quoted(model.model)} from {transcripts} train transcripts.",
        "# Edit it, move what you keep into the eval file, and run `evalclimb validate`.",
        "graders:",
    ]
    names: set[str] = set()
    for mode in modes:
        if mode.check:
            named = {} if mode.name in names or not mode.name else {"name": mode.name}
            names.add(mode.name)
            lines += _comment(mode, transcripts, "  ") + _item(mode.check | named, "  ")
    judged = {m.criterion.text: (m, m.criterion) for m in modes if m.criterion and not m.check}
    if judged:
        lines += _item({"type": "rubric"} | model.model_dump(exclude_defaults=True), "  ")
        lines.append("    criteria:")
    for mode, criterion in judged.values():
        lines += _comment(mode, transcripts, "      ")
        lines += _item(criterion.model_dump(exclude_defaults=True), "      ")
    return "\n".join(lines) + "\n"


def _comment(mode: FailureMode, transcripts: int, indent: str) -> list[str]:
    examples = [
        f"{indent}#   case {case.id}: {_quoted(case.input[:60])} -> {_quoted(output.answer[:80])}"
        for case, output in mode.examples[:SHOWN_EXAMPLES]
    ]
    return [f"{indent}# {_quoted(mode.name)}: {len(mode.examples)} of {transcripts}", *examples]


def _item(keys: dict[str, object], indent: str) -> list[str]:
    return [
        f"{indent}{'  ' if position else '- '}{key}: {_quoted(value)}"
        for position, (key, value) in enumerate(keys.items())
    ]


def _quoted(value: object) -> str:
    """JSON is YAML. No character that could end a line, and so a comment, is left raw."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in text)
