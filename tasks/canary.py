"""Proves, before a climb, that edits reach a user's own app."""

import logging

from evalclimb.apps.canary import canary_of, weigh
from evalclimb.project import RunRef
from evalclimb.store.runs import RUNS, load_variants, save_variant
from evalclimb.tasks.score import score
from evalclimb.trials.stored import counted_trials, run_cases
from evalclimb.trials.trial import TrialKey

log = logging.getLogger("evalclimb")

CANARY_CASES = 3


async def prove_edits_reach(ref: RunRef) -> str | None:
    """Why a climb would be pointless, or None."""
    app, store = ref.project.spec.app, ref.store
    if not (app.is_users_own and app.editable):
        return None
    baseline = store.read(RUNS, ref.run)[0].baseline
    canary = save_variant(store, ref.run, canary_of(load_variants(store, ref.run)[baseline]))
    train = sorted(run_cases(ref, ["train"]))
    triples = [
        (TrialKey(baseline, case, 0), TrialKey(baseline, case, 1), TrialKey(canary, case, 0))
        for case in train[:CANARY_CASES]
    ]
    keys = [key for triple in triples for key in triple]
    await score(ref, "canary: baseline", [key for key in keys if key.variant == baseline])
    await score(ref, "canary", keys, grade=False)
    trials = counted_trials(store, ref.run, keys)
    evidence = weigh([(trials[a], trials[b], trials[c]) for a, b, c in triples])
    if evidence == "unproven":
        log.warning("The canary edit proved nothing: the app neither obeyed it nor is steady.")
    if evidence != "unchanged":
        return None
    return (
        f"Edits do not seem to reach the app: with {', '.join(app.editable)} replaced, its replies "
        "stayed the same. Have it read the request's `files`, or read them by a relative path."
    )
