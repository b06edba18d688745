"""The events of an interpretation that an obligation may object to."""

from __future__ import annotations

import ast
from collections.abc import Collection, Hashable

from torchlint.proofs.state.objects import DROPPED, Iterator, Tensor, Value
from torchlint.proofs.state.visit import EDITED, IMAGINED, Activation, Unproved, Visit, WholeProgram


class Obligation:
    """By default: no graph that the edit drops is backpropagated, looked at, or handed to code out of sight."""

    region: Collection[ast.AST] = ()
    """Statements that run in the `EDITED` mode."""
    decorated: Collection[ast.AST] = ()
    """Functions whose bodies do."""
    watched: Collection[ast.AST] = ()
    """Expressions whose values go through `on_value`."""
    minded_modes = EDITED | IMAGINED
    """Calls that differ only in the other bits of their mode share a summary."""
    minds_memory = False
    """Whether it matters which tensors share memory, which are overwritten, and what numbers they hold."""

    def __init__(self) -> None:
        self.edited: dict[Activation, None] = {}
        """The activations that hold the edit."""
        self.deferred: Unproved | None = None
        """The first gap, if interpretation has gone on after it."""

    @property
    def nodes(self) -> list[ast.AST]:
        return [*self.region, *self.decorated, *self.watched]

    def enter(self, visit: Visit) -> None:
        self.edited[visit.activation] = None
        visit.mode |= EDITED

    def may_skip_branches(self, visit: Visit) -> bool:
        return True

    def tensor_site(self, visit: Visit, graph: Value) -> Hashable:
        """New tensors with the same graph and site are one object. None gives each expression its own."""
        return graph or (visit.area, visit.is_edited)

    def recorded(self, visit: Visit, graph: Value) -> Value:
        """The graph of the result of an operation whose operands have `graph`."""
        return graph

    def on_value(self, visit: Visit, node: ast.AST, value: Value, *, ran_code: bool) -> Value:
        return value

    def on_differentiate(self, visit: Visit, graph: Value) -> None:
        if graph >= DROPPED:
            visit.gap("may need the graph")

    def on_inspect(self, visit: Visit, graph: Value) -> None:
        if graph >= DROPPED:
            visit.gap("looks at the graph")

    def on_fast_path(self, visit: Visit, graph: Value, *, is_plain: bool) -> None:
        """A plain encoder's gives another dtype under autocast, which only some obligations follow."""
        if graph >= DROPPED:
            visit.gap("may take a fused path without a graph, which can give other results")

    def on_exported(self, gap: str) -> None:
        """Code that the project does not hold could come for the dropped graph."""
        raise Unproved(gap)

    def on_unknown(self, visit: Visit) -> None:
        """Code out of sight runs."""

    def on_grad_mode(self, visit: Visit) -> None:
        """The grad mode is read, or set for good."""

    def on_return(self, visit: Visit) -> None:
        """A pass over an activation has ended."""

    def on_suspend(self, visit: Visit) -> None:
        """A generator yields."""

    def on_resume(self, visit: Visit, generator: Iterator) -> None:
        """It is drawn from."""

    def on_import(self, visit: Visit, top_level: Activation) -> None:
        """A module of the project is imported."""

    def on_identity(self, visit: Visit, value: Value) -> None:
        """It matters which object a value is."""

    def on_write(self, visit: Visit, target: Tensor, graph: Value) -> None:
        """A tensor is changed in place, by operands that have `graph`."""

    def finish(self, program: WholeProgram) -> None:
        """The whole program has been interpreted."""
