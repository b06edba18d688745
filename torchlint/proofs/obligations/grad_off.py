"""Grad can be off in a region: nothing in it depends on the mode, and nothing needs a graph that it builds."""

from __future__ import annotations

import ast
from collections.abc import Hashable

from torchlint.proofs import callers
from torchlint.proofs.obligations import by_name
from torchlint.proofs.obligations.base import Obligation
from torchlint.proofs.python import control
from torchlint.proofs.state.heap import cell_of
from torchlint.proofs.state.objects import (
    DROPPED,
    KEPT,
    NOTHING,
    UNTRACKED_VIEW,
    Class,
    Function,
    Instance,
    Iterator,
    Key,
    Tensor,
    Value,
    only,
)
from torchlint.proofs.state.visit import (
    AUTOCAST,
    EDITED,
    IMPLICIT,
    SWITCHED,
    Activation,
    Harm,
    Unproved,
    Visit,
    WholeProgram,
)

_OUT_OF_SIGHT = "runs code that is out of sight, and may need grad"
_AUTOCAST = "may run under autocast, whose cache of weights would keep them without a graph for the training pass"


class GradOffObligation(Obligation):
    def __init__(self, statements: list[ast.AST], unless: ast.expr | None, out_of_sight: dict[ast.AST, str]) -> None:
        """`out_of_sight` gets the gap of each place in the edited function that runs such code."""
        super().__init__()
        self.decorated = {node for node in statements if isinstance(node, ast.FunctionDef)}
        self.region = {node for node in statements if node not in self.decorated}
        self.minded_modes |= AUTOCAST | IMPLICIT | (SWITCHED if unless else 0)
        self._unless = unless
        self._turns_grad_on = False
        self._out_of_sight = out_of_sight
        self._made_inside: set[Hashable] = set()
        """The sites of the region's tensors without a graph. An operation may return a view of its own result."""
        self._is_drawn_inside: dict[Iterator, bool] = {}
        self._implicit_gaps: dict[Activation, str] = {}

    def enter(self, visit: Visit) -> None:
        node = visit.node
        outcome = control.decide(visit, self._unless) if self._unless else False
        visit.node = node
        self.edited[visit.activation] = None
        if outcome is None:
            visit.gap("runs under a flag whose value is not known")
        if outcome:
            self._turns_grad_on = True
            if visit.mode & SWITCHED:
                visit.gap("may run where its caller has turned grad off, and the fix would turn it on")
        elif visit.mode & AUTOCAST:
            visit.gap(_AUTOCAST)
        else:
            visit.mode |= EDITED

    def may_skip_branches(self, visit: Visit) -> bool:
        """A branch of the edited function that no caller takes today is still there for the next one."""
        return self._unless is not None or not (visit.is_edited and visit.activation in self.edited)

    def tensor_site(self, visit: Visit, graph: Value) -> Hashable:
        site = super().tensor_site(visit, graph)
        if not graph and visit.is_edited:
            self._made_inside.add((site, graph))
        return site

    def recorded(self, visit: Visit, graph: Value) -> Value:
        if graph >= UNTRACKED_VIEW and not visit.is_edited:
            visit.gap("may use a view that was made with grad off, which raises once its base has changed")
        return DROPPED if graph and visit.is_edited else graph

    def on_differentiate(self, visit: Visit, graph: Value) -> None:
        if self.deferred:  # Another claim may do harm here, which is worth more to know than a gap.
            raise self.deferred
        if visit.is_edited:
            raise Harm(visit.describe("needs grad to be on"))
        self.on_grad_mode(visit)
        super().on_differentiate(visit, graph)

    def on_fast_path(self, visit: Visit, graph: Value, *, is_plain: bool) -> None:
        if not is_plain or visit.mode & AUTOCAST:
            super().on_fast_path(visit, DROPPED if visit.is_edited else graph, is_plain=is_plain)

    def on_unknown(self, visit: Visit) -> None:
        """The function is interpreted to its end, since its other claims are likely to fail in the same way."""
        is_own = visit.activation in self.edited
        if visit.mode & IMPLICIT and visit.activation not in self._implicit_gaps:
            self._implicit_gaps[visit.activation] = visit.describe(_OUT_OF_SIGHT)
        if is_own and visit.node and (visit.is_edited or self.deferred):
            self._out_of_sight.setdefault(visit.node, visit.describe(_OUT_OF_SIGHT))
        if visit.is_edited:
            self.deferred = visit.gap_for(_OUT_OF_SIGHT)
            if not is_own:
                raise self.deferred

    def on_return(self, visit: Visit) -> None:
        if self.deferred and visit.activation in self.edited:
            raise self.deferred

    def on_grad_mode(self, visit: Visit) -> None:
        if visit.is_edited or visit.mode & IMPLICIT:
            visit.gap("depends on the grad mode")

    def on_suspend(self, visit: Visit) -> None:
        if visit.mode & ~visit.activation.mode & SWITCHED:
            visit.gap("leaves the grad mode switched until its generator is closed, which may be at any time")
        if visit.is_edited and not visit.activation.mode & EDITED and not self.decorated:
            visit.gap("would leave grad off for the caller")

    def on_resume(self, visit: Visit, generator: Iterator) -> None:
        if self._is_drawn_inside.setdefault(generator, visit.is_edited) != visit.is_edited and not self.deferred:
            visit.gap("draws from a generator that would run partly with grad off")

    def on_import(self, visit: Visit, top_level: Activation) -> None:
        if visit.is_edited:
            visit.gap("may run a module with grad off")

    def on_write(self, visit: Visit, target: Tensor, graph: Value) -> None:
        own = visit.read(target, Key.GRAPH)
        if visit.is_edited and own >= KEPT:
            visit.gap("changes a tensor in place, which its graph would no longer record")
        if not visit.is_edited and (own >= DROPPED or target.site in self._made_inside) and own | graph >= KEPT:
            visit.gap("changes in place what may be a view that was made with grad off")

    def finish(self, program: WholeProgram) -> None:
        if program.leaked_mode & AUTOCAST:
            raise Unproved(f"it {_AUTOCAST}")
        if program.leaked_mode & SWITCHED and self._turns_grad_on:
            raise Unproved("grad may have been turned off, and the fix would turn it on")
        if self.decorated and any(
            not self.edited.keys().isdisjoint(each.callers) for each in callers.reaching(program)
        ):
            raise Unproved("it calls itself, and the decorator would double the depth of the stack")
        for each in program.heap.objects.values():
            if isinstance(each, Function) and each.node in self.decorated and each.fields.has_escaped:
                raise Unproved("code that is out of sight gets the function, and would get the decorator's wrapper")
        self._check_special_methods(program)
        _check_by_name(program)

    def _check_special_methods(self, program: WholeProgram) -> None:
        """The region may call those of any object that it can reach."""
        reached = NOTHING.union(*program.edited_values) if self._implicit_gaps else NOTHING
        for activation, gap in self._implicit_gaps.items():
            given = (value for each in callers.with_callers([activation]) for value in each.arguments.values())
            owners = only(NOTHING.union(*given), Instance)
            wanted = owners | {each.cls for each in owners if isinstance(each, Instance)}
            if not reached.isdisjoint(callers.holders_of(list(program.heap.objects.values()), wanted.__contains__)):
                raise Unproved(gap)


def _check_by_name(program: WholeProgram) -> None:
    trees = {path: scope.node for path, scope in program.modules.items()}
    files = {tree: program.project.text(path) or "" for path, tree in trees.items() if isinstance(tree, ast.Module)}
    inside = [each for each in program.activations.values() if each.mode & EDITED]
    examined: set[ast.AST] = {each.function.node for each in (*inside, *callers.reaching(program)) if each.function}
    classes = list({each.cls for each in program.heap.objects.values() if isinstance(each, Instance)})
    for cls in classes:
        classes += [each for each in cell_of(cls, Key.BASES).value if isinstance(each, Class) and each not in classes]
    by_name.check(files, program.edited_calls, examined, {cls.node for cls in classes})
