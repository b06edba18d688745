"""Arithmetic and comparisons."""

from __future__ import annotations

import ast

from torchlint.proofs.libraries import dtypes, modules, packages, tensors, text
from torchlint.proofs.python import calls, classes, containers, iteration, unknown
from torchlint.proofs.state.objects import (
    GRAPH_TEXT,
    NOTHING,
    SCALAR,
    UNKNOWN,
    Arguments,
    Class,
    Collection,
    CommandLine,
    Constant,
    ElementKind,
    Imported,
    Instance,
    Iterator,
    Key,
    Layer,
    PackageData,
    Scalar,
    Selector,
    Tensor,
    Value,
    only,
)
from torchlint.proofs.state.visit import Visit

_METHODS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.MatMult: "matmul",
    ast.Div: "truediv",
    ast.Mod: "mod",
    ast.FloorDiv: "floordiv",
    ast.Pow: "pow",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.BitAnd: "and",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.In: "contains",
    ast.NotIn: "contains",
}
_REFLECTED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}
_NUMBERS = frozenset({Tensor, Scalar, Constant})
_RECORDS = (Collection, PackageData, Instance, CommandLine)
_JOINING = frozenset({"add", "mul", "or", "and", "sub", "xor"})


def _overloaded(visit: Visit, receivers: Value, name: str, other: Value) -> Value:
    instances = only(receivers, Instance)
    if not instances:
        return NOTHING
    visit.identify(other)  # It may keep the operand.
    if name == "add" and any(_is_dataset(visit, cls) for cls in classes.by_class(instances)):
        joined = packages.call(visit, "torch.utils.data.ConcatDataset", Arguments.of(instances | other))
        return joined | calls.call_method(visit, instances, "__add__", Arguments.of(other))
    return calls.call_method(visit, instances, f"__{name}__", Arguments.of(other))


def _is_dataset(visit: Visit, cls: Class) -> bool:
    return any(isinstance(each, Imported) and each.name.endswith("Dataset") for each in classes.ancestry(visit, cls))


def binary(visit: Visit, operator: ast.operator, left: Value, right: Value) -> Value:
    name, both = _METHODS[type(operator)], left | right
    if all(isinstance(each, Scalar) for each in both):
        return SCALAR | (both & GRAPH_TEXT)
    text.forbid(visit, both)
    kinds = set(map(type, both))
    if Tensor in kinds and kinds <= _NUMBERS and name != "mod":
        has_scalars = any(isinstance(each, Scalar) for each in left) and any(isinstance(each, Scalar) for each in right)
        return _arithmetic(visit, name, left, right) | (SCALAR if has_scalars else NOTHING)
    result = _overloaded(visit, left, name, right) | _overloaded(visit, right, f"r{name}", left)
    if only(both, Tensor) or tensors.graph_of(visit, only(both, PackageData)):
        result |= _arithmetic(visit, name, left, right)
    # A tensor on either side makes the result one. What follows is for operands that are none.
    left_rest, right_rest = (side - only(side, Tensor) for side in (left, right))
    if left >= UNKNOWN:
        result |= _of_unknown(visit, right)
    if name == "mod" and only(left, Scalar, PackageData):  # It may be a format.
        containers.load_item(visit, only(right, Instance), Selector(SCALAR))
        result |= text.by_percent(visit, only(left, Scalar, PackageData), right)
    if name == "mul" and only(both, Tensor):  # It may be the count of a repetition.
        result |= only(both, Collection)
    if not (left_rest and right_rest):
        return result
    rest = left_rest | right_rest
    if right >= UNKNOWN:
        result |= _of_unknown(visit, left_rest)
    if only(left, Scalar, Imported) and only(right, Scalar, Imported):
        result |= SCALAR
    if data := only(rest, PackageData):
        result |= packages.combined(visit, data)
    for kind in dict.fromkeys(each.kind for each in rest if isinstance(each, Collection) and name in _JOINING):
        made = visit.collection("list" if kind == "record" else kind)
        containers.fill(visit, made, Arguments.of(only(rest, Collection, PackageData, Iterator)))
        if kind == "list" and name not in ("add", "mul"):  # The keys of a dict are a set.
            visit.identify(made.alone)
        for each in only(rest, Collection) if kind == "dict" else ():
            visit.write(made, Key.INNER, visit.read(each, Key.INNER))
        result |= made.alone
    if layers := modules.only_modules(visit, rest):
        result |= modules.sequence_of(visit, NOTHING.union(*(modules.entries(visit, each) for each in layers)))
    return result


