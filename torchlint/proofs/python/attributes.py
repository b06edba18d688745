"""Reading and writing attributes."""

from __future__ import annotations

from torchlint.proofs.libraries import command_line, modules, packages, tensors, text
from torchlint.proofs.python import calls, classes, containers, imports, names, unknown, wrappers
from torchlint.proofs.state.objects import (
    NOTHING,
    ROUTINES,
    SCALAR,
    Arguments,
    BoundMethod,
    BuiltinMethod,
    Class,
    Collection,
    CommandLine,
    Function,
    Imported,
    Instance,
    Iterator,
    Key,
    Layer,
    Object,
    PackageData,
    Scalar,
    Scope,
    Super,
    Tensor,
    Unknown,
    Value,
    Wrapper,
    only,
)
from torchlint.proofs.state.visit import AUTOCAST, SWITCHED, Visit, private_name
from torchlint.tables import effects

_LABELS = frozenset({"__name__", "__qualname__", "__doc__", "__module__", "__file__", "__version__"})


def load(visit: Visit, holders: Value, name: str, *, is_called: bool = False) -> Value:
    found = find(visit, holders, name, is_called=is_called)
    if name == "forward":  # That of a wrapper, which is taken for the module, runs its hooks.
        found |= frozenset(each for each in holders if only(visit.read(each, Key.HOOKS), Instance, *ROUTINES))
    is_missing = not found and any(not isinstance(each, (Scalar, Collection, Tensor)) for each in holders)
    if not is_missing or (name in visit.program.skipped and not name.startswith("__")):
        return found
    found = visit.unresolved()
    unknown.escape(visit, holders if found else NOTHING)  # It may be a method that they inherit.
    return found


def find(visit: Visit, holders: Value, name: str, *, is_called: bool = False) -> Value:
    """Nothing, where they have no such attribute."""
    if not holders:
        return NOTHING
    if name in effects.REFLECTION:
        visit.gap("can reach tensors that it is not given")
    if name[0:1] == "_":
        if name in _LABELS:
            return SCALAR
        if private := private_name(name):
            return find(visit, holders, private, is_called=is_called)
    if len(holders) == 1:
        (holder,) = holders
        if type(holder) is Instance:
            return _of_instances(visit, holder.cls, holders, name, is_called)
        if type(holder) is not Tensor:
            return _of_object(visit, holder, name, is_called)
    held = frozenset([each for each in holders if type(each) is Tensor])
    found = tensors.attribute(visit, held, name, may_be_other=held != holders) if held else NOTHING
    for each in holders - held:
        if not isinstance(each, Instance):
            found |= _of_object(visit, each, name, is_called)
    for cls, instances in classes.by_class(holders).items():
        found |= _of_instances(visit, cls, instances, name, is_called)
    return found


def find_any(visit: Visit, holders: Value) -> Value:
    """Under a name that is computed."""
    found = NOTHING
    for each in holders:
        if isinstance(each, Instance) and not classes.torch_bases(visit, each.cls):
            listed = classes.member_names(visit, each.cls)
            found = found.union(visit.load(each), *(find(visit, each.alone, name) for name in listed))
        elif isinstance(each, (Instance, Layer)):
            found |= modules.any_attribute(visit, each)
        elif (
            isinstance(each, Scope) and each.path.endswith(".py") and not each.path.endswith("__init__.py")
        ) or isinstance(each, CommandLine):
            found |= visit.load(each)
        elif isinstance(each, PackageData):
            found |= packages.held_by(visit, each)
        elif isinstance(each, Imported):
            found |= packages.any_member(visit, each.name)
        elif not isinstance(each, Scalar):
            found |= unknown.run(visit, each.alone)
    return found


