"""Cases, variants and patches whose true effect is known."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from numpy.typing import NDArray

from evalclimb.stats.interval import Floats

BASELINE = "0"
_NODES, _WEIGHTS = hermegauss(61)


@dataclass(frozen=True)
class Laws:
    """A trial passes with probability sigmoid(skill - the case's difficulty + its quirk)."""

    skill: float = 0.9
    difficulty_sd: float = 2.5
    quirk_sd: float = 0.6
    quirk_kept: float = 0.7
    effects: tuple[float, ...] = (0.45, 0.15, 0, -0.35)
    """What a patch adds to the skill."""
    chances: tuple[float, ...] = (0.2, 0.2, 0.3, 0.3)
    topics: int = 1
    """Cases fall evenly into topics. A patch changes one, by its effect times their number."""
    deterministic: bool = False
    """A repeat gives the same outcome: the luck belongs to the case."""
    drafts: int = 60


def _sigmoid(logits: Floats) -> Floats:
    return 1 / (1 + np.exp(-logits))


class World:
    """One draw of the cases. Every search meets the same patches in the same order."""

    def __init__(self, laws: Laws, cases: int, seed: int) -> None:
        self.laws, self.cases = laws, cases
        self._random, self.luck = np.random.default_rng([seed, cases]).spawn(2)
        self._difficulty = self._random.normal(0, laws.difficulty_sd, cases)
        self._topic = self._random.integers(laws.topics, size=cases)
        self._fixed_luck = self._random.random(cases)
        self._skills = {BASELINE: np.full(laws.topics, laws.skill)}
        self._quirks = {BASELINE: self._random.normal(0, laws.quirk_sd, cases)}
        self._effects = self._random.choice(laws.effects, laws.drafts, p=laws.chances)
        self._targets = self._random.integers(laws.topics, size=laws.drafts)

    @property
    def drafts_left(self) -> int:
        return self.laws.drafts + 1 - len(self._skills)

    def patch(self, parent: str) -> str:
        laws, number = self.laws, len(self._skills)
        skills = self._skills[parent].copy()
        skills[self._targets[number - 1]] += self._effects[number - 1] * laws.topics
        fresh = self._random.normal(
            0, laws.quirk_sd * math.sqrt(1 - laws.quirk_kept**2), self.cases
        )
        self._skills[str(number)] = skills
        self._quirks[str(number)] = laws.quirk_kept * self._quirks[parent] + fresh
        return str(number)

    def pass_rates(self, variant: str) -> Floats:
        skill = self._skills[variant][self._topic]
        rates = _sigmoid(skill - self._difficulty + self._quirks[variant])
        return (self._fixed_luck < rates).astype(float) if self.laws.deterministic else rates

    def outcomes(self, variant: str, repeats: int) -> NDArray[np.bool_]:
        """Fresh trials, by repeat and case."""
        return self.luck.random((repeats, self.cases)) < self.pass_rates(variant)

    def true_gain(self, variant: str) -> float:
        return self._true_rate(variant) - self._true_rate(BASELINE)

    def _true_rate(self, variant: str) -> float:
        """Over all possible cases."""
        spread = math.hypot(self.laws.difficulty_sd, self.laws.quirk_sd)
        rates = _sigmoid(self._skills[variant][:, None] + spread * _NODES)
        return float((rates @ _WEIGHTS).mean() / _WEIGHTS.sum())
