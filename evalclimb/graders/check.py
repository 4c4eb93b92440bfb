"""The programmatic graders."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from evalclimb.cases.case import Case
from evalclimb.conversation import Output
from evalclimb.graders.json_checks import SchemaCheck, check_fields
from evalclimb.graders.number import check_number
from evalclimb.graders.text import check_contains, check_exact, check_regex
from evalclimb.graders.tool_calls import check_tool_calls
from evalclimb.spec.graders import CheckSpec, JsonSchemaSpec
from evalclimb.trials.trial import Verdict

CheckFunction = Callable[[Any, Case, Output], tuple[bool, str]]

_FUNCTIONS: dict[str, CheckFunction] = {
    "exact": check_exact,
    "contains": check_contains,
    "regex": check_regex,
    "number": check_number,
    "json_fields": check_fields,
    "tool_calls": check_tool_calls,
}


@dataclass(frozen=True)
class Check:
    spec: CheckSpec
    function: CheckFunction

    async def grade(self, case: Case, output: Output) -> Verdict:
        passed, found = self.function(self.spec, case, output)
        if passed != self.spec.negate:
            return Verdict(passed=True)
        return Verdict(passed=False, reason=f"{found}, and must not" if passed else found)


def build_check(spec: CheckSpec, place: str) -> Check:
    if isinstance(spec, JsonSchemaSpec):
        return Check(spec, SchemaCheck(spec.shape, place))
    return Check(spec, _FUNCTIONS[spec.type])
