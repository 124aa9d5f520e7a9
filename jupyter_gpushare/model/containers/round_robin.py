"""Visits a large, changing collection a few at a time."""

from collections.abc import Collection
from typing import Generic, TypeVar

Item = TypeVar("Item")


class RoundRobin(Generic[Item]):
    def __init__(self, items: Collection[Item], at_a_time: int) -> None:
        self._items, self._at_a_time = items, at_a_time
        self._left: list[Item] = []

    def next_few(self) -> list[Item]:
        """Newcomers join in the next round, and those that have left are skipped."""
        left = self._left or list(self._items)
        few, self._left = left[: self._at_a_time], left[self._at_a_time :]
        return [item for item in few if item in self._items]
