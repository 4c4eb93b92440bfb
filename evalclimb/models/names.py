"""Tells an alias of a model from another model."""

import re
from functools import lru_cache

_CLOUD_PREFIX = re.compile(r"^(?:[\w-]+\.)*anthropic\.|^anthropic/")
_VERSION_SUFFIX = re.compile(r"(?:-0|-latest)?(?:[-@]\d{8})?(?:-v\d+(?::\d+)?)?$")


@lru_cache
def same_model(asked: str | None, served: str | None) -> bool:
    """An alias's snapshot or a cloud's spelling is the same model. An ARN names none."""
    if not asked or not served or asked.startswith("arn:"):
        return True
    dates = {date for name in (asked, served) for date in re.findall(r"\d{8}", name)}
    return len(dates) < 2 and _family(asked) == _family(served)


def _family(name: str) -> str:
    return _VERSION_SUFFIX.sub("", _CLOUD_PREFIX.sub("", name.lower()))
