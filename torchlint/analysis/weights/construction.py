"""Whether an expression builds a new module whose weights all require grad."""

from __future__ import annotations

import ast

import libcst as cst

from torchlint.analysis import operations, syntax
from torchlint.analysis.definitions import ClassDefinition, Procedure, Variable
from torchlint.analysis.lifetimes import lifetimes_of
from torchlint.analysis.resolver import Resolver, Target
from torchlint.analysis.subject import Subject
from torchlint.analysis.values import Choice, Container, Instance, Layer, Mark
from torchlint.project.nodes import spelling
from torchlint.tables import frameworks, names, retention, torch_api

_MAX_DEFINITIONS = 24
_HARMLESS_PACKAGES = frozenset({"builtins", "collections", "copy", "functools", "math", "numpy", "os", "torch"})


def makers(subject: Subject, node: cst.BaseExpression) -> list[Target]:
    """The classes and functions that are called to build it, or to build the modules that it is put together from."""
    found = (operations.target_of(subject, each.func) for each in _parts(subject, node) if type(each) is cst.Call)
    return list(dict.fromkeys(filter(None, found)))


def is_trainable(subject: Subject, node: cst.BaseExpression) -> bool:
    """It has weights of its own, and nothing that builds or runs it may freeze them."""
    if _may_freeze(syntax.words(node)):
        return False
    foreign = _foreign_makers(subject.subjects.call_graph.resolver, makers(subject, node))
    return any(map(_has_weights, foreign)) and all(map(_is_known, foreign)) and not _shares_weights(subject, node)


def _parts(subject: Subject, node: cst.CSTNode) -> list[cst.CSTNode]:
    """The syntax of the expression, and of its variables that hold modules. `deepcopy` only reads its argument."""
    lifetimes, found = lifetimes_of(subject), [node]
    for each in found:
        bindings = lifetimes.bindings(each)
        if bindings and _holds_modules(subject, each):
            found += [source for source in map(lifetimes.origin, bindings) if source and source not in found]
        if operations.callee(subject, each) != "copy.deepcopy":
            found += [each.value] if isinstance(each, (cst.Attribute, cst.Arg)) else syntax.children(each)
    return found


def _foreign_makers(resolver: Resolver, targets: list[Target]) -> list[str]:
    """What the project's classes and functions among `targets` come down to; nothing, if one of them may freeze."""
    pending = [each for each in targets if isinstance(each, (ClassDefinition, Procedure))]
    found = [each for each in targets if isinstance(each, str)]
    for target in pending:
        lineage = resolver.lineage(target) if isinstance(target, ClassDefinition) else None
        if lineage and not lineage.is_module:
            continue
        if lineage and not all(base.startswith(("torch.", "transformers.")) for base in lineage.unseen_bases):
            return []
        procedures = [each for cls in lineage.classes for each in cls.all_methods] if lineage else [target]
        for procedure in (each for each in procedures if isinstance(each, Procedure)):
            if len(pending) > _MAX_DEFINITIONS or _may_freeze(procedure.index.names):
                return []
            calls = procedure.index.nodes(ast.Call) if procedure.name != "forward" else ()
            for inner in (resolver.dotted(procedure.file, spelling(call.func)) for call in calls):
                if isinstance(inner, str):
                    found.append(inner)
                elif isinstance(inner, (ClassDefinition, Procedure)) and inner not in pending:
                    pending.append(inner)
    return found


def _may_freeze(identifiers: set[str]) -> bool:
    return not identifiers.isdisjoint(retention.SIGNS_OF_FREEZING) or any(map(names.is_freezing, identifiers))


def _has_weights(maker: str) -> bool:
    module, _, name = maker.rpartition(".")
    if module != "torch.nn":
        return maker == "copy.deepcopy" or bool(frameworks.is_model_factory(maker))
    is_container = name == "Sequential" or name in torch_api.MODULE_CONTAINERS
    return name[:1].isupper() and not is_container and not torch_api.is_stateless_layer(name)


def _is_known(maker: str) -> bool:
    """Another package's function may return a model that it has frozen."""
    maker = maker.partition("()")[0]
    if maker in ("torch.hub.load", "torch.jit.load") or maker.startswith("peft."):
        return False
    return maker.partition(".")[0] in _HARMLESS_PACKAGES or _has_weights(maker) or "Config" in maker


def _holds_modules(subject: Subject, node: cst.CSTNode) -> bool:
    value = next((context.frame.values.get(node) for context in subject.alone), None)
    if value is None or not syntax.dotted(node) or is_setting(node):
        return False
    return names.is_model(syntax.last_name(node)) or any(
        isinstance(each, (Layer, Choice))
        or each.has(Mark.MODULE)
        or (type(each) is Instance and each.lineage.is_module)
        for each in (value.contents if type(value) is Container else [value])
    )


def is_setting(node: cst.CSTNode) -> bool:
    """`args.teacher` is a name or a path, and no module."""
    return not retention.SETTINGS.isdisjoint((syntax.dotted(node) or "").split(".")[:-1])


def _shares_weights(subject: Subject, node: cst.CSTNode) -> bool:
    """Whether it is built from modules that are also reached in another way, as `Sequential(encoder, head)` is."""
    lifetimes, parts = lifetimes_of(subject), set(_parts(subject, node))
    for part in (each for each in parts if _holds_modules(subject, each)):
        target = operations.target_of(subject, part)
        if part in lifetimes.flow.comprehended or (target is not None and not isinstance(target, Variable)):
            continue  # What a comprehension goes through is among the parts; the other is a class or a factory.
        name = (syntax.dotted(part) or "").partition(".")[0]
        bindings = [each for read in lifetimes.reads_of(name) if read in parts for each in lifetimes.bindings(read)]
        if not bindings or not all(map(lifetimes.origin, bindings)) or lifetimes.is_shared(name):
            return True
        if not all(read in parts or _only_prepares(subject, read) for read in lifetimes.reads_of(name)):
            return True
    return False


def _only_prepares(subject: Subject, read: cst.Name) -> bool:
    """`layers += [...]`, `layers.append(...)`, `resnet.eval()`, `resnet.fc.in_features`."""
    attributes = {syntax.last_name(each) for each in subject.ancestors(read)[:2] if type(each) is cst.Attribute}
    return type(subject.parents[read]) is cst.AugAssign or bool(
        attributes & {"append", "extend", "eval", "in_features"}
    )
