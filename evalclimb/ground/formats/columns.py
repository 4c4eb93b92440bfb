"""Chooses a table's columns by their names, and stops if they can be read in another way too."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from evalclimb.ground.base.errors import InputError
from evalclimb.ground.formats.column_names import (
    ANSWER_MEANINGS,
    Meaning,
    is_a_further_check,
    is_named_as_a_run,
    meaning,
    names_a_machine,
    names_turns,
    tells_of_a_run,
    words,
)
from evalclimb.ground.formats.fields import (
    INPUTS,
    as_list,
    as_text,
    as_texts,
    cell,
    decoded,
    fold,
    is_empty,
)
from evalclimb.ground.formats.fields import field as value_of
from evalclimb.ground.formats.options import first_numbers, option_columns, read_options
from evalclimb.ground.formats.payloads import as_history, as_messages, opened
from evalclimb.ground.formats.record import MISSHAPEN, Note
from evalclimb.ground.spec.cases import SourceSpec

_BODIES = ("text", "message", "body", "description", "content", "ticket", "utterance")
_ASKS = ("question", "prompt", "problem", "instruction")
"""Beside one of these, an intent is as likely the question's topic as its answer."""
_FRACTION_OF_A_SECOND = re.compile(r":\d\d\.\d*[1-9]")  # as a logger writes, and no author
_TITLES = ("subject", "title", "shortdescription")
_WHOLE_INPUTS = ("input", "prompt", "query")
"""A title or a description beside one of these is the test's, and no part of the question."""
_SURE = ("gold", "answer", "label")
_SHORT_TEXT_CHARS, _DETAIL_CHARS, _MOST_SHOWN = 24, 200, 60
_ABOUT_PARTS = (
    "List under `input` all that the app should be given, and nothing else. Passages that it "
    "retrieves itself go under `context`."
)
_ABOUT_ANSWERS = (
    "The right answer goes under `expected`, what an app answered under `logged`, and a column "
    "that is neither under `metadata`."
)


def input_column(names: Iterable[Any]) -> str | None:
    """Returns the column with the likeliest name for an input."""
    by_fold = {fold(str(name).rpartition(".")[2]): str(name) for name in names}
    return next((by_fold[name] for name in (*INPUTS, "instruction") if name in by_fold), None)


def named_columns(source: SourceSpec) -> set[str]:
    """Returns the folded names of the columns that a source names, or reaches into."""
    names = (name for names in source.columns.values() for name in names)
    return {fold(part) for name in names for part in (name, name.partition(".")[0])}


def unused_columns(data: Any, used: set[str]) -> Iterator[str]:
    """Yields the columns whose folded names are not `used`, and such fields of those that are."""
    for key, value in data.items() if isinstance(data, dict) else ():
        if fold(key) not in used:
            yield str(key)
        elif isinstance(value, dict):
            inner = [f"{key}.{name}" for name in value]
            rest = [name for name in inner if not any(it.startswith(fold(name)) for it in used)]
            yield from rest if rest != inner else ()


def unused_note(source: SourceSpec, names: Collection[str]) -> Note:
    return Note(text=f"{source.path or source.block}: not used: {_quoted(names, ', ')}.")


def by_column(rows: Iterable[Any]) -> dict[str, list[Any]]:
    """Returns the values of each column, but for the empty ones."""
    columns: dict[str, list[Any]] = {}
    for row in rows:
        for name, value in row.items() if isinstance(row, dict) else ():
            columns.setdefault(str(name), []).extend([] if is_empty(decoded(value)) else [value])
    return columns


