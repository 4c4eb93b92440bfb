"""ShareGPT conversations, with LLaMA-Factory's tool turns."""

from typing import Any

from evalclimb.formats.conversation import Conversation, Format, OneByOne, as_object
from evalclimb.formats.exchange import read_exchange
from evalclimb.formats.fields import as_list, first, has
from evalclimb.formats.record import Record

_LISTS = ("conversations", "conversation", "messages")
_OTHER_ASSISTANTS = ("bing", "bard")


def _recognises(data: dict[str, Any]) -> bool:
    return any(has(turn, "from", "value") for turn in as_list(first(data, *_LISTS)))


def _read(record: Record) -> Conversation:
    data = as_object(record)
    messages = list(map(_message, as_list(first(data, *_LISTS))))
    return read_exchange(record.place, data | {"messages": messages}, None)


def _message(turn: dict[str, Any]) -> dict[str, Any]:
    speaker, value = turn["from"], turn["value"]
    if speaker in ("function_call", "function-call", "tool_call"):
        calls = [call if isinstance(call, dict) else {"arguments": call} for call in as_list(value)]
        return {"role": "assistant", "tool_calls": calls}
    return {"role": "assistant" if speaker in _OTHER_ASSISTANTS else speaker, "content": value}


SHAREGPT = Format("sharegpt", "transcript", _recognises, OneByOne(_read))
