"""The functions of Python and torch that move values around, and so need more than a row in a table."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial

from torchlint.proofs.libraries import packages, tensors
from torchlint.proofs.python import (
    attributes,
    calls,
    classes,
    containers,
    control,
    imports,
    iteration,
    names,
    operators,
    unknown,
    wrappers,
)
from torchlint.proofs.state.objects import (
    NONE,
    NOTHING,
    SCALAR,
    Arguments,
    Class,
    Collection,
    Imported,
    Instance,
    Iterator,
    Key,
    Layer,
    Selector,
    Super,
    Unknown,
    Value,
    Wrapper,
    keys_of,
    only,
    strings,
)
from torchlint.proofs.state.variables import parameters
from torchlint.proofs.state.visit import Visit


def _collect(kind: str, visit: Visit, arguments: Arguments) -> Value:
    made = visit.collection(kind)
    containers.fill(visit, made, arguments)
    return made.alone


def _sorted(visit: Visit, arguments: Arguments) -> Value:
    made = _collect("list", visit, arguments)
    operators.order(visit, iteration.items(visit, made), arguments.named("key"))
    return made


def _defaultdict(visit: Visit, arguments: Arguments) -> Value:
    made = visit.collection("dict", part="defaults")
    visit.write(made, Key.INNER, arguments.get(0) | NONE)
    containers.fill(visit, made, arguments.without_first())
    visit.write(made, Key.KEYS, SCALAR)
    return made.alone


def _lazy(kind: str, visit: Visit, arguments: Arguments) -> Value:
    if not arguments.more_positional and "repeat" not in arguments.keywords:
        return iteration.lazily(visit, kind, *arguments.positional).alone
    if kind in ("map", "filter"):
        return unknown.run(visit, arguments.everything)
    return iteration.lazily(visit, "zip any" if kind == "zip" else kind, arguments.everything).alone


def _product(visit: Visit, arguments: Arguments) -> Value:
    """It draws all that it needs at once."""
    return visit.collection("list", iteration.items(visit, _lazy("zip", visit, arguments)), "product").alone


def _over_first(visit: Visit, arguments: Arguments) -> Value:
    return iteration.lazily(visit, "chain", arguments.get(0, "iterable")).alone


def _iter(visit: Visit, arguments: Arguments) -> Value:
    return unknown.run(visit, arguments.everything) if len(arguments.positional) > 1 else _over_first(visit, arguments)


def _enumerate(visit: Visit, arguments: Arguments) -> Value:
    return iteration.lazily(visit, "zip", SCALAR, arguments.get(0, "iterable")).alone


def _extreme(visit: Visit, arguments: Arguments) -> Value:
    is_listed = len(arguments.positional) > 1 or bool(arguments.more_positional)
    found = NOTHING if len(arguments.positional) > 1 else iteration.items(visit, arguments.get(0))
    found |= arguments.more_positional.union(*arguments.positional) if is_listed else NOTHING
    operators.order(visit, found, arguments.named("key"))
    return found | arguments.named("default")


def _sum(visit: Visit, arguments: Arguments) -> Value:
    start, terms = arguments.get(1, "start") or SCALAR, iteration.items(visit, arguments.get(0))
    once = operators.binary(visit, ast.Add(), start, terms)
    return start | once | operators.binary(visit, ast.Add(), once, terms)


def _test_all(visit: Visit, arguments: Arguments) -> Value:
    iteration.items(visit, arguments.get(0))
    return SCALAR


def _elementwise(visit: Visit, arguments: Arguments) -> Value:
    given = arguments.everything
    instances = only(given, Instance)
    return operators.binary(visit, ast.Mult(), given - instances, SCALAR) | (
        unknown.run(visit, given) if instances else NOTHING
    )


def _divmod(visit: Visit, arguments: Arguments) -> Value:
    return visit.collection("tuple", _elementwise(visit, arguments)).alone


def _getattr(visit: Visit, arguments: Arguments) -> Value:
    holders, wanted, default = arguments.get(0), strings(arguments.get(1)), arguments.get(2)
    if wanted is None:
        return attributes.find_any(visit, holders) | default
    read = attributes.find if default else attributes.load
    return containers.fallback(default).union(*(read(visit, holders, name) for name in wanted))


def _hasattr(visit: Visit, arguments: Arguments) -> Value:
    _getattr(
        visit, Arguments.of(only(arguments.get(0), Instance, Unknown), arguments.get(1), NONE)
    )  # It runs a property.
    return SCALAR


def _setattr(visit: Visit, arguments: Arguments) -> Value:
    for name in keys_of(arguments.get(1)):
        attributes.store(visit, arguments.get(0), name, arguments.get(2))
    return NONE


def _type(visit: Visit, arguments: Arguments) -> Value:
    if len(arguments.positional) != 1:
        return unknown.run(visit, arguments.everything)
    found = NOTHING
    for each in arguments.get(0):
        found |= each.cls.alone if isinstance(each, Instance) else visit.heap.make(Wrapper, "type", None).alone
    return found


def _super(visit: Visit, arguments: Arguments) -> Value:
    function = visit.activation.function
    if len(arguments.positional) == 2:
        owners, receivers = arguments.positional
    elif function and function.owner and isinstance(function.node, ast.FunctionDef) and parameters(function.node.args):
        owners, receivers = function.owner.alone, names.load(visit, parameters(function.node.args)[0])
    else:
        return unknown.run(visit, visit.all_variables())
    found = [
        visit.heap.make(Super, each, receivers).alone if isinstance(each, Class) else unknown.run(visit, receivers)
        for each in owners
    ]
    return NOTHING.union(*found)


def _run_text(visit: Visit, arguments: Arguments) -> Value:
    """`exec`, `eval` and `locals` reach every variable in scope."""
    scope, reached = visit.scope, arguments.everything | visit.all_variables()
    while scope.parent is not None:
        reached, scope = reached | visit.load(scope), scope.parent
    return unknown.run(visit, reached | scope.alone)


def _vars(visit: Visit, arguments: Arguments) -> Value:
    return attributes.load(visit, arguments.get(0), "__dict__") if arguments.positional else _run_text(visit, arguments)


def _identity(visit: Visit, arguments: Arguments) -> Value:
    visit.identify(arguments.everything)
    return SCALAR


def _import_module(visit: Visit, arguments: Arguments) -> Value:
    wanted = strings(arguments.get(0, "name"))
    if wanted is None or any(name.startswith(".") or not name for name in wanted):
        return packages.load_by_name(visit)
    return NOTHING.union(*(imports.module(visit, name) for name in wanted))


def _dataclass(visit: Visit, arguments: Arguments) -> Value:
    for each in arguments.get(0):
        if isinstance(each, Class):
            visit.write(each, classes.DATACLASS, SCALAR)
    return arguments.get(0) or packages.named(visit, "dataclasses.dataclass")


def _field(visit: Visit, arguments: Arguments) -> Value:
    factories = arguments.named("default_factory")
    if visit.defining:
        builtins = frozenset(
            each for each in only(factories, Imported) if getattr(each, "name", "").startswith("builtins.")
        )
        visit.write(visit.defining, classes.FACTORIES, factories - builtins)
    return arguments.named("default") | calls.call(visit, factories, Arguments())


def _wraps(visit: Visit, arguments: Arguments) -> Value:
    return wrappers.wrap(visit, "transparent", Arguments.of(arguments.get(0, "wrapped")))


def _loader(visit: Visit, arguments: Arguments) -> Value:
    loader = visit.heap.make(Iterator, "loader", visit.site())
    listed = ("dataset", "batch_size", "shuffle", "sampler", "batch_sampler", "num_workers", "collate_fn")
    for position, name in enumerate((*listed, "pin_memory", "drop_last", "timeout", "worker_init_fn")):
        value = arguments.get(position, name)
        may_be_absent = name not in arguments.keywords or arguments.has_optional_keywords
        visit.store(
            loader,
            name,
            value | NONE if may_be_absent and position >= len(arguments.positional) and position else value,
        )
    visit.write(loader, iteration.UNBATCHED, arguments.get(1, "batch_size") & NONE)
    return loader.alone


def _parameter(visit: Visit, arguments: Arguments) -> Value:
    tensors.overwrite(visit, arguments.everything, at_any_time=True)
    return tensors.parameters(visit)


def _variable(visit: Visit, arguments: Arguments) -> Value:
    """`Variable(x)` is `x.detach()`."""
    flag = arguments.get(1, "requires_grad")
    return tensors.call_function(visit, "torch.detach", Arguments([arguments.get(0, "data")], {"requires_grad": flag}))


def _parallel(is_distributed: bool, visit: Visit, arguments: Arguments) -> Value:
    """The wrapper is taken for the module itself."""
    wrapped = arguments.get(0, "module")
    for each in wrapped:
        if isinstance(each, (Instance, Layer)):
            visit.write(each, "module", each.alone)
            visit.write(each, Key.DISTRIBUTED, SCALAR if is_distributed else NOTHING)
    return wrapped


def _differentiate(visit: Visit, arguments: Arguments) -> Value:
    tensors.differentiate(visit, arguments.everything)
    given = tensors.opened(visit, arguments.get(2, "grad_outputs"))  # They may come back as they are.
    return visit.collection("tuple", tensors.requiring_grad(visit) | NONE | (given - only(given, Collection))).alone


def _read_grad_mode(visit: Visit, arguments: Arguments) -> Value:
    visit.obligation.on_grad_mode(visit)
    return SCALAR


def _choose(visit: Visit, arguments: Arguments) -> Value:
    return containers.load_item(visit, arguments.get(0, "seq"), Selector(SCALAR))


def _progress(visit: Visit, arguments: Arguments) -> Value:
    return iteration.lazily(visit, "chain", SCALAR).alone


def _raised(visit: Visit, arguments: Arguments) -> Value:
    return packages.held_by(visit, control.raised(visit))


def _each(names: str, function: Callable[[Visit, Arguments], Value]) -> dict[str, Callable[[Visit, Arguments], Value]]:
    return {name if "." in name else f"builtins.{name}": function for name in names.split()}


FUNCTIONS = {
    **_each("list collections.deque", partial(_collect, "list")),
    **_each("sorted", _sorted),
    **_each("slice", lambda visit, arguments: containers.make_slice(visit, arguments.everything)),
    **_each("tuple", partial(_collect, "tuple")),
    **_each("set frozenset", partial(_collect, "set")),
    **_each("dict collections.OrderedDict", partial(_collect, "dict")),
    **_each("collections.defaultdict", _defaultdict),
    **_each("zip", partial(_lazy, "zip")),
    **_each("itertools.product", _product),
    **_each("map", partial(_lazy, "map")),
    **_each("filter", partial(_lazy, "filter")),
    **_each("itertools.chain", partial(_lazy, "chain")),
    **_each("reversed itertools.cycle itertools.islice tqdm.tqdm rich.progress.track", _over_first),
    **_each("tqdm.trange", _progress),
    **_each("iter", _iter),
    **_each("enumerate", _enumerate),
    **_each("next", lambda visit, arguments: iteration.items(visit, arguments.get(0)) | arguments.get(1)),
    **_each("random.choice", _choose),
    **_each("min max", _extreme),
    **_each("sum", _sum),
    **_each("any all", _test_all),
    **_each("abs pow round", _elementwise),
    **_each("divmod", _divmod),
    **_each("getattr", _getattr),
    **_each("hasattr", _hasattr),
    **_each("setattr", _setattr),
    **_each("type", _type),
    **_each("super", _super),
    **_each("exec eval locals", _run_text),
    **_each("vars", _vars),
    **_each("globals", lambda visit, _: visit.namespace(names.module_of(visit.scope))),
    **_each("id hash", _identity),
    **_each("importlib.import_module", _import_module),
    **_each("dataclasses.dataclass", _dataclass),
    **_each("dataclasses.field", _field),
    **_each("functools.wraps", _wraps),
    **_each("sys.exc_info sys.exception", _raised),
    **_each("typing.cast", lambda _, arguments: arguments.get(1, "val")),
    **_each("torch.utils.data.DataLoader", _loader),
    **_each("torch.nn.Parameter", _parameter),
    **_each("torch.autograd.Variable", _variable),
    **_each("torch.nn.DataParallel", partial(_parallel, False)),
    **_each("torch.nn.parallel.DistributedDataParallel", partial(_parallel, True)),
    **_each("torch.autograd.grad torch.autograd.backward", _differentiate),
    **_each("torch.is_grad_enabled torch.is_inference_mode_enabled", _read_grad_mode),
}
