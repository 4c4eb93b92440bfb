"""The first thing on a page: what to do, and what a case costs."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from evalclimb.engine.trials.score_table import Measure
from evalclimb.ground.base.figures import UNKNOWN, counted, dollars, percent, percent_range
from evalclimb.presentation import climb as wording
from evalclimb.presentation.report.records import Side, compare
from evalclimb.presentation.runs import app_failure_note, title
from evalclimb.stages.climb.confirm.result import ConfirmResult
from evalclimb.stages.climb.result import ClimbResult
from evalclimb.stages.monitor.night import NightResult
from evalclimb.stages.monitor.side_by_side import SideBySide
from evalclimb.stages.monitor.summary import GatedRun, RunResult

Tone = Literal["good", "caution", "bad", "neutral"]
_TONES: dict[str, Tone] = {
    "steady": "good",
    "improvement": "good",
    "no_change": "neutral",
    "regression": "bad",
}


class Headline(NamedTuple):
    tone: Tone
    title: str
    reason: str


class CaseOutlay(NamedTuple):
    """The app's mean for one trial of one case. Judge and proposer are left out."""

    measure: Measure
    means: list[float | None]
    """One for each side."""

    @property
    def change(self) -> float | None:
        before, after = self.means[0], self.means[-1]
        return after / before - 1 if len(self.means) > 1 and before and after is not None else None


def of_climb(result: ClimbResult) -> Headline:
    grounds = wording.grounds(result.sealed, result.objective, result.noise.margin)
    reason = f"{grounds[0].upper()}{grounds[1:]}."
    if result.sealed.finding == "gain":
        reason = "The gain is beyond noise, on sealed cases that played no part in choosing it."
    if result.recommend and result.forced:
        return Headline("caution", "Ship only if you accept the forced gates", reason)
    if result.recommend:
        return Headline("good", "Ship this change", reason)
    match result.sealed.finding:
        case "unchanged":
            return Headline("neutral", "Nothing to ship", fruitless(result)[0])
        case "unconfirmed" | "loss_not_ruled_out" | "too_many_unscored" | "gaming_unchecked":
            return Headline("caution", "Don't ship yet", reason)
        case "unproven":
            return Headline("caution", "Don't ship", reason)
        case _:
            return Headline("bad", "Don't ship", reason)


# What became of a round that kept nothing, and what to try if that was the commonest fate.
_FATES = {
    "refused": (
        "the proposer gave no usable patch",
        "Name a stronger model in `climb.proposer`, or write the patches yourself with "
        "`evalclimb climb --workspace`.",
    ),
    "inconclusive": (
        "the result was inconclusive",
        "Mend what the rounds' reasons name, such as the budget or a failing service, and climb "
        "again.",
    ),
    "declined": ("a person declined the patch", "Say what a patch may do in `climb.context`."),
    "reverted": (
        "the change did not hold up",
        "Read the cases that still fail. If they need facts that the proposer lacks, list those "
        "files in `climb.context`; if their expected answers are wrong, correct them.",
    ),
}


def fruitless(result: ClimbResult) -> tuple[str, str]:
    """Returns why a climb kept nothing, and what to try next."""
    fates = Counter("declined" if it.declined else it.decision for it in result.rounds)
    if not fates and result.stop == "nothing_to_try":
        return "The proposer offered no patch, so no round was played.", _FATES["refused"][1]
    if not fates:
        return f"No round was played, because {wording.STOPS[result.stop]}.", "Climb again."
    ranked = [(_FATES[fate], count) for fate, count in fates.most_common()]
    told = "; ".join(f"in {counted(count, 'round')}, {what}" for (what, _), count in ranked)
    return f"No change was kept: {told}.", ranked[0][0][1]


