"""The first thing on a page: what to do, and what a case costs."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from evalclimb.climb.result import ClimbResult
from evalclimb.figures import UNKNOWN, dollars, percent, percent_range
from evalclimb.monitor.night import NightResult
from evalclimb.monitor.wording import title
from evalclimb.report.records import Measure, Side, shared
from evalclimb.trials.summary import RunResult

Tone = Literal["good", "caution", "bad", "neutral"]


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
    # The title gives the advice, so the recommendation's own first words would repeat it.
    reason = result.recommendation.split(": ", 1)[-1]
    reason = reason[:1].upper() + reason[1:]
    if result.sealed.finding == "gain":
        reason = "The gain is beyond noise, on sealed cases that played no part in choosing it."
    if result.recommend and result.forced:
        return Headline("caution", "Ship only if you accept the forced gates", reason)
    if result.recommend:
        return Headline("good", "Ship this change", reason)
    match result.sealed.finding:
        case "unchanged":
            return Headline("neutral", "Nothing to ship", f"{reason} Keep the app as it is.")
        case "loss_not_ruled_out" | "too_many_unscored":
            return Headline("caution", "Don't ship yet", reason)
        case "unproven":
            return Headline("caution", "Don't ship", reason)
        case _:
            return Headline("bad", "Don't ship", reason)


def of_unfinished(objections: Sequence[str]) -> Headline:
    if objections:
        return Headline("caution", "Nothing to ship: a gate stopped the climb", objections[0])
    reason = "It has no sealed result, so nothing below is a confirmed gain."
    return Headline("caution", "Don't ship yet: the climb is unfinished", reason)


def of_run(result: RunResult, finished: bool) -> Headline:
    if not finished:
        reason = "These figures cover only the trials so far, which may not be a fair sample."
        return Headline("caution", "Unfinished run", reason)
    if result.inconclusive:
        reason = f"Only {result.scored:,} of {result.attempted:,} trials were scored."
        return Headline("caution", "Inconclusive", reason)
    reason = f"On more cases like these, expect {percent_range(result.interval)}."
    return Headline("neutral", f"The app scores {percent(result.score)}", reason)


def of_night(night: NightResult | None) -> Headline:
    if night is None:
        return Headline("caution", "Unfinished night", "It failed, or it is still running.")
    tones: dict[str, Tone] = {"steady": "good", "regression": "bad"}
    tone = tones.get(night.verdict, "caution")
    return Headline(tone, title(night.verdict), night.findings[night.verdict])


def outlays(sides: Sequence[Side]) -> list[CaseOutlay]:
    """Cost always; tokens where they stand in for a cost that is zero or unknown; and latency."""
    cost, tokens, latency = (
        CaseOutlay(measure, [side.mean(measure) for side in shared(sides, measure)])
        for measure in ("cost", "tokens", "latency")
    )
    stand_in = [tokens] if any(tokens.means) and not any(cost.means) else []
    spec = sides[-1].records.ref.project.spec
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