@dataclass
class Guess:
    """The reading of some rows that their columns' names suggest, and the doubts about it."""

    file: str
    source: SourceSpec
    unused: dict[str, list[Any]]
    is_log: bool
    is_authored: bool = False
    """The rows use evalclimb's own keys, so a key with an unknown name is the author's remark."""
    chosen: dict[str, list[str]] = field(default_factory=dict)
    """The columns of each key of a source."""
    question_parts: list[str] = field(default_factory=list)
    answers: list[str] = field(default_factory=list)
    """The columns that may be the right answer, if none clearly is. The likeliest is first."""

    def choose_input(self) -> None:
        if self.source.scenario:
            self.unused.pop("description", None)
        while (main := input_column(self.unused)) and self._open(main):
            pass
        if main is None:
            return
        name = fold(main)
        titles = {"instruction", *_TITLES} if name in _BODIES else {"instruction"}
        titles |= {"summary"} if name == "description" else set()
        joined = [it for it in self.unused if fold(it) in titles and it != main]
        inputs = self._take("input", [*joined, main])
        self.choose_options()
        histories = (it for it in self._meaning("history") if all(map(as_history, self.unused[it])))
        self._take("history", list(histories)[:1])
        if self.is_log:
            self._take("context", [it for it in self.unused if words(it)[-1:] == ["context"]][:1])
        about_the_test = ("title", "description") if name in _WHOLE_INPUTS else ()
        self.question_parts += [
            it
            for it, values in self.unused.items()
            if values and fold(it) not in about_the_test and self._may_be_asked(it, values, inputs)
        ]

    def choose_options(self) -> None:
        self._take("options", option_columns(self.unused) or self._meaning("options")[:1])

    def choose_answer(self, own: list[str]) -> None:
        """`own` has the column in which the file's format keeps the answer, if it has one."""
        gold, plain, labels, replies, others = map(self._meaning, ANSWER_MEANINGS)
        if self.source.expected or own:
            self._take("expected", own)
            self._take("logged", replies[:1])
            return
        if any(set(words(it)).isdisjoint(("label", "intent", "category")) for it in gold):
            replies += [it for it in plain if "answer" in words(it)]
            others = [it for it in others if not is_a_further_check(it)]
        # Beside a likelier answer, a category or an intent is the question's topic.
        topics = [it for it in labels if "label" not in words(it)]
        topics = topics if gold or plain or topics != labels else []
        rivals = [it for it in (*gold, *plain, *labels, *others) if it not in (*replies, *topics)]
        has_run = self.is_log or any(tells_of_a_run(it) for it in self.unused if it not in replies)
        self.answers = rivals or ([] if has_run else replies or self._only_other_column())
        if len(rivals) == 1 and self._is_clear(rivals[0], bool(replies), has_run):
            self._take("expected", rivals)
            self.answers = []
        elif not self.answers:  # the first rows may have no answers yet
            self._take("expected", [it for it in self.unused if meaning(it) in _SURE][:1])
        if rivals or has_run:
            self._take("logged", replies[:1])

    def settled(self) -> SourceSpec:
        """Returns the source with the chosen columns, or raises an error if there is any doubt."""
        if self.question_parts or self.answers:
            raise self._refusal()
        several = ("input", "options")
        keys = {key: tuple(it) if key in several else it[0] for key, it in self.chosen.items()}
        return self.source.model_copy(update=keys)

    def _meaning(self, wanted: Meaning) -> list[str]:
        return [name for name in self.unused if self.unused[name] and meaning(name) == wanted]

    def _take(self, key: str, names: list[str]) -> list[Any]:
        """Chooses columns for a key that the source leaves open, and returns their values."""
        if not names or key in self.source.columns:
            return []
        self.chosen[key] = names
        return [value for name in names for value in self.unused.pop(name, ())]

    def _open(self, name: str) -> bool:
        """Replaces a column of objects with their fields. A case's own `input` may be any JSON."""
        objects = [decoded(value) for value in self.unused[name]]
        is_data = (
            isinstance(it, dict | list) and not (opened(it) or as_texts(it)) for it in objects
        )
        if (fold(name) == "input" and not self.is_log) or not (objects and all(is_data)):
            return False
        del self.unused[name]
        self.unused |= {f"{name}.{key}": it for key, it in by_column(objects).items()}
        return True

    def _may_be_asked(self, name: str, values: list[Any], inputs: list[Any]) -> bool:
        kind, texts = meaning(name), list(map(as_text, values))
        if kind in ("options", "history", "given"):
            return True
        if kind in (*ANSWER_MEANINGS, "remark") or (self.is_log and "system" in words(name)):
            return False
        asked = "\n".join(map(as_text, inputs[:10]))
        if all(text in asked for text in texts[:3]):
            return False  # the input quotes it, so nothing is lost
        phrases = [text for text in texts if " " in text.strip() or not text.isascii()]
        chars = sum(map(len, phrases)) / len(texts)
        is_headline = (
            fold(name) == "subject" and len({it for it in texts if it.split()[2:]}) > len(texts) / 2
        )
        if kind == "text" or is_headline:
            return bool(phrases)
        if self.is_log or self.is_authored:
            return any(map(as_messages, values[:3]))
        return chars > (_DETAIL_CHARS if kind == "detail" else _SHORT_TEXT_CHARS)

    def _is_clear(self, name: str, has_reply: bool, has_run: bool) -> bool:
        """Says whether the only column that may be the right answer surely is."""
        kind, value = meaning(name), decoded(self.unused[name][0])
        inner = value[0] if isinstance(value, list) and value else value
        if isinstance(inner, dict) and "expected" not in words(name) and _wrapped(inner):
            return False
        if kind == "answer" and "answer" in words(name) and not has_reply:
            times = map(as_text, value_of(self.unused, "timestamp") or ())
            is_timed = any(_FRACTION_OF_A_SECOND.search(time) for time in times)
            return not (has_run or is_timed or is_named_as_a_run(self.file))
        if kind == "label":
            return not has_reply and ("label" in words(name) or not self._may_be_a_topic(name))
        return kind != "like_an_answer"

    def _may_be_a_topic(self, name: str) -> bool:
        asked = fold(self.chosen.get("input", ["input"])[-1])
        if "category" in words(name):
            return asked not in _BODIES or bool(self._meaning("unknown"))
        return asked in _ASKS

    def _only_other_column(self) -> list[str]:
        """In a table of two columns, the second is likely the answer, whatever its name."""
        others = self._meaning("unknown")
        is_pair = len(others) == 1 and len(self.unused) <= 2 and others != self.question_parts
        return others if is_pair and not self.is_authored else []

    def _refusal(self) -> InputError:
        parts = [it for it in self.question_parts if it not in self.answers[:1]]
        scenarios = [it for it in parts if "scenario" in words(it)][:1]
        inputs = self.chosen.get("input") or list(self.source.input)
        # A column with an unknown name may as well hold the tests, and a `query` the right SQL.
        named = [it for it in parts if meaning(it) in ("text", "given") and fold(it) != "query"]
        named = [it for it in named if it not in scenarios]
        lines = self.chosen | {"input": [*named, *inputs]}
        lines |= {"scenario": scenarios} if scenarios else {}
        doubts = [f"  {_quoted(parts)} could be a part of the question."] if parts else []
        hints = [_ABOUT_PARTS] if parts else []
        if self.answers:
            likeliest = self.answers[0]
            path = _reaching(likeliest, self.unused[likeliest][0])
            # A lone, plain `answer` is in doubt only because the file looks like a log.
            is_logged = self.answers == [path] and meaning(path) == "answer"
            lines["logged" if is_logged or names_a_machine(likeliest) else "expected"] = [path]
            doubts.append(f"  {_quoted(self.answers)} could be the right answer.")
            hints.append(_ABOUT_ANSWERS)
        message = [
            f"{self.file}: its columns can be read in more than one way.",
            *doubts,
            "Name the columns on the source in the eval file, for example:",
            f"  - path: {_yaml([self.source.path or self.file])}",
            *([f"    records: {_yaml([self.source.records])}"] if self.source.records else []),
            *(f"    {key}: {_yaml(names)}" for key, names in lines.items() if names),
            " ".join([*hints, "`preview` takes the same keys as options."]),
        ]
        candidates = {"input": parts, "expected": self.answers}
        return InputError("\n".join(message), {"candidates": candidates, "suggested": lines})


