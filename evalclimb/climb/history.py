"""What earlier rounds add up to: a variant's ancestry, and what its proposer is told."""

from evalclimb.climb.record import Round
from evalclimb.project import RunRef
from evalclimb.proposers.brief import Tried
from evalclimb.proposers.draft import DRAFTS


def lineage(rounds: list[Round], variant: str) -> list[Round]:
    """The rounds whose changes are in a variant, in order."""
    line = []
    for played in reversed(rounds):
        if played.variant == variant:
            line.append(played)
            variant = played.parent
    return line[::-1]


def history(ref: RunRef, rounds: list[Round], parent: str) -> list[Tried]:
    """What a proposer may know of earlier rounds: each patch, its train result, and its fate.

    A draft that merely lost to a rival is forgotten once the parent changes, so it may return.
    """
    patches = {draft.variant: draft.patch for draft in ref.store.read(DRAFTS, ref.run)}
    inherited = {played.number for played in lineage(rounds, parent)}
    tried = []
    for played in rounds:
        if played.parent == parent:
            passed_over = [*played.discarded, *(played.waiting if played is rounds[-1] else ())]
            tried += [Tried(patch=patch) for name in passed_over if (patch := patches.get(name))]
        kept = played.number in inherited
        # A patch that failed to repair one model may yet repair another.
        relevant = kept or played.move != "repair" or played.parent == parent
        if played.patch and played.variant and relevant:
            moved = played.train.mean if played.train and played.train.n else None
            tried.append(Tried(patch=played.patch, train_change=moved, kept=kept))
    return tried
