"""Figures as people read them, the same in the terminal, in Prefect and in the report."""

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
