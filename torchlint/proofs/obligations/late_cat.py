"""A `cat` can wait until after a loop: nothing sees the variable meanwhile, and no piece changes once it is listed."""

from __future__ import annotations

import ast
from collections.abc import Hashable

from torchlint.proofs import callers
from torchlint.proofs.libraries import dtypes, tensors
from torchlint.proofs.obligations.base import Obligation
from torchlint.proofs.python import names
from torchlint.proofs.state.heap import is_marked
from torchlint.proofs.state.objects import NOTHING, ElementKind, Key, Object, Scope, Tensor, Value
from torchlint.proofs.state.visit import CALLED_BACK, EDITED, IMAGINED, Activation, Unproved, Visit, WholeProgram


class LateCatObligation(Obligation):
    minded_modes = EDITED | IMAGINED | CALLED_BACK
    minds_memory = True

    def __init__(self, loop: ast.AST, variables: tuple[str, ...], pieces: list[ast.AST]) -> None:
        super().__init__()
        self.region, self.watched = {loop}, set(pieces)
        self._variables = variables
        self._scopes: set[Scope] = set()
        self._listed: dict[Object, str] = {}
        self._seeds = self._pieces = NOTHING
        self._written: set[Object] = set()
        self._depths: dict[object, int] = {}

    def enter(self, visit: Visit) -> None:
        if visit.handlers:
            visit.gap("may be left by an exception, which would skip the `cat`")
        super().enter(visit)
        self._scopes.add(visit.scope)
        self._depths[visit.activation] = visit.with_depth
        for name in self._variables:
            if not names.is_own(visit, name):
                visit.gap(f"grows `{name}`, which other code can see")
            seeds = frozenset(visit.bindings.get(name, ()))
            self._list(visit, seeds, f"`{name}` may be changed before the `cat` copies it")
            self._seeds |= seeds

    def on_write(self, visit: Visit, target: Tensor, graph: Value) -> None:
        self._written.update(tensors.sharing_memory(visit, target.alone))

    def tensor_site(self, visit: Visit, graph: Value) -> Hashable:
        return None

    def on_value(self, visit: Visit, node: ast.AST, value: Value, *, ran_code: bool) -> Value:
        if visit.handlers or visit.with_depth != self._depths[visit.activation]:
            visit.gap("is concatenated in a block that the `cat` would leave")
        self._list(visit, value, visit.describe("may be changed before the `cat` copies it"))
        self._pieces |= value
        return value

    def _list(self, visit: Visit, pieces: Value, gap: str) -> None:
        for each in tensors.sharing_memory(visit, pieces):
            if not isinstance(each, Tensor):
                raise Unproved(gap)
            self._listed.setdefault(each, gap)

    def on_grad_mode(self, visit: Visit) -> None:
        if visit.is_edited:
            visit.gap("may change the grad mode before the `cat`")

    def on_unknown(self, visit: Visit) -> None:
        self.on_grad_mode(visit)

    def on_import(self, visit: Visit, top_level: Activation) -> None:
        self.on_grad_mode(visit)

    def on_suspend(self, visit: Visit) -> None:
        if visit.is_edited and visit.activation in self.edited:
            visit.gap("lets other code run before the `cat`")

    def finish(self, program: WholeProgram) -> None:
        if any(each.is_guarded for each in callers.reaching(program)):
            raise Unproved("a caller may catch the error of a piece that does not fit, which would come later")
        for piece, gap in self._listed.items():
            if piece.fields.has_escaped or is_marked(piece, Key.WRITTEN) or is_marked(piece, Key.RESHAPED):
                raise Unproved(gap)
        if self._seeds & self._written:
            raise Unproved("a loop that never runs would leave a copy of the first piece, which is changed in place")
        self._check_numbers(program)
        for scope in self._scopes:
            for name in self._variables:
                cells = (scope.fields.cells.get(key) for key in (name, Key.ALL))
                readers = {reader.task for cell in cells if cell for reader in cell.readers}
                if is_marked(scope, Key.KEYS) or readers - self.edited.keys():
                    raise Unproved(f"other code can see `{name}` before the loop ends")

    def _check_numbers(self, program: WholeProgram) -> None:
        """Only whole numbers are rounded on their way to a wider dtype, and twice only if a floating piece follows."""
        known = (each for each in program.heap.objects.values() if isinstance(each, Tensor) and each.numbers)
        may_be_recast = any(each.fields.has_escaped or is_marked(each, Key.RESHAPED) for each in known)
        is_uniform = dtypes.common(self._pieces) is ElementKind.WHOLE or dtypes.promoted(self._pieces | self._seeds)
        if may_be_recast or not is_uniform:
            raise Unproved("the pieces may mix whole and floating numbers, which one `cat` rounds in another way")
