"""Scores trials: whatever the store lacks is run and graded, and nothing else."""

from collections.abc import Sequence

from evalclimb.project import RunRef
from evalclimb.tasks.freeze import freeze_baseline
from evalclimb.tasks.shard import run_shards
from evalclimb.trials.runner import Work
from evalclimb.trials.stored import load_scores, run_cases
from evalclimb.trials.trial import GRADER_ERROR, Score, TrialKey

# A resumed run tries these again, since the user may have mended their cause.
MENDABLE = ("api_error", "timed_out", "app_crash", "wrong_model")


async def score(
    ref: RunRef, label: str, keys: Sequence[TrialKey], *, grade: bool = True, mend: bool = False
) -> list[Score]:
    """One score for each key, in order. The keys' variants must be stored."""
    work = _missing(ref, label, keys, grade, mend)
    if work.keys and grade:
        await freeze_baseline(ref, {key.case_id for key in work.keys})
    if work.keys and grade and ref.project.spec.dask:
        from evalclimb.tasks.spread import spread

        await spread(ref, label, work.keys, mend)
        work.scores.update(load_scores(ref.store, ref.run))
    elif work.keys:
        await run_shards(work)
    return [work.scores[key] for key in keys]


async def run_shard(ref: RunRef, label: str, keys: Sequence[TrialKey], mend: bool) -> None:
    """One shard, on its own in any process that can reach the store."""
    await run_shards(_missing(ref, label, keys, grade=True, mend=mend))


def _missing(ref: RunRef, label: str, keys: Sequence[TrialKey], grade: bool, mend: bool) -> Work:
    scores = load_scores(ref.store, ref.run)

    def is_missing(known: Score | None) -> bool:
        if known is None or (mend and known.outcome in MENDABLE):
            return True
        return known.pending and (grade or known.outcome != GRADER_ERROR)

    unique = dict.fromkeys(keys)
    missing = [key for key in unique if is_missing(scores.get(key))]
    cases = run_cases(ref) if missing else {}
    return Work(ref, label, missing, cases, scores, len(missing) < len(unique), grade)
