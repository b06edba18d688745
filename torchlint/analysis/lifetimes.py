"""Which assignment a variable's value comes from, where it is read, and so where its last use is."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import cast

import libcst as cst

from torchlint.analysis import syntax
from torchlint.analysis.control_flow import ControlFlow, Step
from torchlint.analysis.subject import Subject

Through = Callable[[cst.CSTNode], cst.CSTNode | None]


def lifetimes_of(subject: Subject) -> Lifetimes:
    return cast(Lifetimes, subject.once(Lifetimes, None))


class Lifetimes:
    """A binding is the `Name` that is assigned, or that names a parameter."""

    def __init__(self, subject: Subject) -> None:
        procedure = subject.procedure
        self._subject = subject
        self.flow = ControlFlow(getattr(procedure.node, "params", cst.Parameters()), procedure.body)
        self.parameters = self.flow.steps[0].binds
        self._steps = {step.node: step for step in self.flow.steps}
        self._readers = {name: step for step in self.flow.steps for name in step.reads}
        self._binders = {name: step for step in self.flow.steps for name in step.binds}
        self.names = {name.value for name in self._binders}
        self._bindings: dict[tuple[Step, str], list[cst.Name | None]] = {}
        self._reads: dict[cst.Name, list[cst.Name]] = {}

    def step_of(self, node: cst.CSTNode) -> Step | None:
        return next((self._steps[each] for each in (node, *self._subject.ancestors(node)) if each in self._steps), None)

    def bound_at(self, step: Step, name: str) -> list[cst.Name | None]:
        """The bindings that `name` may have as `step` starts; None where it may have none."""
        if (step, name) not in self._bindings:
            found: list[cst.Name | None] = []
            for each in self.flow.preceding(step, lambda each: each.changes(name)):
                if each.changes(name) or each is self.flow.steps[0]:
                    found.append(next((bound for bound in each.binds if bound.value == name), None))
            self._bindings[step, name] = found
        return self._bindings[step, name]

    def bindings(self, read: cst.CSTNode) -> list[cst.Name]:
        if type(read) is cst.Name and read in self.flow.comprehended:
            return [self.flow.comprehended[read]]
        if type(read) is not cst.Name or read not in self._readers or read.value not in self.names:
            return []
        return [each for each in self.bound_at(self._readers[read], read.value) if each is not None]

    def holding(self, step: Step, name: str) -> Iterator[Step]:
        """The steps after `step` that start with `name` as it left it."""
        return self.flow.following(step, lambda each: each.changes(name))

    def reads_after(self, step: Step, name: str) -> list[cst.Name]:
        """None, if `step` comes at or after the last use of the value that `name` has there."""
        return [read for each in self.holding(step, name) for read in each.reads if read.value == name]

    def reads(self, binding: cst.Name) -> list[cst.Name]:
        if binding in self._binders:
            if binding not in self._reads:
                self._reads[binding] = self.reads_after(self._binders[binding], binding.value)
            return [*self._reads[binding]]
        return [read for read, target in self.flow.comprehended.items() if target is binding]

    def reads_of(self, name: str) -> list[cst.Name]:
        """Every read of the variable, whatever bound it."""
        return [read for read in self._readers if read.value == name]

    def is_shared(self, name: str) -> bool:
        """Whether other functions read the variable too, so that no use in this one is known to be the last."""
        procedure = self._subject.procedure
        if name in self.flow.captured or name in procedure.file.shared_names:
            return True
        return procedure.is_top_level and bool(self.global_readers(name))

    def global_readers(self, name: str) -> list[Subject]:
        """The file's functions that read the global `name`."""
        functions = self._subject.procedure.file.functions_holding(name)
        others = (
            self._subject.subjects[each] for each in functions if name in each.index.variables and each.is_readable
        )
        return [other for other in others if lifetimes_of(other).is_free(name)]

    def is_free(self, name: str) -> bool:
        is_local = name in self.names and name not in self._subject.procedure.file.shared_names
        return not is_local and (name in self.flow.captured or bool(self.reads_of(name)))

    def assigned(self, target: cst.CSTNode) -> cst.BaseExpression | None:
        """The expression that a plain assignment gives to `target`, also in `a, b = x, y`."""
        parents = self._subject.parents
        parent = parents.get(target)
        if type(parent) is cst.AssignTarget:
            return cst.ensure_type(parents[parent], cst.Assign).value
        if isinstance(parent, (cst.AnnAssign, cst.NamedExpr)) and parent.target is target:
            return parent.value
        if type(parent) is cst.Element:
            return _counterpart(parent, parents[parent], self.assigned(parents[parent]))
        return None

    def targets(self, value: cst.CSTNode) -> list[cst.BaseExpression]:
        """The reverse of `assigned`."""
        parents = self._subject.parents
        parent = parents.get(value)
        if isinstance(parent, (cst.Assign, cst.AnnAssign)) and parent.value is value:
            return syntax.targets(parent)
        if type(parent) is cst.Element:
            found = (_counterpart(parent, parents[parent], whole) for whole in self.targets(parents[parent]))
            return [each for each in found if each is not None]
        return []

    def sources(self, node: cst.CSTNode, through: Through | None = None) -> list[cst.CSTNode]:
        """The expressions that `node` may stand for, past variables, conditionals and what `through` passes back to.

        A parameter, a loop's variable and an unpacked one stand for their binding; a global stands for itself.
        """
        found, pending = [], [node]
        for each in pending:
            earlier: list[cst.CSTNode]
            if type(each) is cst.IfExp:
                earlier = [each.body, each.orelse]
            elif bindings := self.bindings(each):
                earlier = [self.assigned(binding) or binding for binding in bindings]
            else:
                earlier = [operand] if through and (operand := through(each)) else []
            found += [] if earlier and earlier != [each] else [each]
            pending += [new for new in earlier if new not in pending]
        return found

    def makers(self, node: cst.CSTNode, through: Through | None = None) -> list[cst.CSTNode]:
        """Its `sources`, where an unpacked variable stands for what it was unpacked from."""

        def earlier(each: cst.CSTNode) -> cst.CSTNode | None:
            if self._is_binding(each):
                return None if self.is_loop_variable(each) else self.origin(each)
            return through(each) if through else None

        return self.sources(node, earlier)

    def uses(self, node: cst.CSTNode, through: Through | None = None) -> list[cst.CSTNode] | None:
        """Where the value of `node` is used, past variables and what `through` passes on to; None if out of sight."""
        found, pending = [], [node]
        for each in pending:
            later: list[cst.CSTNode] = []
            targets = [each] if self._is_binding(each) else self.targets(each)
            if through and (result := through(each)):
                later = [result]
            elif targets and all(type(target) is cst.Name for target in targets):
                names = cast(list[cst.Name], targets)
                if any(self.is_shared(name.value) for name in names):
                    return None
                later = [read for name in names for read in self.reads(name)]
            else:
                found.append(each)
            pending += [new for new in later if new not in pending]
        return found

    def inputs(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        """`node`, and all the syntax in this function that its value is computed from, nearest first."""
        pending, seen = [node], {node}
        for expression in pending:
            for each in syntax.walk(expression):
                yield each
                for binding in self.bindings(each):
                    if (source := self.origin(binding)) is not None and source not in seen:
                        seen.add(source)
                        pending.append(source)

    def _is_binding(self, node: cst.CSTNode) -> bool:
        if node in self._binders:
            return node not in self._readers  # In `x += 1` it is read first.
        return type(node) is cst.Name and node in self.flow.comprehended.values()

    def is_loop_variable(self, binding: cst.CSTNode) -> bool:
        around = [binding, *self._subject.ancestors(binding)]
        return any(isinstance(each, (cst.For, cst.CompFor)) and each.target in around for each in around)

    def origin(self, binding: cst.CSTNode) -> cst.BaseExpression | None:
        """What a binding takes its value, or a piece of its value, from."""
        for each in self._subject.ancestors(binding):
            if isinstance(each, (cst.Assign, cst.AnnAssign, cst.AugAssign, cst.NamedExpr)):
                return self.assigned(binding) or each.value
            if isinstance(each, (cst.For, cst.CompFor)):
                return each.iter
            if isinstance(each, (cst.Param, cst.AsName)):
                break
        return None


def _counterpart(element: cst.Element, whole: cst.CSTNode, other: cst.CSTNode | None) -> cst.BaseExpression | None:
    """What is at the place of `element` in another tuple of the same length."""
    if not isinstance(whole, (cst.Tuple, cst.List)) or not isinstance(other, (cst.Tuple, cst.List)):
        return None
    is_plain = all(type(each) is cst.Element for each in (*whole.elements, *other.elements))
    if not is_plain or len(whole.elements) != len(other.elements):
        return None
    return other.elements[whole.elements.index(element)].value
