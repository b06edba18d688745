"""Packages with a table of effects, and the data that they make."""

from __future__ import annotations

from collections.abc import Hashable

from torchlint.proofs.libraries import command_line, modules, special_functions, switches, tensors, text
from torchlint.proofs.python import calls, classes, containers, iteration, names, unknown, wrappers
from torchlint.proofs.state.objects import (
    DROPPED,
    FLOATING_TYPE,
    KEPT,
    NONE,
    NOTHING,
    OTHER_TYPE,
    ROUTINES,
    SCALAR,
    TRUE,
    UNKNOWN,
    UNPICKLED,
    Arguments,
    BuiltinMethod,
    Class,
    Collection,
    CommandLine,
    Imported,
    Instance,
    Iterator,
    Key,
    Layer,
    Object,
    PackageData,
    Scalar,
    Selector,
    Tensor,
    TensorMethod,
    Unknown,
    Value,
    Wrapper,
    may_be_true,
    only,
)
from torchlint.proofs.state.visit import Visit
from torchlint.tables import effects, torch_api
from torchlint.tables.effects import Effects

_TENSOR_LIKE = ("array", "made", UNPICKLED)
_ACTIVE_DATA = (UNPICKLED, "torch.distributions")
_CALLABLE = (*ROUTINES, BuiltinMethod, TensorMethod, Class, Imported, Layer, Instance)


def named(visit: Visit, name: str) -> Value:
    known = visit.program.package_members
    if name not in known:
        if (found := _named(visit, name)) >= UNKNOWN:  # Naming it may have had effects.
            return found
        known[name] = found
    return known[name]


def _named(visit: Visit, name: str) -> Value:
    name = effects.canonical(name)
    found = effects.effects_of(name)
    if found is Effects.WATCHES:
        visit.gap("can reach tensors that it is not given")
    if name == "sys.modules" or name.partition(".")[0] == "__main__":
        return load_by_name(visit)
    if name in effects.CAPTURES_TEXT:
        text.capture(visit)
    if name in effects.SCALAR_NAMES:
        return SCALAR
    if name in effects.FLOATING_TYPES or name in effects.WHOLE_TYPES:
        return FLOATING_TYPE if name in effects.FLOATING_TYPES else OTHER_TYPE
    if name in effects.SETTINGS:
        return visit.heap.make(PackageData, name, None).alone
    if name.partition(".")[0] not in effects.PACKAGES or name.count(".") > effects.MAX_DEPTH:
        return UNKNOWN
    return visit.heap.make(Imported, name).alone


def any_member(visit: Visit, name: str) -> Value:
    """One that is chosen by a computed name, such as an optimizer or a model of torchvision's."""
    return named(visit, f"{name}.Any") if name in effects.UNIFORM else unknown.run(visit)


def load_by_name(visit: Visit) -> Value:
    """The modules that are known to matter are this one and the linted one."""
    linted = visit.program.modules[visit.program.project.path]
    return unknown.run(visit, names.module_of(visit.scope).alone | linted.alone)


