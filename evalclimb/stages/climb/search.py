"""The climb's loop: what to do next, and the steps of one round."""

import math
from collections.abc import Iterator
from itertools import takewhile
from typing import Literal

import numpy as np

from evalclimb.engine.trials.score_table import Mask, ScoreTable
from evalclimb.engine.verdicts.comparison import Comparison, Guardrails, Objection
from evalclimb.ground.stats.interval import Floats
from evalclimb.stages.climb import ladder
from evalclimb.stages.climb.keep import Ruling, keep_rule, shortfall
from evalclimb.stages.climb.rounds import Change, Round, Stop, flags
from evalclimb.stages.climb.screening import Screened, forecast, screen
from evalclimb.stages.climb.state import LEAST_SAMPLE, Climb, Contender, Merge, Propose, RunTrials

# A change is a close call within this many standard errors of its bar: more on a roomy budget.
_LEAST_DOUBT, _MOST_DOUBT = 0.25, 1.0
# Times `repeats`: the most trials of one case in a close call, and for an incumbent.
_CLOSE_CALL_TRIALS, MOST_TRIALS = 2, 4
_GUARDRAIL_LEVEL = 0.8  # a one-sided test at 90%
# A split is left unfinished once its whole is this many standard errors from changing sign.
_SETTLED = 1.0
_ROOMY = 20  # passes over train and held-out that the budget pays for
_ENOUGH_FAILURES = 25  # for a proposer to read


def next_step(climb: Climb) -> Literal["round", "stall_analysis"] | Stop:
    """Returns what a climb in this state does next, or why it stops."""
    if climb.rounds and climb.rounds[-1].was_cut_short:
        return "budget"
    barren, stall_rounds = _barren_rounds(climb), climb.spec.stall_rounds
    if barren and len(barren) % stall_rounds == 0:
        fixable = climb.fixable_stalls.get(len(climb.rounds))
        if fixable is None and climb.spec.objective == "quality":
            return "stall_analysis"
        # A proposer that gives no usable patch should not be paid until the budget is gone.
        by_default = climb.has_budget and any(played.trials for played in barren[:stall_rounds])
        goes_on = climb.spec.on_stall == "continue" if climb.spec.states("on_stall") else by_default
        if not (fixable and goes_on):
            return "stalled"
    if len(climb.rounds) >= climb.max_rounds:
        return "max_rounds"
    return "budget" if climb.trials_left() < 0 else "round"


def _barren_rounds(climb: Climb) -> list[Round]:
    """Returns the rounds since the last keep, the latest first."""

    def brought_nothing(played: Round) -> bool:
        # The ladder ends by itself, so its rounds never count towards a stall.
        found_one = played.decision == "kept" or played.declined
        return not found_one and played.move in ("improve", "shorten")

    return list(takewhile(brought_nothing, reversed(climb.rounds)))


def _unsteady(noise: Floats) -> Mask:
    unsteady: Mask = noise >= 0.75 * noise.mean()
    return unsteady


