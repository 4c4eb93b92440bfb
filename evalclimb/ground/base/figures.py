"""Figures as people read them, the same in the terminal, in Prefect and in the report."""

import re
from collections.abc import Sequence

UNKNOWN = "unknown"


def percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{share:.1%}"


def points(change: float | None) -> str:
    return UNKNOWN if change is None else f"{change * 100:+.1f}"


def percent_range(interval: Sequence[float] | None) -> str:
    return " to ".join(map(percent, interval)) if interval else UNKNOWN


def points_range(interval: Sequence[float] | None) -> str:
    return " to ".join(map(points, interval)) if interval else UNKNOWN


def dollars(usd: float | None) -> str:
    if usd is None:
        return UNKNOWN
    if usd == 0 or abs(usd) >= 0.1:
        return f"${usd:,.2f}"
    return "$" + f"{float(f'{usd:.2g}'):.10f}".rstrip("0")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], most: int = 20) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def size(share: float) -> str:
    amount = round(share * 100, 1)
    return f"{amount:g} point{'' if amount == 1 else 's'}"


def fenced(text: str, language: str = "") -> str:
    """A code block that nothing in `text` can close, so that users' text stays text."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def printable(text: str) -> str:
    """Returns the text with nothing in it that a terminal would act on."""
    return "".join(char if char.isprintable() else " " for char in text)
