"""Tensors: which graphs each may carry, whose memory it shares, and what changes it in place."""

from __future__ import annotations

import ast
from collections.abc import Hashable

from torchlint.project.nodes import last_name
from torchlint.proofs.libraries import dtypes, packages
from torchlint.proofs.python import iteration, unknown
from torchlint.proofs.state.objects import (
    DROPPED,
    KEPT,
    NONE,
    NOTHING,
    OTHER_TYPE,
    SCALAR,
    UNKNOWN,
    UNPICKLED,
    UNTRACKED_VIEW,
    Arguments,
    Collection,
    ElementKind,
    Instance,
    Iterator,
    Key,
    Layer,
    Object,
    PackageData,
    Scalar,
    Tensor,
    TensorMethod,
    Unknown,
    Value,
    may_be_true,
    only,
)
from torchlint.proofs.state.visit import CALLED_BACK, EDITED, IMPLICIT, Visit, remembered
from torchlint.tables import effects, frameworks, torch_api
from torchlint.tables.effects import Returns

_ITERABLES = frozenset({Iterator, Instance, Layer})
_HOLDERS = frozenset({Collection, PackageData})
_OPAQUE_OPTIONS = ("out", "distance_function")
_PARAMETERS = "parameters"
_AUTOGRAD_METHODS = frozenset({"backward", "register_hook", "register_post_accumulate_grad_hook", "retain_grad"})


def make(
    visit: Visit, graph: Value, part: Hashable = None, *, saves: bool = False, numbers: ElementKind | None = None
) -> Value:
    site = visit.obligation.tensor_site(visit, graph)
    if site is None:
        numbers = numbers if visit.obligation.minds_memory else None
        tensor = visit.heap.make(Tensor, (visit.node, visit.mode, graph, part), saves, numbers)
    else:
        tensor = visit.heap.make(Tensor, (site, graph))
    if graph:
        visit.write(tensor, Key.GRAPH, graph)
    return tensor.alone


def derive(
    visit: Visit,
    operands: Value,
    part: Hashable = None,
    *,
    name: str = "",
    saves: bool = False,
    numbers: ElementKind | None = None,
) -> Value:
    """The result of an operation or layer that autograd records."""
    graph = visit.obligation.recorded(visit, graph_of(visit, operands))
    _check_if_implicit(visit, operands)
    if name in effects.LAID_OUT_BY_GRAPH and not _pools_all(visit.node):
        _check_layout(visit, graph)
    return make(visit, graph, part, saves=saves or name in effects.SAVES_FOR_BACKWARD, numbers=numbers)


def _check_layout(visit: Visit, graph: Value) -> None:
    if graph >= DROPPED:
        visit.gap("takes another kernel without a graph, which lays out its result in another way")


def _check_if_implicit(visit: Visit, operands: Value) -> None:
    """What a special method computes from a graph depends on the mode of a caller that is not followed."""
    if visit.mode & IMPLICIT and graph_of(visit, only(operands, Tensor)) >= KEPT:
        visit.obligation.on_grad_mode(visit)


def _pools_all(call: ast.AST | None) -> bool:
    """With a result of length one, the layouts are the same."""
    match call:
        case ast.Call(function, [ast.Name(pooled), window], []) if last_name(function) == "max_pool1d":
            return ast.unparse(window) in [
                f"{pooled}.{each}" for each in ("size(2)", "size(-1)", "shape[2]", "shape[-1]")
            ]
    return False


def parameters(visit: Visit) -> Value:
    """One tensor stands for the weights and buffers of all modules."""
    tensor = visit.heap.make(Tensor, _PARAMETERS)
    for key in () if tensor.fields.cells else (Key.GRAPH, Key.WRITTEN, Key.RESHAPED):
        visit.heap.add(tensor, key, KEPT)
    return tensor.alone


def requiring_grad(visit: Visit) -> Value:
    return make(visit, KEPT, "leaf")


@remembered
def opened(visit: Visit, value: Value) -> Value:
    """A value with all that its collections and data hold, to any depth."""
    pending = [each for each in value if type(each) in _HOLDERS]
    for holder in pending:
        inner = visit.load(holder) - value
        value |= inner
        pending += [each for each in inner if type(each) in _HOLDERS]
    return value


def graph_of(visit: Visit, value: Value) -> Value:
    """The graphs of the tensors in a value, those in its containers too."""
    return _remembered_graph_of(visit, value) if len(value) > 3 else _graph_of(visit, value)


