"""Tensor operations, by the table of what torch does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import libcst as cst

from torchlint.analysis.facts import Source, Store, Storing, Usage
from torchlint.analysis.values import (
    Arguments,
    Constant,
    Container,
    Data,
    Foreign,
    Grad,
    Link,
    Mark,
    Value,
    ValueKind,
)
from torchlint.analysis.walk import backward, containers, modules
from torchlint.tables import torch_api

if TYPE_CHECKING:
    from torchlint.analysis.walk.walker import Walker

OPERATIONS = torch_api.DIFFERENTIABLE | {"cut", "functional", "remainder"}
# Other kinds of object have methods by these names, and may keep what they are given.
_AMBIGUOUS = frozenset({"add", "log", "select", "take", "gather", "scatter", "stack", "split", "sort", "new", "trace"})
# Operations whose result shares memory with its parent.
_WINDOWS = torch_api.VIEWS | torch_api.SPLITS | {"index", "part", "element"}


def operate(
    walker: Walker, operation: str, operands: Sequence[Value], node: cst.CSTNode, is_torch: bool = False
) -> Data:
    """A differentiable operation. Without `is_torch`, the result is a tensor only if an operand is one."""
    kinds = [
        ValueKind.PLAIN if is_plain(operand) else getattr(operand, "kind", ValueKind.UNKNOWN) for operand in operands
    ]
    if is_torch or ValueKind.TENSOR in kinds:
        kind = ValueKind.TENSOR
    else:
        kind = ValueKind.PLAIN if all(each is ValueKind.PLAIN for each in kinds) else ValueKind.UNKNOWN
    if walker.grad is Grad.OFF:
        # These may return the very tensor, graph and all; and indexing may be taking an entry from a list.
        may_alias = (
            operation in torch_api.MOVES
            or operation == "contiguous"
            or (operation == "index" and kind is ValueKind.UNKNOWN)
        )
        if not may_alias:
            for operand in operands:
                walker.use(operand, Usage.CONSUMED)
        return walker.derive(operands, Link.MAYBE if may_alias else Link.CUT, kind, operation)
    result = walker.derive(operands, Link.OPERATION, kind, operation)
    for operand in operands:
        if operand.identity.marks and operand.has(Mark.PARAMETER) and not operand.is_frozen:
            walker.start_graph(result, Source.PARAMETER, node)
            break
    return result


def is_plain(value: Value) -> bool:
    return isinstance(value, Data) and value.kind is ValueKind.PLAIN and value.operation != "attribute"


def consume(
    walker: Walker, values: Sequence[Value], usage: Usage = Usage.CONSUMED, kind: ValueKind = ValueKind.PLAIN
) -> Data:
    for value in values:
        if type(value) is not Constant:
            walker.use(value, usage)
    return walker.derive(values, Link.CUT, kind, "cut")


def measure(walker: Walker, values: Sequence[Value]) -> Data:
    """A metric keeps no graph, but the value that it returns may have one, and some serve as losses."""
    for value in values:
        walker.use(value, Usage.CONSUMED)
    return walker.derive(values, Link.MAYBE, operation="helper")


def mutate(walker: Walker, tensor: Value, value: Value, link: Link) -> None:
    """Write `value` into `tensor`, and so into whatever that is a view of or another name for."""
    pending, seen = [tensor], set()
    while pending:
        target = pending.pop()
        if id(target) in seen or type(target) is Constant:
            continue
        seen.add(id(target))
        if type(target) is Container:
            containers.absorb(walker, target, value)
            continue
        walker.link(value, target, link if getattr(target, "kind", None) is ValueKind.TENSOR else max(link, Link.MAYBE))
        if type(target) is not Data:
            continue
        if target.operation in _WINDOWS:
            pending.extend([target.parent] if target.parent else [])
        elif target.operation in ("carried", "join", "entry", "cell", "") and link is not Link.CUT:
            pending.extend(source for source, how in target.inputs[:8] if how is Link.SAME)


def attribute(walker: Walker, owner: Data, name: str) -> Value | None:
    if name in torch_api.METADATA_ATTRIBUTES:
        return walker.plain()
    if name in torch_api.AUTOGRAD_ATTRIBUTES or name == "backward":
        # Layers ask whether their input needs grad only to pick a kernel.
        is_routine = walker.forward is not None and name in ("requires_grad", "is_leaf")
        if not owner.has(Mark.PARAMETER) and not is_routine:
            walker.use(owner, Usage.INSPECTED)
        return walker.new(Data(ValueKind.TENSOR if name == "grad" else ValueKind.UNKNOWN))
    is_tensor = owner.kind is ValueKind.TENSOR or owner.operation in OPERATIONS
    if name == "data" and (is_tensor or owner.computed or _is_carried(owner)):
        # On a `PackedSequence`, `.data` is the tensor, graph and all.
        walker.use(owner, Usage.CONSUMED)
        is_output = owner.origin is not None or owner.operation in ("activation", "forward", "sequence")
        is_cut = (is_tensor or is_output or _is_loss(owner)) and not (
            is_output and walker.frame.procedure.file.index.mentions("pack_", "Packed")
        )
        return walker.derive([owner], Link.CUT if is_cut else Link.MAYBE, ValueKind.TENSOR, "cut")
    is_view = name in torch_api.VIEW_ATTRIBUTES and (is_tensor or owner.computed)
    if is_view or (name in torch_api.DISTRIBUTION_ATTRIBUTES and owner.operation == "distribution"):
        view = walker.derive([owner], Link.OPERATION, ValueKind.TENSOR if is_tensor else ValueKind.UNKNOWN, "view")
        view.parent = owner
        return view
    return None


def _is_carried(value: Data) -> bool:
    """A loop's state or a part of it, of which the first walk through the body knows nothing yet."""
    whole = value.parent if value.operation in ("element", "part", "index") else value
    return type(whole) is Data and whole.operation == "carried" and whole.alias_of is None


