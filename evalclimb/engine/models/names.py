"""What a model's name says: which model it is, and how much room it needs to think."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import genai_prices

from evalclimb.ground.spec.section import ModelSpec

ANSWER_TOKENS, THINKING_TOKENS, LONG_THINKING_TOKENS = 4096, 16_000, 64_000

_DATE = re.compile(r"(20\d\d)-?(\d\d)-?(\d\d)")
_CLAUDE_TIER = re.compile(r"haiku|sonnet|opus|fable|mythos")
_CLAUDE_VERSION = re.compile(r"-(\d)(?:[-.](\d))?(?![a-z\d])")
_OPENAI_SIZE = "mini|nano|pro|turbo|codex|luna|terra|sol|astra"
_OPENAI = re.compile(rf"(?:^|/)(gpt-|o)(\d)(?:\.(\d))?(o?(?:-(?:{_OPENAI_SIZE}))*)(.*)")
_ID_ENDING = re.compile(r"(?:-(?:chat|latest|preview|max|\d+k?|(?=-|$)))*(?::\w+)?")
_THINKS_BY_DEFAULT = re.compile(
    r"gemini-(?!1|2\.0)|deepseek.*(?:r1|reasoner)|qwen-?3|qwq|gpt-oss|thinking|reasoning"
)
_DEPLOYED = " deployed as "
_AZURE = re.compile(r"\.azure\.|/openai/(?:v1|deployments)")


class Identity(NamedTuple):
    """The parts of a name that tell models apart. A part that the name leaves open is None."""

    maker: str | None = None
    tier: str | None = None
    version: tuple[int, int] | None = None
    date: str | None = None
    is_id: bool = False
    """It is the maker's own name. In free text, such as a deployment's, the parts are hints."""


@lru_cache
def identify(name: str) -> Identity:
    """Reads a name in any cloud's or gateway's spelling. An alias leaves every part open."""
    name = name.lower()
    dated = _DATE.search(name)
    date, name = "".join(dated.groups()) if dated else None, _DATE.sub("", name)
    if claude := name.partition("claude")[2]:
        tier, number = _CLAUDE_TIER.search(claude), _CLAUDE_VERSION.search(claude)
        version = (int(number[1]), int(number[2] or 0)) if number else None
        return Identity(
            "anthropic", tier[0] if tier else None, version, date, _DEPLOYED not in name
        )
    if found := _OPENAI.search(name):
        series, major, minor, size, ending = found.groups()
        size = size or _usual_size(found[0].removesuffix(ending).lstrip("/"))
        version = (int(major), int(minor or 0))
        return Identity("openai", series + size, version, date, bool(_ID_ENDING.fullmatch(ending)))
    return Identity()


def _usual_size(name: str) -> str:
    """Returns the size that a bare version stands for, as `gpt-5.6` does for `gpt-5.6-sol`."""
    with suppress(LookupError):
        listed = genai_prices.calc_price(genai_prices.Usage(), name, provider_id="openai")
        if found := _OPENAI.search(listed.model.id):
            return found[4]
    return ""


def names_differ(one: str, other: str) -> bool:
    """Returns whether two names suggest different models."""
    pairs = zip(identify(one)[:-1], identify(other)[:-1], strict=True)
    return any(ours and theirs and ours != theirs for ours, theirs in pairs)


def same_model(asked: str | None, served: str | None) -> bool:
    """Returns False if the two names contradict each other. An alias contradicts none."""
    are_ids = identify(asked or "").is_id and identify(served or "").is_id
    return not (are_ids and names_differ(asked or "", served or ""))


def served_name(asked: str, answer: dict[str, Any], address: str) -> str | None:
    """Returns the model that answered. On Azure, any name may be a deployment of any model."""
    served = str(answer.get("model") or "") or None
    is_azure = "prompt_filter_results" in answer or _AZURE.search(address)
    return f"{served}{_DEPLOYED}{asked}" if is_azure and not same_model(asked, served) else served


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
        are_known = all(it.is_id and it.version for it in map(identify, (first, served)))
        if served in (asked, first) or (are_known and same_model(first, served)):
            return None
        return f"{first} answered for {asked} earlier in this run, and now {served} did."


def is_told_to_think(spec: ModelSpec) -> bool:
    return spec.effort not in (None, "none") or "thinking" in spec.parameters


def thinks(spec: ModelSpec) -> bool:
    """Returns whether a model thinks before it answers, by default or because it is asked to."""
    if spec.is_local or spec.effort == "none":
        return False
    maker, tier, version, *_ = identify(spec.model)
    if is_told_to_think(spec) or _THINKS_BY_DEFAULT.search(spec.model.lower()):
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
