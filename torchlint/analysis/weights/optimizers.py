"""Which of a module's weights an optimizer may hold, found by following every reference to the module.

An optimizer can only get weights from code that reaches into the module. So a module whose references are all in sight,
and are only called, moved or saved, is in no optimizer, and is neither frozen nor updated by hand.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass, field

import libcst as cst

from torchlint.analysis import mentions, operations, syntax
from torchlint.analysis.definitions import ClassDefinition, File, Procedure
from torchlint.analysis.lifetimes import lifetimes_of
from torchlint.analysis.subject import Subject
from torchlint.analysis.weights.construction import is_setting
from torchlint.project.index import Index
from torchlint.project.nodes import last_name, own_attribute, spelling
from torchlint.tables import names, retention, torch_api

AttributePath = tuple[str, ...]

_MAX_REFERENCES = 400
_RETURN_THE_MODULE = (torch_api.MODULE_MOVES | {"eval", "train"}) - {"apply"}
_REACH_INSIDE = torch_api.MODULE_METHODS | torch_api.BACKWARD_HOOKS | {"apply", "get_parameter", "get_submodule"}
_is_property = names.has_part(r"config cfg dim dims size channels features device dtype training length len num n")


@dataclass
class Handling:
    """What the code does with one module."""

    # The calls of the module or of its parts, and the calls of the objects that own it.
    passes: list[tuple[Subject, cst.Call]] = field(default_factory=list)
    owner_calls: list[tuple[Subject, cst.Call]] = field(default_factory=list)
    # Its attributes whose weights something takes, and those that are replaced.
    taken_parts: set[str] = field(default_factory=set)
    replaced_parts: set[str] = field(default_factory=set)
    # Where the modules are made that have it as a part.
    owners: list[tuple[Subject, cst.Call]] = field(default_factory=list)
    is_copied: bool = False
    is_loaded: bool = False
    # Something takes all its weights, or it goes out of sight.
    may_be_held: bool = False
    # Its owner has a base class that is out of sight.
    has_unseen_owner: bool = False


def handling_of(subject: Subject, made: cst.BaseExpression) -> Handling:
    """`made` is the value of the assignment that first names the module."""
    follower = _Follower()
    follower.follow(subject, made, ())
    return follower.found


class _Follower:
    """A reference has a `path` of attributes from it to the module, which is empty for the module itself."""

    def __init__(self) -> None:
        self.found = Handling()
        self._seen: set[tuple[object, AttributePath]] = set()

    def _is_new(self, reference: object, path: AttributePath) -> bool:
        is_new = (reference, path) not in self._seen
        self._seen.add((reference, path))
        self._lose(len(self._seen) > _MAX_REFERENCES)
        return is_new and not self.found.may_be_held

    def _lose(self, condition: object = True) -> None:
        self.found.may_be_held |= bool(condition)

    def follow(self, subject: Subject, node: cst.CSTNode, path: AttributePath) -> None:
        if not self._is_new(node, path):
            return
        parent = subject.parents[node]
        if targets := lifetimes_of(subject).targets(node):
            for target in targets:
                self._assigned(subject, target, path)
        elif type(parent) is cst.Attribute:
            self._attribute(subject, parent, path)
        elif type(parent) is cst.Call:
            (self.found.owner_calls if path else self.found.passes).append((subject, parent))
        elif call := operations.call_given(subject, node):
            self._passed(subject, call, cst.ensure_type(parent, cst.Arg), path)
        elif type(parent) is cst.IfExp and node is not parent.test:
            self.follow(subject, parent, path)
        else:
            is_idle = isinstance(parent, (cst.Expr, cst.If, cst.IfExp, cst.Comparison, cst.FormattedStringExpression))
            self._lose(not is_idle and not isinstance(parent, (cst.AssignTarget, cst.AnnAssign, cst.Del)))

    def _assigned(self, subject: Subject, target: cst.CSTNode, path: AttributePath) -> None:
        owner, lifetimes = subject.procedure.owner, lifetimes_of(subject)
        if type(target) is cst.Attribute and syntax.is_name(target.value, "self") and owner:
            self._owned(subject, owner, (target.attr.value, *path))
        elif type(target) is not cst.Name or target.value in subject.procedure.file.shared_names:
            self._lose()
        else:
            name = target.value
            readers = lifetimes.global_readers(name) if subject.procedure.is_top_level else []
            self._lose(any(name in lifetimes_of(each).flow.captured for each in (subject, *readers)))
            for read in lifetimes.reads(target):
                self.follow(subject, read, path)
            for reader in readers:
                for read in lifetimes_of(reader).reads_of(name):
                    self.follow(reader, read, path)

    def _attribute(self, subject: Subject, node: cst.Attribute, path: AttributePath) -> None:
        name, parent = node.attr.value, subject.parents[node]
        call = parent if type(parent) is cst.Call else None
        if call and name in _RETURN_THE_MODULE and len(call.args) < 2 + (name == "to"):
            self.follow(subject, call, path)
        elif name == "module" and path[:1] != ("module",):
            self.follow(subject, node, path)
        elif name in _REACH_INSIDE or (call and names.is_freezing(name)) or name in ("requires_grad", "freeze"):
            self._lose(not (call and name == "parameters" and _only_averages_or_counts(subject, call)))
        elif path and name == path[0]:
            self.follow(subject, node, path[1:])
        elif path:
            self.found.owner_calls += [(subject, call)] if call else []
        elif call and name not in torch_api.MODULE_CHORES:
            self._lose(names.may_differentiate(name) or names.is_function(name) or "param" in name)
            self.found.passes.append((subject, call))
        elif call:
            self.found.is_loaded |= name == "load_state_dict"
        else:
            self._part(subject, node)

    def _part(self, subject: Subject, node: cst.Attribute) -> None:
        name, outer = node.attr.value, node
        if type(subject.parents[node]) is cst.AssignTarget:
            self.found.replaced_parts.add(name)
            return
        while isinstance(parent := subject.parents[outer], (cst.Attribute, cst.Subscript)):
            outer = parent  # type: ignore[assignment]
        last = syntax.last_name(outer)
        if type(parent) is cst.Call and last not in _REACH_INSIDE and "grad" not in last:
            self.found.passes.append((subject, parent))
        elif type(parent) is cst.Call or name == "features" == last or not (_is_property(last) or name == "config"):
            self.found.taken_parts.add(name)

    def _passed(self, subject: Subject, call: cst.Call, argument: cst.Arg, path: AttributePath) -> None:
        target = operations.target_of(subject, call.func)
        if target == "copy.deepcopy":
            self.found.is_copied = True
        elif target in retention.PLAIN_WRAPPERS:
            self.follow(subject, call, path)
        elif target not in retention.ONLY_LOOK_AT_MODULES:
            procedure = _procedure(subject, call)
            other = subject.subjects[procedure] if procedure and procedure.is_readable else None
            parameter = _parameter(other, call, argument) if other else None
            if other and parameter:
                self._assigned(other, parameter, path)
            else:
                self._lose()

    def _owned(self, subject: Subject, owner: ClassDefinition, path: AttributePath) -> None:
        """Follow the objects of a class that holds the module: as `self`, and wherever else they are."""
        if not self._is_new(owner, path):
            return
        resolver = subject.subjects.call_graph.resolver
        lineage = resolver.lineage(owner)
        self.found.has_unseen_owner |= not all(map(retention.is_plain_base, lineage.unseen_bases))
        for method in (method for cls in lineage.classes for method in cls.all_methods):
            self._as_self(subject.subjects[method], path, lineage.is_module)
        if self.found.may_be_held:
            return
        makers = mentions.of(subject, owner.name)
        subclasses = (cls for file in makers.files for cls in file.index.classes if cls.has(owner.name))
        self._lose(any(subclasses) or not makers.is_complete)
        if lineage.is_module and not lineage.method("configure_optimizers"):
            self._made_by(subject, makers.procedures, owner, path)
        else:
            self._by_attribute_name(subject, path, makers.files)

    def _as_self(self, method: Subject, path: AttributePath, is_module: bool) -> None:
        """A module may reach the weights, or be handed on, in any method; another object, only by the attribute."""
        index = method.procedure.index
        if not index.has(path[0]) and not (is_module and (index.has(*_REACH_INSIDE) or _passes_self(index))):
            return
        if not method.procedure.is_readable or path[0] in index.strings:
            self._lose()
            return
        lifetimes = lifetimes_of(method)
        self._lose("self" in lifetimes.flow.captured and index.has(path[0]))
        for read in lifetimes.reads_of("self"):
            call, parent = operations.call_given(method, read), method.parents[read]
            is_harmless = syntax.is_name(call.func, "super") if call else type(parent) is cst.Return
            if type(parent) is cst.Attribute or (is_module and not is_harmless):
                self.follow(method, read, path)

    def _made_by(self, subject: Subject, users: list[Procedure], owner: ClassDefinition, path: AttributePath) -> None:
        """A module's weights are also those of whatever owns it, so each object of the class has to be followed."""
        self._lose(not all(_is_only_called(each, owner.name) for each in users))
        for user in (subject.subjects[each] for each in users if each.index.calls(owner.name)):
            self._lose(not self.found.may_be_held and not user.procedure.is_readable)
            for call in () if self.found.may_be_held else operations.calls(user, owner.name):
                if operations.target_of(user, call.func) is owner:
                    self.found.owners.append((user, call))
                    self.follow(user, call, path)
        self._lose(all(operations.target_of(user, call.func) is not owner for user, call in self.found.owners))

    def _by_attribute_name(self, subject: Subject, path: AttributePath, with_class: list[File]) -> None:
        """Objects that no optimizer takes whole: any `x.name` may be this module. Everything has a `model`, though."""
        name = path[0]
        for file in with_class if name == "model" else mentions.files_with(subject, name):
            self._lose(file is None)
            for user in mentions.within([file], name) if file else ():
                if not self.found.may_be_held and _reads_from_others(user, name):
                    self._in_reader(subject.subjects[user], path)
            if self.found.may_be_held:
                return

    def _in_reader(self, user: Subject, path: AttributePath) -> None:
        self._lose(not user.procedure.is_readable)
        for node in syntax.walk(user.procedure.node) if user.procedure.is_readable else ():
            if type(node) is not cst.Attribute or node.attr.value != path[0]:
                continue
            if not syntax.is_name(node.value, "self") and not is_setting(node):
                self.follow(user, node, path[1:])


