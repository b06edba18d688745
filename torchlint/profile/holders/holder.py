"""What a census found to hold some of one site's storages."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from torchlint.profile.holders.paths import AccessPath, Via, shape_of

if TYPE_CHECKING:
    from torchlint.profile.recording.stacks import Stack


@dataclass(frozen=True, eq=False)
class Holder:
    path: AccessPath
    """Empty for a graph that hangs from no name, such as that of a temporary."""
    bytes: int
    level: int
    """All the bytes that were alive on the device at the time."""
    is_graph: bool = False
    """`path` leads to a tensor whose graph has saved them."""
    graph_stack: Stack | None = None
    """Where that tensor was made."""
    only_for: frozenset[int] = frozenset()
    """If most are saved only for the gradients of weights that no optimizer holds, those weights' sites."""
    viewed: int = 0
    """How many of the bytes the tensors on `path` cover, when they are views of a small part."""
    others: tuple[AccessPath, ...] = ()
    """Further names that keep most of them alive too."""
    is_saved: bool = False
    """Some graph has them, whatever else does."""

    @property
    def shape(self) -> tuple[AccessPath, bool]:
        return shape_of(self.path), self.is_graph

    @property
    def is_users(self) -> bool:
        return bool(self.path) and self.path[0].via is not Via.LIBRARY

    def passes(self, *vias: Via) -> bool:
        return any(step.via in vias for step in self.path)

    @property
    def is_bounded(self) -> bool:
        """Whether the outermost container with many of them states how many it will keep."""
        for step in self.path:
            if step.via in (Via.BOUNDED_ITEM, Via.BOUNDED_CACHE, Via.BOUNDED_ATTRIBUTE):
                return True
            if step.text == "[*]":
                break
        return False
