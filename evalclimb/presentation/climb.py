"""Rounds and the sealed result in words, the same in the terminal and in Prefect."""

from evalclimb.ground.base.figures import counted, percent, points, points_range, size
from evalclimb.ground.spec.climb import Objective
from evalclimb.stages.climb.gaming import describe_gaming
from evalclimb.stages.climb.rounds import Change, Flag, Round, Stop
from evalclimb.stages.climb.sealed import Finding, Sealed

STOPS: dict[Stop, str] = {
    "stalled": "the last rounds kept nothing",
    "max_rounds": "it reached its limit of rounds",
    "budget": "the budget had no room for another round",
    "nothing_to_try": "there was nothing more to try",
    "finished": "it was told to finish",
}


FLAGS: dict[Flag, str] = {
    "widening_gap": "train keeps gaining more than held-out, so the patches may fit train alone",
    "implausible_jump": "one patch gained very much; read some new passes, as it may game a grader",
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
    failed = f", {_unfinished(change.app_failures)}" if change.app_failures else ""
    return f"{points(change.mean)} ({points_range(change.interval)}){saved}{failed}"


def _unfinished(trials: int) -> str:
    return f"the app crashed, was cut off or timed out in {counted(trials, 'trial')}"


def brief(change: Change | None) -> str:
    """For a table's narrow cell."""
    if change is None or change.n == 0:
        return "-"
    saved = f"\nsaves {change.saving.mean:.0%}" if change.saving else ""
    return points(change.mean) + saved


def outcome(played: Round) -> str:
    if played.declined:
        return "declined by a person"
    return f"{played.decision} (overfit?)" if played.overfit else played.decision


def confidence(level: float) -> str:
    """Returns an interval's level, with the digits that keep it from reading as 100%."""
    return f"{100 * level:.{3 if level < 0.999 else 6}g}%"


def headline(sealed: Sealed) -> str:
    if sealed.finding == "unconfirmed":
        return "No gain is claimed: every case served the search."
    if sealed.finding == "unchanged":
        return "The sealed cases were not used."
    failed = sealed.app_failures
    return (
        f"Sealed: {percent(sealed.baseline)} -> {percent(sealed.best)}, a change of "
        f"{points(sealed.gain)} points ({confidence(sealed.level)} interval "
        f"{points_range(sealed.interval)}; {counted(sealed.cases, 'case')}, "
        f"{sealed.scored:,} of {sealed.attempted:,} trials scored)."
    ) + (f" With the change {_unfinished(failed)}, counted as failures." if failed else "")


def recommendation(sealed: Sealed, objective: Objective, margin: float) -> str:
    advice = _ADVICE.get(sealed.finding, "Recommended" if sealed.recommend else "Not recommended")
    return f"{advice}: {grounds(sealed, objective, margin)}."


_ADVICE: dict[Finding, str] = {
    "unchanged": "No change to recommend",
    "unconfirmed": "Not recommended yet",
    "too_many_unscored": "Inconclusive",
    "gaming_unchecked": "Inconclusive",
    "loss_not_ruled_out": "Not recommended yet",
}
_PLAIN_GROUNDS: dict[Finding, str] = {
    "unchanged": "no round was kept",
    "unconfirmed": "the winner has yet to prove itself on fresh traffic. Run `evalclimb confirm`",
    "gain": "the gain is beyond noise on cases that chose nothing",
}


def grounds(sealed: Sealed, objective: Objective, margin: float) -> str:
    """Returns why the winner is or is not recommended, as a clause."""
    tell = f"; about {sealed.cases_needed:,} sealed cases would tell" if sealed.cases_needed else ""
    saved = _saved(sealed, objective)
    match sealed.finding:
        case "unchanged" | "unconfirmed" | "gain":
            return _PLAIN_GROUNDS[sealed.finding]
        case "held":
            return f"{saved}, and quality held within {size(margin)}"
        case "vetoed":
            return f"on the sealed cases, {sealed.objection}"
        case "too_many_unscored":
            cause = sealed.objection or "too many sealed trials are unscored"
            return (
                f"{cause}. Mend the cause and add --resume, or end the climb with --resume --force"
            )
        case "gamed" | "gaming_unchecked" | "second_judge_disagrees":
            return _doubted_graders(sealed, objective, margin)
        case "worse":
            return f"{saved + ', but ' if saved else ''}quality is worse"
        case "loss_not_ruled_out":
            return (
                f"{saved}; a loss of up to {size(-(sealed.worst_low or 0))} is not ruled out{tell}"
            )
        case "unproven" if saved:
            return f"quality held, but no saving is shown ({saved})"
        case "unproven" if sealed.interval and sealed.interval[0] > 0:
            return "the unscored sealed trials could explain the gain"
        case "unproven":
            return f"the change is within noise{tell}"


def _doubted_graders(sealed: Sealed, objective: Objective, margin: float) -> str:
    confirm = "have people compare the two on fresh traffic with `evalclimb confirm`"
    if sealed.second_judge:
        second = grounds(sealed.second_judge, objective, margin)
        return f"under the second judge, {second}. To settle it, {confirm}"
    assert sealed.gaming
    remedy = "Tighten the graders" if sealed.is_settled else "Mend that and add --resume"
    return f"{describe_gaming(sealed.gaming)}. {remedy}, or {confirm}"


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