class OpenRound:
    """A round in play. Carry out each of its `steps`, then have it `decide`."""

    def __init__(self, climb: Climb) -> None:
        self.climb, self.number = climb, len(climb.rounds) + 1
        self._move, self._parent = ladder.first_move(climb), climb.incumbent
        self._screened = Screened(None)
        self._has_nothing_to_try = False
        self._attempted_before = climb.attempted

    def steps(self) -> Iterator[Propose | Merge | RunTrials]:
        """Drafts, screens, and measures one candidate on train and then on held-out."""
        climb = self.climb
        if climb.rungs and not climb.rounds:
            yield ladder.probe(climb)
        self._move, self._parent = move, parent = ladder.next_move(climb)
        if move == "switch":
            self._screened = Screened(parent, discarded=ladder.pruned(climb))
        else:
            yield from self._gather_evidence(parent)
            yield from self._remeasure()
            drafts: list[Contender] = []
            yield Propose(parent, "shorten" if move == "shorten" else "quality", drafts)
            field = self._runners_up() | {draft.variant: draft for draft in drafts if draft.variant}
            self._has_nothing_to_try = not (drafts or field or move == "repair")
            self._screened = yield from screen(climb, parent, field, self._trials_left())
        if finalist := self._screened.finalist:
            yield from self._measure("train", climb.train, finalist)
            if shortfall(self._change(climb.train, finalist), climb.spec) is None:
                yield from self._measure("held-out", climb.heldout, finalist)

    def decide(self, out_of_budget: bool = False) -> Round | None:
        """Returns the round's record, or None if there was nothing to try."""
        if self._has_nothing_to_try:
            return None
        climb, finalist, train, heldout = self.climb, self._screened.finalist, None, None
        if out_of_budget:
            ruling = Ruling("inconclusive", "The budget ran out during this round.")
        elif finalist:
            train = self._change(climb.train, finalist)
            if climb.heldout[finalist].attempted:
                heldout = self._change(climb.heldout, finalist)
            objections = self._objections(finalist) if heldout else []
            ruling = keep_rule(train, heldout, objections, climb.spec)
        elif self._screened.discarded:
            ruling = Ruling("reverted", "Screening on train discarded every draft.")
        else:
            ruling = Ruling("refused", "No usable patch was offered.")
        kept, improving = ruling.decision == "kept", self._move == "improve"
        return Round(
            number=self.number,
            move=self._move,
            incumbent=climb.incumbent,
            parent=self._parent,
            variant=finalist,
            decision=ruling.decision,
            reason=ruling.reason,
            overfit=ruling.overfit and self._move != "switch",
            flags=flags(climb.rounds, train, heldout, kept)
            if improving and train and heldout
            else (),
            train=train,
            heldout=heldout,
            shift=self._shift(finalist, train) if finalist and train and kept else None,
            discarded=self._screened.discarded,
            waiting=self._screened.waiting,
            trials=climb.attempted - self._attempted_before,
        )

    def _trials_left(self, candidate: str | None = None) -> float:
        return self.climb.trials_left(self.climb.attempted - self._attempted_before, candidate)

    def _gather_evidence(self, parent: str) -> Iterator[RunTrials]:
        """Runs the train cases that the parent has yet to meet, if it has shown few failures."""
        train = self.climb.train
        unmet = train[parent].attempts == 0
        if unmet.any() and (train[parent].means() < 1).sum() < _ENOUGH_FAILURES:
            yield RunTrials("train, the rest", train, {parent: 1 * unmet})

    def _remeasure(self) -> Iterator[RunTrials]:
        """Repeats the incumbent's unsteady cases once more, if the budget is roomy.

        It was kept partly for its luck, which would otherwise count against every later patch.
        """
        climb, name = self.climb, self.climb.incumbent
        passes = climb.allowance / (len(climb.train) + len(climb.heldout))
        if not (climb.within and climb.may_sample and _ROOMY <= passes < math.inf):
            return
        for stage, table in (("train", climb.train), ("held-out", climb.heldout)):
            noise = forecast(table, name, climb.within).noise
            more = _unsteady(noise) & (table[name].attempts < MOST_TRIALS * climb.repeats)
            if 0 < more.sum() <= self._trials_left():
                yield RunTrials(f"{stage}, the incumbent again", table, {name: 1 * more})

    def _runners_up(self) -> dict[str, Contender]:
        last = self.climb.rounds[-1] if self.climb.rounds else None
        waiting = last.waiting if last and last.parent == self._parent else ()
        return {variant: Contender(variant) for variant in waiting}

    def _measure(self, stage: str, table: ScoreTable, candidate: str) -> Iterator[RunTrials]:
        """Runs a candidate on a split, for as long as its result there is in doubt."""
        climb = self.climb
        sides = {name: table[name] for name in (climb.reference, candidate)}

        def run(cases: Mask) -> RunTrials:
            lacking = {n: (climb.first_repeats - s.attempts).clip(0) for n, s in sides.items()}
            return RunTrials(stage, table, {name: cases * it for name, it in lacking.items()})

        # Screening chose its cases, so only those drawn at random can speak for the rest.
        screened = table[candidate].attempts > 0
        order = np.random.default_rng(climb.seed).permutation(len(table))
        order, drawn = order[~screened[order]], np.zeros(len(table), bool)
        size = max(LEAST_SAMPLE, len(table) // 5) if climb.may_sample else len(table)
        for start in range(0, max(len(order), 1), size):
            is_last = len(order) - start < 1.5 * size
            batch = order[start : None if is_last else start + size]
            owed = max(climb.fewest_cases(table) - int((screened | drawn).sum()), 0)
            if climb.may_sample:
                batch = batch[: int(min(max(self._trials_left(candidate), 0) + owed, len(batch)))]
            drawn[batch] = True
            yield run(screened | drawn)
            if is_last or len(batch) < size or self._is_settled(table, candidate, screened, drawn):
                break
        if (screened | drawn).all() and climb.within and not climb.is_plain:
            yield from self._repeat(stage, table, candidate)

    def _is_settled(self, table: ScoreTable, candidate: str, screened: Mask, drawn: Mask) -> bool:
        """Returns whether the cases that have not run are unlikely to change the sign."""
        before, after = self.climb.compare(table, self.climb.reference, candidate).case_means()
        moved = after - before
        if np.isnan(moved[screened | drawn]).any():
            return False
        known, sample = moved[screened | drawn].sum(), moved[drawn]
        rest = len(table) - (screened | drawn).sum()
        variance = np.append(sample, [1, -1]).var(ddof=1) * rest * (1 + rest / len(sample))
        z = (known + rest * sample.mean()) / math.sqrt(variance)
        return bool(z > _SETTLED if known > 0 else z < -_SETTLED)

    def _repeat(self, stage: str, table: ScoreTable, candidate: str) -> Iterator[RunTrials]:
        """Repeats the unsteady cases on both sides while the call is close, in either direction."""
        climb, trials_left = self.climb, self._trials_left(candidate)
        sides = {name: table[name] for name in (climb.reference, candidate)}
        bar = 0 if climb.spec.objective == "quality" else -climb.spec.margin
        room = climb.pace(trials_left) / (len(climb.train) + len(climb.heldout))
        doubt = min(_LEAST_DOUBT * max(room, 1), _MOST_DOUBT)
        noise = forecast(table, climb.reference, climb.within).noise
        unsteady = _unsteady(noise)
        for repeat in range(2, _CLOSE_CALL_TRIALS * climb.repeats + 1):
            moved = climb.compare(table, climb.reference, candidate).differences()
            error = math.sqrt(sum((noise / s.attempts).sum() for s in sides.values())) / len(table)
            if len(moved) == 0 or abs(moved.mean() - bar) > doubt * error:
                return
            more = {name: 1 * (unsteady & (s.attempts < repeat)) for name, s in sides.items()}
            step = RunTrials(f"{stage}, repeat {repeat}", table, more)
            if step.trials > trials_left:
                return
            trials_left -= step.trials
            if step.trials:
                yield step

    def _change(self, table: ScoreTable, candidate: str) -> Change:
        climb, objective, saving = self.climb, self.climb.spec.objective, None
        if objective != "quality":
            saving = climb.compare(table, climb.incumbent, candidate).saving(objective)
        return Change.of(climb.compare(table, climb.reference, candidate), saving)

    def _objections(self, candidate: str) -> list[Objection]:
        """Checks guardrails and must-pass cases on train and held-out together."""
        climb, limits = self.climb, self.climb.spec.guardrails
        splits = (climb.train, climb.heldout)
        if not (limits or climb.guardrails or any(s.cases.must_pass.any() for s in splits)):
            return []
        after = climb.train[candidate] + climb.heldout[candidate]

        def against(reference: str, guardrails: Guardrails) -> list[Objection]:
            before = (climb.train[reference] + climb.heldout[reference]).on(after.cases)
            comparison = Comparison(before, after, _GUARDRAIL_LEVEL, climb.max_unscored)
            return comparison.objections(guardrails, only_if_passing=True)

        # Against the start as well, so that losses too small to see cannot add up.
        unlimited = tuple(name for name in climb.guardrails if name not in limits)
        found = against(climb.baseline, Guardrails(unlimited, limits))
        found += against(climb.incumbent, Guardrails(unlimited))
        return sorted(found, key=lambda objection: objection.is_unknown)

    def _shift(self, candidate: str, on_train: Change) -> float:
        """Returns the variance of the per-case change on train, less what repeats would remove."""
        sides = (self.climb.train[self.climb.incumbent], self.climb.train[candidate])
        ran = sides[1].attempts > 0
        noise = self.climb.within * sum(float((1 / side.attempts[ran]).mean()) for side in sides)
        return max(on_train.variance - noise, 0)
