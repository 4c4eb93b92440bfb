"""What a model's name says: which model it is, and how much room it needs to think."""

import re
from functools import lru_cache
from typing import NamedTuple

from evalclimb.ground.spec.section import ModelSpec

ANSWER_TOKENS, THINKING_TOKENS, LONG_THINKING_TOKENS = 4096, 16_000, 64_000

_DATE = re.compile(r"(20\d\d)-?(\d\d)-?(\d\d)")
_CLAUDE_TIER = re.compile(r"haiku|sonnet|opus|fable|mythos")
_CLAUDE_VERSION = re.compile(r"-(\d)(?:[-.](\d))?(?![a-z\d])")
_OPENAI_SIZE = "mini|nano|pro|turbo|codex|luna|terra|sol|astra"
_OPENAI = re.compile(rf"(?:^|/)(gpt-|o)(\d)(?:\.(\d))?(o?(?:-(?:{_OPENAI_SIZE}))*)")


class Identity(NamedTuple):
    """The parts of a name that tell models apart. A part that the name leaves open is None."""

    maker: str | None = None
    tier: str | None = None
    version: tuple[int, int] | None = None
    date: str | None = None


@lru_cache
def identify(name: str) -> Identity:
    """Reads a name in any cloud's or gateway's spelling. An alias leaves every part open."""
    name = name.lower()
    dated = _DATE.search(name)
    date, name = "".join(dated.groups()) if dated else None, _DATE.sub("", name)
    if claude := name.partition("claude")[2]:
        tier, number = _CLAUDE_TIER.search(claude), _CLAUDE_VERSION.search(claude)
        version = (int(number[1]), int(number[2] or 0)) if number else None
        return Identity("anthropic", tier[0] if tier else None, version, date)
    if found := _OPENAI.search(name):
        series, major, minor, size = found.groups()
        return Identity("openai", series + size, (int(major), int(minor or 0)), date)
    return Identity()


def same_model(asked: str | None, served: str | None) -> bool:
    """Returns False if the two names contradict each other. An alias contradicts none."""
    pairs = zip(identify(asked or ""), identify(served or ""), strict=True)
    return all(ours is None or theirs is None or ours == theirs for ours, theirs in pairs)


class ServedModels:
    """Catches another model's answer, also behind an alias: the first to answer must go on."""

    def __init__(self, first: dict[str | None, str]) -> None:
        self._first = first

    def mismatch(self, asked: str | None, served: str | None) -> str | None:
        """Returns what is wrong with this answer's model, or None if it is the right one."""
        if not (asked and served):
            return None
        if not same_model(asked, served):
            return f"Asked for {asked}, but {served} answered."
        first = self._first.setdefault(asked, served)
        are_known = identify(first).version and identify(served).version
        if served in (asked, first) or (are_known and same_model(first, served)):
            return None
        return f"{first} answered for {asked} earlier in this run, and now {served} did."


def is_told_to_think(spec: ModelSpec) -> bool:
    return bool(spec.effort) or "thinking" in spec.parameters


def thinks(spec: ModelSpec) -> bool:
    """Returns whether a model thinks before it answers, by default or because it is asked to."""
    if spec.is_local:
        return False
    maker, tier, version, _ = identify(spec.model)
    if is_told_to_think(spec):
        return True
    if version is None:
        # An alias of Claude most likely thinks. Other servers refuse a limit above their context.
        return spec.provider != "openai"
    return version >= (5, 0) or (maker == "openai" and not (tier or "").startswith("gpt"))


def usual_max_tokens(spec: ModelSpec) -> int:
    """Returns the limit of a reply where none is set. Thinking counts against it."""
    if not thinks(spec):
        return ANSWER_TOKENS
    return LONG_THINKING_TOKENS if spec.effort in ("xhigh", "max") else THINKING_TOKENS
