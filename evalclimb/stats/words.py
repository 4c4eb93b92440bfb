"""Fractions as people read them."""


def points(change: float) -> str:
    return f"{round(100 * change, 1) + 0.0:+.1f}"


def span(low: float, high: float) -> str:
    return f"{points(low)} to {points(high)}"
