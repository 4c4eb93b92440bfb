"""Proves, before a climb, that edits can pass the eval's check and reach a user's own app."""

import logging

from evalclimb.engine.trials.run import LoadedRun
from evalclimb.engine.trials.trial import TrialKey
from evalclimb.ground.base.errors import InputError
from evalclimb.stages.climb.canary import Reach, canary_of, is_read_on_demand, weigh
from evalclimb.stages.climb.proposers.brief import RefusalError
from evalclimb.stages.climb.proposers.checks import run_check
from evalclimb.tasks.score import score

log = logging.getLogger("evalclimb")

CANARY_CASES = 3


async def prove_check_passes(run: LoadedRun) -> None:
    """A `climb.check` that fails on the app as it is would refuse every patch."""
    try:
        await run_check(run.context, run.variants[run.baseline])
    except RefusalError as error:
        failed = InputError(f"{run.eval_file.path}: climb.check: before any patch, {error}")
        failed.summary = "The command in `climb.check` fails on the app as it is."
        raise failed from None


async def prove_edits_reach(run: LoadedRun) -> str | None:
    """Returns why a climb would be pointless, if no file's edit reaches the app."""
    app = run.spec.app
    if not (app.is_users_own and app.editable):
        return None
    reach = {name: await _try_canary(run, name) for name in app.editable}
    unchanged = ", ".join(name for name in reach if reach[name] == "unchanged")
    unproven = ", ".join(name for name in reach if reach[name] == "unproven")
    problem = (
        f"Edits to {unchanged} do not seem to reach the app: with a canary there, it did the same "
        "as before. Have it read the request's `files`, or read them by a relative path."
    )
    if set(reach.values()) == {"unchanged"}:
        return problem
    if unchanged:
        log.warning(problem)
    if unproven:
        log.warning(
            "A harmless test edit cannot show whether the app reads %s. The climb goes on; if "
            "patches there change nothing, check that the app reads it from the trial's folder.",
            unproven,
        )
    return None


async def _try_canary(run: LoadedRun, name: str) -> Reach:
    if (variant := canary_of(run.variants[run.baseline], name)) is None:
        return "unproven"
    baseline, canary = run.baseline, run.save_variant(variant)
    triples = [
        (TrialKey(baseline, case, 0), TrialKey(baseline, case, 1), TrialKey(canary, case, 0))
        for case in sorted(case.id for case in run.in_splits("train"))[:CANARY_CASES]
    ]
    keys = [key for triple in triples for key in triple]
    await score(run, "canary: baseline", [key for key in keys if key.variant == baseline])
    await score(run, f"canary: {name}", keys, grade=False)
    trials = run.trials(keys)
    tried = [(trials[a], trials[b], trials[c]) for a, b, c in triples]
    return weigh(tried, is_read_on_demand(run.context, name))
