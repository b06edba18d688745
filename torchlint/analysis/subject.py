"""What a rule is given: one function, with the contexts that it runs in."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import libcst as cst

from torchlint.analysis.call_graph import CallGraph, Context
from torchlint.analysis.definitions import Procedure
from torchlint.analysis.facts import Fact
from torchlint.analysis.gradient_takers import GradientTakers
from torchlint.analysis.need import Needs
from torchlint.project.lazy import cached_property

T = TypeVar("T")
F = TypeVar("F", bound=Fact)


class Subjects:
    def __init__(self, call_graph: CallGraph, shows_minor: bool) -> None:
        self.shows_minor = shows_minor
        self.call_graph = call_graph
        self.needs = Needs(call_graph)
        self.gradient_takers = GradientTakers(call_graph.resolver)
        self._subjects: dict[Procedure, Subject] = {}

    def release(self) -> None:
        """Break the cycles of everything that the rules were given, which may not be used afterwards."""
        self.call_graph.release()
        for subject in self._subjects.values():
            vars(subject).clear()

    def __getitem__(self, procedure: Procedure) -> Subject:
        if procedure not in self._subjects:
            self._subjects[procedure] = Subject(self, procedure)
        return self._subjects[procedure]


class Subject:
    """Contexts cost walks of the callers, so a rule looks at `alone` first, then `nearby`, then `everywhere`."""

    def __init__(self, subjects: Subjects, procedure: Procedure) -> None:
        self.subjects = subjects
        self.needs = subjects.needs
        self.procedure = procedure
        self._answers: dict[Callable[[Subject], Any], Any] = {}

    @cached_property
    def alone(self) -> list[Context]:
        """The function with nothing known of its callers; for an inner function, within its outer one."""
        if self.procedure.parent is None:
            return [self.subjects.call_graph.own(self.procedure)]
        return [
            Context(outer.trace, frame)
            for outer in self.subjects[self.procedure.parent].alone
            for frame in outer.frame.descendants()
            if frame.procedure is self.procedure
        ]

    @cached_property
    def nearby(self) -> list[Context]:
        return self.subjects.call_graph.contexts(self.procedure, everywhere=False)

    @cached_property
    def everywhere(self) -> list[Context]:
        return self.subjects.call_graph.contexts(self.procedure, everywhere=True)

    def once(self, query: Callable[[Subject], T], meanwhile: T) -> T:
        """Memoise a query that may ask itself about other functions. In a cycle, the answer is `meanwhile`."""
        if query not in self._answers:
            self._answers[query] = meanwhile
            self._answers[query] = query(self)
        return self._answers[query]  # type: ignore[no-any-return]

    @cached_property
    def parents(self) -> dict[cst.CSTNode, cst.CSTNode]:
        return self.procedure.parents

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
        return next((each for each in chain if isinstance(each, (cst.BaseSmallStatement, cst.BaseStatement))), node)


def facts(context: Context, kind: type[F]) -> list[F]:
    """What happened in this activation, in the functions that it called too."""
    return context.trace.during(kind, context.frame.extent)


def direct_facts(context: Context, kind: type[F]) -> list[F]:
    return [fact for fact in facts(context, kind) if fact.frame is context.frame]
