"""Reading and writing variables: through frames, round loops, and across branches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import libcst as cst

from torchlint.analysis import syntax, traits
from torchlint.analysis.definitions import ClassDefinition, File, Procedure, Variable
from torchlint.analysis.facts import Carried, Frame, Keeper, Loop, Read, Slot, Usage, common_loops
from torchlint.analysis.resolver import Package, Target
from torchlint.analysis.values import (
    Class,
    Constant,
    Container,
    Data,
    Foreign,
    Function,
    Link,
    ProjectModule,
    Value,
    ValueKind,
)
from torchlint.analysis.walk import attributes, containers
from torchlint.analysis.walk.state import Bound, Changes

if TYPE_CHECKING:
    from torchlint.analysis.walk.walker import Walker

# A top-level statement with one of these says something lasting about the variables that it names.
_STATE_WORDS = frozenset({"eval", "requires_grad", "requires_grad_", "detach_", "register_forward_hook", "parameters"})


def read(walker: Walker, slot: Slot) -> Value | None:
    bound = walker.bindings.current.get(slot)
    if bound is None:
        return None
    return bound.value if bound.loops is walker.loops else _in_this_iteration(walker, slot, bound)


def _in_this_iteration(walker: Walker, slot: Slot, bound: Bound) -> Value:
    value, loops = bound.value, walker.loops
    for loop in loops[len(common_loops(bound.loops, loops)) :] if bound.loops else loops:
        if _may_change(loop, slot):
            value = _carry(walker, loop, slot, value)
    return value


def _may_change(loop: Loop, slot: Slot) -> bool:
    owner, name = slot
    if loop.end:  # A generator's loop, resumed by its consumer's.
        return False
    if type(owner) is not Frame:
        return True
    return (owner is loop.frame and name in loop.assigned) or name in owner.procedure.file.shared_names


def _carry(walker: Walker, loop: Loop, slot: Slot, first: Value | None) -> Value:
    """The value at the head of `loop`. What later iterations bring is linked in when the loop closes."""
    if slot not in loop.carried:
        is_attribute = type(slot[0]) is not Frame
        keeps_identity = first is not None and (
            (is_attribute and type(first) is Data and first.kind is ValueKind.UNKNOWN and not first.computed)
            or not (isinstance(first, Data) or (type(first) is Container and first.kind == "tuple"))
        )
        if first is not None and keeps_identity:
            head = first
        else:
            is_tensor = type(first) is Data and first.kind is ValueKind.TENSOR
            head = walker.derive(
                [first] if first else [], Link.SAME, ValueKind.TENSOR if is_tensor else ValueKind.UNKNOWN
            )
            head.operation = "carried"
            head.loops = walker.loops[: walker.loops.index(loop) + 1]
            head.since = containers.since(first) if first else head.loops[:-1]
            if is_attribute and type(first) is Data:
                head.alias_of = first.identity
        loop.carried[slot] = Carried(head, first)
    return loop.carried[slot].head


def close_loop(walker: Walker, loop: Loop, endings: Sequence[Changes]) -> None:
    """Link what each iteration leaves behind to what the next one reads."""
    for slot, carried in loop.carried.items():
        for ending in endings:
            if slot in ending and (value := ending[slot].value) not in (carried.head, *carried.next):
                carried.next.append(value)
                if isinstance(carried.head, Data):
                    walker.link(value, carried.head, Link.SAME)
                elif type(value) is not Constant:
                    containers.absorb(walker, carried.head, value)


def merge(walker: Walker, branches: Sequence[Changes], start: int) -> None:
    """Continue after branches that began at time `start`, and whose changes have been undone."""
    if not any(branches):
        return
    changed: dict[Slot, list[Bound]] = {}
    for branch in branches:
        for slot, bound in branch.items():
            changed.setdefault(slot, []).append(bound)
    for slot, found in changed.items():
        owner, name = slot
        if owner.serial > start and len(found) == 1:
            walker.bindings.set(slot, found[0])
            continue
        values = [bound.value for bound in found]
        if len(found) < len(branches) and owner.serial < start:
            before = read(walker, slot) if isinstance(owner, Frame) else attributes.current(walker, owner, name)
            values.extend([before] if before else [])
        walker.bind(slot, containers.join(walker, values))


def owner_of(walker: Walker, name: str) -> Frame:
    return walker.frame.outer_names.get(name, walker.frame)


def lookup(walker: Walker, name: str) -> Value:
    frame: Frame | None = walker.frame.outer_names.get(name, walker.frame)
    current, value = walker.bindings.current, None
    while frame is not None:
        if (bound := current.get(slot := (frame, name))) is not None:
            return bound.value if bound.loops is walker.loops else _in_this_iteration(walker, slot, bound)
        for loop in walker.loops:
            if loop.frame is frame and name in loop.assigned:
                value = _carry(walker, loop, slot, value)
        if value is not None:
            return value
        frame = frame.closure
    file = walker.frame.procedure.file
    top = walker.top_frames.get(file)
    if top is not None and (value := read(walker, (top, name))) is not None:
        return value
    target = walker.resolver.name(file, name)
    if target is None or (isinstance(target, Variable) and target.file is file and top and not top.is_setup):
        return _remember(walker, file, name, walker.unknown())
    return materialise(walker, target)


def top_frame(walker: Walker, file: File) -> Frame:
    if file not in walker.top_frames:
        walker.top_frames[file] = Frame(file.top, 0, None, None, None, (), (), is_setup=True)
    return walker.top_frames[file]


def _remember(walker: Walker, file: File, name: str, value: Value) -> Value:
    """Bind a global for the whole walk, whatever branch this is."""
    if type(value) is Data and not value.inputs:
        value.loops = ()
        walker.use(value, Usage.ESCAPED)
    walker.bindings.current[top_frame(walker, file), name] = Bound(value, ())
    return value


def materialise(walker: Walker, target: Target) -> Value:
    if isinstance(target, str):
        return walker.new(Foreign(target))
    if isinstance(target, Procedure):
        return walker.new(Function(target))
    if isinstance(target, ClassDefinition):
        return walker.new(Class(target))
    if isinstance(target, Package):
        return walker.new(ProjectModule(target))
    slot = (top_frame(walker, target.file), target.name)
    if slot not in walker.bindings.current:
        _prepare_global(walker, target)
    return read(walker, slot) or walker.unknown()


def _prepare_global(walker: Walker, variable: Variable) -> None:
    """Walk just the top-level statements that make the variable."""
    file, name = variable.file, variable.name
    top = top_frame(walker, file)
    mark = walker.bindings.mark()
    with walker.aside(()):
        walker.frame = top
        for statement in file.namespace.about(name, _STATE_WORDS | traits.freezing(file.index)):
            if statement not in walker.prepared_statements:
                walker.prepared_statements.add(statement)
                before = read(walker, (top, name))
                walker.statement(statement)
                after = read(walker, (top, name))
                if before and after and not _reads(statement, name):  # Probably the other arm of an `if`.
                    walker.bind((top, name), containers.join(walker, [before, after]))
        made = walker.bindings.undo(mark)
        attributes.settle(walker, made)
        for (owner, made_name), bound in {(top, name): Bound(walker.unknown(), ()), **made}.items():
            if owner is top:
                _remember(walker, file, made_name, _lasting(walker, file, made_name, bound.value))


def _reads(statement: cst.CSTNode, name: str) -> bool:
    value = getattr(statement, "value", statement)
    return name in syntax.words(value)


def _lasting(walker: Walker, file: File, name: str, value: Value) -> Value:
    """A global as a function finds it: other calls may have changed it, and will see what this one does."""
    if type(value) is Constant:
        if name not in file.shared_names:
            return value
        value = walker.derive([value], Link.SAME)
    if isinstance(value, (Data, Container)):
        walker.record(Read(file, name, value), file.top.node)
        walker.use(value, Usage.KEPT, Keeper(name, file))
    return value


def write(walker: Walker, name: str, value: Value) -> None:
    owner = owner_of(walker, name)
    if owner.is_setup and owner.procedure.is_top_level and owner is not walker.frame:
        walker.use(value, Usage.KEPT, Keeper(name, owner.procedure.file))
    walker.bind((owner, name), value)