def _arithmetic(visit: Visit, name: str, left: Value, right: Value) -> Value:
    both, numbers = left | right, dtypes.promoted(left, right) if visit.obligation.minds_memory else None
    return tensors.derive(visit, both, saves=name == "pow" or tensors.all_save(both), numbers=numbers)


def _of_unknown(visit: Visit, operand: Value) -> Value:
    """Numbers and tensors out of sight are operands all the time. What they are given may go anywhere."""
    return tensors.call_on_unknown(visit, Arguments.of(operand))


def in_place(visit: Visit, operator: ast.operator, target: Value, operand: Value) -> Value:
    name, result = _METHODS[type(operator)], NOTHING
    if target != only(target, Scalar):
        text.forbid(visit, operand)
    if written := only(target, Tensor):
        tensors.write(visit, written, operand)
        result |= written | _overloaded(visit, operand, f"r{name}", written)
    replaced = only(target, PackageData)
    for each in target - written:
        if isinstance(each, Collection) and each.kind in ("list", "set", "dict"):
            if name != "mul":
                containers.fill(visit, each, Arguments.of(operand))
        elif isinstance(each, PackageData):
            packages.write(visit, each, operand)
        elif isinstance(each, Instance) and classes.members(visit, each.cls, f"__i{name}__"):
            result |= _overloaded(visit, each.alone, f"i{name}", operand)
            continue
        elif isinstance(each, Layer) or modules.only_modules(visit, each.alone):
            visit.store(each, None, iteration.items(visit, operand))
        elif each.alone == UNKNOWN:
            unknown.run(visit, operand)
        else:
            replaced |= each.alone
            continue
        result |= each.alone
    return result | (binary(visit, operator, replaced, operand) if replaced else NOTHING)


def unary(visit: Visit, operator: ast.unaryop, operand: Value) -> Value:
    instances = only(operand, Instance)
    overloaded = calls.call_method(visit, instances, f"__{_METHODS[type(operator)]}__", Arguments())
    same = only(operand, Tensor) if isinstance(operator, ast.UAdd) else NOTHING
    return overloaded | same | binary(visit, ast.Mult(), operand - instances, SCALAR)


def order(visit: Visit, items: Value, key: Value) -> None:
    """As `sorted` and `max` do."""
    compared = calls.call(visit, key, Arguments.of(items)) | (items if not key or only(key, Scalar) else NOTHING)
    visit.identify(only(compared, *_RECORDS))


def compare(visit: Visit, operator: ast.cmpop, left: Value, right: Value) -> Value:
    name, both = _METHODS.get(type(operator)), left | right
    if name is None:
        if not any(all(isinstance(each, Scalar) for each in side) for side in (left, right)):
            visit.identify(both)
        return SCALAR
    if name == "contains":
        _overloaded(visit, right, name, left)
        visit.identify(left | iteration.items(visit, right - only(right, Tensor)))
        return SCALAR
    result = _overloaded(visit, left, name, right) | _overloaded(visit, right, _REFLECTED.get(name, name), left)
    result |= both & UNKNOWN
    if only(left, *_RECORDS) and only(right, *_RECORDS):  # Their items are equal if they are the same object.
        visit.identify(only(both, *_RECORDS))
    if only(both, PackageData):
        result |= visit.heap.make(PackageData, "comparison", visit.area).alone
    if only(both, Tensor):
        visit.obligation.recorded(visit, tensors.graph_of(visit, both))
        result |= tensors.make(visit, NOTHING, numbers=ElementKind.WHOLE)
    is_tensor = (all if name in ("eq", "ne") else any)(side and side == only(side, Tensor) for side in (left, right))
    return result if is_tensor else result | SCALAR
