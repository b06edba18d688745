"""Counting the autograd nodes that are alive."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterable
from typing import Any

import torch

_TAG_KEY = "torchlint"
# Searching every Python object is slow once a large library is loaded, so each count earns a share of a search.
_OBJECTS_PER_COUNT = 5_000
_OBJECTS_AT_FIRST = 500_000


class GraphNodes:
    """Puts one shared tag in each node's metadata, so that the tag's reference count says how many still exist.

    A walk stops at tagged nodes: a leak costs no more to follow at step 10,000 than at step 1.
    """

    def __init__(self) -> None:
        self._tag = object()
        self._own_references = sys.getrefcount(self._tag)
        self._search_budget = _OBJECTS_AT_FIRST

    def count(self, new_tensors: Iterable[torch.Tensor] = (), *, thorough: bool = False) -> int:
        self._tag_graphs(new_tensors)
        self._search_budget = min(self._search_budget + _OBJECTS_PER_COUNT, _OBJECTS_AT_FIRST)
        if thorough or self._search_budget > 0:
            # Totals, metrics and other side branches hang from no output and no loss.
            objects = gc.get_objects()
            self._search_budget -= len(objects)
            tensor_types = {kind for kind in set(map(type, objects)) if issubclass(kind, torch.Tensor)}
            self._tag_graphs([item for item in objects if type(item) in tensor_types])
        return sys.getrefcount(self._tag) - self._own_references

    def _tag_graphs(self, tensors: Iterable[torch.Tensor]) -> None:
        pending = [node_of(tensor) for tensor in tensors]
        while pending:
            node = pending.pop()
            if node is not None and _TAG_KEY not in (metadata := node.metadata):
                metadata[_TAG_KEY] = self._tag
                pending.extend(following for following, _ in node.next_functions)


def node_of(tensor: torch.Tensor) -> Any:
    try:
        return tensor.grad_fn
    except RuntimeError:  # Some views have no valid history once their base has been written to.
        return None


def leaves_of(tensors: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    """The tensors whose `.grad` a backward from `tensors` would fill."""
    pending = [node_of(tensor) for tensor in tensors]
    seen, leaves = set(), []
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            if node.name() == "torch::autograd::AccumulateGrad":
                leaves.append(node.variable)
            pending.extend(following for following, _ in node.next_functions)
    return leaves
