"""A build in words, the same in the terminal and in Prefect."""

from collections.abc import Mapping, Sequence
from typing import Any

from evalclimb.cases.audit import BuildResult
from evalclimb.figures import counted, percent
from evalclimb.formats.record import Skipped

_SHOWN = 10


def describe(result: BuildResult) -> list[str]:
    rows = {
        "Splits": tally(result.splits, keep_zeros=True),
        "Kinds": tally(result.kinds),
        "Synthetic": _synthetic(result),
        "Tags": tally(result.tags),
        "Redacted": tally(result.redacted),
        "Left out": tally(
            {
                "skipped": len(result.skipped),
                "duplicate": result.duplicates,
                "set aside": len(result.set_aside),
                "over the size": result.over_size,
                "purged": result.purged,
            }
        ),
        "Majority class": result.majority_score
        and f"always giving the commonest answer scores {percent(result.majority_score)}",
        "No answer": result.no_answer and counted(result.no_answer, "case"),
        "Answer in input": _some(result.answer_in_input),
        "Ambiguous": _some(result.ambiguous),
    }
    title = f"{counted(result.cases, 'case')} in case set {result.case_set}"
    return [title, *(f"  {name:<16} {text}" for name, text in rows.items() if text)]


def cautions(result: BuildResult) -> list[str]:
    return [
        *result.notes[: 2 * _SHOWN],
        *["--json has more notes."] * (len(result.notes) > 2 * _SHOWN),
        *listed("Skipped", result.skipped, _SHOWN),
        *listed("Set aside", result.set_aside, _SHOWN),
    ]


def listed(verb: str, records: Sequence[Skipped], most: int) -> list[str]:
    lines = [f"{verb} {item.place}: {item.reason.rstrip('.')}." for item in records[:most]]
    if len(records) > most:
        lines.append(f"{verb} {len(records) - most:,} more; --json lists them all.")
    return lines


def tally(counts: Mapping[Any, int], keep_zeros: bool = False) -> str:
    parts = [f"{count:,} {name}" for name, count in counts.items() if count or keep_zeros]
    return ", ".join(parts[:_SHOWN]) + (
        f" and {len(parts) - _SHOWN} more" if parts[_SHOWN:] else ""
    )


def _some(ids: Sequence[str]) -> str:
    return f"{counted(len(ids), 'case')}, such as {', '.join(ids[:3])}" if ids else ""


def _synthetic(result: BuildResult) -> str:
    places, made = tally(result.synthetic_splits), result.synthetic
    if made is None:
        return places
    return (
        f"{places or 'none'}, written and labelled by {made.model} ({made.asked} asked for, "
        f"{made.valid} valid, {made.duplicates} of those duplicates)"
    )
