"""A test double of the model APIs on loopback, for the real SDKs to talk to.

A test's script decides what the model says. All else is as strict as the hosted APIs: a request
that they would refuse is refused, and the cache, thinking, streams and batches behave as theirs.
"""

from tests.scripted.script import (
    AZURE_FLAGS,
    DROP,
    END_EARLY,
    EXPIRE,
    HANG,
    OPENROUTER_FLAGS,
    OVERLOAD_MIDWAY,
    PINGS,
    Fail,
    FailMidway,
    Request,
    Say,
    appending,
    use_tool,
)
from tests.scripted.server import ScriptedServer

__all__ = [
    "AZURE_FLAGS",
    "DROP",
    "END_EARLY",
    "EXPIRE",
    "HANG",
    "OPENROUTER_FLAGS",
    "OVERLOAD_MIDWAY",
    "PINGS",
    "Fail",
    "FailMidway",
    "Request",
    "Say",
    "ScriptedServer",
    "appending",
    "use_tool",
]