def _is_loss(value: Data) -> bool:
    """Whether a backward, or the name of what made it, shows a loss: on whichever branch it came."""
    options = [source for source, link in value.inputs if link is Link.SAME] if value.operation == "join" else [value]
    return value.witness is not None or all(type(each) is Data and each.is_loss for each in options)


def apply(walker: Walker, name: str, arguments: Arguments, node: cst.CSTNode, is_torch: bool) -> Value | None:
    """`torch.name(x, ...)` or `x.name(...)`; None where the tables do not know the name."""
    values = arguments.values
    kind = ValueKind.TENSOR if is_torch else ValueKind.UNKNOWN
    if name in torch_api.DIFFERENTIABLE and not (name in ("to", "type") and any(map(_is_integer_type, values))):
        return _differentiable(walker, name, arguments, node, is_torch)
    if name == "detach":
        return consume(walker, values, kind=ValueKind.TENSOR)
    if name in torch_api.TO_PYTHON:
        if name == "numpy" and values and not arguments.keywords:
            walker.use(values[0], Usage.NUMPY)
        return consume(walker, values)
    if name in torch_api.DISCRETE or name in ("to", "type"):
        return consume(walker, values, kind=kind)
    if name in torch_api.METADATA:
        return walker.plain()
    if name in torch_api.FACTORIES or name in torch_api.LEGACY_FACTORIES:
        return _factory(walker, name, arguments)
    if name in torch_api.SPLITS:
        count = arguments.get(1, "chunks") if name == "chunk" else None
        length = count.value if type(count) is Constant and type(count.value) is int else None
        fragment = operate(walker, name, values[:1], node, is_torch)
        fragment.parent = values[0] if values else None
        return containers.many(walker, fragment, "tuple", length)
    if name in torch_api.WITH_INDICES or name in torch_api.WITH_INDICES_BY_DIMENSION:
        return _with_indices(walker, name, arguments, node, is_torch)
    return None


def _is_integer_type(value: Value) -> bool:
    return type(value) is Foreign and value.name.rpartition(".")[2] in torch_api.INTEGER_TYPES


def _differentiable(walker: Walker, name: str, arguments: Arguments, node: cst.CSTNode, is_torch: bool) -> Data:
    values = [value for value in arguments.values if not isinstance(value, (Foreign, Constant))]
    count = 1 if name in torch_api.FIRST_OPERAND_ONLY else len(values)
    result = operate(walker, name, values[:count], node, is_torch)
    for value in values[count:]:
        walker.link(value, result, Link.CUT)
    if values and name in torch_api.VIEWS:
        result.parent = values[0]
    if (target := arguments.keywords.get("out")) is not None:
        mutate(walker, target, result, Link.MAYBE)
    return result


def _factory(walker: Walker, name: str, arguments: Arguments) -> Data:
    if name in ("tensor", "new_tensor"):
        result = consume(walker, arguments.positional[-1:], kind=ValueKind.TENSOR)
    elif name in torch_api.LEGACY_FACTORIES:  # Given a tensor, these return an alias of it.
        given = [value for value in arguments.positional[name == "new" :] if getattr(value, "computed", False)]
        result = walker.derive(given, Link.MAYBE, ValueKind.TENSOR)
        for value in arguments.positional[name == "new" :]:
            walker.link(value, result, Link.CUT)
    else:
        result = walker.derive([] if name.endswith("_like") else arguments.positional, Link.CUT, ValueKind.TENSOR)
    result.operation = "new"
    result.maker = name
    if (flag := arguments.keywords.get("requires_grad")) is not None:
        modules.set_requires_grad(walker, result, flag)
    return result


