"""Disjoint sets, each named by its least member so that the order of joining does not matter."""

from typing import Generic, TypeVar

Member = TypeVar("Member", int, str)


class Partition(Generic[Member]):
    def __init__(self) -> None:
        self._parents: dict[Member, Member] = {}

    def find(self, member: Member) -> Member:
        while (parent := self._parents.get(member, member)) != member:
            self._parents[member] = self._parents[parent]
            member = parent
        return member

    def join(self, *members: Member) -> Member:
        roots = {self.find(member) for member in members}
        least = min(roots)
        self._parents.update(dict.fromkeys(roots, least))
        return least

    def names(self) -> dict[Member, Member]:
        return {member: self.find(member) for member in self._parents}
