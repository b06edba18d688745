"""A value can be detached: it is a tensor, nothing needs its graph from there, and no one minds which object it is."""

from __future__ import annotations

import ast
from collections.abc import Hashable

from torchlint.proofs.libraries import tensors
from torchlint.proofs.obligations.base import Obligation
from torchlint.proofs.python import classes
from torchlint.proofs.state.heap import is_marked
from torchlint.proofs.state.objects import (
    DROPPED,
    NONE,
    UNKNOWN,
    CommandLine,
    Instance,
    Key,
    Scalar,
    Tensor,
    Value,
    is_unpickled,
)
from torchlint.proofs.state.visit import Unproved, Visit, WholeProgram


class DetachedObligation(Obligation):
    def __init__(self, certain: list[ast.AST], checked: list[ast.AST], operands: set[ast.AST]) -> None:
        """`operands` are those that arithmetic uses up at once, so that the new object is not kept."""
        super().__init__()
        self.watched = {*certain, *checked}
        self._checked = set(checked)
        self._needs_graph = bool(certain)
        self._operands = operands
        self._twins: set[object] = set()
        self._kept: dict[Tensor, str] = {}
        self._sources: set[Tensor] = set()
        self._compared: set[object] = set()
        self._written: set[Tensor] = set()
        self._is_spent = True
        self._runs_unknown = False
        self._exported: str | None = None

    def tensor_site(self, visit: Visit, graph: Value) -> Hashable:
        return None if visit.scope.path == visit.program.project.path else visit.area

    def on_value(self, visit: Visit, node: ast.AST, value: Value, *, ran_code: bool) -> Value:
        self.edited[visit.activation] = None
        sources = [each for each in value if isinstance(each, Tensor)]
        self._sources.update(sources)
        others = value.difference(sources, NONE if node in self._operands else ())  # Arithmetic on None raises too.
        if others and node not in self._checked:
            visit.gap("is not shown to be a tensor on every path")
        if node in self._checked and (ran_code or (value >= UNKNOWN and not isinstance(node, ast.Name))):
            visit.gap("may run code, and the check would run it twice")
        self._is_spent &= all(each.is_spent for each in sources) and all(isinstance(each, Scalar) for each in others)
        if not self._is_spent and self._exported:
            raise Unproved(self._exported)
        if node not in self._operands:
            if not all(isinstance(each, Scalar) for each in others):
                visit.gap("may be changed afterwards by code that is out of sight")
            self._kept.update(
                dict.fromkeys(
                    sources, visit.describe("may be changed afterwards, and a detached twin would not follow")
                )
            )
        twin = tensors.detached(visit, value, DROPPED)
        self._twins |= twin
        return twin | others

    def on_exported(self, gap: str) -> None:
        """No one can use a graph that a backward pass has freed."""
        self._exported = self._exported or gap
        if not self._is_spent:
            raise Unproved(gap)

    def on_unknown(self, visit: Visit) -> None:
        self._runs_unknown = True

    def on_identity(self, visit: Visit, value: Value) -> None:
        value = tensors.opened(visit, value)
        records = [
            each
            for each in value
            if isinstance(each, CommandLine) or (isinstance(each, Instance) and classes.dataclasses_of(visit, each.cls))
        ]
        for record in records:  # They are compared and hashed by their fields.
            inner = tensors.opened(visit, visit.load(record)) - value
            records += [each for each in inner if isinstance(each, Instance)]
            value |= inner
        self._compared |= value
        if not self._twins.isdisjoint(value):
            visit.gap("depends on which object the tensor is")

    def on_write(self, visit: Visit, target: Tensor, graph: Value) -> None:
        self._written.add(target)
        if target in self._twins:
            visit.gap("changes the stored tensor in place, which the original's graph would no longer record")

    def finish(self, program: WholeProgram) -> None:
        if self._needs_graph and not any(is_marked(each, Key.GRAPH) for each in self._sources):
            raise Unproved("it is not shown to have a graph, so it may be a number or a string")
        if self._exported and any(is_marked(each, Key.EXTENDED) for each in self._sources):
            raise Unproved(self._exported)
        for source, gap in self._kept.items():
            if (
                source.fields.has_escaped
                or is_marked(source, Key.RESHAPED)
                or (source in self._written and self._may_be_sparse(program, source))
                or (self._exported and source in self._compared)
            ):
                raise Unproved(gap)
        if any(isinstance(twin, Tensor) and is_marked(twin, Key.RESHAPED) for twin in self._twins):
            raise Unproved("the stored tensor is changed afterwards, and the original would not follow")

    def _may_be_sparse(self, program: WholeProgram, source: Tensor) -> bool:
        """A change in place gives a sparse tensor new memory. One may come from outside, though not as a loss."""
        texts = (program.project.text(path) or "" for path, scope in program.modules.items() if scope.node)
        loads = any(map(is_unpickled, program.heap.objects.values()))
        return ((loads or self._runs_unknown) and not source.saves) or any("sparse" in text for text in texts)
