"""Checks which tools an app called."""

import json

from evalclimb.cases.case import Case
from evalclimb.conversation import Output, ToolCall
from evalclimb.graders.json_checks import at_path, same_json
from evalclimb.spec.graders import CallSpec, ToolCallsSpec


def check_tool_calls(spec: ToolCallsSpec, case: Case, output: Output) -> tuple[bool, str]:
    calls = output.tool_calls
    for forbidden in spec.not_called:
        if made := next((call for call in calls if _matches(forbidden, call)), None):
            return False, f"{made.name} was called"
    remaining = iter(calls)
    for wanted in spec.called:
        if not any(_matches(wanted, call) for call in (remaining if spec.ordered else calls)):
            arguments = f" with {json.dumps(wanted.arguments)}" if wanted.arguments else ""
            order = " in its turn" if spec.ordered else ""
            return False, f"{wanted.name} was not called{arguments}{order}"
    return True, "the calls are as listed"


def _matches(wanted: CallSpec, call: ToolCall) -> bool:
    return wanted.name in ("*", call.name) and all(
        same_json(at_path(call.arguments, path), value) for path, value in wanted.arguments.items()
    )
