"""Real GEPA, at its defaults, in the same world."""

from collections.abc import Mapping, Sequence
from typing import Any

import gepa

from benchmarks.search.climbs import Outcome
from benchmarks.search.world import BASELINE, World


class _Adapter:
    propose_new_texts = None  # without this attribute, GEPA silently returns the seed

    def __init__(self, world: World) -> None:
        self.world = world
        self.calls = 0

    def evaluate(
        self, batch: list[int], candidate: dict[str, str], capture_traces: bool = False
    ) -> Any:
        self.calls += len(batch)
        scores = self.world.outcomes(candidate["prompt"], 1)[0, batch].astype(float).tolist()
        return gepa.EvaluationBatch(scores, scores, scores if capture_traces else None)

    def make_reflective_dataset(
        self, candidate: dict[str, str], eval_batch: Any, components_to_update: list[str]
    ) -> dict[str, list[dict[str, float]]]:
        return {"prompt": [{"score": score} for score in eval_batch.scores]}

    def propose(
        self,
        candidate: dict[str, str],
        reflective_dataset: Mapping[str, Sequence[Mapping[str, Any]]],
        components_to_update: list[str],
    ) -> dict[str, str]:
        return {"prompt": self.world.patch(candidate["prompt"])}


class _Silent:
    def log(self, message: str) -> None:
        pass


def gepa_defaults(world: World, budget: int, seed: int) -> Outcome:
    """Half of the cases train and half validate. It reports its gain on validation."""
    adapter, half = _Adapter(world), world.cases // 2
    result: Any = gepa.optimize(
        {"prompt": BASELINE},
        trainset=list(range(half)),
        valset=list(range(half, world.cases)),
        adapter=adapter,
        custom_candidate_proposer=adapter.propose,
        max_metric_calls=budget,
        stop_callbacks=lambda gepa_state: world.drafts_left == 0,
        logger=_Silent(),
        seed=seed,
    )
    scores = result.val_aggregate_scores
    truth = world.true_gain(result.best_candidate["prompt"])
    return Outcome(truth, scores[result.best_idx] - scores[0], adapter.calls, world.drafted)