def _graph_of(visit: Visit, value: Value) -> Value:
    graph = NOTHING
    for each in value:
        if type(each) is Tensor:
            graph |= visit.read(each, Key.GRAPH)
        elif type(each) is Collection or type(each) is PackageData:
            if Key.GRAPHS_INSIDE not in each.fields.cells:
                visit.heap.graphs_inside(each)
            graph |= visit.read(each, Key.GRAPHS_INSIDE)
        elif type(each) is Unknown:
            graph |= KEPT
    return graph


_remembered_graph_of = remembered(_graph_of)


def drawn(visit: Visit, operands: Value) -> Value:
    """With what torch may get by iterating over them."""
    if _ITERABLES.isdisjoint(map(type, operands)):
        return operands
    return operands | iteration.items(visit, only(operands, *_ITERABLES))


def read_index(visit: Visit, index: Value) -> None:
    """torch iterates over an object of the project's in it."""
    if holders := only(index, Collection, Instance):
        iteration.items(visit, only(opened(visit, holders), Instance))


def all_save(operands: Value) -> bool:
    return all(isinstance(each, Scalar) or (isinstance(each, Tensor) and each.saves) for each in operands)


def spent(visit: Visit, value: Value) -> Value:
    """The same tensors, after a backward pass from them that freed their graph."""
    found = NOTHING
    for each in value - NONE:
        if isinstance(each, Tensor) and each.saves:
            twin = visit.heap.make(Tensor, each.site, True, each.numbers, True)
            twin.fields = each.fields
            each = twin
        found |= each.alone
    return found


def view(visit: Visit, bases: Value) -> Value:
    """It is its base, as far as writes go. Where the edit keeps it from being recorded, it loses the base's graph."""
    _check_if_implicit(visit, bases)
    graph = graph_of(visit, bases)
    recorded = visit.obligation.recorded(visit, graph)
    if visit.is_edited and recorded >= DROPPED and graph >= KEPT:
        recorded |= UNTRACKED_VIEW
    return bases if recorded <= graph else bases | make(visit, recorded, "view")


def detached(visit: Visit, bases: Value, graph: Value = NOTHING, numbers: ElementKind | None = None) -> Value:
    made = make(visit, graph, "detached", numbers=numbers)
    for each in made if visit.obligation.minds_memory else ():
        visit.heap.add(each, Key.BASES, frozenset(base for base in bases if not isinstance(base, (Scalar, Collection))))
    return made


def collate(visit: Visit, samples: Value) -> Value:
    """What a batch of `samples` holds beside data: their graphs, and the objects that are left as they are."""
    found, pending = NOTHING, list(samples)
    for each in pending:
        if isinstance(each, Collection) or (isinstance(each, PackageData) and each.maker != UNPICKLED):
            pending += visit.load(each).difference(pending)
        elif isinstance(each, (Instance, Unknown, PackageData)):
            found |= each.alone
    graph = graph_of(visit, only(pending, Tensor))
    return found | make(visit, visit.obligation.recorded(visit, graph), "batch") if graph else found


def write(visit: Visit, targets: Value, operands: Value) -> None:
    """An in-place operation that autograd records."""
    _check_if_implicit(visit, targets | operands)
    graph = graph_of(visit, operands)
    for target in targets:
        if isinstance(target, Tensor):
            visit.obligation.on_write(visit, target, graph)
            visit.write(target, Key.GRAPH, visit.obligation.recorded(visit, graph))
            visit.heap.add(target, Key.EXTENDED, graph and SCALAR)
            overwrite(visit, target.alone)
        elif isinstance(target, PackageData):
            packages.write(visit, target, operands)
        elif isinstance(target, Unknown):
            unknown.run(visit, operands)


def overwrite(visit: Visit, targets: Value, *, at_any_time: bool = False) -> None:
    if visit.obligation.minds_memory and (at_any_time or visit.mode & (EDITED | CALLED_BACK)):
        for each in sharing_memory(visit, targets):
            if isinstance(each, Tensor):
                visit.heap.add(each, Key.WRITTEN, SCALAR)


def sharing_memory(visit: Visit, value: Value) -> list[Object]:
    found = list(value)
    for each in found:
        if isinstance(each, Tensor):
            found += visit.read(each, Key.BASES).difference(found)
    return found