def call(visit: Visit, name: str, arguments: Arguments) -> Value:
    if (special := special_functions.FUNCTIONS.get(name)) is not None:
        return special(visit, arguments)
    if name in command_line.MAKERS:
        return command_line.MAKERS[name](visit, arguments)
    if name in switches.NAMES:
        return switches.make(visit, name, arguments)
    if name in wrappers.KINDS:
        return wrappers.wrap(visit, wrappers.KINDS[name], arguments)
    given = arguments.everything
    if name in effects.TO_TEXT:
        return text.of(visit, given)
    if name in effects.SCALAR_FUNCTIONS:
        iteration.items(visit, given if name == "torch.Size" else NOTHING)
        return SCALAR
    if name in effects.TRANSPARENT:
        if name.startswith("copy.") and tensors.opened(visit, given) >= UNKNOWN:
            visit.obligation.on_unknown(visit)
        options = arguments.without_first().everything if arguments.positional else NOTHING
        if options != only(options, Scalar):
            return unknown.run(visit, given)
        by_keyword = frozenset(each for each in given if not isinstance(each, Scalar))
        return arguments.get(0) or by_keyword | visit.heap.make(Wrapper, "transparent", None).alone
    if name.startswith(effects.UPDATING_PREFIXES):
        updated = arguments.get(0) or given
        tensors.overwrite(visit, updated)
        if "clip" in name:
            visit.obligation.on_inspect(visit, tensors.graph_of(visit, updated | iteration.items(visit, updated)))
            return tensors.make(visit, NOTHING) if "norm" in name else NONE
        if "shuffle" not in name:
            return updated
        modules.reorder(visit, updated)
        tensors.write(visit, only(updated, Tensor), NOTHING)
        return unknown.run(visit, updated) if only(updated, Instance) else NONE
    last = name.rpartition(".")[2]
    if "register" in last or (last in ("update", "setdefault") and name.startswith(effects.MODEL_PACKAGES)):
        modules.extend_package(visit, name, tensors.opened(visit, given))
        return unknown.run(visit, given)
    found = effects.effects_of(name)
    if found is Effects.OPERATION:
        return tensors.call_function(visit, name, arguments)
    if found is Effects.LAYER:
        return modules.make(visit, name, arguments)
    if found is Effects.LOADS_BY_NAME:
        return load_by_name(visit) | unknown.run(visit, given)
    is_in_place = name.startswith(effects.WITH_RISKY_FLAGS) and any(each >= TRUE for each in arguments.positional)
    if found is Effects.ANYTHING or is_in_place or may_be_true(arguments.keywords.get("inplace", NOTHING)):
        return unknown.run(visit, given)
    if name in effects.CAPTURES_TEXT or (name.startswith("logging.") and not effects.only_shows(name)):
        classes.install(visit, only(given, Instance))
    if found in (Effects.HOLDS, Effects.COMPUTES):
        is_array = name.startswith("numpy.") and not name.startswith(effects.CALLS_WHAT_IT_HOLDS)
        site = _site(visit, given)
        made = (
            _array(visit, given)
            if is_array
            else visit.heap.make(PackageData, name, site, True, found is Effects.COMPUTES)
        )
        result = call_method(visit, made, "__call__", arguments)
        if name.startswith(effects.OPTIMIZERS) and "scheduler" not in name:  # It reads the gradients of what it holds.
            visit.obligation.on_inspect(visit, tensors.graph_of(visit, made.alone))
        return made.alone if _is_class(name) else result  # A class returns nothing but itself.
    if _is_class(name) and any(isinstance(each, ROUTINES) for each in given):  # It may call them at any time.
        return unknown.run(visit, given)
    if found is not Effects.READS and only(given, Class, Instance, Layer):
        return unknown.run(visit, given)
    if name in effects.PICKLES:
        visit.program.pickled |= given
    streams = arguments.named("file") | arguments.named("stream")
    is_shown = effects.only_shows(name) and streams == only(streams, Imported, Scalar)
    text.write_out(visit, NOTHING if name.startswith(effects.ONLY_COMPUTES) else given, is_shown=is_shown)
    decorated = _read(visit, given)
    if found is Effects.READS and name != "builtins.print":
        notify(visit, only(given, *ROUTINES))
    is_plain = name == "numpy.load" and not may_be_true(arguments.get(2, "allow_pickle"))
    maker = UNPICKLED if found is Effects.UNPICKLES and not is_plain else "made"
    made = visit.heap.make(PackageData, maker, (visit.area, visit.is_edited), found is not Effects.READS, is_plain)
    return made.alone | decorated


def _is_class(name: str) -> bool:
    return name.rpartition(".")[2][0].isupper()


def _site(visit: Visit, given: Value) -> Hashable:
    """Callers share what one call makes, unless they differ in a way that could matter."""
    return visit.node, visit.is_edited, tensors.graph_of(visit, given)


def _array(visit: Visit, given: Value) -> PackageData:
    return visit.heap.make(
        PackageData, "array", (visit.area, visit.is_edited, tensors.graph_of(visit, given)), True, True
    )


def _read(visit: Visit, given: Value) -> Value:
    """Reading draws from what is lazy, and calls functions. They, and what they return, may come back."""
    if all(isinstance(each, (Scalar, Tensor, PackageData)) for each in given):
        return NOTHING
    inside = tensors.opened(visit, only(given, Collection)) | given
    iteration.items(visit, only(inside, Iterator, Instance))
    for name in effects.STREAM_METHODS:
        calls.call_method(visit, only(given, Instance), name, Arguments.any_of(SCALAR))
    if called := only(given, *ROUTINES):
        others = given - called
        data = visit.heap.make(PackageData, "callback", _site(visit, others))
        visit.store(data, None, frozenset(each for each in others if not isinstance(each, Scalar)))
        return calls.call(visit, called, Arguments.any_of(held_by(visit, data))) | called
    return NOTHING


def notify(visit: Visit, added: Value) -> None:
    """A logger may call a filter or a handler that it was given at any earlier time."""
    listeners = visit.heap.make(PackageData, "listeners", None)
    visit.store(listeners, None, added)
    if added:
        text.capture(visit)
    if visit.is_edited and visit.load(listeners):
        visit.obligation.on_unknown(visit)


def held_by(visit: Visit, data: PackageData) -> Value:
    return data.alone | visit.load(data)