def with_lists_read(source: SourceSpec, rows: Sequence[Any], file: str) -> SourceSpec:
    """Settles what lists and series of columns in the input are, and a number as the answer."""
    listed = [it for it in source.input if meaning(it) == "options" and _is_list(rows, it)][:1]
    series = tuple(option_columns(source.input) or listed)
    rest = tuple(name for name in source.input if name not in series)
    if series and rest and not source.options:
        source = source.model_copy(update={"input": rest, "options": series})
    name = source.input[0] if len(source.input) == 1 else "input"
    lists = (as_texts(value_of(row, name)) for row in rows if fold(name) != "input")
    if not source.follow_ups and any(it[1:] and " " in "".join(it) for it in lists):
        if names_turns(name):
            source = source.model_copy(update={"follow_ups": name})
        elif source.kind != "handwritten":
            raise InputError(
                f"{file}: {name!r} holds a list of texts. If they are a user's turns, add "
                f"`follow_ups: {name}` to the source. If each is a case, replace `input` with "
                f"`records: {name}`. If the app takes the list as JSON, set `kind: handwritten`."
            )
    if not (source.options and source.expected) or source.first_option is not None:
        return source
    questions = []
    for row in rows:
        with suppress(*MISSHAPEN):  # the reader reports it
            options = read_options(row, source.options)
            questions += [(options, as_text(it)) for it in as_list(cell(row, source.expected))]
    if len(starts := first_numbers(questions)) > 1:
        raise InputError(
            f"{file}: {source.expected!r} gives an option's number, which may count from 0 or "
            "from 1. Set `first_option: 0` or `first_option: 1` on the source."
        )
    return source.model_copy(update={"first_option": starts[0]}) if starts else source


def no_column(file: str, problem: str, rows: Sequence[dict[str, Any]]) -> InputError:
    names = list(dict.fromkeys(str(name) for row in rows for name in row))
    for name, value in rows[0].items():
        names += [f"{name}.{key}" for key in by_column(as_list(decoded(value)))]
    return InputError(
        f"{file}: {problem}. The columns found: {_quoted(names, ', ')}. Name them on the source in "
        "the eval file, or to `preview`, as `input` and `expected`, or as the `scenario` of a "
        "simulated user. If these are values and not names, add a header row, such as "
        "`input,expected`."
    )


def _is_list(rows: Sequence[Any], name: str) -> bool:
    return any(isinstance(decoded(value_of(row, name)), list | dict) for row in rows)


def _wrapped(value: dict[str, Any]) -> str | None:
    """Returns the key of an answer that is kept beside its details, as in `{text, start}`."""
    return next((key for key in value if fold(key) in ("text", "value", "answer")), None)


def _reaching(name: str, value: Any) -> str:
    value = decoded(value)
    inner = value_of(value, "0") if isinstance(value, list) else value
    key = _wrapped(inner) if isinstance(inner, dict) else None
    return f"{name}.{key}" if key else name


def _quoted(names: Collection[str], joiner: str = " or ") -> str:
    return joiner.join(f"{name!r:.60}" for name in list(names)[:_MOST_SHOWN])


def _yaml(names: Sequence[str]) -> str:
    written = [it if re.fullmatch(r"\w[\w ./-]*", it) else json.dumps(it) for it in names]
    return written[0] if len(written) == 1 else f"[{', '.join(written)}]"