def _with_indices(walker: Walker, name: str, arguments: Arguments, node: cst.CSTNode, is_torch: bool) -> Value:
    second = arguments.get(1, "dim", "axis")
    if name in torch_api.WITH_INDICES_BY_DIMENSION and not (second is not None and is_plain(second)):
        return operate(walker, name, arguments.values, node, is_torch)
    first = arguments.values[:1]
    indices = consume(walker, first, kind=ValueKind.TENSOR if is_torch else ValueKind.UNKNOWN)
    pair = containers.make(walker, "tuple", [operate(walker, name, first, node, is_torch), indices])
    pair.names = ("values", "indices")
    return pair


def method(walker: Walker, receiver: Data, name: str, arguments: Arguments, node: cst.Call) -> Value | None:
    """A method of something that is, or may be, a tensor."""
    is_tensor = receiver.kind is ValueKind.TENSOR
    if name == "backward" and (is_tensor or not arguments.positional or receiver.operation in OPERATIONS):
        return backward.method(walker, receiver, arguments, node)
    if name in ("retain_grad", "register_hook"):
        walker.use(receiver, Usage.INSPECTED)
        return walker.plain()
    if receiver.operation == "distribution" or (receiver.computed and name in torch_api.DISTRIBUTION_METHODS):
        return _distribution(walker, receiver, name, arguments, node)
    if name in ("requires_grad_", "detach_"):
        flag = arguments.get(0, "requires_grad") or walker.constant(name != "detach_")
        modules.set_requires_grad(walker, receiver, flag)
        return receiver if name != "detach_" else _detach_in_place(walker, receiver)
    if name.endswith("_") and not name.endswith("__"):
        return _in_place(walker, receiver, name, arguments, node)
    if not is_tensor:
        if (
            name in torch_api.MOVES
            and receiver.operation not in OPERATIONS
            and not any(map(_is_integer_type, arguments.values))
        ):
            receiver.mark(Mark.MOVED)
            return receiver
        if name in _AMBIGUOUS and (walker.discarded is node or not receiver.computed) and _any_computed(arguments):
            return None
    everything = Arguments([receiver, *arguments.positional], arguments.keywords, arguments.spread)
    result = apply(walker, name, everything, node, is_tensor)
    if result is not None and name not in _AMBIGUOUS:
        receiver.mark(Mark.TENSOR)
    if result is None and is_tensor:
        return walker.derive(everything.values, Link.MAYBE)
    return result


def _any_computed(arguments: Arguments) -> bool:
    return any(not isinstance(value, Data) or value.kind is not ValueKind.PLAIN for value in arguments.values)


def _detach_in_place(walker: Walker, tensor: Data) -> Data:
    """From here on the tensor has no graph. Earlier uses keep their need, but can no longer show a finding."""
    walker.use(tensor, Usage.CONSUMED)
    pending: list[Value] = [tensor]
    for each in pending:  # An element of a container stands for whatever the container holds.
        each.mark(Mark.DETACHED)
        if type(each) is Data and each.operation in ("entry", "cell"):
            pending += [source for source, link in each.inputs if link is Link.SAME and source not in pending]
    return tensor


def _distribution(walker: Walker, receiver: Data, name: str, arguments: Arguments, node: cst.Call) -> Value:
    operands = [receiver, *arguments.values]
    if name in torch_api.DISTRIBUTION_METHODS:
        return operate(walker, name, operands, node, receiver.operation == "distribution")
    if name in ("sample", "sample_n"):
        return consume(walker, operands, kind=ValueKind.TENSOR)
    return walker.derive(operands, Link.MAYBE)


def _in_place(walker: Walker, tensor: Data, name: str, arguments: Arguments, node: cst.Call) -> Value:
    operands = [value for value in arguments.values if type(value) is not Constant]
    if not operands:
        return tensor
    stored = operate(walker, name.removesuffix("_"), operands, node, is_torch=True)
    sources = [arg.value for arg in node.args if getattr(walker.frame.values.get(arg.value), "computed", False)]
    if sources and (name in torch_api.ACCUMULATING or name == "copy_") and isinstance(node.func, cst.Attribute):
        target = node.func.value
        while type(target) is cst.Call and type(target.func) is cst.Attribute:
            target = target.func.value
        holder = tensor.parent if tensor.operation == "index" and tensor.parent else tensor
        if tensor.operation != "cut":
            since = containers.since(holder)
            walker.record(Store(Storing.ACCUMULATE, target, sources[-1], holder, stored, since), node)
    mutate(walker, tensor, stored, Link.OPERATION)
    return tensor
