"""A dropped graph may be kept only in places of a few plain kinds, from which every way out is followed."""

from __future__ import annotations

from torchlint.proofs.state.heap import cell_of
from torchlint.proofs.state.objects import (
    DROPPED,
    Collection,
    Instance,
    Iterator,
    Key,
    Object,
    PackageData,
    Scope,
    Tensor,
    Value,
)
from torchlint.proofs.state.visit import Unproved, WholeProgram
from torchlint.tables import effects


def check(program: WholeProgram) -> None:
    for holder in program.heap.objects.values():
        for key, cell in () if isinstance(holder, (Scope, Collection, Iterator)) else list(holder.fields.cells.items()):
            if cell.value and not _is_plain(holder, key) and _has_dropped_graph(program, cell.value):
                place = f"`{key}`" if isinstance(key, str) else "a place"
                raise Unproved(f"the graph is kept in {place} whose readers are not all followed")


def _is_plain(holder: Object, key: object) -> bool:
    """Besides variables, containers and iterators: arrays, and what the project's objects are given by name."""
    if isinstance(holder, Instance):
        return key is Key.ALL or isinstance(key, str)
    if isinstance(holder, PackageData):
        return holder.maker.startswith(effects.MAY_KEEP_GRAPHS)
    return isinstance(holder, Tensor) and key in (Key.BASES, Key.GRAPH)


def _has_dropped_graph(program: WholeProgram, value: Value) -> bool:
    return any(
        cell_of(each, Key.GRAPH).value >= DROPPED
        if isinstance(each, Tensor)
        else isinstance(each, (Collection, PackageData)) and program.heap.graphs_inside(each).value >= DROPPED
        for each in value
    )
