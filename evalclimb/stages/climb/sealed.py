"""Baseline against winner on cases that decided nothing: the gain that a climb reports."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Literal, Self

from evalclimb.engine.dataset.case_sets import case_groups
from evalclimb.engine.trials.run import RUN_CASES
from evalclimb.engine.trials.score import Score
from evalclimb.engine.verdicts.comparison import Comparison, Guardrails, Objection
from evalclimb.ground.base.frozen import Frozen
from evalclimb.ground.spec.climb import ClimbSpec
from evalclimb.ground.stats import floor
from evalclimb.ground.stats.interval import Estimate
from evalclimb.ground.store.runs import RUNS, load_result
from evalclimb.ground.store.store import Store
from evalclimb.ground.store.table import Table
from evalclimb.stages.climb.gaming import Gaming
from evalclimb.stages.climb.rounds import Stop

Finding = Literal[
    "unchanged",
    "unconfirmed",
    "gain",
    "unproven",
    "worse",
    "held",
    "loss_not_ruled_out",
    "vetoed",
    "too_many_unscored",
    "gamed",
    "gaming_unchecked",
    "second_judge_disagrees",
]


class Earlier(Frozen):
    """An earlier opening of the same sealed cases."""

    run: str
    gain: float | None
    interval: tuple[float, float] | None


class Sealed(Frozen):
    """Baseline against winner. If no patch was kept, the gain is 0 and nothing is run."""

    baseline: float | None = None
    best: float | None = None
    gain: float | None = 0
    interval: tuple[float, float] | None = (0, 0)
    finding: Finding = "unchanged"
    level: float = 0.95
    cases: int = 0
    repeats: int = 0
    scored: int = 0
    attempted: int = 0
    app_failures: int = 0
    """The winner's trials that crashed, were cut off or timed out. They count as failures."""
    fixed: tuple[str, ...] = ()
    broken: tuple[str, ...] = ()
    """Ids of the cases that mostly pass on one side only."""
    objection: Objection | None = None
    """A must-pass case or a guardrail that stands against the winner, whatever it gains."""
    worst_low: float | None = None
    """The lower bound with the winner's unscored trials failed and the baseline's passed."""
    saving: Estimate | None = None
    """For cost and latency: the share saved."""
    cases_needed: int | None = None
    """About how many sealed cases would settle an open question."""
    opening: int = 0
    """How often these sealed cases have now been used."""
    earlier: list[Earlier] = []
    gaming: Gaming | None = None
    second_judge: "Sealed | None" = None
    """The same trials under `climb.second_judge`. Only a likely winner gets these two checks."""

    @property
    def is_settled(self) -> bool:
        """If not, the climb stays open, and a resume fills the gaps."""
        return self.finding not in ("too_many_unscored", "gaming_unchecked")

    @property
    def recommend(self) -> bool:
        return self.finding in ("gain", "held")

    def with_gaming(self, gaming: Gaming) -> Self:
        """Returns this result once the winner has been checked for gaming."""
        findings: dict[str, Finding] = {"clear": self.finding, "gamed": "gamed"}
        finding = findings.get(gaming.outcome, "gaming_unchecked")
        return self.model_copy(update={"gaming": gaming, "finding": finding})

    def with_second_judge(self, second: "Sealed") -> Self:
        """Returns this result once the second judge has given its own."""
        doubt = "second_judge_disagrees" if second.is_settled else second.finding
        finding = self.finding if second.recommend else doubt
        return self.model_copy(update={"second_judge": second, "finding": finding})


def level_after(openings: int) -> float:
    """Returns the level of the next opening: 95% at first, and then half the error each time.

    Only an interval's lower end recommends. So the chances of a false recommendation are 2.5%,
    1.25% and so on, which add up to 5% over any number of openings.
    """
    return 1 - 0.05 * 0.5**openings