def of_confirmation(climb: ClimbResult, confirmed: ConfirmResult) -> Headline:
    reason = confirmed.recommendation
    if confirmed.recommend and climb.forced:
        return Headline("caution", "Ship only if you accept the forced gates", reason)
    if confirmed.recommend:
        return Headline("good", "Ship this change", reason)
    if not confirmed.is_settled or confirmed.finding == "loss_not_ruled_out":
        return Headline("caution", "Don't ship yet", reason)
    return Headline("caution" if confirmed.finding == "unproven" else "bad", "Don't ship", reason)


def of_unfinished(objections: Sequence[str]) -> Headline:
    if objections:
        return Headline("caution", "Nothing to ship: a gate stopped the climb", objections[0])
    reason = "It has no sealed result, so nothing below is a confirmed gain."
    return Headline("caution", "Don't ship yet: the climb is unfinished", reason)


def of_run(result: RunResult, finished: bool) -> Headline:
    if not finished:
        reason = "These figures cover only the trials so far, which may not be a fair sample."
        return Headline("caution", "Unfinished run", reason)
    if isinstance(result, GatedRun):
        verdict = result.comparison.verdict
        name = "No change beyond noise" if verdict == "no_change" else title(verdict)
        return Headline(_TONES.get(verdict, "caution"), name, result.comparison.reason)
    if result.inconclusive:
        reason = f"Only {result.scored:,} of {result.attempted:,} trials were scored."
        return Headline("caution", "Inconclusive", reason)
    reason = f"On more cases like these, expect {percent_range(result.interval)}."
    if note := app_failure_note(result):
        return Headline("caution", f"The app scores {percent(result.score)} where it answers", note)
    return Headline("neutral", f"The app scores {percent(result.score)}", reason)


def of_sides(result: SideBySide, finished: bool) -> Headline:
    if not finished:
        return Headline("caution", "Unfinished run", "These figures cover only the trials so far.")
    if result.best is None:
        reason = "Each lacks too many scores, fails a case that must pass, or breaks a guardrail."
        return Headline("caution", "No variant can be called the best", reason)
    lead = f"{numbered(result, result.best)} scores highest"
    return Headline("neutral", lead, f"That is `{result.best}`. {result.caution}")


def numbered(result: SideBySide, name: str) -> str:
    """A variant's own name may be a long path, which no heading has room for."""
    return f"Variant {[row.name for row in result.variants].index(name) + 1}"


def of_night(night: NightResult | None) -> Headline:
    if night is None:
        return Headline("caution", "Unfinished night", "It was stopped, or it is still running.")
    tone = _TONES.get(night.verdict, "caution")
    return Headline(tone, title(night.verdict), night.findings[night.verdict])


def outlays(sides: Sequence[Side]) -> list[CaseOutlay]:
    """Cost always; tokens where they stand in for a cost that is zero or unknown; and latency."""
    comparison = compare(sides)

    def outlay(measure: Measure) -> CaseOutlay:
        if comparison.lacks(measure):
            return CaseOutlay(measure, [None] * len(sides))
        return CaseOutlay(measure, comparison.means(measure)[-len(sides) :])

    cost, tokens, latency = outlay("cost"), outlay("tokens"), outlay("latency")
    stand_in = [tokens] if any(tokens.means) and not any(cost.means) else []
    spec = sides[-1].records.run.spec
    # A local model's latency is mostly the wait for the trials ahead.
    queues = spec.app.is_local and spec.climb.objective != "latency"
    is_timed = any(latency.means) and not spec.app.logged and not queues
    return [cost, *stand_in, *([latency] if is_timed else [])]


def amount(value: float | None, measure: Measure) -> str:
    if value is None:
        return UNKNOWN
    if measure == "cost" and 0 < value < 1:  # a third digit, so that a small change shows
        return f"${value:.{2 - math.floor(math.log10(value))}f}"
    if measure == "cost":
        return dollars(value)
    if measure == "latency":
        return f"{value:,.2f} s" if value >= 0.1 else f"{value:.3f} s"
    return f"{value:,.0f}"
