"""The project's classes: defining them, finding their members, and making instances."""

from __future__ import annotations

import ast
from functools import partial

from torchlint.project.nodes import spelling
from torchlint.proofs.libraries import modules, packages, tensors
from torchlint.proofs.python import attributes, calls, expressions, functions, names, statements, unknown
from torchlint.proofs.state.objects import (
    GRAPH_TEXT,
    NOTHING,
    ROUTINES,
    SCALAR,
    UNKNOWN,
    Arguments,
    Class,
    Imported,
    Instance,
    Key,
    Object,
    Value,
    only,
)
from torchlint.proofs.state.variables import is_sure_to_bind
from torchlint.proofs.state.visit import AUTOCAST, CALLED_BACK, IMAGINED, IMPLICIT, SWITCHED, Visit, remembered
from torchlint.tables import effects
from torchlint.tables.effects import Effects

DATACLASS = "dataclass", None
"""A class's cell that is not empty if it is one."""
FACTORIES = "factories", None
"""A dataclass's cell for the project's code that makes the defaults of its fields."""
_PLAIN = (ast.FunctionDef, ast.ClassDef, ast.Assign, ast.AnnAssign, ast.Expr, ast.Pass)
"""The statements of a class whose members are sure to be there."""
_AT_ANY_TIME = IMPLICIT | CALLED_BACK | SWITCHED | AUTOCAST


def define(visit: Visit, node: ast.ClassDef) -> None:
    cls = visit.heap.make(Class, node, visit.scope)
    listed = [expressions.evaluate(visit, base) for base in node.bases]
    bases = NOTHING.union(*listed)
    if sum(not all(getattr(base, "name", "") in effects.PLAIN_BASES for base in each) for each in listed) > 1:
        bases |= UNKNOWN  # Which of them hides the other's methods is not followed.
    for keyword in node.keywords:
        value = expressions.evaluate(visit, keyword.value)
        if [getattr(each, "name", "") for each in value] != ["abc.ABCMeta"]:
            bases |= value | UNKNOWN
    outer = visit.bindings, visit.defining, visit.handlers
    visit.bindings, visit.defining, visit.handlers = {}, cls, []
    statements.block(visit, node.body)
    defined = visit.bindings
    visit.bindings, visit.defining, visit.handlers = outer
    visit.is_live, visit.node = True, node
    for name, value in defined.items():
        visit.store(cls, name, value)
    # A layer's own forward calls its private methods and reads its weights, which is not followed into an override.
    overrides_internals = any(name.startswith("_") and not name.endswith("__") for name in defined)
    overrides_internals |= not effects.READ_BY_LAYERS.isdisjoint(defined)
    is_followed = all(_is_followed(base, overrides_internals) for base in bases)
    if not is_followed or any(map(intercepts, defined)) or not all(isinstance(each, _PLAIN) for each in node.body):
        bases |= UNKNOWN
    visit.write(cls, Key.BASES, bases)
    if (defined.keys() & modules.METHODS) - effects.MODULE_CHORES - effects.OVERRIDABLE and torch_bases(visit, cls):
        visit.write(cls, Key.BASES, UNKNOWN)
    if is_opaque(visit, cls):
        unknown.escape(visit, cls.alone)
    if any(isinstance(base, Imported) and base.name.startswith("logging.") for base in bases):
        packages.notify(visit, cls.alone)
    names.bind(visit, node.name, functions.decorate(visit, node.decorator_list, cls.alone))


def intercepts(name: str) -> bool:
    """Whether a member may change what attributes, calls or operations mean."""
    is_special = name.startswith("__") and name.endswith("__")
    return name not in effects.PLAIN_SPECIAL_MEMBERS if is_special else name in effects.MODULE_INTERNALS


def _is_layer(base: Object) -> bool:
    """One of torch's that has a forward pass of its own."""
    name = base.name if isinstance(base, Imported) else ""
    return name.startswith("torch.nn.") and not name.endswith(".Module") and effects.effects_of(name) is Effects.LAYER


def _is_followed(base: Object, overrides_internals: bool) -> bool:
    if isinstance(base, Imported):
        is_module = base.name.startswith("torch.nn.") and base.name.endswith(".Module")
        return base.name in effects.PLAIN_BASES or is_module or (_is_layer(base) and not overrides_internals)
    return isinstance(base, Class)


@remembered
def ancestry(visit: Visit, cls: Class) -> list[Object]:
    """The class first."""
    found: list[Object] = [cls]
    for each in found:
        if isinstance(each, Class):
            found += [base for base in visit.read(each, Key.BASES) if base not in found]
    return found


def is_opaque(visit: Visit, cls: Class) -> bool:
    """Whether code out of sight has a part in all that its instances do."""
    return not UNKNOWN.isdisjoint(ancestry(visit, cls))


