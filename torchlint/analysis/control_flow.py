"""The order in which one function's statements can run, and the variables that each reads and binds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

import libcst as cst

from torchlint.analysis import syntax
from torchlint.project.lazy import cached_property

_SCOPES = (cst.FunctionDef, cst.Lambda, cst.ClassDef)
_NAME = attrgetter("value")


@dataclass(eq=False)
class Step:
    """A simple statement, or a part of a compound one's heading. It reads, then binds, then deletes."""

    node: cst.CSTNode
    reads: list[cst.Name] = field(default_factory=list)
    binds: list[cst.Name] = field(default_factory=list)
    deletes: set[str] = field(default_factory=set)
    successors: list[int] = field(default_factory=list)
    predecessors: list[int] = field(default_factory=list)

    @cached_property
    def changed(self) -> set[str]:
        return self.deletes.union(map(_NAME, self.binds))

    def changes(self, name: str) -> bool:
        return name in self.changed


class ControlFlow:
    """Steps refer to each other by position, so that the graph has no cycle for the collector to find."""

    def __init__(self, parameters: cst.CSTNode, body: Sequence[cst.CSTNode]) -> None:
        names = [each.name for each in syntax.children(parameters) if type(each) is cst.Param]
        self.steps = [Step(parameters, binds=names)]
        # The variables that inner functions and classes take from this one.
        self.captured: set[str] = set()
        # Each read of a comprehension's own variable, and the target that binds it.
        self.comprehended: dict[cst.Name, cst.Name] = {}
        self._loops: list[tuple[int, list[int]]] = []
        self._block(body, [0])

    def following(self, start: Step, is_barrier: Callable[[Step], bool]) -> Iterator[Step]:
        """The steps that can run after `start`, up to and including each barrier."""
        return self._search(start, lambda step: step.successors, is_barrier)

    def preceding(self, start: Step, is_barrier: Callable[[Step], bool]) -> Iterator[Step]:
        return self._search(start, lambda step: step.predecessors, is_barrier)

    def _search(
        self, start: Step, neighbours: Callable[[Step], list[int]], is_barrier: Callable[[Step], bool]
    ) -> Iterator[Step]:
        pending = list(dict.fromkeys(neighbours(start)))
        seen = set(pending)
        for position in pending:
            step = self.steps[position]
            yield step
            if not is_barrier(step):
                for each in neighbours(step):
                    if each not in seen:
                        seen.add(each)
                        pending.append(each)

    def _link(self, sources: Iterable[int], target: int) -> None:
        for source in dict.fromkeys(sources):
            self.steps[source].successors.append(target)
            self.steps[target].predecessors.append(source)

    def _add(self, node: cst.CSTNode, after: list[int], is_target: bool = False) -> list[int]:
        self.steps.append(Step(node))
        self._link(after, len(self.steps) - 1)
        if is_target:
            self._bind(node)
        else:
            self._scan(node, {})
        return [len(self.steps) - 1]

    def _block(self, body: Sequence[cst.CSTNode], ends: list[int]) -> list[int]:
        """Add the statements after the steps `ends`, and return those from which control leaves the block."""
        for statement in body:
            ends = self._statement(statement, ends)
        return ends

    def _statement(self, node: cst.CSTNode, ends: list[int]) -> list[int]:
        if type(node) is cst.SimpleStatementLine:
            return self._block(node.body, ends)
        if type(node) is cst.If:
            return self._branches(node, ends)
        if isinstance(node, (cst.For, cst.While)):
            return self._loop(node, ends)
        if isinstance(node, (cst.Try, cst.TryStar)):
            return self._try(node, ends)
        if type(node) is cst.With:
            for item in node.items:
                ends = self._add(item, ends)
            return self._block(node.body.body, ends)
        if type(node) is cst.Match:
            ends = self._add(node.subject, ends)
            tests = [
                self._add(case.pattern, self._add(case.guard, ends) if case.guard else ends) for case in node.cases
            ]
            arms = (self._block(case.body.body, test) for case, test in zip(node.cases, tests, strict=True))
            return [*ends, *(end for arm in arms for end in arm)]
        ends = self._add(node, ends)
        if type(node) is cst.Break and self._loops:
            self._loops[-1][1].extend(ends)
        elif type(node) is cst.Continue and self._loops:
            self._link(ends, self._loops[-1][0])
        return [] if isinstance(node, (cst.Break, cst.Continue, cst.Return, cst.Raise)) else ends

    def _branches(self, node: cst.If, ends: list[int]) -> list[int]:
        clause: cst.If | cst.Else | None = node
        found = []
        while type(clause) is cst.If:
            ends = self._add(clause.test, ends)
            found += self._block(clause.body.body, ends)
            clause = clause.orelse
        return found + (self._block(clause.body.body, ends) if clause else ends)

    def _loop(self, node: cst.For | cst.While, ends: list[int]) -> list[int]:
        if isinstance(node, cst.For):
            head = self._add(cst.Pass(), self._add(node.iter, ends))
            start, exits = self._add(node.target, head, is_target=True), head
        else:
            start = head = self._add(node.test, ends)
            exits = [] if syntax.is_name(node.test, "True") else head
        self._loops.append((head[0], []))
        self._link(self._block(node.body.body, start), head[0])
        _, breaks = self._loops.pop()
        return breaks + (self._block(node.orelse.body.body, exits) if node.orelse else exits)

    def _try(self, node: cst.Try | cst.TryStar, ends: list[int]) -> list[int]:
        first = len(self.steps)
        done = self._block(node.body.body, ends)
        interrupted = [*ends, *range(first, len(self.steps))]
        done = self._block(node.orelse.body.body, done) if node.orelse else done
        for handler in node.handlers:
            start = self._add(handler.name, interrupted) if handler.name else interrupted
            done = done + self._block(handler.body.body, start)
        return self._block(node.finalbody.body.body, done or interrupted) if node.finalbody else done

    def _bind(self, target: cst.CSTNode) -> None:
        if type(target) is cst.Name:
            self.steps[-1].binds.append(target)
        elif isinstance(target, (cst.Tuple, cst.List)):
            for element in target.elements:
                self._bind(element.value)
        else:
            self._scan(target, {})

    def _scan(self, root: cst.CSTNode, inner: dict[str, cst.Name]) -> None:
        """Note what the newest step does with the names in `root`. `inner` has the comprehensions' variables."""
        step, pending = self.steps[-1], [root]
        while pending:
            node = pending.pop()
            if type(node) is cst.Name:
                if node.value in inner:
                    self.comprehended[node] = inner[node.value]
                else:
                    step.reads.append(node)
            elif type(node) is cst.Attribute or type(node) is cst.Arg:
                pending.append(node.value)
            elif type(node) is cst.AssignTarget or type(node) is cst.AsName:
                self._bind(node.target if type(node) is cst.AssignTarget else syntax.children(node)[0])
            elif type(node) is cst.AnnAssign or type(node) is cst.NamedExpr:
                if node.value is not None:
                    self._bind(node.target)
                    pending.append(node.value)
            elif type(node) is cst.AugAssign:
                step.binds += [node.target] if type(node.target) is cst.Name else []
                pending += [node.target, node.value]
            elif type(node) is cst.Del:
                targets = [each.value for each in getattr(node.target, "elements", ())] or [node.target]
                step.deletes.update(each.value for each in targets if type(each) is cst.Name)
                pending += [each for each in targets if type(each) is not cst.Name]
            elif type(node) in _SCOPES:
                self._capture(node)
            elif hasattr(node, "for_in"):
                self._comprehension(node, inner)
            elif type(node) is not cst.Import and type(node) is not cst.ImportFrom:
                pending.extend(syntax.children(node))

    def _comprehension(self, node: cst.CSTNode, inner: dict[str, cst.Name]) -> None:
        first = clause = node.for_in  # type: ignore[attr-defined]
        while clause is not None:
            self._scan(clause.iter, inner)
            inner = inner | {each.value: each for each in syntax.variables(clause.target)}
            for condition in clause.ifs:
                self._scan(condition, inner)
            clause = clause.inner_for_in
        for part in syntax.children(node):
            if part is not first:
                self._scan(part, inner)

    def _capture(self, scope: cst.CSTNode) -> None:
        own = {each.name.value for each in syntax.walk(scope) if type(each) is cst.Param}
        if type(scope) is cst.FunctionDef and not any(type(each) is cst.Nonlocal for each in syntax.walk(scope)):
            own |= syntax.assigned_names(scope.body.body)
        # A default is read here, whatever the parameter is called: `lambda x=x: ...`.
        defaults = (each.default for each in syntax.walk(scope) if type(each) is cst.Param and each.default)
        self.captured |= {each.value for each in syntax.variables(scope)} - own
        self.captured |= {each.value for default in defaults for each in syntax.variables(default)}
