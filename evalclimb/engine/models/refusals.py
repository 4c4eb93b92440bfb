"""Tells a refusal that every request gets, such as a wrong setting's, from a few cases' own."""

from collections.abc import Callable, Hashable

from evalclimb.ground.base.errors import ServiceError


class RefusalWatch:
    """It goes by the requests that began first, since a refusal comes back sooner than an answer.

    Those are all that began before the first refusal, and at least `fewest` different ones.
    """

    def __init__(self, fewest: int, answered_earlier: Callable[[], bool]) -> None:
        self._fewest, self._answered_earlier = fewest, answered_earlier
        self._first: set[Hashable] = set()
        self._refused: set[Hashable] = set()
        self._works = False

    def began(self, request: Hashable) -> None:
        if not self._works and (len(self._first) < self._fewest or not self._refused):
            self._first.add(request)

    def answered(self) -> None:
        self._works = True

    def refused(self, request: Hashable, refusal: ServiceError) -> None:
        """Raises the refusal once each of the first requests has had one, and none an answer."""
        if self._works or request not in self._first:
            return
        self._refused.add(request)
        if len(self._refused) >= max(self._fewest, len(self._first)):
            self._works = self._answered_earlier()
            if not self._works:
                raise refusal from None
