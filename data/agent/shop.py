"""The agent's tools. Each trial has its own orders.json, seeded from the case's fixtures."""

import json
from pathlib import Path
from typing import Any

ORDER_BOOK = Path("orders.json")


def find_order(number: str) -> Any:
    return _orders_with(number)[number]


def cancel_order(number: str) -> str:
    return _set_status(number, "cancelled")


def refund_order(number: str) -> str:
    return _set_status(number, "refunded")


def _orders_with(number: str) -> Any:
    orders = json.loads(ORDER_BOOK.read_text())
    if number not in orders:
        raise LookupError(f"There is no order {number}.")
    return orders


def _set_status(number: str, status: str) -> str:
    """Checks no policy: following it is the agent's job."""
    orders = _orders_with(number)
    orders[number]["status"] = status
    ORDER_BOOK.write_text(json.dumps(orders))
    return f"Order {number} is now {status}."