def _passes_self(method: Index) -> bool:
    calls = (call for call in method.nodes(ast.Call) if last_name(call.func) != "super")
    return any(
        spelling(each) == "self" for call in calls for each in (*call.args, *(one.value for one in call.keywords))
    )


def _is_only_called(procedure: Procedure, name: str) -> bool:
    """A class that is passed around, or is picked by its name, makes objects that cannot be followed."""
    index = procedure.index
    spelt = sum(last_name(each) == name for each in index.nodes(ast.Name, ast.Attribute))
    in_super = sum(last_name(each) == name for call in index.calls_of("super") for each in call.args[:1])
    called = sum(last_name(each.func) == name and type(each.func) is not ast.Call for each in index.nodes(ast.Call))
    return name not in index.strings and spelt == called + in_super


def _reads_from_others(procedure: Procedure, name: str) -> bool:
    return any(each.attr == name and not own_attribute(each) for each in procedure.index.nodes(ast.Attribute))


def _only_averages_or_counts(subject: Subject, parameters: cst.Call) -> bool:
    """A moving average pairs the weights with another model's; neither that nor a count needs their gradients."""
    loop = next((each for each in subject.ancestors(parameters) if isinstance(each, (cst.For, cst.BaseComp))), None)
    if loop is None or getattr(loop, "for_in", loop).iter not in (parameters, *subject.ancestors(parameters)):  # type: ignore[union-attr]
        return False
    if isinstance(loop, cst.BaseComp):
        return syntax.last_name(getattr(loop, "elt", loop)) in ("numel", "nelement")
    is_paired = operations.callee(subject, operations.call_given(subject, parameters)) == "builtins.zip"
    return is_paired and not any(
        "grad" in word.replace("no_grad", "") or word == "append" for word in syntax.words(loop)
    )


def _procedure(subject: Subject, call: cst.Call) -> Procedure | None:
    """The project's function, constructor or method of `self` that is called."""
    resolver, owner = subject.subjects.call_graph.resolver, subject.procedure.owner
    if type(call.func) is cst.Attribute and syntax.is_name(call.func.value, "self") and owner:
        return resolver.lineage(owner).method(call.func.attr.value)
    target = operations.target_of(subject, call.func)
    if isinstance(target, ClassDefinition):
        return resolver.lineage(target).method("__init__")
    return target if isinstance(target, Procedure) else None


def _parameter(callee: Subject, call: cst.Call, argument: cst.Arg) -> cst.Name | None:
    procedure = callee.procedure
    declared = getattr(procedure.node, "params", cst.Parameters())
    ordered = [*declared.posonly_params, *declared.params]
    if argument.keyword:
        named = (each.name for each in (*ordered, *declared.kwonly_params))
        return next((each for each in named if each.value == argument.keyword.value), None)
    earlier = call.args[: list(call.args).index(argument) + 1]
    position = len(earlier) - 1 + (procedure.owner is not None and "staticmethod" not in procedure.decorator_names)
    return ordered[position].name if position < len(ordered) and not any(each.star for each in earlier) else None
