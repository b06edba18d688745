"""A cache that is bounded by the total size of its entries, so that memory stays flat over any number of files."""

from __future__ import annotations

from collections import OrderedDict
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Recent(Generic[K, V]):
    """The entries that were used last. The newest is kept whatever its size."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._size = 0
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()

    def __contains__(self, key: K) -> bool:
        return key in self._entries

    def get(self, key: K) -> V:
        self._entries.move_to_end(key)
        return self._entries[key][0]

    def items(self) -> list[tuple[K, V]]:
        """Looking at them is no use of them."""
        return [(key, value) for key, (value, _) in self._entries.items()]

    def put(self, key: K, value: V, size: int) -> None:
        self.discard(key)
        while self._entries and self._size + size > self._limit:
            self.discard(next(iter(self._entries)))
        self._entries[key] = value, size
        self._size += size

    def discard(self, key: K) -> None:
        if key in self._entries:
            self._size -= self._entries.pop(key)[1]
