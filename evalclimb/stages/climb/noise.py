"""The noise gate: can these cases show the gain that the climb is after?"""

from bisect import bisect_left
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from evalclimb.engine.trials.score_table import Counts, ScoreTable
from evalclimb.ground.base.errors import InconclusiveError
from evalclimb.ground.base.frozen import Frozen, Result
from evalclimb.ground.spec.climb import ClimbSpec, Objective, Proof
from evalclimb.ground.stats import floor
from evalclimb.ground.stats.strata import stratified_floor
from evalclimb.stages.climb.rounds import Round
from evalclimb.stages.climb.state import BATCH, Splits, sample_order

UNLIKE_SHIFT = 0.2
# Trials beyond one for each case, which measure the variance between repeats.
_FEWEST_EXTRA, _MOST_EXTRA = 30, 120
_FIRST_CASES = 3 * BATCH
_MOST_LABELS = 1000


class Traffic(Frozen):
    """What a confirmation would work with."""

    inputs: int
    labels: int
    """It is 0 if the graders need no expected answer, and so decide alone."""
    judged: bool


class ConfirmFloor(Traffic):
    floor: float
    """The half-width of the confirmation's interval if the winner changes every answer."""
    best_floor: float
    """The same if it changes few answers beyond those that it fixes."""
    labels_needed: int | None
    """The fewest that could show the gain. Null if labels alone cannot get there."""


class NoiseResult(Result):
    run: str = ""
    objective: Objective
    floor: float
    """The expected half-width of the interval that is to prove the gain."""
    proof: Proof = "sealed"
    confirm: ConfirmFloor | None = None
    min_gain: float
    margin: float
    ready: bool
    advice: list[str] = []
    """The verdict in words, then what would lower the floor."""
    score: float
    """The baseline's, on the train and held-out cases that it has run."""
    scored: int
    attempted: int
    headroom: float
    cases: int
    """Independent cases in the smaller of held-out and sealed."""
    repeats: int
    level: float
    within: float
    shift: float
    shift_is_measured: bool
    """Earlier rounds show how much patches break; else they are assumed to break nothing."""
    floor_if_unlike: float
    """The floor at a shift of 0.2, as between unlike prompts."""
    smallest_gain: float | None
    """The smallest `min_gain` that today's cases can show."""
    cases_needed: int | None
    """In each of held-out and sealed; for cost and latency, in sealed."""
    repeats_needed: int | None
    """Null if repeats alone cannot get there."""

    @property
    def exit_code(self) -> int:
        return 0 if self.ready else InconclusiveError.exit_code

    @property
    def is_in_doubt(self) -> bool:
        """Whether more trials could overturn a refusal. They cannot if the cases are too few."""
        return not self.ready and floor.noise_floor(self.cases, self.shift) < self.min_gain


def baseline_trials(
    splits: Splits, repeats: int, seed: int, sampled: bool
) -> list[tuple[ScoreTable, Counts]]:
    """Returns the trials that each case should have before the first round.

    That is one for each train and held-out case, or if `sampled` for a few train cases. Some get
    more, which measures the variance between repeats.
    """
    train = sample_order(len(splits.train), seed)
    order = np.concatenate([train, len(train) + sample_order(len(splits.heldout), seed)])
    cases = len(order)
    if sampled:
        order = train[:_FIRST_CASES]
        extra = len(order) // 2
    else:
        extra = max(min(cases * (repeats - 1), _MOST_EXTRA), min(cases, _FEWEST_EXTRA))
    counts = np.bincount(np.resize(order, len(order) + extra), minlength=cases)
    return list(zip(splits[:2], np.split(counts, [len(train)]), strict=True))