@remembered
def torch_bases(visit: Visit, cls: Class) -> list[str]:
    found = (each.name for each in ancestry(visit, cls) if isinstance(each, Imported))
    return [name for name in found if name.startswith("torch.nn.")]


@remembered
def members(visit: Visit, cls: Class, name: str) -> Value:
    """A private one overrides nothing."""
    is_private = name.startswith("__") and not name.endswith("__")
    found, pending = NOTHING, [cls]
    for each in pending:
        value = visit.read(each, name)
        found |= value | visit.read(each, Key.ANY)
        if not value or is_private or not is_sure_to_bind(each.node, name):
            pending += [base for base in visit.read(each, Key.BASES) if isinstance(base, Class) and base not in pending]
    return found


@remembered
def members_after(visit: Visit, cls: Class, name: str) -> Value:
    """What `super().name` in `cls` may find."""
    return NOTHING.union(
        *(members(visit, each, name) for each in visit.read(cls, Key.BASES) if isinstance(each, Class))
    )


@remembered
def member_names(visit: Visit, cls: Class) -> list[str]:
    defining = [each for each in ancestry(visit, cls) if isinstance(each, Class)]
    return list(dict.fromkeys(name for each in defining for name in visit.named(each)))


def by_class(value: Value) -> dict[Class, Value]:
    groups: dict[Class, Value] = {}
    for each in value:
        if isinstance(each, Instance):
            groups[each.cls] = groups.get(each.cls, NOTHING) | each.alone
    return groups


@remembered
def dataclasses_of(visit: Visit, cls: Class) -> list[Class]:
    return [each for each in ancestry(visit, cls) if isinstance(each, Class) and visit.read(each, DATACLASS)]


def instantiate(visit: Visit, cls: Class, arguments: Arguments) -> Value:
    # Far from the edit, the instances of a class seldom need telling apart.
    is_near = visit.scope.path == visit.program.project.path and not torch_bases(visit, cls)
    instance = visit.heap.make(
        Instance, cls, visit.site() if is_near or visit.activation.is_outside else visit.mode & IMAGINED
    )
    if is_opaque(visit, cls):
        return instance.alone | unknown.run(visit, instance.alone | arguments.everything)
    dataclasses = dataclasses_of(visit, cls)
    calls.call_method(visit, instance.alone, "__init__", arguments)
    if dataclasses:
        _fill_fields(visit, instance, dataclasses, arguments)
    visit.program.start(("implicit", instance), cls.scope, partial(_call_implicit, instance), is_outside=False)
    return instance.alone


def _fill_fields(visit: Visit, instance: Instance, dataclasses: list[Class], arguments: Arguments) -> None:
    annotated = [each for cls in dataclasses for each in cls.node.body if isinstance(each, ast.AnnAssign)]
    # Bases, class variables and keyword-only fields shift the positions.
    is_plain = len(dataclasses) == 1 and not any(isinstance(each.value, ast.Call) for each in annotated)
    is_plain &= not any(word in ast.unparse(each.annotation) for each in annotated for word in ("ClassVar", "KW_ONLY"))
    given = arguments.everything
    for position, field in enumerate(annotated):
        name = spelling(field.target)
        by_position = (
            arguments.get(position, name) if is_plain else arguments.more_positional.union(*arguments.positional)
        )
        value = by_position | arguments.named(name) | members(visit, instance.cls, name)
        attributes.store(visit, instance.alone, name, value)
        given |= value
    for cls in dataclasses:
        visit.store(instance, None, calls.call(visit, visit.read(cls, FACTORIES), Arguments()))
    calls.call_method(visit, instance.alone, "__post_init__", Arguments.any_of(given))


def install(visit: Visit, value: Value) -> None:
    """A package keeps these streams and functions, and any of its own may call them, as `print` does `sys.stdout`."""
    for each in only(value, Instance, *ROUTINES):
        visit.program.start(("installed", each), visit.scope, partial(_call_installed, each, visit.node))


def _call_installed(installed: Object, cause: ast.AST | None, visit: Visit) -> None:
    visit.node, visit.mode = cause, _AT_ANY_TIME
    if not isinstance(installed, Instance):
        calls.call(visit, installed.alone, Arguments.any_of(SCALAR))
        return
    for name in effects.STREAM_METHODS:
        calls.call_method(visit, installed.alone, name, Arguments.any_of(SCALAR))


def _call_implicit(instance: Instance, visit: Visit) -> None:
    visit.node, visit.mode = instance.cls.node, _AT_ANY_TIME
    for name in member_names(visit, instance.cls):
        if name in effects.IMPLICIT_METHODS:
            compared = visit.read(visit.program.compared, Key.KEYS) if name in effects.COMPARISONS else NOTHING
            operands = Arguments.any_of(instance.alone | SCALAR | tensors.opened(visit, compared))
            result = calls.call_method(visit, instance.alone, name, operands)
            visit.heap.add(instance, Key.ALL, result & GRAPH_TEXT)  # It is in the instance's own text.
