"""What a rule is given: one function, with the contexts that it runs in."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import libcst as cst

from torchlint.analysis import syntax
from torchlint.analysis.definitions import Code
from torchlint.analysis.facts import Fact
from torchlint.analysis.gradient_takers import GradientTakers
from torchlint.analysis.need import Needs
from torchlint.analysis.program import Context, Program

T = TypeVar("T")
F = TypeVar("F", bound=Fact)


class Units:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.needs = Needs(program)
        self.gradient_takers = GradientTakers(program.resolver)
        self._units: dict[Code, Unit] = {}

    def release(self) -> None:
        """Break the cycles of everything that the rules were given, which may not be used afterwards."""
        self.program.release()
        for unit in self._units.values():
            vars(unit).clear()

    def __getitem__(self, code: Code) -> Unit:
        if code not in self._units:
            self._units[code] = Unit(self, code)
        return self._units[code]


class Unit:
    """Contexts cost walks of the callers, so a rule looks at `alone` first, then `nearby`, then `everywhere`."""

    def __init__(self, units: Units, code: Code) -> None:
        self.units = units
        self.needs = units.needs
        self.code = code
        self._answers: dict[Callable[[Unit], Any], Any] = {}

    @cached_property
    def alone(self) -> list[Context]:
        """The function with nothing known of its callers; for an inner function, within its outer one."""
        if self.code.parent is None:
            return [self.units.program.own(self.code)]
        return [
            Context(outer.trace, frame)
            for outer in self.units[self.code.parent].alone
            for frame in outer.frame.descendants()
            if frame.code is self.code
        ]

    @cached_property
    def nearby(self) -> list[Context]:
        return self.units.program.contexts(self.code, everywhere=False)

    @cached_property
    def everywhere(self) -> list[Context]:
        return self.units.program.contexts(self.code, everywhere=True)

    def once(self, query: Callable[[Unit], T], meanwhile: T) -> T:
        """Memoise a query that may ask itself about other functions. In a cycle, the answer is `meanwhile`."""
        if query not in self._answers:
            self._answers[query] = meanwhile
            self._answers[query] = query(self)
        return self._answers[query]  # type: ignore[no-any-return]

    @cached_property
    def parents(self) -> dict[cst.CSTNode, cst.CSTNode]:
        return {child: node for node in syntax.walk(self.code.node) for child in syntax.children(node)}

    def ancestors(self, node: cst.CSTNode) -> list[cst.CSTNode]:
        """The nodes around `node`, innermost first."""
        chain = []
        while node in self.parents:
            node = self.parents[node]
            chain.append(node)
        return chain

    def statement(self, node: cst.CSTNode) -> cst.CSTNode:
        """The innermost statement that is, or holds, `node`."""
        chain = (node, *self.ancestors(node))
        return next((each for each in chain if isinstance(each, cst.BaseSmallStatement | cst.BaseStatement)), node)


def facts(context: Context, kind: type[F]) -> list[F]:
    """What happened in this activation, in the functions that it called too."""
    return context.trace.during(kind, context.frame.extent)


def direct_facts(context: Context, kind: type[F]) -> list[F]:
    return [fact for fact in facts(context, kind) if fact.frame is context.frame]
