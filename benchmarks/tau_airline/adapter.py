"""τ-bench's airline tools and reward, for evalclimb. Each trial has its own process and database.

This file is copied beside the unpacked `tau_bench` folder, which `prepare` writes.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from tau_bench.envs.airline.data import load_data
from tau_bench.envs.airline.tools import ALL_TOOLS

TOOLS = {tool.get_info()["function"]["name"]: tool for tool in ALL_TOOLS}
CHANGES = Path("changes.json")
MOST_STEPS = 30
original, database = load_data(), load_data()


def changes() -> dict[str, Any]:
    """Returns the records that differ from the original database."""
    return {
        f"{table}/{key}": record
        for table, records in database.items()
        for key, record in records.items()
        if record != original[table].get(key)
    }


def as_function(tool: Any) -> Callable[..., str]:
    def call(**arguments: Any) -> str:
        try:
            return str(tool.invoke(data=database, **arguments))
        finally:
            CHANGES.write_text(json.dumps(changes()))

    vars(call)["input_schema"] = tool.get_info()["function"]["parameters"]
    return call


globals().update({name: as_function(tool) for name, tool in TOOLS.items()})


def reward(trial: dict[str, Any]) -> dict[str, Any]:
    """Passes a trial that ended in time, left the right database, and said each wanted output."""
    replies = [message for message in trial["transcript"] if message["role"] == "assistant"]
    steps = list(takewhile(lambda message: not is_transfer(message), replies))
    ended_in = len(steps) + (trial["ended_by"] == "app")
    if trial["ended_by"] not in ("user", "app") or ended_in > MOST_STEPS:
        return {"passed": False, "reason": f"It did not end within {MOST_STEPS} steps."}
    for action in trial["metadata"]["actions"]:
        with suppress(Exception):  # as in τ-bench, an action that fails is passed over
            TOOLS[action["name"]].invoke(data=database, **action["kwargs"])
    wanted, made = changes(), json.loads(CHANGES.read_text()) if CHANGES.exists() else {}
    if wrong := sorted(key for key in wanted | made if wanted.get(key) != made.get(key)):
        return {"passed": False, "reason": f"These records are wrong: {', '.join(wrong)}."}
    said = "\n".join(step["text"] for step in steps if not step["tool_calls"]).replace(",", "")
    if unsaid := [it for it in trial["metadata"]["outputs"] if it.lower() not in said.lower()]:
        return {"passed": False, "reason": f"The agent never said: {', '.join(unsaid)}."}
    return {"passed": True, "reason": "The database is right, and all outputs were said."}


def is_transfer(message: dict[str, Any]) -> bool:
    return any(call["name"] == "transfer_to_human_agents" for call in message["tool_calls"])
