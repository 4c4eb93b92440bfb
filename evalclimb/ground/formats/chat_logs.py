"""Logs of model calls: each record is a list of messages, or a request with its response."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from evalclimb.ground.base.conversation import Message
from evalclimb.ground.base.frozen import Frozen
from evalclimb.ground.formats.column_names import meaning
from evalclimb.ground.formats.conversation import (
    Conversation,
    Format,
    Found,
    OneByOne,
    as_object,
    attempt,
    collect,
)
from evalclimb.ground.formats.feedback import record_tags
from evalclimb.ground.formats.fields import (
    INPUTS,
    REPLIES,
    THREADS,
    as_list,
    as_text,
    as_time,
    by_name,
    decoded,
    field,
    first,
    has,
    is_empty,
    unpacked,
)
from evalclimb.ground.formats.messages import names_its_speaker, role_of
from evalclimb.ground.formats.packed import pack, unpack
from evalclimb.ground.formats.payloads import (
    HISTORIES,
    after_last_user,
    answered,
    as_messages,
    as_replies,
    asked,
    exchange,
    is_response,
    paired,
    reassembled,
)
from evalclimb.ground.formats.record import BadRecordError, Record, Skipped
from evalclimb.ground.formats.table import as_answers, is_authored
from evalclimb.ground.formats.threads import branch
from evalclimb.ground.spec.cases import SourceSpec

_LISTS = ("messages", "conversation", "conversations", "traj", "trajectory", "transcript", "turns")
_REQUESTS = ("request", "requestbody", "params", "body", "kwargs")
_PROMPTS = ("input", "inputs", "contents", "prompt")
_OWN_WORDS = ("user_message", "user_query", "user_input", "question", "query")
_MAX_WRAPPERS = 4
_TIMES = ("timestamp", "created_at", "created")
_STOPS = ("stop_reason", "choices.0.finish_reason", "candidates.0.finishReason")
_UNFINISHED = {"max_tokens", "pause_turn", "refusal", "length", "content_filter"}
_UNFINISHED |= {"model_context_window_exceeded", "max_output_tokens"}


class _Request(NamedTuple):
    messages: list[Any]
    holders: list[dict[str, Any]]
    """The objects around the messages, from the record inwards."""


def _usual_request(data: Any) -> _Request | None:
    """Finds the messages under the keys that the providers and their loggers use."""
    if not isinstance(data, dict):
        return None
    named = by_name(data)
    for key in _LISTS:
        if key in named and (messages := as_messages(named[key]) or paired(named[key])):
            return _Request(messages, [data])
    inner = decoded(next((named[key] for key in _REQUESTS if named.get(key)), None))
    found = _usual_request(inner)
    if not found and has(inner, "model") and (messages := asked(first(inner, *_PROMPTS))):
        found = _Request(messages, [inner])
    return found and _Request(found.messages, [data, *found.holders])


def _any_request(data: dict[str, Any], depth: int = 0) -> _Request | None:
    """Finds the messages by their shape, under any key."""
    named = {key: decoded(value) for key, value in by_name(data).items()}
    replies = [named.pop(key) for key in REPLIES if key in named]
    has_history = any(as_messages(named.pop(key)) for key in HISTORIES if key in named)
    for value in named.values():
        is_spoken = isinstance(value, list) and value and all(map(names_its_speaker, value))
        roles = set(map(role_of, messages := value if is_spoken else as_messages(value)))
        if is_spoken or "user" in roles or roles == {None}:  # pairs have no role of their own
            return _Request(messages, [data])
    for value in named.values() if depth < _MAX_WRAPPERS else ():
        if isinstance(value, dict) and (found := _any_request(value, depth + 1)):
            return _Request(found.messages, [data, *found.holders])
    # A plain question is a request too, if a provider's response or a history shows it.
    is_call = any(map(is_response, replies)) or (has_history and not is_authored(data))
    messages = (asked(data) or asked(first(data, *_REQUESTS))) if is_call else []
    if has_history and not messages:
        messages = as_messages(first(data, *HISTORIES))
    return _Request(messages, [data]) if messages else None


def _response(request: _Request) -> Any:
    for holder in request.holders:
        named = by_name(holder)
        if key := next((key for key in REPLIES if key in named and not is_empty(named[key])), None):
            response = decoded(named[key])
            body = first(response, "body") if isinstance(response, dict) else None
            return body or named[key]
        if any(has(choice, "message") for choice in as_list(named.get("choices"))):
            return {"choices": unpacked(named["choices"])}
    # Under any other key, a response is known by its shape.
    values = (decoded(value) for holder in request.holders for value in holder.values())
    others = (v for v in values if isinstance(v, dict) and v not in request.holders)
    return next((value for value in others if is_response(value)), None)


def _conversation(place: str, request: _Request, response: Any) -> Conversation:
    data = request.holders[0]
    tags, about = record_tags(data), response and reassembled(decoded(response))
    if isinstance(about, dict):
        stop = as_text(first(about, *_STOPS, "incomplete_details.reason")).lower()
        tags += [f"logged:{stop}"] * (stop in _UNFINISHED)
        if about.get("error"):
            tags, response = [*tags, "logged:error"], None
    messages = exchange(request.messages, [] if response is None else answered(response))
    return Conversation(
        place=place,
        messages=messages if response is None else _untemplated(messages, first(data, *_OWN_WORDS)),
        thread=as_text(first(data, *THREADS)),
        created_at=as_time(first(data, *_TIMES)),
        tags=tuple(tags),
        answers=as_answers(next((data[key] for key in data if meaning(key) == "gold"), None)),
        scenario=as_text(field(data, "scenario")).strip(),
        fields=data if len(request.holders) == 1 else request.holders[-1] | data,
    )


def _untemplated(messages: tuple[Message, ...], question: Any) -> tuple[Message, ...]:
    """A log may give the person's own words beside the prompt that the app made of them."""
    at = after_last_user(messages) - 1
    if at < 0 or not isinstance(question, str) or question not in messages[at].text:
        return messages
    attached = tuple(it.model_copy(update={"line": 0}) for it in messages[at].attachments)
    own_words = Message(role="user", text=question, attachments=attached)
    return (*messages[:at], own_words, *messages[at + 1 :])


