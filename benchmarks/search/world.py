"""Cases, variants and patches whose true effect is known."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from numpy.typing import NDArray

from evalclimb.ground.stats.interval import Floats

BASELINE = "0"
_NODES, _WEIGHTS = hermegauss(61)
_WEIGHTS /= _WEIGHTS.sum()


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
    drafts: int = 1000
    clash_chance: float = 0.5
    """The chance that drafts cannot be merged. Otherwise their effects and quirks add up."""
    crash_chance: float = 0
    """The chance that a patch also makes the app crash, or be cut off, on some kind of case."""
    crash_share: float = 0.1
    """The share of the cases that such a patch loses. The harder ones are lost more often."""


def _sigmoid(logits: Floats) -> Floats:
    return 1 / (1 + np.exp(-logits))


class World:
    """One draw of the cases. Every search meets the same patches in the same order."""

    def __init__(self, laws: Laws, cases: int, seed: int) -> None:
        self.laws, self.cases = laws, cases
        self._random, self.luck, crashes, self._clashes = np.random.default_rng(
            [seed, cases]
        ).spawn(4)
        self._difficulty = self._random.normal(0, laws.difficulty_sd, cases)
        self._topic = self._random.integers(laws.topics, size=cases)
        self._fixed_luck = self._random.random(cases)
        self._skills = {BASELINE: np.full(laws.topics, laws.skill)}
        self._quirks = {BASELINE: self._random.normal(0, laws.quirk_sd, cases)}
        self._effects = self._random.choice(laws.effects, laws.drafts, p=laws.chances)
        self._exposure = crashes.random(cases) / (2 * _sigmoid(self._difficulty))
        self._crashes = crashes.random(laws.drafts) < laws.crash_chance
        self._crash_shares = {BASELINE: 0.0}
        self.drafted = 0
        self._parents: dict[str, str] = {}
        self._targets = self._random.integers(laws.topics, size=laws.drafts)

    @property
    def drafts_left(self) -> int:
        return self.laws.drafts - self.drafted

    def patch(self, parent: str) -> str:
        self.drafted += 1
        laws, number = self.laws, self.drafted
        self._parents[str(number)] = parent
        skills = self._skills[parent].copy()
        skills[self._targets[number - 1]] += self._effects[number - 1] * laws.topics
        fresh = self._random.normal(
            0, laws.quirk_sd * math.sqrt(1 - laws.quirk_kept**2), self.cases
        )
        self._skills[str(number)] = skills
        self._quirks[str(number)] = laws.quirk_kept * self._quirks[parent] + fresh
        crashes = laws.crash_share * self._crashes[number - 1]
        self._crash_shares[str(number)] = min(self._crash_shares[parent] + crashes, 0.5)
        return str(number)

    def merge(self, parts: list[str]) -> str | None:
        """Returns the merger of drafts that share a parent, or None if they clash."""
        if self._clashes.random() < self.laws.clash_chance:
            return None
        parent, name, kept = self._parents[parts[0]], "+".join(parts), self.laws.quirk_kept
        skills, quirks, share = (
            self._skills[parent],
            self._quirks[parent],
            self._crash_shares[parent],
        )
        for part in parts:
            skills = skills + self._skills[part] - self._skills[parent]
            quirks = kept * quirks + self._quirks[part] - kept * self._quirks[parent]
            share += self._crash_shares[part] - self._crash_shares[parent]
        self._skills[name], self._quirks[name] = skills, quirks
        self._crash_shares[name], self._parents[name] = min(share, 0.5), parent
        return name

    def unfinished(self, variant: str) -> NDArray[np.bool_]:
        """The cases on which the app never gets to an answer."""
        return self._exposure < self._crash_shares[variant]

    def pass_rates(self, variant: str) -> Floats:
        skill = self._skills[variant][self._topic]
        rates = _sigmoid(skill - self._difficulty + self._quirks[variant])
        rates = (self._fixed_luck < rates).astype(float) if self.laws.deterministic else rates
        return rates * ~self.unfinished(variant)

    def outcomes(self, variant: str, repeats: int) -> NDArray[np.bool_]:
        """Fresh trials, by repeat and case."""
        return self.luck.random((repeats, self.cases)) < self.pass_rates(variant)

    def true_gain(self, variant: str) -> float:
        return self._true_rate(variant) - self._true_rate(BASELINE)

    def broken_share(self, variant: str) -> float:
        """Returns how often a fresh case passes under the baseline and fails under the variant."""
        return float(((self._rates(BASELINE) * (1 - self._rates(variant))) @ _WEIGHTS).mean())

    def _true_rate(self, variant: str) -> float:
        return float((self._rates(variant) @ _WEIGHTS).mean())

    def _rates(self, variant: str) -> Floats:
        """Returns the pass rate by topic and difficulty, as a mean over all quirks."""
        difficulty, quirk = self.laws.difficulty_sd * _NODES, self.laws.quirk_sd * _NODES
        logits = self._skills[variant][:, None, None] - difficulty[:, None] + quirk
        finished = 1 - 2 * self._crash_shares[variant] * _sigmoid(difficulty)
        return _sigmoid(logits) @ _WEIGHTS * finished
