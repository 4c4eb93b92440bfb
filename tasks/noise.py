"""Measures the baseline, and weighs its noise against the gain sought."""

from collections import Counter

from evalclimb.climb.advice import advise
from evalclimb.climb.gate import NoiseResult, assess, baseline_trials
from evalclimb.climb.opening import earlier_openings
from evalclimb.climb.preflight import check_splits
from evalclimb.climb.record import ROUNDS
from evalclimb.climb.sealed import level_after
from evalclimb.climb.stored import baseline_of, empty_boards
from evalclimb.errors import InconclusiveError
from evalclimb.graders.roster import require_graders
from evalclimb.models.spend import spent
from evalclimb.project import RunRef
from evalclimb.tasks.artifacts import publish
from evalclimb.tasks.score import score
from evalclimb.tasks.step import step
from evalclimb.trials.stored import load_scores, run_cases
from evalclimb.trials.summary import example_errors


async def score_baseline(ref: RunRef) -> None:
    spec, boards, baseline = ref.project.spec, empty_boards(ref), baseline_of(ref)
    check_splits(ref.project, boards)
    require_graders(ref.project, run_cases(ref).values())
    wanted = baseline_trials(boards, spec.repeats, spec.seed)
    keys = [key for board, counts in wanted for key in board.keys({baseline: counts})]
    scores = await score(ref, "baseline", keys, mend=True)
    unscored = Counter(found.outcome for found in scores if found.passed is None)
    if unscored.total() > min(spec.faults.max_unscored * len(keys), len(keys) - 1):
        errors = example_errors(ref.store, ref.run, unscored)
        classes = [f"{n:,} {name}: {errors.get(name, '')}" for name, n in unscored.most_common()]
        raise InconclusiveError(
            f"{unscored.total():,} of the baseline's {len(keys):,} trials are unscored. Mend the "
            "cause, then add --resume.\n" + "\n".join(classes),
            {"run": ref.run, "stop": "unscored", "unscored": unscored},
        )


@step
async def weigh_noise(ref: RunRef) -> NoiseResult:
    spec, store, boards = ref.project.spec, ref.store, empty_boards(ref)
    boards.record(load_scores(store, ref.run).values())
    level = level_after(len(earlier_openings(store, ref.run, boards.sealed.ids)))
    found = assess(boards, baseline_of(ref), spec.climb, spec.repeats, store.read(ROUNDS), level)
    usd = spent(store, ref.run).usd
    advice = advise(found, usd and usd / found.attempted)
    await publish(f"{spec.name} noise", "\n\n".join(["# Noise floor", *advice]))
    return found.model_copy(update={"run": ref.run, "advice": advice})
