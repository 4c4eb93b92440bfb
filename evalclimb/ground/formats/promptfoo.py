"""promptfoo's suites: variables become the input, and assertions the case's graders.

A suite is data. Its code is never run.
"""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any

from evalclimb.ground.base.conversation import Message
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.files import Attachment
from evalclimb.ground.formats.column_names import ANSWER_MEANINGS, meaning
from evalclimb.ground.formats.columns import named_columns, unused_note
from evalclimb.ground.formats.conversation import Conversation, Format, Found, as_object
from evalclimb.ground.formats.fields import (
    MISSING,
    as_text,
    field,
    fold,
)
from evalclimb.ground.formats.messages import Chat
from evalclimb.ground.formats.promptfoo_assertions import (
    MEASURES,
    VARIABLE,
    filled,
    flat,
    is_optional,
    to_grader,
)
from evalclimb.ground.formats.promptfoo_suite import Suite, Test, is_config
from evalclimb.ground.formats.record import (
    MISSHAPEN,
    BadRecordError,
    Note,
    Record,
    Skipped,
    skip,
)
from evalclimb.ground.formats.table import input_messages, metadata_tags
from evalclimb.ground.spec.cases import SourceSpec
from evalclimb.ground.spec.section import restore

_MAX_COMBINATIONS = 1000
_ANSWER_KEYS = ("gold", "answer", "label")
_NOT_MEASURED = (
    "The cost and latency assertions fail no case here. Each run reports both, and a climb can "
    "lower them."
)


def _recognises(data: dict[str, Any]) -> bool:
    is_row = any(re.match("(?i)__(expected|metadata|description)", str(key)) for key in data)
    is_test = isinstance(data.get("vars"), dict) or isinstance(data.get("assert"), list)
    names_tests = "file://" in as_text(data.get("tests"))
    is_suite = is_config(data) and ("prompts" in data or "defaultTest" in data or names_tests)
    return is_row or is_test or is_suite


def _read(records: Iterable[Record], source: SourceSpec) -> Iterator[Found]:
    for record in records:
        suite = Suite(record)
        try:
            prompts, tests = suite.prompt_text(), list(suite.tests())
        except MISSHAPEN as error:
            yield skip(record.place, error)
            continue
        for test in tests:
            try:
                yield from (
                    [test] if isinstance(test, Skipped) else _cases(suite, test, prompts, source)
                )
            except MISSHAPEN as error:
                yield skip(test.place, error)


def _cases(suite: Suite, record: Record, prompts: str, source: SourceSpec) -> Iterator[Found]:
    test = suite.whole(as_object(record))
    if as_text(test.get("threshold")):
        yield Note(text=f"{record.place}: its threshold is not kept; every assertion must pass.")
    expands = as_text(test["options"].get("disableVarExpansion")).lower() != "true"
    chosen = source.input or _input_names(record.place, test, prompts, source)
    used = {*map(fold, (*chosen, *_asserted(test))), *named_columns(source)}
    if unused := [str(name) for name in test["vars"] if fold(name) not in used]:
        yield unused_note(source, unused)
    for variables in _combinations(test["vars"]) if expands else [test["vars"]]:
        files = {name: suite.attachments(value) for name, value in variables.items()}
        variables = {name: "" if files[name] else suite.text(it) for name, it in variables.items()}
        graders, answers, unchecked = [], [], []
        for written in flat(test["assert"]):
            if as_text(written.get("type")).lower() in MEASURES:
                yield Note(text=_NOT_MEASURED)
                continue
            assertion = written | {"value": filled(written.get("value"), variables)}
            assertion.setdefault("transform", test["options"].get("transform"))
            try:
                graders.append(to_grader(assertion))
            except MISSHAPEN as error:
                kind, why = as_text(written.get("type")), skip(record.place, error).reason
                note = f"{record.place}: the {kind} assertion is not checked: {why}."
                if not is_optional(assertion):
                    unchecked.append(f"{kind}: {as_text(assertion['value'])}".removesuffix(": "))
                    note += " The case will not run, unless that assertion has `weight: 0`."
                yield Note(text=note)
            else:
                if written["type"].lower() == "equals":
                    value = assertion["value"]
                    answers.append(as_text(value if isinstance(value, str) else restore(value)))
        logged = Chat().extend([as_text(test.get("providerOutput"))], "assistant").messages
        yield Conversation(
            place=record.place,
            messages=(*_input(test, variables, files, chosen, source), *logged),
            is_case=True,
            answers=tuple(answers[:1]),
            graders=tuple(graders),
            unchecked=tuple(unchecked),
            tags=metadata_tags(test["metadata"]),
            referred=tuple(suite.referred),
            url=suite.record.url,
            fields=variables | {"metadata": test["metadata"]},
        )