def attribute(visit: Visit, tensors: Value, name: str, *, may_be_other: bool) -> Value:
    """`may_be_other` if the value may be something else too, to which a name that no table has would belong."""
    if name in effects.SCALAR_ATTRIBUTES:
        return OTHER_TYPE if name == "dtype" else SCALAR
    if name in effects.OPERATIONS and name not in ("real", "imag"):
        return visit.heap.make(TensorMethod, name, tensors).alone
    if name == "data":
        return detached(visit, tensors, numbers=dtypes.common(tensors))
    if name in torch_api.VIEW_ATTRIBUTES or name in ("imag", "H", "mH"):
        return view(visit, tensors)
    assigned = NOTHING.union(*(visit.load(each, name) for each in tensors))
    if name in torch_api.AUTOGRAD_ATTRIBUTES:
        visit.obligation.on_inspect(visit, graph_of(visit, tensors))
        if name == "grad_fn":
            return unknown.run(visit, tensors)
        return parameters(visit) | NONE | assigned if name == "grad" else SCALAR
    if name.startswith("_"):
        return unknown.run(visit, tensors)
    if is_method(name):
        return visit.heap.make(TensorMethod, name, tensors).alone
    if assigned or name in effects.DATA_METHODS or (may_be_other and name not in effects.OTHER_TENSOR_MEMBERS):
        return assigned
    if name in effects.OTHER_TENSOR_MEMBERS:
        visit.obligation.on_inspect(visit, graph_of(visit, tensors))  # It may be no method, as `output_nr`.
        return visit.heap.make(TensorMethod, name, tensors).alone
    return unknown.run(visit, tensors) if visit.unresolved() else NOTHING  # Code out of sight may have set it.


def set_attribute(visit: Visit, tensor: Tensor, name: str | None, value: Value) -> None:
    if name == "requires_grad":
        visit.write(tensor, Key.GRAPH, KEPT if may_be_true(value) else NOTHING)
    elif name in ("real", "imag"):
        write(visit, tensor.alone, value)
    elif name == "data":
        visit.heap.add(tensor, Key.BASES, value)
        overwrite(visit, value, at_any_time=True)
    else:
        visit.store(tensor, name, value)
        visit.write(tensor, Key.GRAPH, NOTHING if name else KEPT)
        overwrite(visit, value, at_any_time=True)  # A backward pass adds to a gradient in place.
    visit.heap.add(tensor, Key.RESHAPED, SCALAR)


def field(visit: Visit, record: Collection, name: str) -> Value:
    """Of a tuple that an operation or a package's model returned."""
    if record.length == 2 and name in ("values", "indices"):
        return visit.load(record, int(name == "indices"))
    held = visit.load(record) | (NOTHING if name in effects.ALWAYS_IN_OUTPUT else NONE)
    return (
        frozenset(each for each in held if not isinstance(each, Collection))
        if name in frameworks.OUTPUT_FIELDS
        else held
    )


def nested(visit: Visit, tensors: Value) -> Value:
    """Tuples of these tensors, to any depth."""
    record = visit.collection("record", tensors)
    visit.store(record, None, record.alone)
    return record.alone


def call_method(visit: Visit, receivers: Value, name: str, arguments: Arguments) -> Value:
    """`receivers` may also be data that may be a tensor."""
    if name in effects.OPERATIONS:
        return operate(visit, name, effects.OPERATIONS[name], arguments.after(receivers))
    given = arguments.everything
    if name in _AUTOGRAD_METHODS:
        differentiate(visit, receivers if "hook" in name else receivers | given)
        unknown.escape(visit, given if "hook" in name else NOTHING)
        return visit.heap.make(PackageData, "handle", None, False).alone
    if not is_method(name):
        return unknown.run(visit, receivers | given)
    leaf = requiring_grad(visit) if name == "requires_grad_" and (not given or may_be_true(given)) else NOTHING
    for each in receivers:
        if isinstance(each, PackageData):
            visit.store(each, None, leaf)
        elif isinstance(each, Tensor) and name == "requires_grad_":
            set_attribute(visit, each, "requires_grad", leaf)
        elif isinstance(each, Tensor) and name in effects.RESHAPING_METHODS:
            set_attribute(visit, each, "data", given)
    if name not in ("detach_", "requires_grad_"):
        write(visit, receivers, given)
    return receivers | leaf


def is_in_place(name: str) -> bool:
    has_twin = name.endswith("_") and name[:-1] in effects.OPERATIONS
    return has_twin or name in effects.FILLING_METHODS or name in effects.RESHAPING_METHODS


def is_method(name: str) -> bool:
    return name in effects.OPERATIONS or name in _AUTOGRAD_METHODS or name == "requires_grad_" or is_in_place(name)


def is_attribute(name: str) -> bool:
    return name == "data" or name in torch_api.VIEW_ATTRIBUTES or name in torch_api.AUTOGRAD_ATTRIBUTES


def differentiate(visit: Visit, value: Value) -> None:
    visit.obligation.on_differentiate(visit, graph_of(visit, drawn(visit, value)))


def call_on_unknown(visit: Visit, arguments: Arguments) -> Value:
    """What only arrays can do, done to a value out of sight."""
    unknown.escape(visit, arguments.everything)
    return view(visit, UNKNOWN)