def use(visit: Visit, data: PackageData) -> Value:
    """It calls, indexes and iterates over what it holds, and what comes of that may come out."""
    if visit.load(data):
        visit.summarise(("use", data), lambda inner: _keep(inner, data, _exercise(inner, data)))
    held = held_by(visit, data)
    is_recorded = visit.is_edited and tensors.graph_of(visit, held)  # It may index them, or compute with them.
    if not is_recorded:
        return held
    computed = tensors.derive(visit, held, "used")
    if not data.maker.startswith(effects.OPTIMIZERS) and tensors.graph_of(visit, _tensors_in(visit, data)) >= KEPT:
        visit.store(data, None, computed)  # As a `Counter` keeps its sums.
    return held | computed


def _tensors_in(visit: Visit, data: PackageData) -> Value:
    return only(tensors.opened(visit, data.alone), Tensor)


def _exercise(visit: Visit, data: PackageData) -> Value:
    held = tensors.opened(visit, data.alone)
    makers = [each.maker for each in held if isinstance(each, PackageData)]
    objects = frozenset(
        each for each in held if isinstance(each, (Instance, CommandLine)) and _has_public_members(visit, each)
    )
    if objects and not data.maker.startswith(effects.ONLY_CALLS_AND_INDEXES):
        unknown.run(visit, objects)
    sources = only(held, Iterator, Instance) | frozenset(filter(modules.is_sequence, held))
    keys = SCALAR | (held - sources if sources and tensors.graph_of(visit, held) >= DROPPED else NOTHING)
    found = iteration.items(visit, sources) | containers.load_item(visit, sources, Selector(keys))
    if held >= UNKNOWN and any(maker.startswith(effects.CALLS_WHAT_IT_HOLDS) for maker in makers):
        unknown.run(visit, held)
    if called := _callables(held):
        passed = data.alone | (visit.load(data) - called) if data.copies else held
        if data.maker.startswith(effects.GIVES_IMAGES):
            image = visit.heap.make(PackageData, "array", data, True, True)
            _keep(visit, image, passed - data.alone)
            passed = held_by(visit, image)
        found |= calls.call(visit, called, Arguments.any_of(passed))
    if any(maker.startswith("torch.distributions") for maker in makers):  # These cache what they compute.
        found |= tensors.derive(visit, held, data)
    return found | held


def _has_public_members(visit: Visit, held: Instance | CommandLine) -> bool:
    """Those that do something, or lead to the dropped graph."""
    listed = classes.member_names(visit, held.cls) if isinstance(held, Instance) else ()
    inside = tensors.opened(visit, visit.load(held))
    has_methods = not {"__init__", "__call__"}.issuperset(listed)
    return has_methods or bool(_callables(inside)) or tensors.graph_of(visit, inside) >= DROPPED


def _callables(value: Value) -> Value:
    return frozenset(each for each in value if isinstance(each, _CALLABLE) and not _is_inert(each))


def _keep(visit: Visit, data: PackageData, value: Value, *, is_put_in: bool = False) -> None:
    if data.copies:
        value = tensors.opened(visit, value)
        is_numeric = data.maker.startswith(effects.NUMERIC) and not is_put_in and value.isdisjoint(_object(visit))
        kinds = ("dict",) if is_numeric else ("dict", "list", "set")
        visit.write(data, Key.INNER, frozenset([each for each in value if _is_changeable(visit, each, kinds)]))
        value = frozenset([each for each in value if not _is_copied(each)])
    if data.keeps:  # It may change them, as an optimizer does, or share their memory, as an array does.
        tensors.overwrite(visit, only(value, Tensor), at_any_time=True)
        visit.store(data, None, frozenset(each for each in value if not _is_inert(each)) - data.alone)


def _object(visit: Visit) -> Value:
    return named(visit, "builtins.object") | visit.constant("object") | visit.constant("O")


def _is_changeable(visit: Visit, held: Object, kinds: tuple[str, ...]) -> bool:
    if isinstance(held, PackageData):
        is_container = "list" in kinds and not held.maker.startswith(effects.NUMERIC)
        return is_container or bool(visit.read(held, Key.INNER))
    return isinstance(held, Collection) and held.kind in kinds


def _put(visit: Visit, data: PackageData, value: Value) -> None:
    _keep(visit, data, value, is_put_in=True)
    pass_on(visit, data, value)
    if not data.keeps:  # It may be a list after all, as the lines of a file are.
        visit.store(data, None, _callables(tensors.opened(visit, value)))


def pass_on(visit: Visit, data: PackageData, value: Value) -> None:
    """What seems to be put into it may go into a container that it was given, and has handed back."""
    if visit.read(data, Key.INNER) or not data.keeps:  # A logger is one object, however often it is asked for.
        inside = tensors.opened(visit, value)
        if _callables(inside) or inside >= UNKNOWN or tensors.graph_of(visit, only(inside, Tensor)):
            unknown.run(visit, visit.read(data, Key.INNER) | value)


