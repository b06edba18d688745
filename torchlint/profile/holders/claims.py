"""From all the ways that lead to a site's storages, the one that explains most of them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import torch

from torchlint.profile.holders.heap_snapshot import Sighting
from torchlint.profile.holders.holder import Holder
from torchlint.profile.holders.paths import Access, AccessPath, Via, container_of, shape_of, unify
from torchlint.profile.recording.sites import Allocation, Site
from torchlint.profile.recording.stacks import Stack

_AFTER_ALL_NAMES = (1 << 30, 0)


@dataclass(eq=False)
class _Claim:
    """The storages of one site that are reached by paths of one shape."""

    rank: tuple[int, int]
    is_graph: bool
    graph_stack: Stack | None
    paths: list[AccessPath] = field(default_factory=list)
    allocations: dict[int, Allocation] = field(default_factory=dict)

    @property
    def is_users_name(self) -> bool:
        return not self.is_graph and self.paths[0][0].via is not Via.LIBRARY

    @property
    def is_model(self) -> bool:
        return not self.is_graph and self.paths[0][-1].via is Via.WEIGHT

    @property
    def path(self) -> AccessPath:
        path = unify(self.paths)
        return (*path, Access("", Via.WEIGHT)) if self.is_model and path[-1].via is not Via.WEIGHT else path


class Claims:
    def __init__(self) -> None:
        self._by_site: dict[Site, dict[object, _Claim]] = defaultdict(dict)
        self._by_key: dict[int, list[_Claim]] = defaultdict(list)
        self._sightings: dict[int, dict[int, Sighting]] = defaultdict(dict)

    def add_name(self, allocation: Allocation, path: AccessPath, sighting: Sighting, *, is_old: bool) -> None:
        self._sightings[allocation.key][id(sighting.tensor)] = sighting
        key: object = shape_of(path)
        if path[-1].via is Via.WEIGHT:
            # `.cuda()` makes all the weights of a model at one site. Those that are no longer used are named apart.
            end = next(index for index, step in enumerate(path) if step.via in (Via.SUBMODULE, Via.WEIGHT))
            key = shape_of(path[:end]), "weights", is_old
        self._add(allocation, key, path, _Claim(sighting.rank, False, None))

    def add_graph(self, allocation: Allocation, path: AccessPath, stack: Stack | None) -> None:
        self._add(allocation, (shape_of(path), "graph"), path, _Claim(_AFTER_ALL_NAMES, True, stack))

    def _add(self, allocation: Allocation, key: object, path: AccessPath, empty: _Claim) -> None:
        claim = self._by_site[allocation.site].setdefault(key, empty)
        if not claim.paths or claim.paths[-1] is not path:
            claim.paths.append(path)
        if allocation.key not in claim.allocations:
            claim.allocations[allocation.key] = allocation
            self._by_key[allocation.key].append(claim)

    def is_claimed(self, allocation: Allocation) -> bool:
        return allocation.key in self._by_key

    def holders_of(
        self, site: Site, only_for: Mapping[int, frozenset[int]]
    ) -> Iterator[tuple[Holder, list[Allocation]]]:
        """Each storage goes to the largest claim that has it."""
        given: set[int] = set()
        for claim in sorted(self._by_site[site].values(), key=self._precedence):
            if taken := [each for key, each in claim.allocations.items() if key not in given]:
                given.update(claim.allocations)
                yield self._holder(claim, taken, only_for), taken

    def _precedence(self, claim: _Claim) -> tuple[bool, int, bool, tuple[int, int]]:
        """A weight is its model's, not its optimizer's, and a graph is not to blame for what has a name as well."""
        size = sum(
            each.size
            for key, each in claim.allocations.items()
            if not (claim.is_graph and any(other.is_users_name for other in self._by_key[key]))
        )
        # A library's own variable says less than a graph that one of the user's names holds.
        is_fleeting = not (claim.is_graph or claim.is_users_name)
        return not (claim.is_model and claim.is_users_name), -size, is_fleeting, claim.rank

    def _holder(self, claim: _Claim, taken: list[Allocation], only_for: Mapping[int, frozenset[int]]) -> Holder:
        shared: Counter[_Claim] = Counter()
        for allocation in taken:
            for other in self._by_key[allocation.key]:
                shared[other] += allocation.size
        size, path = shared.pop(claim), claim.path
        rivals = [other for other, part in shared.items() if 2 * part > size]
        others = (unify(other.paths) for other in rivals if not other.is_graph)
        needs = [only_for[each.key] for each in taken if each.key in only_for]
        shown = size if claim.is_graph else sum(map(self._bytes_shown, taken))
        return Holder(
            path,
            size,
            taken[0].site.ledger.level,
            claim.is_graph,
            claim.graph_stack,
            only_for=frozenset().union(*needs) if 2 * len(needs) > len(taken) else frozenset(),
            viewed=shown if 2 * shown <= size else 0,
            others=tuple(other for other in others if container_of(other) != container_of(path)),
            is_saved=claim.is_graph or any(other.is_graph for other in rivals),
        )

    def _bytes_shown(self, allocation: Allocation) -> int:
        """By the named tensors on it; all of it if anything else has it, such as the iterator of a `for` loop."""
        sightings, storage = self._sightings[allocation.key], allocation()
        dense = [each for each in sightings.values() if each.tensor.layout == torch.strided]
        shown = sum(each.tensor.nbytes if each.array_bytes is None else each.array_bytes for each in dense)
        if not shown or 2 * shown > allocation.size or storage is None:
            return allocation.size
        tensors = sightings.keys() | {id(each.tensor._base) for each in dense if each.tensor._is_view()}
        # The storage's own Python object counts too.
        return shown if torch._C._storage_Use_Count(storage._cdata) <= len(tensors) + 1 else allocation.size
