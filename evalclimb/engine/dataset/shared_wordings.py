"""The caveat on every result of a case set whose splits share a few wordings."""

from evalclimb.engine.dataset.case_sets import MANIFESTS
from evalclimb.ground.base.frozen import Frozen
from evalclimb.ground.store.store import Store


class SharedWordings(Frozen):
    """Cases that count as independent, though they differ only in a number or a word."""

    cases: int
    wordings: int

    @property
    def caveat(self) -> str:
        few = "one wording" if self.wordings == 1 else f"{self.wordings:,} wordings"
        those = "that wording" if self.wordings == 1 else "those wordings"
        return (
            f"{self.cases:,} cases repeat {few} with a number or a word changed, and the splits "
            f"share {those}. A result holds for {those} alone: add cases in other words to learn "
            "how the app does on new ones."
        )


def shared_wordings(store: Store, case_set: str) -> SharedWordings | None:
    """Returns the wordings that the splits of this case set share, as its build found them."""
    built = [row.result for row in store.read(MANIFESTS) if row.case_set == case_set]
    found = built[-1].get("shared_wordings") if built and isinstance(built[-1], dict) else None
    return SharedWordings.model_validate(found) if found else None
