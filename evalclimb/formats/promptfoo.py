"""promptfoo tests: their variables become the input, and their assertions the case's graders."""

import math
import re
from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any

from evalclimb.formats.assertions import to_grader
from evalclimb.formats.columns import metadata_tags
from evalclimb.formats.conversation import Conversation, Format, Found, as_object
from evalclimb.formats.fields import ANSWERS, MISSING, as_list, as_text, field, fold
from evalclimb.formats.messages import Chat
from evalclimb.formats.promptfoo_suite import Suite, Test, is_config
from evalclimb.formats.record import MISSHAPEN, BadRecordError, Note, Record, Skipped, skip
from evalclimb.formats.table import input_messages
from evalclimb.spec.cases import SourceSpec

_MAX_COMBINATIONS = 1000
_VARIABLE = re.compile(r"\{\{\s*([\w.]+)\s*\}\}")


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
    for variables in _combinations(test["vars"]):
        variables = {name: suite.text(value) for name, value in variables.items()}
        graders, answers, unchecked = [], [], []
        for written in _flat(test["assert"]):
            assertion = written | {"value": _filled(written.get("value"), variables)}
            assertion.setdefault("transform", test["options"].get("transform"))
            try:
                graders.append(to_grader(assertion))
            except MISSHAPEN as error:
                kind, why = as_text(written.get("type")), skip(record.place, error).reason
                unchecked.append(f"{kind}: {as_text(assertion['value'])}".removesuffix(": "))
                yield Note(text=f"{record.place}: the {kind} assertion is not checked: {why}.")
            else:
                answers += [as_text(assertion["value"])] * (written["type"].lower() == "equals")
        logged = Chat().extend([as_text(test.get("providerOutput"))], "assistant").messages
        yield Conversation(
            place=record.place,
            messages=(*_input(test, variables, prompts, source), *logged),
            is_case=True,
            answers=tuple(answers[:1]),
            graders=tuple(graders),
            unchecked=tuple(unchecked),
            tags=metadata_tags(test["metadata"]),
            referred=tuple(suite.referred),
            fields=variables | {"metadata": test["metadata"]},
        )


def _input(test: Test, variables: dict[str, Any], prompts: str, source: SourceSpec) -> Any:
    if source.input:
        values = [field(variables, name, MISSING) for name in source.input]
        if MISSING in values:
            names = ", ".join(map(str, variables))
            raise BadRecordError(f"it lacks a variable that `input` names. Its variables: {names}")
    else:
        used = {name: variables[name] for name in _input_names(test, variables, prompts, source)}
        values = [*used.values()]
        if len(used) > 1:
            values = ["\n".join(f"{name}: {as_text(value)}" for name, value in used.items())]
    messages = input_messages(
        [test["options"].get("prefix"), *values, test["options"].get("suffix")]
    )
    if not messages:
        raise BadRecordError("it has no variable to use as the input")
    return messages


def _input_names(test: Test, variables: dict[str, Any], prompts: str, source: SourceSpec) -> Any:
    """A variable that only an assertion uses is the answer key, and must not reach the app."""
    words = set(re.findall(r"\w+", " ".join(re.findall(r"\{[{%][^{}]*\}", prompts))))
    if in_prompts := [name for name in variables if name in words]:
        return in_prompts
    whole_values = (_VARIABLE.fullmatch(as_text(one.get("value"))) for one in _flat(test["assert"]))
    keys = {*ANSWERS, *(fold(match[1]) for match in whole_values if match)}
    keys |= {fold(name) for names in source.columns.values() for name in names}
    inputs = [n for n in variables if fold(n) not in keys and not fold(n).startswith("expected")]
    return inputs or list(variables)[:1]


def _combinations(variables: dict[str, Any]) -> list[dict[str, Any]]:
    """A list of texts stands for one test with each."""
    options = [
        value if isinstance(value, list) and value and isinstance(value[0], str) else [value]
        for value in variables.values()
    ]
    if math.prod(map(len, options)) > _MAX_COMBINATIONS:
        raise BadRecordError(f"its lists combine into more than {_MAX_COMBINATIONS:,} tests")
    return [dict(zip(variables, values, strict=True)) for values in product(*options)]


def _flat(assertions: list[Any]) -> Iterator[dict[str, Any]]:
    for assertion in assertions:
        if assertion.get("type") == "assert-set" and "threshold" not in assertion:
            yield from _flat(as_list(assertion.get("assert")))
        else:
            yield assertion


def _filled(value: Any, variables: dict[str, Any]) -> Any:
    if isinstance(value, list):
        return [_filled(item, variables) for item in value]
    if not isinstance(value, str):
        return value
    return _VARIABLE.sub(lambda match: as_text(field(variables, match[1], match[0])), value)


PROMPTFOO = Format("promptfoo", "handwritten", _recognises, _read)