def _is_copied(held: object) -> bool:
    return isinstance(held, Collection) or (isinstance(held, PackageData) and not held.maker.startswith(_ACTIVE_DATA))


def combined(visit: Visit, operands: Value) -> Value:
    """The result of arithmetic on data."""
    made = _array(visit, operands)
    _keep(visit, made, operands)
    return held_by(visit, made)


def _is_inert(held: object) -> bool:
    return isinstance(held, Scalar) or (isinstance(held, Imported) and effects.is_inert(held.name))


def write(visit: Visit, data: PackageData, value: Value) -> None:
    """It may be a container, or a tensor that is changed in place."""
    if data.copies or data.maker in _TENSOR_LIKE:
        tensors.write(visit, only(visit.load(data), Tensor), value)
    _put(visit, data, value)
    if visit.is_edited and (graph := tensors.graph_of(visit, value)):
        _keep(visit, data, tensors.make(visit, visit.obligation.recorded(visit, graph), "written"))


def attribute(visit: Visit, data: PackageData, name: str, is_called: bool) -> Value:
    if name in effects.SCALAR_ATTRIBUTES and not visit.read(data, name):
        scalar = OTHER_TYPE if name == "dtype" else SCALAR
        return scalar if data.copies or data.maker == UNPICKLED else scalar | data.alone | visit.read(data, Key.ANY)
    if name == "__dict__":
        return data.alone
    if name in torch_api.AUTOGRAD_ATTRIBUTES:
        visit.obligation.on_inspect(visit, tensors.graph_of(visit, data.alone))
    assigned = visit.read(data, name)
    if is_called:
        if effects.effects_of(data.maker) is Effects.HOLDS:  # It may be a field that holds a function.
            assigned |= only(visit.read(data, Key.ANY), *_CALLABLE, Unknown)
        return visit.heap.make(BuiltinMethod, name, data).alone | assigned
    if data.maker == UNPICKLED and not tensors.is_attribute(name) and not assigned:
        visit.obligation.on_unknown(visit)  # It may be a property.
    if data.maker.startswith("torch.distributions") or name in torch_api.VIEW_ATTRIBUTES:
        return use(visit, data)
    method = visit.heap.make(BuiltinMethod, name, data).alone if name in ("backward", "register_hook") else NOTHING
    return data.alone | visit.read(data, Key.ANY) | assigned | method


def call_method(visit: Visit, data: PackageData, name: str, arguments: Arguments) -> Value:
    given = arguments.everything
    if not data.keeps:
        notify(visit, only(given, *ROUTINES))
        text.write_out(visit, given, is_shown=name in effects.SHOWING_METHODS)
        if name in ("append", "extend", "insert"):
            _put(visit, data, given)
        if name in effects.RUNS_MODELS:
            calls.call(
                visit,
                arguments.get(0, "model"),
                Arguments.any_of(tensors.opened(visit, arguments.without_first().everything)),
            )
        return data.alone | _read(visit, given)
    if data.maker == UNPICKLED and name not in effects.UNPICKLED_METHODS:
        linted = visit.program.modules[visit.program.project.path]
        defined = only(visit.load(linted), Class)  # It may be an instance of any of them.
        return unknown.run(visit, data.alone | given | defined)
    if data.maker.startswith(("pandas.", "array")) and name not in effects.PLAIN_ACCESS:  # As `to_pickle`.
        text.write_out(visit, data.alone, is_shown=False)
    if any(type(each) is Imported and each.name in effects.TO_TEXT for each in given):  # As a dtype, or to be mapped.
        text.write_out(visit, data.alone | given, is_shown=False)
    if name == "shuffle":
        call(visit, "random.shuffle", arguments)
    result = NOTHING
    if tensors.is_method(name) and not data.maker.startswith("torch.distributions"):
        result = tensors.call_method(visit, data.alone, name, arguments)
        if name not in effects.KEEPING_METHODS and not _callables(visit.load(data)):
            _read(visit, given)
            is_of_tensor = effects.OPERATIONS.get(name) in effects.NEVER_HOLDS or name == "numpy"
            return result if is_of_tensor else result | held_by(visit, data)
    if not data.maker.startswith(effects.MAY_KEEP_GRAPHS) and (graph := tensors.graph_of(visit, given)) >= DROPPED:
        unknown.escape(visit, graph)
    if not data.maker.startswith(("torch", "array", "types.")):
        visit.identify(given)
    (_put if name in containers.METHODS else _keep)(visit, data, given)
    result |= use(visit, data)
    return result | tensors.derive(visit, result) if tensors.graph_of(visit, result) else result
