"""Walks functions on demand, and finds the contexts in which each one runs."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import libcst as cst

from torchlint.analysis import libraries, traits
from torchlint.analysis.definitions import ClassDefinition, File, Procedure
from torchlint.analysis.downstream import downstream_of
from torchlint.analysis.facts import Frame, Trace, UnseenCall
from torchlint.analysis.recent_traces import TRACES
from torchlint.analysis.resolver import Lineage, Resolver
from torchlint.analysis.summaries import Summaries
from torchlint.analysis.values import Function, Grad, Instance, Value
from torchlint.analysis.walk.walker import Walker
from torchlint.project.index import FileIndex, Import, Index
from torchlint.project.text_filters import Use
from torchlint.project.view import Project

_MAX_MENTIONS = 16
# How many callers are walked: of the function, of each of those, and of each of theirs.
_MAX_CALLERS = (_MAX_MENTIONS, 6, 3)
CALLER_DEPTH = len(_MAX_CALLERS)
_MAX_CONTEXTS = 32
# Whether some code uses a word in the way that is looked for. Its answers are kept, so it is no closure.
Test = Callable[[Index, str], bool]
_CALLED_BY_CLASS = ("forward", "__call__", "__init__")


@dataclass(frozen=True)
class PossibleCall:
    """A call that was not followed, and that may be a call of this function."""

    context: Context
    grad: Grad
    result: Value
    is_certain: bool


@dataclass(frozen=True)
class Context:
    """One activation of a function, in the trace of the outermost caller that was found."""

    trace: Trace
    frame: Frame
    via: PossibleCall | None = None
    # It stands for callers out of sight beside those in sight: it can show need, but not waste.
    is_hypothetical: bool = False
    # The file turns grad off for everything that is called from outside.
    is_switched_off: bool = False

    @property
    def may_have_grad_off(self) -> bool:
        via = self.via
        return self.is_switched_off or (via is not None and (via.grad is not Grad.ON or via.context.may_have_grad_off))

    @property
    def shows_waste(self) -> bool:
        return not self.is_hypothetical and not self.may_have_grad_off


@dataclass(frozen=True)
class Mentions:
    procedures: list[Procedure]
    is_complete: bool


class CallGraph:
    """The project as seen from one linted file."""

    def __init__(self, project: Project, file: File, no_grad_decorators: frozenset[str]) -> None:
        self.file = file
        self.resolver = Resolver(project, file)
        self._summaries = Summaries(self.resolver)
        self._no_grad_decorators = no_grad_decorators
        self._traces: dict[tuple[Procedure, ClassDefinition | None], Trace] = {}
        self._contexts: dict[tuple[Procedure, bool, int], list[Context]] = {}
        self._searching: set[Procedure] = set()

    def own(self, procedure: Procedure, subclass: ClassDefinition | None = None) -> Context:
        """The function on its own, with nothing known of its arguments; a method, on an object of `subclass`."""
        if (procedure, subclass) not in self._traces:
            key = (procedure, subclass, self._no_grad_decorators, self.resolver.project.root())
            trace = TRACES.get(key, self.resolver)
            if trace is None:
                trace = Walker(self.resolver, self._summaries, self._no_grad_decorators).walk(procedure, subclass)
                TRACES.put(key, trace, self.resolver)
            self._traces[procedure, subclass] = trace
        trace = self._traces[procedure, subclass]
        return Context(trace, trace.root)

    @property
    def values_walked(self) -> int:
        """A measure of the work so far that does not depend on the machine."""
        return sum(len(trace.values) for trace in self._traces.values())

    def release(self) -> None:
        """Free the traces. Nothing of this graph may be used afterwards."""
        TRACES.trim()
        self._traces.clear()
        self._contexts.clear()

    def contexts(self, procedure: Procedure, everywhere: bool, depth: int = 0) -> list[Context]:
        """Where `procedure` runs, going by the callers in its file, or in the whole project."""
        key = (procedure, everywhere, depth)
        if key not in self._contexts:
            if procedure.parent is not None:
                found = self._in_outer_function(procedure, procedure.parent, everywhere, depth)
            elif procedure.is_top_level or depth >= CALLER_DEPTH or procedure in self._searching:
                return [self.own(procedure)]
            else:
                self._searching.add(procedure)
                found = self._from_callers(procedure, everywhere, depth)
                self._searching.remove(procedure)
            self._contexts[key] = found
        return self._contexts[key]

    def _in_outer_function(
        self, procedure: Procedure, parent: Procedure, everywhere: bool, depth: int
    ) -> list[Context]:
        outer = self.contexts(parent, everywhere, depth)
        found = [inner for context in outer for inner in _activations(context, procedure)]
        later = [inner for context in outer for inner in _after_return(context, procedure)]
        if not later or parent.parent is not None:
            return found
        # Whoever got the closure may also have passed it on.
        return [
            *found,
            *later,
            *(replace(each, is_hypothetical=True) for each in _activations(self.own(parent), procedure)),
        ]

    def direct(self, procedure: Procedure) -> Iterator[Context]:
        """Its contexts in its own callers, each walked only when it is asked for, to end a search early."""
        for everywhere in (False, True) if procedure.parent is None and not procedure.is_top_level else ():
            for caller in self._callers(procedure, everywhere, _MAX_CALLERS[-1]).procedures:
                yield from self._in_caller(self.own(caller), procedure)

    def _from_callers(self, procedure: Procedure, everywhere: bool, depth: int) -> list[Context]:
        mentions = self._callers(procedure, everywhere, _MAX_CALLERS[depth])
        found: list[Context] = []
        has_unseen_callers = not mentions.is_complete or self._is_framework_hook(procedure)
        for caller in mentions.procedures:
            direct = self._in_caller(self.own(caller), procedure)
            has_unseen_callers |= self._hands_on(caller, procedure)
            if not direct and not self._may_receive(caller, procedure):
                continue
            is_settled = bool(direct) and all(each.frame.grad is Grad.OFF and each.via is None for each in direct)
            outer = [] if is_settled else self.contexts(caller, everywhere, depth + 1)
            found.extend([inner for context in outer for inner in self._in_caller(context, procedure)] or direct)
            found.extend(self._as_inherited(caller, procedure, outer))
        own = replace(self.own(procedure), is_switched_off=traits.has_global_switch(procedure.file.index))
        if not any(not context.is_hypothetical for context in found):
            return [own, *found]
        if has_unseen_callers or len(found) > _MAX_CONTEXTS:
            return [*found[:_MAX_CONTEXTS], replace(own, is_hypothetical=True)]
        return found

    def _as_inherited(self, caller: Procedure, procedure: Procedure, outer: list[Context]) -> list[Context]:
        """A base class's loop calls this subclass's step, and no caller in sight makes an object of the subclass."""
        if procedure.owner is None or caller.owner not in self.resolver.lineage(procedure.owner).classes[1:]:
            return []
        if not traits.calls_backward(caller.index) or not all(
            each.shows_waste and each.frame.grad is Grad.ON for each in outer
        ):
            return []
        if any(_activations(context, procedure) for context in outer):
            return []
        steps = _activations(self.own(caller, procedure.owner), procedure)
        return [step for step in steps if step.frame.result and downstream_of([step.frame.result]).backwards]

    def _may_receive(self, caller: Procedure, procedure: Procedure) -> bool:
        """Whether `caller` makes an object that is only called further up, as a factory does."""
        return (
            procedure.name in _CALLED_BY_CLASS
            and (caller.file is procedure.file or procedure.name == "__call__")
            and not caller.is_top_level
        )

    def _is_framework_hook(self, procedure: Procedure) -> bool:
        is_called_by_class = procedure.name in _CALLED_BY_CLASS or procedure.name.endswith("__")
        return bool(
            procedure.owner and (is_called_by_class or not self.resolver.lineage(procedure.owner).has_only_torch_bases)
        )

    def _in_caller(self, context: Context, procedure: Procedure) -> list[Context]:
        found = []
        for inner in _activations(context, procedure):
            is_handed_on = any(frame.is_speculative for frame in inner.frame.stack())
            found.append(replace(inner, is_hypothetical=inner.is_hypothetical or is_handed_on))
        if procedure.name not in _CALLED_BY_CLASS:
            vias = (PossibleCall(context, *call) for call in self._unfollowed(context, procedure))
            found.extend(replace(self.own(procedure), via=via, is_hypothetical=context.is_hypothetical) for via in vias)
        return found

    def _unfollowed(self, context: Context, procedure: Procedure) -> Iterator[tuple[Grad, Value, bool]]:
        lineage = procedure.owner and self.resolver.lineage(procedure.owner)
        for call in context.trace.during(UnseenCall, context.frame.extent):
            if call.procedure is procedure:
                yield call.grad, call.result, True
            elif lineage and call.name == procedure.name and _may_be_of(call.receiver or call.owner, lineage):
                yield call.grad, call.result, False
        for frame in context.frame.descendants() if lineage else ():
            is_overridden = (
                lineage and frame.procedure.name == procedure.name and frame.procedure.owner in lineage.classes[1:]
            )
            may_be_subclass = type(frame.receiver) is Instance and not frame.receiver.loops
            is_sibling = frame.grad is Grad.OFF and self._overrides_the_same(frame.procedure, procedure)
            if ((is_overridden and may_be_subclass) or is_sibling) and frame.result:
                yield frame.grad, frame.result, False

    def _overrides_the_same(self, one: Procedure, other: Procedure) -> bool:
        """Whether both are subclasses' versions of one method, so that the caller of one may be given the other."""
        if one is other or one.name != other.name or one.owner is None or other.owner is None:
            return False
        bases = self.resolver.lineage(other.owner).classes[1:]
        return any(one.name in base.methods and base in bases for base in self.resolver.lineage(one.owner).classes[1:])

    def _hands_on(self, caller: Procedure, procedure: Procedure) -> bool:
        """Whether `caller` takes the function as a value, for someone else to call."""
        is_named = procedure.name not in _CALLED_BY_CLASS and traits.takes_as_value(caller.index, procedure.name)
        values = self.own(caller).frame.values
        given = (values.get(node.value) for call in values if type(call) is cst.Call for node in call.args)
        return is_named and any(type(value) is Function and value.procedure is procedure for value in given)

    def _callers(self, procedure: Procedure, everywhere: bool, limit: int) -> Mentions:
        if procedure.owner is not None and procedure.name in _CALLED_BY_CLASS:
            makers = self.mentioning(
                procedure.owner.name, procedure, everywhere and procedure.name == "__call__", limit=limit
            )
            own = [
                each
                for each in procedure.owner.all_methods
                if procedure.name == "__call__" and "self" in each.index.callees
            ]
            return replace(
                makers,
                procedures=[*makers.procedures, *(each for each in own if each is not procedure and each.is_readable)],
            )
        if procedure.name.startswith("__") and procedure.name.endswith("__"):
            return Mentions([], is_complete=False)
        if procedure.owner is not None:
            return self.mentioning(procedure.name, procedure, everywhere, _has_attribute, limit=limit)
        return self.mentioning(procedure.name, procedure, everywhere, _refers_to, imports=procedure, limit=limit)

    def mentioning(
        self,
        word: str,
        near: Procedure,
        everywhere: bool,
        test: Test | None = None,
        imports: Procedure | None = None,
        limit: int = _MAX_MENTIONS,
    ) -> Mentions:
        """The functions and top levels that use `word`, nearest first. Tests are not a program's callers."""
        test = test or _has_name_or_key
        found = list(_using(near.file, word, test))
        for path in self._nearest_first(self._candidates(word, test, imports), near.file) if everywhere else ():
            if len(found) > limit:
                break
            if self._may_use(path, word, test, imports) and (file := self.resolver.file(path)):
                found.extend(self._importers(file, imports) if imports else _using(file, word, test))
        others = [procedure for procedure in found if procedure is not near or procedure.is_top_level]
        readable = [procedure for procedure in others[:limit] if procedure.is_readable]
        return Mentions(readable, is_complete=len(readable) == len(others))

    def _candidates(self, word: str, test: Test, imports: Procedure | None) -> list[str]:
        """The files whose text does not rule them out."""
        project = self.resolver.project
        if imports is None:
            return project.candidates(word, _USES.get(test))
        homes = (home for home in self._homes(imports.file) if home.isidentifier())
        users = {path for home in homes for path in project.candidates(home, "imported")}
        through_module = users.intersection(project.candidates(word, "attribute")) if users else users
        return [*through_module.union(project.candidates(word, "borrowed"))]

    def _may_use(self, path: str, word: str, test: Test, imports: Procedure | None) -> bool:
        """Answered without the file's tree, where the run has asked before."""
        project = self.resolver.project
        if imports:
            is_used = project.extract(path, _imports, word, *self._homes(imports.file))
        else:
            is_used = project.extract(path, _passes, word, test)
        return bool(is_used) and not project.extract(path, libraries.is_test, path)

    def _homes(self, file: File) -> list[str]:
        """The names of the modules that may have the file's functions: its own, and its package's."""
        folder, name = os.path.split(file.path or "")
        package = [os.path.basename(folder)] if self.resolver.project.is_package(folder) else []
        return [os.path.splitext(name)[0], *package]

    def _importers(self, file: File, function: Procedure) -> Iterator[Procedure]:
        """The code in `file` that uses a module's function: by a name that it imports, or through the module."""
        name = function.name
        declared = file.namespace.declared
        aliases = [alias for alias, each in declared.items() if isinstance(each, Import) and each.attribute == name]
        for alias in dict.fromkeys([name, *aliases]):
            is_ours = not file.namespace.binding(alias) or self.resolver.name(file, alias) is function
            yield from _using(file, alias, _has_name_or_key if is_ours else _has_attribute)

    def _nearest_first(self, candidates: list[str], near: File) -> list[str]:
        paths = [*candidates, *([self.file.path] if self.file.path else [])]
        here = near.path or ""
        others = (path for path in paths if path != here)
        return sorted(
            others, key=lambda path: (-_shared_length(os.path.dirname(path), here) if here else -len(path), path)
        )