def may_give_indices(name: str, arguments: Arguments) -> bool:
    """Of a pooling layer or function. The arguments are those besides the input."""
    position = effects.INDICES_POSITIONS.get(name[:-2])
    return position is not None and may_be_true(arguments.get(position, "return_indices"))


def call_function(visit: Visit, name: str, arguments: Arguments) -> Value:
    last = name.rpartition(".")[2]
    if last in effects.RESHAPING_METHODS:
        return call_method(visit, arguments.get(0, "input"), last, arguments.without_first())
    if last == effects.ATTENTION:
        mask = only(arguments.get(3, "attn_mask"), Tensor)
        _check_layout(visit, visit.obligation.recorded(visit, graph_of(visit, mask)))
    position = effects.IN_PLACE_POSITIONS.get(last)
    is_flagged = position is not None and may_be_true(arguments.get(position + 1, "inplace"))
    result = NOTHING
    if is_flagged or last.endswith("_"):
        write(visit, result := arguments.get(0, "input"), arguments.without_first().everything)
    if last in effects.UPDATES_STATISTICS:
        overwrite(visit, arguments.without_first().everything)
    return result | operate(visit, last, effects.result_of(name), arguments)


def operate(visit: Visit, name: str, kind: Returns, arguments: Arguments) -> Value:
    given = drawn(visit, arguments.everything)
    first = drawn(visit, arguments.get(0, "input")) or given
    opaque = arguments.get(4) if name == "normalize" else NOTHING  # The only function that takes `out` by position.
    opaque = opaque.union(*map(arguments.named, _OPAQUE_OPTIONS))
    if opaque and opaque != only(opaque, Scalar):
        return unknown.run(visit, given)
    if name not in torch_api.METADATA or name in ("allclose", "equal"):
        visit.obligation.recorded(visit, graph_of(visit, given))  # Even where there is no gradient, torch looks.
    if kind is Returns.SCALAR or (name == "type" and len(arguments.positional) == 1 and given == first):
        return SCALAR
    if kind is Returns.DATA:
        overwrite(visit, first if name == "numpy" else NOTHING, at_any_time=True)
        return visit.heap.make(
            PackageData, "array", (visit.area, visit.is_edited, NOTHING), True, name == "numpy"
        ).alone
    leaf = KEPT if may_be_true(arguments.named("requires_grad")) else NOTHING
    has_indices = kind is Returns.NEW and may_give_indices(name, arguments.without_first())
    numbers = None if has_indices else dtypes.of_result(visit, name, kind, arguments)
    if kind is Returns.NO_GRAPH:
        return make(visit, leaf, numbers=numbers)
    operands = first if name in torch_api.FIRST_OPERAND_ONLY else given
    may_be_listed = kind in (Returns.ALIAS, Returns.ALIASES) and name not in torch_api.FIRST_OPERAND_ONLY
    aliased = frozenset(
        each
        for each in (operands | opened(visit, only(given, Collection)) if may_be_listed else operands)
        if isinstance(each, (Tensor, Unknown)) or (isinstance(each, PackageData) and each.keeps)
    )
    if kind is Returns.DETACHED:
        # Given a tensor, a legacy constructor returns it with its graph.
        passed = frozenset(each for each in aliased if isinstance(each, Tensor) and name in torch_api.LEGACY_FACTORIES)
        return detached(visit, aliased, leaf, numbers) | view(visit, passed - first if name == "new" else passed)
    operands |= requiring_grad(visit) if leaf else NOTHING
    is_cast = visit.obligation.minds_memory and dtypes.is_cast(name, arguments)
    if kind is Returns.ALIAS and aliased == operands and name in torch_api.FIRST_OPERAND_ONLY and not is_cast:
        return view(visit, aliased)
    result = derive(visit, operands, name=name, saves=name in ("mean", "sum") and all_save(given), numbers=numbers)
    if kind is Returns.ALIAS:
        return view(visit, aliased) | result
    if kind is Returns.ALIASES:
        return visit.collection(
            "tuple", view(visit, aliased) if aliased == first else view(visit, aliased) | result
        ).alone
    if kind is Returns.NEW:
        return result | nested(visit, result) if has_indices else result
    if kind is Returns.NEW_OR_SEVERAL:
        return result if name == "where" and len(arguments.positional) == 3 else result | nested(visit, result)
    pair = visit.tuple_of(result, make(visit, NOTHING, "indices", numbers=ElementKind.WHOLE), kind="record").alone
    dimension = arguments.get(1, "dim") | arguments.named("axis")
    if kind is Returns.WITH_INDICES or (dimension and all(isinstance(each, Scalar) for each in dimension)):
        return pair
    is_pairwise = name in ("max", "min") and len(arguments.positional) > 1 and dimension == only(dimension, Tensor)
    return result if is_pairwise or not dimension else result | pair
