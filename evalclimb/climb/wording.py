"""Rounds and the sealed result in words, the same in the terminal and in Prefect."""

from evalclimb.climb.advice import size
from evalclimb.climb.record import Change, Round, Stop
from evalclimb.climb.sealed import Sealed
from evalclimb.figures import counted, percent, points, points_range
from evalclimb.spec.climb import ClimbSpec, Objective

STOPS: dict[Stop, str] = {
    "stalled": "the last rounds kept nothing",
    "max_rounds": "it reached max_rounds",
    "budget": "the budget had no room for another round",
    "nothing_to_try": "there was nothing more to try",
}


def subject(played: Round) -> str:
    """What the round tried, on one line."""
    rung = " at ".join(filter(None, [played.model, played.effort])) or "the app"
    why = " ".join(played.patch.why.split()) if played.patch else ""
    if played.move == "switch":
        return f"Switch to {rung}"
    return f"Repair {rung}: {why}".rstrip(": ") if played.move == "repair" else why


def moved(change: Change | None) -> str:
    if change is None:
        return "not run"
    if change.n == 0:
        return "unscored"
    saved = f", saves {percent(change.saving.mean)}" if change.saving else ""
    return f"{points(change.mean)} ({points_range(change.interval)}){saved}"


def brief(change: Change | None) -> str:
    """For a table's narrow cell."""
    if change is None or change.n == 0:
        return "-"
    saved = f"\nsaves {change.saving.mean:.0%}" if change.saving else ""
    return points(change.mean) + saved


def outcome(played: Round) -> str:
    return f"{played.decision} (overfit?)" if played.overfit else played.decision


def headline(sealed: Sealed) -> str:
    if sealed.finding == "unchanged":
        return "The sealed cases were not used."
    return (
        f"Sealed: {percent(sealed.baseline)} -> {percent(sealed.best)}, a change of "
        f"{points(sealed.gain)} points ({round(100 * sealed.level, 1):g}% interval "
        f"{points_range(sealed.interval)}; {counted(sealed.cases, 'case')}, "
        f"{sealed.scored:,} of {sealed.attempted:,} trials scored)."
    )


def recommendation(sealed: Sealed, spec: ClimbSpec) -> str:
    tell = f"; about {sealed.cases_needed:,} sealed cases would tell" if sealed.cases_needed else ""
    saved = _saved(sealed, spec.objective)
    match sealed.finding:
        case "unchanged":
            return "No change to recommend: no round was kept."
        case "gain":
            return "Recommended: the gain is beyond noise on cases that chose nothing."
        case "held":
            return f"Recommended: {saved}, and quality held within {size(spec.margin)}."
        case "too_many_unscored":
            return (
                "Inconclusive: too many sealed trials are unscored. Mend the cause, and --resume."
            )
        case "worse":
            return f"Not recommended: {saved + ', but ' if saved else ''}quality is worse."
        case "loss_not_ruled_out":
            loss = size(-(sealed.worst_low or 0))
            return f"Not recommended yet: {saved}; a loss of up to {loss} is not ruled out{tell}."
        case "unproven" if saved:
            return f"Not recommended: quality held, but the saving is within noise ({saved})."
        case "unproven" if sealed.interval and sealed.interval[0] > 0:
            return "Not recommended: the unscored sealed trials could explain the gain."
        case "unproven":
            return f"Not recommended: the change is within noise{tell}."


def wear(sealed: Sealed) -> str | None:
    if not sealed.earlier:
        return None
    results = "; ".join(
        f"{e.run}: {points(e.gain)} ({points_range(e.interval)})" if e.interval else e.run
        for e in sealed.earlier
    )
    worn = " They are worn: add new cases." if sealed.opening > 2 else ""
    return (
        f"This is opening {sealed.opening} of these sealed cases, so its interval is wider. "
        f"Earlier: {results}.{worn}"
    )


def _saved(sealed: Sealed, objective: Objective) -> str:
    if objective == "quality":
        return ""
    if sealed.saving is None:
        return f"the change in {objective} is unknown"
    better, worse = ("cheaper", "dearer") if objective == "cost" else ("faster", "slower")
    return f"{percent(abs(sealed.saving.mean))} {better if sealed.saving.mean >= 0 else worse}"