def _of_object(visit: Visit, holder: Object, name: str, is_called: bool) -> Value:
    if isinstance(holder, Imported):
        return packages.named(visit, f"{holder.name}.{name}") | visit.read(holder, name)
    if isinstance(holder, Scalar):
        text.forbid(visit, NOTHING if is_called else holder.alone)
        return visit.heap.make(BuiltinMethod, name, holder).alone if is_called or hasattr(str, name) else SCALAR
    if isinstance(holder, PackageData):
        return packages.attribute(visit, holder, name, is_called)
    if isinstance(holder, CommandLine):
        return command_line.attribute(visit, holder, name)
    if isinstance(holder, Collection):
        return containers.attribute(visit, holder, name, is_called)
    if isinstance(holder, Layer):
        return modules.attribute(visit, holder, name, is_called)
    if isinstance(holder, Scope):
        if name == "__dict__":
            return visit.namespace(holder)
        return names.member(visit, holder, name).union(imports.submodule(visit, holder, name) or ())
    if isinstance(holder, Super):
        return _of_super(visit, holder, name)
    if isinstance(holder, Class) and (found := classes.members(visit, holder, name)):
        return bind(visit, found, holder, NOTHING)
    if isinstance(holder, Iterator) and holder.kind != "generator":
        return _of_iterator(visit, holder, name)
    if isinstance(holder, Wrapper) and name in wrappers.METHODS:
        return visit.heap.make(BuiltinMethod, name, holder).alone
    if isinstance(holder, Unknown) and name in ("__enter__", "enter_context"):
        visit.program.leaked_mode |= SWITCHED | AUTOCAST
    if isinstance(holder, Unknown) and is_called and name in effects.ARRAY_METHODS:
        return visit.heap.make(BuiltinMethod, name, holder).alone
    if isinstance(holder, Unknown) and name in effects.SCALAR_ATTRIBUTES:
        return holder.alone
    if isinstance(holder, Unknown) and is_called:
        return holder.alone  # The call is the gap, and says more.
    return (
        visit.load(holder, name)
        if isinstance(holder, Function) and not name.startswith("__")
        else unknown.run(visit, holder.alone)
    )


def _of_iterator(visit: Visit, holder: Iterator, name: str) -> Value:
    if name in ("__next__", "next"):
        return visit.heap.make(BuiltinMethod, name, holder).alone
    is_loader = holder.kind == "loader"
    if name not in effects.LOADER_ATTRIBUTES if is_loader else name.startswith("_") or name == "iterable":
        return unknown.run(visit, holder.alone)
    return visit.load(holder, name) | visit.heap.make(PackageData, "tqdm", None, False).alone


def _of_instances(visit: Visit, cls: Class, instances: Value, name: str, is_called: bool) -> Value:
    if name == "__class__":
        return cls.alone
    if name == "__dict__":
        return NOTHING.union(*(visit.namespace(each) for each in instances))
    members = classes.members(visit, cls, name)
    found = bind(visit, members, cls, instances)
    is_method = names.is_definition(members)
    bases = [] if is_method else classes.torch_bases(visit, cls)
    is_method |= bool(bases) and name in modules.METHODS
    for each in instances:
        computed = visit.read(each, Key.COMPUTED if is_method else Key.ANY)
        if computed and bases and (name in modules.METHODS or name == "forward"):
            computed = only(computed, *ROUTINES)
        found |= visit.read(each, name) | computed
        if bases:
            found |= modules.inherited(visit, each, bases, name, is_called)
    if name.startswith("__") and name.endswith("__") and not is_called and not found:
        return unknown.run(visit, instances)
    return found


def _of_super(visit: Visit, holder: Super, name: str) -> Value:
    found = NOTHING
    for cls, instances in classes.by_class(holder.receivers).items():
        members = classes.members_after(visit, holder.cls, name)
        found |= bind(visit, members, cls, instances)
        if bases := classes.torch_bases(visit, cls):
            is_hidden = bool(members) and len(classes.ancestry(visit, cls)) == len(bases) + _depth(visit, cls)
            for each in () if is_hidden else instances:
                found |= modules.inherited(visit, each, bases, name, True)
        if classes.is_opaque(visit, cls) or (name == "__init__" and classes.dataclasses_of(visit, holder.cls)):
            found |= unknown.run(visit, instances)
    if any(not isinstance(each, Instance) for each in holder.receivers):
        found |= unknown.run(visit, holder.receivers)
    return found or (visit.heap.make(PackageData, "object", None, False).alone if name == "__init__" else NOTHING)