def _read_log(record: Record) -> Conversation:
    request = _request(as_object(record))
    return _conversation(record.place, request, _response(request))


def _request(data: dict[str, Any]) -> _Request:
    request = _usual_request(data) or _any_request(data)
    if request is None and (messages := asked(first(data, *_PROMPTS))):
        request = _Request(messages, [data])
    if request is None:
        raise BadRecordError(
            "it is a response with no request, so there is no user input. Log both in one record"
            if is_response(data)
            else "it has no list of messages"
        )
    return request


def _is_sharegpt(data: dict[str, Any]) -> bool:
    return any(has(turn, "from", "value") for turn in as_list(first(data, *_LISTS)))


def _is_anthropic(data: dict[str, Any]) -> bool:
    if request := _usual_request(data):
        body = request.holders[-1]
        is_claude = "claude" in as_text(body.get("model")) or "system" in body
        return is_claude or '"tool_use"' in as_text(request.messages)
    return data.get("type") == "message" and "stop_reason" in data


def _is_openai(data: dict[str, Any]) -> bool:
    if request := _usual_request(data):
        return not any(has(message, "parts") for message in request.messages)
    return data.get("object") in ("chat.completion", "response")


def _is_log(data: dict[str, Any]) -> bool:
    """A case or a table's row may hold messages too, and so may a user's own JSON input."""
    if _usual_request(data):
        return True
    if not (request := _any_request(data)):
        return False
    question = first(data, *INPUTS, *["scenario"] * len(request.holders[1:]))
    if question is None or is_response(first(data, *REPLIES)):
        return True
    if is_authored(data):
        return False
    response = _response(request)
    is_call = response or any(has(holder, "model") for holder in request.holders)
    return is_response(response) or bool(is_call and not isinstance(decoded(question), str))


SHAREGPT = Format("sharegpt", "transcript", _is_sharegpt, OneByOne(_read_log))
ANTHROPIC_MESSAGES = Format("anthropic_messages", "transcript", _is_anthropic, OneByOne(_read_log))
OPENAI_CHAT = Format("openai_chat", "transcript", _is_openai, OneByOne(_read_log))
CHAT_LOG = Format("chat_log", "transcript", _is_log, OneByOne(_read_log))


