"""Message Batches: requests and results, in separate files and any order."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from evalclimb.cases.packed import pack, unpack
from evalclimb.formats.conversation import Format, Found, as_object, attempt, collect
from evalclimb.formats.exchange import read_exchange, request_of, response_of
from evalclimb.formats.fields import as_text, field
from evalclimb.formats.record import Record, Skipped
from evalclimb.frozen import Frozen
from evalclimb.spec.cases import SourceSpec

_NO_REQUEST = (
    "it is a batch result, and results hold no prompts. Put the requests file in the same "
    "source (a folder or glob); they are joined by custom_id"
)
_UNCLEAR = "several requests have its custom_id. Make each batch a source of its own"


class _Line(Frozen):
    place: str
    data: Any


def _read(records: Iterable[Record], _: SourceSpec) -> Iterator[Found]:
    requests: dict[str, list[bytes]] = defaultdict(list)
    results: dict[str, list[bytes]] = defaultdict(list)

    def add(record: Record) -> None:
        data = as_object(record)
        lines = requests if request_of(data)[1] else results
        lines[as_text(data["custom_id"])].append(pack(_Line(place=record.place, data=data)))

    yield from collect(records, add)
    for custom_id, asked in requests.items():
        is_clear = len(asked) == len(results.get(custom_id, ())) == 1
        result = unpack(results.pop(custom_id)[0], _Line).data if is_clear else {}
        for request in (unpack(line, _Line) for line in asked):
            yield attempt(request.place, _exchange, request, result)
    for custom_id, lines in results.items():
        reason = _UNCLEAR if custom_id in requests else _NO_REQUEST
        yield from (Skipped(place=unpack(line, _Line).place, reason=reason) for line in lines)


def _exchange(request: _Line, line: dict[str, Any]) -> Any:
    # Errored, canceled and expired results have no message.
    failure = {"error": True} if line.get("result") or line.get("error") else None
    response = field(line, "result.message") or failure or response_of(line or request.data)
    return read_exchange(request.place, request.data, response)


def _recognises(data: dict[str, Any]) -> bool:
    is_result = isinstance(data.get("result") or data.get("response"), dict)
    return "custom_id" in data and (is_result or bool(request_of(data)[1]))


BATCHES = Format("anthropic_batch", "transcript", _recognises, _read)