def _depth(visit: Visit, cls: Class) -> int:
    """How many of the project's classes stand in a single line above and including `cls`."""
    bases = visit.read(cls, Key.BASES)
    base = next(iter(bases)) if len(bases) == 1 else None
    return 1 + _depth(visit, base) if isinstance(base, Class) and base is not cls else 1


def bind(visit: Visit, members: Value, cls: Class, instances: Value) -> Value:
    """What the members of a class give when they are read from its instances, or from itself if there are none."""
    found = NOTHING
    for member in members:
        if isinstance(member, Wrapper) and member.kind in wrappers.DESCRIPTORS:
            found |= wrappers.describe(visit, member, cls, instances)
        elif instances and isinstance(member, (Function, Wrapper)) and getattr(member, "kind", "") != "partial":
            found |= visit.heap.make(BoundMethod, member, instances).alone
        else:
            if isinstance(member, Unknown):  # It may be a method or a property, and gets the instance.
                unknown.run(visit, instances)
            found |= member.alone
    return found


def store(visit: Visit, holders: Value, name: str | None, value: Value) -> None:
    """`name` is None where it is computed."""
    name = private_name(name) or name
    for holder in holders:
        if isinstance(holder, Tensor):
            tensors.set_attribute(visit, holder, name, value)
        elif isinstance(holder, Imported):
            if holder.name.startswith("torch") and any(not isinstance(each, (Scalar, PackageData)) for each in value):
                visit.gap("changes torch")
            if name in ("stdout", "stderr", "print"):
                text.capture(visit)
            modules.extend_package(visit, f"{holder.name}.", value)
            unknown.escape(visit, value)
            classes.install(visit, value)
            visit.write(holder, name, value - only(value, Scalar))
            replaced = visit.heap.make(Imported, f"{holder.name}.{name}")
            visit.write(replaced, Key.INNER, only(value, *ROUTINES))
        elif (
            name in ("__class__", "__bases__")
            or getattr(holder, "kind", "") == "type"
            or (isinstance(holder, ROUTINES) and _is_special(name))
            or (isinstance(holder, Class) and _may_intercept(name, value))
        ):
            visit.gap("changes what an object is")
        elif isinstance(holder, Collection) and name == "default_factory":
            visit.write(holder, Key.INNER, value)
        elif isinstance(holder, Scope) and name:
            names.assign_member(visit, holder, name, value)
        elif isinstance(holder, Unknown) or name == "__dict__":
            unknown.run(visit, holder.alone | value)
        elif not isinstance(holder, Scalar):
            visit.store(holder, name, value)
            if isinstance(holder, (Instance, Layer)):  # It may be a buffer now, which `load_state_dict` writes.
                tensors.overwrite(visit, value, at_any_time=True)
            if isinstance(holder, PackageData):
                packages.pass_on(visit, holder, value)
            if isinstance(holder, PackageData) and name == "requires_grad":
                packages.write(visit, holder, tensors.requiring_grad(visit))
            if isinstance(holder, Instance):
                _call_setters(visit, holder, name, value)


def _is_special(name: str | None) -> bool:
    return name is None or (name.startswith("__") and name not in _LABELS)


def _may_intercept(name: str | None, member: Value) -> bool:
    return member != only(member, Scalar) and (name is None or classes.intercepts(name))


def _call_setters(visit: Visit, instance: Instance, name: str | None, value: Value) -> None:
    for each in [name] if name else classes.member_names(visit, instance.cls):
        for member in classes.members(visit, instance.cls, each):
            if isinstance(member, Wrapper) and member.kind == "property":
                calls.call(visit, visit.read(member, Key.INNER), Arguments.of(instance.alone, value))
