"""The logs of Inspect AI and the data sets of LangSmith, whose records are cases."""

from collections.abc import Iterable, Iterator
from typing import Any

from evalclimb.ground.formats.columns import input_column
from evalclimb.ground.formats.conversation import (
    Conversation,
    Format,
    Found,
    OneByOne,
    as_object,
    attempt,
)
from evalclimb.ground.formats.fields import (
    decoded,
    field,
    first,
    fold,
    has,
    is_empty,
)
from evalclimb.ground.formats.messages import read_messages
from evalclimb.ground.formats.payloads import (
    HISTORIES,
    after_last_user,
    answered,
    as_messages,
    asked,
    exchange,
    is_response,
)
from evalclimb.ground.formats.record import BadRecordError, Note, Record
from evalclimb.ground.formats.table import (
    as_answers,
    input_messages,
    logged_reply,
    metadata_tags,
    with_columns,
)
from evalclimb.ground.spec.cases import SourceSpec


def _read_logged_sample(record: Record) -> Conversation:
    """The case is the sample's own input. Its messages show that inside the task's template."""
    data = as_object(record)
    question = input_messages([data["input"]])
    played = exchange(as_messages(data.get("messages")), [])
    reply = played[after_last_user(played) :] or exchange([], answered(data.get("output")))
    if not question:
        raise BadRecordError("its `input` is empty")
    case = Conversation(
        place=record.place,
        messages=question + reply,
        is_case=True,
        answers=as_answers(data["target"]),
        tags=("logged:error",) * bool(data.get("error")) + metadata_tags(data.get("metadata")),
        fields=data,
    )
    return with_columns(case, {"options": ("choices",)})


def _is_logged_sample(data: dict[str, Any]) -> bool:
    return has(data, "input", "target", "epoch")


INSPECT_LOG = Format("inspect_log", "transcript", _is_logged_sample, OneByOne(_read_logged_sample))

_SEVERAL_INPUTS = (
    "Some examples have several inputs, which were kept together as JSON. To take only one, name "
    "it under `input`, as in `input: {name}`."
)
_TAKEN_AS_RIGHT = (
    "The outputs were taken for the right answers, as in a LangSmith data set. If they are only "
    "what the app answered, name the fields with `input` and `logged`."
)


def _read_examples(records: Iterable[Record], _: SourceSpec) -> Iterator[Found]:
    for record in records:
        yield (example := attempt(record.place, _example, record))
        if not isinstance(example, Conversation):
            continue
        prefix = "inputs." if has(record.data, "inputs") else "input_"
        if len(names := _own_inputs(record.data)) > 1:
            yield Note(text=_SEVERAL_INPUTS.format(name=prefix + names[0]))
        if example.answers and not has(record.data, "dataset_id"):
            yield Note(text=_TAKEN_AS_RIGHT)


def _example(record: Record) -> Conversation:
    """A LangSmith example's outputs are its reference answer."""
    data = as_object(record)
    inputs, outputs = _side(data, "input"), _side(data, "output")
    question = read_messages(asked(inputs)) if len(_own_inputs(data)) <= 1 else ()
    is_one_value = len(outputs) == 1 and not is_response(outputs)
    reply = logged_reply(*outputs.values()) if is_one_value else exchange([], answered(outputs))
    if not inputs:
        raise BadRecordError("it has no inputs")
    return Conversation(
        place=record.place,
        messages=question or input_messages([inputs]),
        is_case=True,
        answers=as_answers([m.text for m in reply[-1:] if not m.tool_calls]),
        tags=metadata_tags(field(data, "metadata")),
        fields=data,
    )


def _side(data: dict[str, Any], name: str) -> dict[str, Any]:
    """The CSV export has a column for each field, such as `input_question`."""
    if isinstance(whole := decoded(field(data, f"{name}s")), dict):
        return whole
    prefix = f"{name}_"
    return {k.removeprefix(prefix): v for k, v in data.items() if str(k).startswith(prefix)}


def _own_inputs(data: dict[str, Any]) -> list[str]:
    """Returns the names of an example's inputs, unless they are a conversation."""
    inputs = {k: v for k, v in _side(data, "input").items() if fold(k) not in HISTORIES}
    is_chat = any(map(as_messages, inputs.values()))
    return [] if is_chat else [name for name, value in inputs.items() if not is_empty(value)]


def _is_example(data: dict[str, Any]) -> bool:
    is_whole = isinstance(decoded(field(data, "inputs")), dict)
    is_spread = bool(_side(data, "output")) and bool(asked(_side(data, "input")))
    is_call = first(data, "model", "timestamp", "start_time", "latency", "trace_id") is not None
    return (is_whole or is_spread) and not is_call and not input_column(data)


LANGSMITH_DATASET = Format("langsmith_dataset", "handwritten", _is_example, _read_examples)