@lru_cache(maxsize=4096)
def _shared_length(folder: str, path: str) -> int:
    return len(os.path.commonpath([folder, path]))


def _may_be_of(receiver: Value | None, lineage: Lineage) -> bool:
    return receiver.lineage.classes[0] in lineage.classes if type(receiver) is Instance else receiver is not None


def _activations(context: Context, procedure: Procedure) -> list[Context]:
    return [replace(context, frame=frame) for frame in context.frame.descendants() if frame.procedure is procedure]


def _after_return(factory: Context, procedure: Procedure) -> list[Context]:
    """The calls of a closure that its factory returned, such as a hook or a training step."""
    if factory.frame.caller is None:
        return []
    later = (frame for frame in factory.trace.root.descendants() if frame.serial >= factory.frame.end)
    called = (
        frame
        for frame in later
        if frame.procedure is procedure and not any(each.is_speculative for each in frame.stack())
    )
    return [replace(factory, frame=frame) for frame in called if frame.closure is factory.frame]


def _has_attribute(code: Index, name: str) -> bool:
    return name in code.attributes


_USES: dict[Test, Use] = {_has_attribute: "attribute", traits.takes_as_value: "value"}


def _refers_to(code: Index, name: str) -> bool:
    return name in code.variables or name in code.attributes


def _has_name_or_key(code: Index, name: str) -> bool:
    return code.has(name) or name in code.strings


def _using(file: File, word: str, test: Test) -> Iterator[Procedure]:
    yield from (procedure for procedure in file.functions_holding(word) if test(procedure.index, word))
    if test(file.top.index, word):
        yield file.top


def _passes(file: FileIndex, word: str, test: Test) -> bool:
    return any(test(part, word) for part in file.parts(word))


def _imports(file: FileIndex, name: str, *homes: str) -> bool:
    """Whether the file imports this name, or everything of some module, or a module that may have the name."""
    if any(bound == "*" or each.attribute == name for bound, each in file.imports):
        return True
    imported = {part for module in file.imported_modules for part in module.split(".")}
    imported.update(part for _, each in file.imports for part in (each.attribute or "", *each.module.split(".")))
    return not imported.isdisjoint(homes) and _passes(file, name, _has_attribute)
