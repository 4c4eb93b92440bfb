import pytest

from tests.apps.conftest import attempts
from tests.scripted import use_tool

TOOLS = '''
import enum, functools
from datetime import date
from typing import Annotated
from pydantic import BaseModel

class Cabin(enum.Enum):
    ECONOMY = "economy"
    BUSINESS = "business"

class Passenger(BaseModel):
    name: str
    cabin: Cabin

def careless(function):
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)
    return wrapper

def careful(function):
    return functools.wraps(function)(careless(function))

class held:
    """A framework's tool object, which cannot be called."""
    def __init__(self, function):
        self.func = function

@DECORATOR
async def book(
    who: list[Passenger], cabin: Cabin, day: date | None, bags: Annotated[int, "How many."] = 0
):
    """Books a flight."""
    if bags:
        error = LookupError("No such flight.")
        error.status_code = 404
        raise error
    return f"{who[0].name} {who[0].cabin.name} {cabin.name} {day:%A}"
'''
BOOKING = {"who": [{"name": "Mia", "cabin": "economy"}], "cabin": "business", "day": "2024-05-20"}


def book(server, write_eval, arguments, decorator="careful", isolation="auto"):
    server.script = lambda r: use_tool("book", **arguments) if r is server.requests[0] else "Done."
    app = {"model": "claude-haiku-5-5", "tools": [{"python": "t.py:book"}], "isolation": isolation}
    [trial] = attempts(write_eval(app=app, files={"t.py": TOOLS.replace("DECORATOR", decorator)}))
    assert trial.outcome == "answered", trial.error
    return trial.output.tool_calls[0]


@pytest.mark.parametrize(
    ("decorator", "isolation"), [("careless", "auto"), ("careful", "none"), ("held", "none")]
)
def test_a_decorated_tool_keeps_its_name_and_gets_typed_arguments(
    server, write_eval, decorator, isolation
):
    call = book(server, write_eval, BOOKING, decorator, isolation)

    [tool] = server.requests[0].body["tools"]
    schema = tool["input_schema"]
    who, cabin, day, bags = schema["properties"].values()
    assert (tool["name"], tool["description"]) == ("book", "Books a flight.")
    assert schema["required"] == ["who", "cabin", "day"]
    assert who["items"]["properties"]["cabin"] == {"$ref": "#/$defs/Cabin"}
    assert cabin["enum"] == schema["$defs"]["Cabin"]["enum"] == ["economy", "business"]
    assert day == {"anyOf": [{"type": "string", "format": "date"}, {"type": "null"}]}
    assert bags == {"type": "integer", "description": "How many."}
    assert call.result == "Mia ECONOMY BUSINESS Monday"


@pytest.mark.parametrize(
    ("wrong", "told"),
    [({"cabin": "first"}, "'first' is not a valid Cabin"), ({"bags": 1}, "No such flight.")],
)
def test_a_bad_argument_or_a_404_in_a_tool_is_told_to_the_model(server, write_eval, wrong, told):
    call = book(server, write_eval, BOOKING | wrong, isolation="none")
    assert call.is_error
    assert told in call.result
