"""Takes a model's thinking out of the text that it wrote."""

import json
from contextlib import suppress

import regex

_TAG = "(?:think|thinking|thoughts?|reasoning|scratchpad)"
_OPENS = rf"(?:<{_TAG}(?: [^<>]*)?>|\[THINK\]|◁think▷|<\|channel\|>analysis)"
_CLOSES = rf"(?:</{_TAG}>|\[/THINK\]|◁/think▷|<\|channel\|>final<\|message\|>)"
# What is left of some models' own tokens when a server does not parse them.
_RAW_CLOSES = r"</\w+:think>|<\|end_of_thought\|>|<channel\|>|assistantfinal(?<=\Aanalysis.*)"
_FLAGS = regex.IGNORECASE | regex.DOTALL
_BLOCK = regex.compile(rf"{_OPENS}.*?(?:{_CLOSES}|\Z)", _FLAGS)
_BLOCK_END = regex.compile(_CLOSES, _FLAGS)
_START = regex.compile(rf"\s*(?:<\|start\|>assistant)?{_OPENS}", _FLAGS)
_OPENING = regex.compile(_OPENS, _FLAGS)
_END = regex.compile(rf"(?<![`\"'](?=[^\s`\"']+[`\"']))(?:{_CLOSES}|{_RAW_CLOSES})\s*", _FLAGS)


def without_reasoning(answer: str) -> str:
    """Returns the answer without its `<think>` blocks, whose drafts are not what it says.

    A chat template may have opened a block before the answer began, and a limit may cut one off.
    """
    return str(_BLOCK_END.split(_BLOCK.sub(" ", answer))[-1])


def after_thinking(reply: str, instructions: str = "") -> str:
    """Returns a reply without the thinking that it begins with, and otherwise unchanged.

    The opening tag may be missing. A tag that is quoted, or is inside JSON, is text. So is one such
    as `<reasoning>` that the `instructions` name, since the reply was asked to have that part.
    """
    at = 0
    while (start := _START.match(reply, at)) and not _is_asked_for(start[0].strip(), instructions):
        end = _END.search(reply, at)
        at = end.end() if end else len(reply)
    if not at and (end := _END.search(reply)):
        is_text = _OPENING.search(reply, 0, end.start()) or _is_json(reply)
        at = 0 if is_text else end.end()
    return reply[at:]


def _is_asked_for(tag: str, instructions: str) -> bool:
    return tag != "<think>" and tag in instructions


def _is_json(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        json.loads(text.strip().strip("`").removeprefix("json"))
        return True
    return False