def _input(
    test: Test,
    variables: dict[str, Any],
    files: dict[str, list[Attachment]],
    chosen: Sequence[str],
    source: SourceSpec,
) -> Any:
    if source.input:
        values = [field(variables, name, MISSING) for name in chosen]
        if MISSING in values:
            names = ", ".join(map(str, variables))
            raise BadRecordError(f"it lacks a variable that `input` names. Its variables: {names}")
    else:
        used = {name: variables[name] for name in chosen if not files[name]}
        values = [*used.values()]
        if len(used) > 1:
            values = ["\n".join(f"{name}: {as_text(value)}" for name, value in used.items())]
    messages = input_messages(
        [test["options"].get("prefix"), *values, test["options"].get("suffix")]
    )
    if attached := tuple(it for name in chosen for it in field(files, name) or ()):
        *earlier, last = messages or [Message(role="user")]
        return (*earlier, last.model_copy(update={"attachments": (*attached, *last.attachments)}))
    if not messages:
        raise BadRecordError("it has no variable to use as the input")
    return messages


def _input_names(place: str, test: Test, prompts: str, source: SourceSpec) -> list[str]:
    """A variable that holds the answer key must not reach the app."""
    variables = list(map(str, test["vars"]))
    if in_prompts := [name for name in variables if name in _in_templates(prompts)]:
        return in_prompts
    whole_values = (VARIABLE.fullmatch(as_text(one.get("value"))) for one in flat(test["assert"]))
    keys = {fold(match[1]) for match in whole_values if match} | named_columns(source)
    inputs = [it for it in variables if fold(it) not in keys and meaning(it) not in _ANSWER_KEYS]
    inputs = [it for it in inputs if not fold(it).startswith("expected")]
    asserted = [it for it in _asserted(test) if meaning(it) in ("unknown", "remark")]
    doubtful = [it for it in inputs if meaning(it) in ANSWER_MEANINGS or it in asserted]
    if doubtful and doubtful != inputs:
        others = ", ".join(it for it in inputs if it not in doubtful)
        raise InputError(
            f"{place}: {' or '.join(map(repr, doubtful))} could be the answer key, or a part of "
            f"the question. On the source, name what the app gets: `input: [{others}]`."
        )
    return inputs or variables[:1]


def _in_templates(text: str) -> set[str]:
    return set(re.findall(r"\w+", " ".join(re.findall(r"\{[{%][^{}]*\}", text))))


def _asserted(test: Test) -> set[str]:
    """Returns the words in the assertions' templates, among them the variables that they use."""
    return _in_templates(as_text(test["assert"]))


def _combinations(variables: dict[str, Any]) -> list[dict[str, Any]]:
    """A list of texts stands for one test with each."""
    options = [
        value if isinstance(value, list) and value and isinstance(value[0], str) else [value]
        for value in variables.values()
    ]
    if math.prod(map(len, options)) > _MAX_COMBINATIONS:
        raise BadRecordError(f"its lists combine into more than {_MAX_COMBINATIONS:,} tests")
    return [dict(zip(variables, values, strict=True)) for values in product(*options)]


PROMPTFOO = Format("promptfoo", "handwritten", _recognises, _read)