def assess(
    splits: Splits,
    baseline: str,
    spec: ClimbSpec,
    repeats: int,
    earlier: Sequence[Round] = (),
    level: float = 0.95,
) -> NoiseResult:
    """Returns the verdict in figures. `earlier` holds the rounds of this eval's past climbs."""
    scores = splits.train[baseline] + splits.heldout[baseline]
    sums, score = scores.sums(), scores.mean() or 0
    within = floor.within_variance(sums.totals, sums.counts, sums.squares)
    within = score * (1 - score) if within is None else within  # the most that it can be
    miss = floor.typical_miss(sums.totals.sum(), sums.counts.sum(), sums.squares.sum())
    quality = spec.objective == "quality"
    n = min(split.cases.units for split in (splits[1:] if quality else splits[2:]))
    n = n or splits.heldout.cases.units  # none is sealed if a confirmation is the proof
    churn = _churn(earlier, miss)
    shift = floor.assumed_shift(spec.min_gain, miss) + (churn or 0) if quality else 0
    variance = floor.difference_variance(shift, within, repeats)
    found = floor.noise_floor(n, variance, level)
    target = min(spec.min_gain, 1 - score) if quality else spec.margin
    needed = floor.cases_needed if quality else floor.cases_for_margin
    unlike = floor.difference_variance(UNLIKE_SHIFT, within, repeats)
    return NoiseResult(
        objective=spec.objective,
        floor=found,
        min_gain=spec.min_gain,
        margin=spec.margin,
        ready=found < target or not quality,
        score=score,
        scored=scores.scored,
        attempted=scores.attempted,
        headroom=1 - score,
        cases=n,
        repeats=repeats,
        level=level,
        within=within,
        shift=shift,
        shift_is_measured=quality and churn is not None,
        floor_if_unlike=floor.noise_floor(n, unlike, level),
        smallest_gain=floor.smallest_gain(n, churn or 0, within, repeats, level, miss),
        cases_needed=needed(target, variance, level),
        repeats_needed=floor.repeats_needed(target, n, shift, within, level),
    )


def with_traffic(noise: NoiseResult, traffic: Traffic, proof: Proof) -> NoiseResult:
    """Adds what a confirmation could show. If it is the proof, that is also the verdict.

    How many answers will change is unknown, and labels can be added later. So the gate refuses
    only a confirmation that could not show the gain even at best.
    """
    quality = noise.objective == "quality"
    target = min(noise.min_gain, noise.headroom) if quality else noise.margin
    gain = target if quality else 0
    variance = floor.difference_variance(noise.shift, noise.within, 1)
    # Labels also go to answers that differ and are both wrong, taken to be as many as the gain.
    differing = variance + gain**2 + (0 if traffic.judged else gain)

    def floor_with(labels: int, changed: float = differing) -> float:
        if not traffic.labels:
            return floor.noise_floor(traffic.inputs, variance)
        return stratified_floor(gain, changed, traffic.inputs, labels, traffic.judged)

    tens = range(10, min(traffic.inputs, _MOST_LABELS) + 10, 10)
    enough = tens[bisect_left(tens, True, key=lambda labels: floor_with(labels) < target) :]
    needed = enough[0] if enough and traffic.labels else None
    found = ConfirmFloor(
        **dict(traffic),
        floor=floor_with(traffic.labels, changed=1),
        best_floor=floor_with(traffic.labels),
        labels_needed=needed,
    )
    changes: dict[str, object] = {"proof": proof, "confirm": found}
    if proof == "confirm":
        changes |= dict.fromkeys(["smallest_gain", "cases_needed", "repeats_needed"])
        changes |= {"floor": found.floor, "ready": found.best_floor < target or not quality}
        changes |= {"cases": traffic.inputs, "level": 0.95}
    return noise.model_copy(update=changes)


def _churn(earlier: Sequence[Round], miss: float) -> float | None:
    """How much more than their gains alone explain, kept patches changed which cases pass."""
    excess = [
        played.shift - floor.assumed_shift(abs(played.train.mean), miss)
        for played in earlier
        if played.move == "improve" and played.shift is not None and played.train
    ]
    return max(fmean(excess), 0) if excess else None
