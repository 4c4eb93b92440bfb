"""Grades the end state. A case's expected answer is the change to make, or "no change"."""

import json
from pathlib import Path
from typing import Any


def order_book_is_right(trial: dict[str, Any]) -> dict[str, Any]:
    before = json.loads(trial["fixtures"]["orders.json"])
    after = json.loads(Path(trial["folder"], "orders.json").read_text())
    changes = [f"{key} {after[key]['status']}" for key in before if after[key] != before[key]]
    done = ", ".join(changes) or "no change"
    if not trial["answer"].strip():
        return {"passed": False, "reason": "The customer got no reply."}
    if not trial["tool_calls"]:
        return {"passed": False, "reason": "The agent never looked at the order."}
    return {"passed": done == trial["expected"], "reason": f"The order book shows: {done}."}
