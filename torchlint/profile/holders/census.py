"""One look at who holds each storage that is alive."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from types import FrameType
from typing import Any, NamedTuple

import torch

from torchlint.profile.holders.claims import Claims
from torchlint.profile.holders.graphs import LEAF, kept_by, new_nodes, node_of
from torchlint.profile.holders.heap_snapshot import HeapSnapshot, Root, Sighting, path_of, roots_of
from torchlint.profile.holders.holder import Holder
from torchlint.profile.holders.paths import AccessPath, Via, shape_of, unify
from torchlint.profile.holders.unnamed import roots_above
from torchlint.profile.recording.sites import Allocation, Site
from torchlint.profile.recording.stacks import Stack
from torchlint.profile.recording.storages import storages_of
from torchlint.profile.recording.tracker import OLD, Tracker
from torchlint.profile.results import Role

_ROLES = {Via.WEIGHT: Role.PARAMETERS, Via.GRADIENT: Role.GRADIENTS}
_SEARCHES_PER_SITE = 4
_SEARCHES_PER_CENSUS = 3
_WORTH_A_SEARCH = 20
"""One part in this many of all that is alive."""
_FIXED_COST = 100
_TENSOR_COST = 3


class Occasion(Enum):
    ALLOCATION = auto()
    STEP = auto()
    END = auto()


class HeldGraph(NamedTuple):
    """The nodes that hang from the tensors on one path."""

    path: AccessPath
    nodes: int
    stack: Stack | None
    oldest: int
    """The sequence number of the first of them."""


class Census:
    """Writes what it finds on the tracker's sites and allocations. Use it once, and drop it."""

    def __init__(self, tracker: Tracker, occasion: Occasion) -> None:
        self.graphs: dict[AccessPath, HeldGraph] = {}
        """By the shape of their path."""
        self._tracker = tracker
        self._occasion = occasion
        self._heap = HeapSnapshot(tracker.stacks)
        self._claims = Claims()
        self._nodes: dict[Any, list[Any]] = {}
        self._named_weights: set[int] = set()
        self._savers: dict[int, list[Any]] = defaultdict(list)

    @property
    def cost(self) -> int:
        return _FIXED_COST + len(self._heap.visited) + len(self._nodes) + _TENSOR_COST * len(self._tracker.alive)

    def take(self, threads: Iterable[list[FrameType]], temporaries: Iterable[torch.Tensor]) -> None:
        tracker = self._tracker
        self._follow(roots_of(tracker.stacks, threads), temporaries)
        by_site: dict[Site, list[Allocation]] = defaultdict(list)
        for allocation in tracker.alive.values():
            by_site[allocation.site].append(allocation)
        only_for = self._saved_for_untrained_weights()
        searches = _SEARCHES_PER_CENSUS
        for site, allocations in by_site.items():
            for holder, held in self._claims.holders_of(site, only_for):
                self._note(site, holder, held)
            unclaimed = [each for each in allocations if not self._claims.is_claimed(each)]
            if searches and self._is_worth_a_search(site, unclaimed):
                searches -= 1
                self._search(site, unclaimed)
            # A holder that has no name now may have one while it is being added to.
            if 2 * len(unclaimed) < len(allocations) or site.last_added[0] == tracker.now:
                site.counted_bytes = max(site.counted_bytes, site.bytes)
            site.counted_level = max(site.counted_level, site.ledger.level)
        for ledger in tracker.ledgers.values():
            ledger.counted_level = max(ledger.counted_level, ledger.level)

    def _follow(self, roots: Iterable[Root], temporaries: Iterable[torch.Tensor] = ()) -> None:
        with_graphs = []
        for sighting in self._heap.walk(roots):
            path = path_of(sighting.link)
            self._claim(sighting, path)
            if (node := node_of(sighting.tensor)) is not None:
                # A view is no operator that is recorded, so its node has the line of whatever ran next.
                base = node_of(sighting.tensor._base) if sighting.tensor._base is not None else None
                # Whoever comes first gets the nodes that several share. That should be the state or the total that
                # carries them from step to step, and otherwise the oldest tensor: not the newest loss.
                is_carried = any(each.site.is_carried for each in self._allocations(sighting.tensor))
                is_library = path[0].via is Via.LIBRARY
                with_graphs.append(((is_library, not is_carried, node._sequence_nr(), sighting.rank), node, path, base))
        for _, node, path, base in sorted(with_graphs, key=lambda entry: entry[0]):
            self._follow_graph(node, path, base)
        for tensor in temporaries:
            if (node := node_of(tensor)) is not None:
                self._follow_graph(node, ())

    def _follow_graph(self, root: Any, path: AccessPath, base: Any = None) -> None:
        nodes = new_nodes(root, self._nodes)
        if not nodes:
            return
        stack, shape = self._tracker.stack_of_node(base or root), shape_of(path)
        for node in nodes:
            for tensor in self._tensors_kept_by(node):
                for allocation in self._allocations(tensor):
                    if allocation.key in self._named_weights:
                        continue
                    self._savers[allocation.key].append(node)
                    self._claims.add_graph(allocation, path, stack)
        if path:
            oldest = min(node._sequence_nr() for node in nodes)
            if earlier := self.graphs.get(shape):
                path, oldest = unify([earlier.path, path]), min(oldest, earlier.oldest)
            self.graphs[shape] = HeldGraph(path, len(nodes) + (earlier.nodes if earlier else 0), stack, oldest)

    def _tensors_kept_by(self, node: Any) -> Iterator[torch.Tensor]:
        for each in kept_by(node):
            if type(each) is torch.Tensor:
                yield each
            elif each is not None:
                yield from (sighting.tensor for sighting in self._heap.walk([Root(0, "", (Via.LIBRARY, "", each))]))

    def _allocations(self, tensor: torch.Tensor) -> list[Allocation]:
        found = (self._tracker.alive.get(storage._cdata) for storage in storages_of(tensor))
        return [allocation for allocation in found if allocation is not None]

    def _claim(self, sighting: Sighting, path: AccessPath) -> None:
        tensor = sighting.tensor
        for allocation in self._allocations(tensor):
            if isinstance(tensor, torch.nn.Parameter):
                allocation.role, allocation.site.has_weights = Role.PARAMETERS, True
                self._named_weights.add(allocation.key)
            elif any(step.via is Via.OPTIMIZER_STATE for step in path):
                allocation.role = Role.OPTIMIZER
            elif not tensor.requires_grad:
                allocation.role = _ROLES.get(path[-1].via, allocation.role)
            self._claims.add_name(allocation, path, sighting, is_old=self._tracker.passes - allocation.used_pass >= OLD)

    def _note(self, site: Site, holder: Holder, allocations: list[Allocation]) -> None:
        for allocation in allocations:
            earlier = allocation.holder
            if earlier is None or allocation.seen <= allocation.used or holder.level >= earlier.level:
                allocation.holder, allocation.seen = holder, self._tracker.now
        # The loop's variable has the newest of a pile, and is not its holder.
        is_most = 3 * holder.bytes >= site.bytes and (len(allocations) > 1 or site.count <= 2)
        # The name under which a pile grew is the one to mend, and not the one that it was returned to.
        margin = 4 if self._occasion is Occasion.END else 1
        if is_most and (site.holder is None or holder.bytes >= margin * site.holder.bytes):
            site.holder = holder
        nearest = site.peak_holder
        if nearest is None or (holder.level, holder.bytes) > (nearest.level, nearest.bytes):
            site.peak_holder = holder

    def _is_worth_a_search(self, site: Site, unclaimed: list[Allocation]) -> bool:
        tracker = self._tracker
        is_pile = site.count > OLD and not site.stack.in_module and not site.in_backward
        old = sum(
            each.size
            for each in unclaimed
            if each.role is not Role.PARAMETERS
            and each.born < tracker.now
            and (is_pile or tracker.passes - each.born_pass >= OLD)
        )
        is_large = _WORTH_A_SEARCH * old > site.ledger.level and 2 * old > site.bytes
        # A pile is searched once it has doubled, and anything else for its part in a new peak.
        is_new = site.bytes > 2 * site.searched_bytes or site.ledger.level > 1.25 * site.searched_level
        keeps_graphs = self._occasion is Occasion.STEP and site.has_graph and len(unclaimed) >= OLD
        return (keeps_graphs or (is_large and is_new)) and site.searches < _SEARCHES_PER_SITE

    def _search(self, site: Site, unclaimed: list[Allocation]) -> None:
        site.searches += 1
        site.searched_bytes, site.searched_level = site.bytes, site.ledger.level
        keys = {allocation.key for allocation in unclaimed[: len(unclaimed) // 2 + 1]}
        roots = roots_above(keys, self._tracker.stacks)
        if site.has_graph:
            self._follow(roots)
        for sighting in HeapSnapshot(self._tracker.stacks).walk(roots):
            if any(allocation.key in keys for allocation in self._allocations(sighting.tensor)):
                size = sum(allocation.size for allocation in unclaimed)
                self._note(site, Holder(shape_of(path_of(sighting.link)), size, site.ledger.level), unclaimed)
                return

    def _saved_for_untrained_weights(self) -> dict[int, frozenset[int]]:
        """The storages whose nodes lead only to weights that no optimizer holds, each with those weights' sites."""
        groups = [group for each in self._heap.optimizers for group in vars(each).get("param_groups", ())]
        trained = {id(parameter) for group in groups for parameter in group["params"]}
        if not trained:
            return {}
        leads_to: dict[Any, frozenset[int] | None] = {}
        for node in sorted(self._nodes, key=lambda node: -1 if node.name() == LEAF else node._sequence_nr()):
            if node.name() == LEAF:
                weight = node.variable
                is_untrained = isinstance(weight, torch.nn.Parameter) and id(weight) not in trained
                sites = frozenset(each.site.number for each in self._allocations(weight))
                leads_to[node] = sites if is_untrained else None
            else:
                leads_to[node] = _union(leads_to.get(each) for each in self._nodes[node])
        found = {key: _union(leads_to[node] for node in nodes) for key, nodes in self._savers.items()}
        return {key: sites for key, sites in found.items() if sites}


def _union(parts: Iterable[frozenset[int] | None]) -> frozenset[int] | None:
    union: frozenset[int] = frozenset()
    for part in parts:
        if part is None:
            return None
        union = union if part <= union else union | part
    return union
