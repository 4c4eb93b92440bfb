"""What reviewers are asked, and in which order."""

from collections.abc import Mapping
from datetime import datetime

from evalclimb.frozen import Frozen, now
from evalclimb.store.store import Store
from evalclimb.store.table import Table


class Flag(Frozen):
    case_id: str
    reason: str
    at: datetime


FLAGS = Table("flags", Flag)


def flag_cases(store: Store, reasons: Mapping[str, str]) -> None:
    """Moves cases to the front of every reviewer's queue. `reasons` is by case id."""
    known = {(flag.case_id, flag.reason) for flag in store.read(FLAGS)}
    new = [pair for pair in reasons.items() if pair not in known]
    store.append(FLAGS, [Flag(case_id=case_id, reason=why, at=now()) for case_id, why in new])
