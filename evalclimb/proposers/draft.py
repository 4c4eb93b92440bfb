"""A patch that has been checked but not yet chosen."""

from evalclimb.frozen import Frozen
from evalclimb.store.table import Table
from evalclimb.variant import Patch


class Draft(Frozen):
    """Has either a `variant` or a `refusal`."""

    run: str = ""
    round: int
    number: int
    patch: Patch | None = None
    """Null if the reply held none, or if it copies a case: `purge` could not reach that text."""
    variant: str | None = None
    """The id of the incumbent with the patch applied."""
    refusal: str | None = None
    withheld: bool = False
    """The refusal concerns a held-out or sealed case, so no proposer hears of it."""


DRAFTS = Table("drafts", Draft)