def is_gap(known: Score, answered: Collection[str]) -> bool:
    """Says whether a resume tries this trial again, given the cases that have an answer.

    A failure of the app that counts is never retried, or a resume could hide it.
    """
    return known.is_mendable() or (known.is_worth_resuming() and known.key.case_id not in answered)


def sealed_result(
    comparison: Comparison,
    spec: ClimbSpec,
    earlier: Sequence[Earlier] = (),
    guardrails: tuple[str, ...] = (),
) -> Sealed:
    """Returns what the comparison of baseline and winner shows, at this opening's level."""
    level = level_after(len(earlier))
    comparison = replace(comparison, level=level)
    gain, old, new = comparison.change, comparison.before, comparison.after
    worst_low = min(comparison.worst_case().low, gain.low)
    saved = None if spec.objective == "quality" else comparison.saving(spec.objective)
    quality = spec.objective == "quality"
    finding = _gained(gain, worst_low) if quality else _held(gain, worst_low, saved, spec.margin)
    objection = next(iter(comparison.objections(Guardrails(guardrails, spec.guardrails))), None)
    if objection and not objection.is_mendable:
        finding = "vetoed"
    elif objection or comparison.too_many_unscored:
        finding = "too_many_unscored"
    needed = None
    if finding == "loss_not_ruled_out":
        needed = floor.cases_for_margin(spec.margin, comparison.variance, level)
    elif finding == "unproven" and quality and gain.mean > 0:
        needed = floor.cases_needed(gain.mean, comparison.variance, level)
    before, after = comparison.means()
    return Sealed(
        baseline=before,
        best=after,
        gain=gain.mean if gain.n else None,
        interval=gain.interval if gain.n else None,
        finding=finding,
        level=level,
        cases=gain.n,
        repeats=int(new.attempts.max(initial=0)),
        scored=old.scored + new.scored,
        attempted=old.attempted + new.attempted,
        app_failures=int(new.app_failures.sum()),
        fixed=comparison.fixed,
        broken=comparison.broken,
        objection=objection,
        worst_low=worst_low,
        saving=saved,
        # If the present number should have done, the observed loss is what stands in the way.
        cases_needed=needed and (needed if needed > gain.n else 2 * gain.n),
        opening=len(earlier) + 1,
        earlier=list(earlier),
    )


def _gained(gain: Estimate, worst_low: float) -> Finding:
    if worst_low > 0:
        return "gain"
    return "worse" if gain.high < 0 else "unproven"


def _held(gain: Estimate, worst_low: float, saved: Estimate | None, margin: float) -> Finding:
    if worst_low >= -margin:
        return "held" if saved and saved.low > 0 else "unproven"
    return "worse" if gain.mean < -margin and gain.high < 0 else "loss_not_ruled_out"


SEALED = "sealed"


class Opening(Frozen):
    """Stored before the first sealed call, so that a resume can only fill gaps."""

    run: str
    stop: Stop
    winner: str
    repeats: int
    cases: tuple[str, ...]
    """Empty if nothing was kept, or if a confirmation is to prove the gain."""


OPENINGS = Table("openings", Opening)


def earlier_openings(store: Store, run: str, cases: Collection[str]) -> list[Earlier]:
    """Returns the other climbs, and runs with `--sealed`, that used most of these cases.

    It goes by their groups, which stay when a new export changes their text and ids.
    """
    used: dict[str, Collection[str]] = {row.run: row.cases for row in store.read(OPENINGS)}
    groups, earlier = case_groups(store), []
    for other in store.read(RUNS):
        if other.options.get("sealed"):
            used[other.id] = store.arrow(RUN_CASES, other.id, ["case_id"])["case_id"].to_pylist()
        opened = {groups.get(name, name) for name in used.get(other.id, ())}
        again = sum(groups.get(name, name) in opened for name in cases) if opened else 0
        if other.id != run and 2 * again > len(cases):
            found = load_result(store, other.id, Sealed, SEALED)
            gain, interval = (found.gain, found.interval) if found else (None, None)
            earlier.append(Earlier(run=other.id, gain=gain, interval=interval))
    return earlier