def _read_invocation(record: Record) -> Conversation:
    data = as_object(record)
    body, response = first(data, "input.inputBodyJson"), first(data, "output.outputBodyJson")
    if body is None:
        raise BadRecordError("its request is not in the log: Bedrock puts large ones in S3")
    if first(response, "embedding", "embeddings") and isinstance(response, dict):
        raise BadRecordError("it asks for an embedding, and is no conversation")
    if first(data, "errorCode"):
        response = {"error": True}
    titan = first(response, "results.0") if isinstance(response, dict) else None
    return _conversation(record.place, _Request(asked(body), [data]), titan or response)


def _is_invocation(data: dict[str, Any]) -> bool:
    is_whole = has(decoded(field(data, "input")), "inputBodyJson")
    return is_whole or field(data, "schemaType") == "ModelInvocationLog"


BEDROCK = Format("bedrock_invocations", "transcript", _is_invocation, OneByOne(_read_invocation))


_NO_REQUEST = (
    "it is a batch result, and results hold no prompts. Put the requests file in the same "
    "source (a folder or glob); they are joined by custom_id"
)
_UNCLEAR = "several requests have its custom_id. Make each batch a source of its own"


class _Line(Frozen):
    place: str
    data: Any


def _read_batches(records: Iterable[Record], _: SourceSpec) -> Iterator[Found]:
    """A batch's requests and results come in separate files, and in any order."""
    requests: dict[str, list[bytes]] = defaultdict(list)
    results: dict[str, list[bytes]] = defaultdict(list)

    def add(record: Record) -> None:
        data = as_object(record)
        lines = requests if _usual_request(data) else results
        lines[as_text(data["custom_id"])].append(pack(_Line(place=record.place, data=data)))

    yield from collect(records, add)
    for custom_id, lines in requests.items():
        is_clear = len(lines) == len(results.get(custom_id, ())) == 1
        result = unpack(results.pop(custom_id)[0], _Line).data if is_clear else {}
        for request in (unpack(line, _Line) for line in lines):
            yield attempt(request.place, _batched, request, result)
    for custom_id, lines in results.items():
        reason = _UNCLEAR if custom_id in requests else _NO_REQUEST
        yield from (Skipped(place=unpack(line, _Line).place, reason=reason) for line in lines)


def _batched(line: _Line, result: dict[str, Any]) -> Conversation:
    # Errored, canceled and expired results have no message.
    failure = {"error": True} if result.get("result") or result.get("error") else None
    response = (
        first(result, "result.message") or failure or first(result, "response.body", "response")
    )
    return _read_log(Record(line.place, line.data | ({"response": response} if response else {})))


def _is_batch_line(data: dict[str, Any]) -> bool:
    is_result = isinstance(data.get("result") or data.get("response"), dict)
    return "custom_id" in data and (is_result or bool(_usual_request(data)))


BATCHES = Format("anthropic_batch", "transcript", _is_batch_line, _read_batches)


def _read_chains(records: Iterable[Record], _: SourceSpec) -> Iterator[Found]:
    """A request to the Responses API may name the response before it, and not repeat its turns."""
    calls: dict[str, bytes] = {}
    previous: dict[str, str] = {}

    def add(record: Record) -> None:
        name = as_text(first(as_object(record), "response.id", "id")) or record.place
        name = record.place if name in calls else name
        calls[name] = pack(_Line(place=record.place, data=record.data))
        previous[name] = _previous(record.data)

    yield from collect(records, add)
    continued = set(previous.values())
    for name in (name for name in calls if name not in continued):
        lines = [unpack(calls[link], _Line) for link in branch(previous, name)]
        yield attempt(lines[-1].place, _chained, lines)


def _chained(lines: list[_Line]) -> Conversation:
    *earlier, last = (_request(line.data) for line in lines)
    so_far = [item for call in earlier for item in (*call.messages, *as_replies(_response(call)))]
    whole = _Request(so_far + last.messages, last.holders)
    return _conversation(lines[-1].place, whole, _response(last))


def _previous(data: dict[str, Any]) -> str:
    names = (f"{holder}previous_response_id" for holder in ("", "request.", "response."))
    return as_text(first(data, *names))


RESPONSE_CHAINS = Format("openai_chat", "transcript", lambda d: bool(_previous(d)), _read_chains)
