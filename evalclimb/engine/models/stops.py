"""Why a reply ended. Servers have many names for it, and each is read as the Messages API's."""

import re

from evalclimb.ground.base.errors import TransientError

FINISHED = ("end_turn", "stop_sequence")
_OWN_NAMES = (*FINISHED, "pause_turn", "model_context_window_exceeded")
_FAILED = re.compile(r"error|^fail|abort|cancel|time.?out|deadline|insufficient|overload")
_REFUSED = re.compile(r"refus|filter|safety|guardrail|block|prohibit|sensitive|recitation|spii")
_AT_THE_LIMIT = re.compile(r"length|^max_|token.?limit|truncat")


def known_stop(reason: str | None) -> str | None:
    """Returns the Messages API's name for a reason, `error` if the server failed, or else None.

    A reason that names a tool call is None too, since the calls in the reply decide that.
    """
    name = (reason or "").lower()
    if name in _OWN_NAMES or (name.startswith("max_") and "token" not in name):
        return name
    if name in ("stop", "completed"):
        return "end_turn"
    meanings = (("refusal", _REFUSED), ("error", _FAILED), ("max_tokens", _AT_THE_LIMIT))
    return next((meaning for meaning, pattern in meanings if pattern.search(name)), None)


def stop_reason(reason: str | None, has_calls: bool = False) -> str:
    """Returns why a reply ended. It is whole unless the reason is known to say otherwise."""
    known = known_stop(reason)
    if known == "error":
        raise TransientError(f"The server broke off the reply, with the reason {reason!r:.60}.")
    if has_calls and known in (None, *FINISHED):
        return "tool_use"
    return known or "end_turn"
