"""What a function's index suggests that it does. This decides what is worth walking, and never what is safe."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import lru_cache

from torchlint.analysis import libraries
from torchlint.project import nodes
from torchlint.project.index import FileIndex, FunctionIndex, Index, memoised
from torchlint.project.nodes import last_name, own_attribute
from torchlint.tables import frameworks, names, torch_api

_CHORES = torch_api.MODULE_METHODS | torch_api.MODULE_MOVES | torch_api.MODULE_CHORES
_MODEL_METHODS = frameworks.CLIP.forward_methods | {"forward"}
_PYTHON_NAMES = frozenset({*dir(builtins), "cls"})
_NUMBER_TYPES = frozenset({"float", "int", "bool", "Optional", "typing"})
_CALL_HOPS = 2


def is_forward(function: FunctionIndex) -> bool:
    return function.name.lstrip("_").startswith("forward")


@memoised
def calls_backward(code: Index) -> bool:
    """`manual_backward` and its like count."""
    return code.mentions("backward") and any(name.endswith("backward") for name in code.called)


@memoised
def calls_grad(code: Index) -> bool:
    return code.calls("grad") and any(each == "grad" or each.endswith("autograd.grad") for each in code.callees)


def takes_gradients(code: Index) -> bool:
    return code.calls("backward") or calls_grad(code)


def _differentiates(code: Index) -> bool:
    return calls_backward(code) or calls_grad(code)


@memoised
def differentiating(file: FileIndex) -> frozenset[str]:
    """The functions that take gradients, or call one that does."""
    return with_callers(file, ("backward", "grad"), _differentiates)


@memoised
def freezing(file: FileIndex) -> frozenset[str]:
    """The functions that set `requires_grad` or detach in place, or call one that does."""
    words = ("requires_grad", "detach_")
    return with_callers(file, words, lambda function: function.mentions("requires_grad") or function.calls("detach_"))


def with_callers(file: FileIndex, words: Iterable[str], test: Callable[[FunctionIndex], bool]) -> frozenset[str]:
    """The functions that pass the test, which takes one of `words`, and those of the file that call one."""
    found = newest = {each.name for each in file.functions_holding(*words) if test(each)}
    for _ in range(_CALL_HOPS):
        called = newest - {"__init__", "forward"}
        newest = {each.name for each in file.functions_holding(*called) if each.calls(*called)} - found
        found = found | newest
    return frozenset(found)


def sets_eval_mode(code: Index) -> bool:
    return any(not call.args for call in code.calls_of("eval"))


@memoised
def has_eval_mode(file: FileIndex) -> bool:
    return any(sets_eval_mode(part) or part.calls("from_pretrained") for part in file.parts("eval", "from_pretrained"))


@memoised
def hooks(file: FileIndex) -> frozenset[str]:
    """The names of the functions that the file may register as forward hooks."""
    calls = [call for part in file.parts("register_forward") for call in part.calls_of(*torch_api.FORWARD_HOOKS)]
    given = (hook for call in calls for hook in (*call.args[:1], *(each.value for each in call.keywords)))
    return frozenset(["__call__", *map(last_name, given)] if calls else ())


@memoised
def builds_module(code: Index) -> bool:
    return any(map(frameworks.builds_module, code.callees))


def builds_object(code: Index) -> bool:
    return any(name[0].isupper() for name in code.called)


@memoised
def own_writes(code: Index) -> dict[str, list[ast.expr]]:
    """The attributes of `self` that it assigns or registers, with the values."""
    found: dict[str, list[ast.expr]] = {}
    for target, value, operator in code.writes:
        if operator is None and (name := own_attribute(target)):
            found.setdefault(name, []).append(value)
    for call in code.calls_of(*torch_api.REGISTRATIONS):
        label = call.args[0] if call.args and own_attribute(call.func) else None
        if type(label) is ast.Constant and type(label.value) is str:
            found.setdefault(label.value, []).append(call.args[-1])
    return found


@memoised
def own_reads(code: Index) -> set[str]:
    """The attributes of `self` that it reads."""
    read = (own_attribute(node) for node in code.nodes(ast.Attribute) if type(node.ctx) is ast.Load)
    return set(filter(None, read))


@memoised
def own_calls(code: Index) -> list[str]:
    """`name` for each `self.name(...)`."""
    return list(filter(None, (own_attribute(call.func) for call in code.nodes(ast.Call))))


@memoised
def kept_on_self(code: Index) -> dict[str, bool]:
    """The attributes in which it may leave a tensor, and whether it also reads each."""
    kept = [target for target, value, _ in code.writes if not nodes.is_number(value)]
    kept += [call.func.value for call in code.calls_of("append") if type(call.func) is ast.Attribute]
    holders = [nodes.without_subscripts(each) for each in kept]
    read = set(map(own_attribute, set(code.nodes(ast.Attribute)).difference(holders)))
    return {name: name in read for name in map(own_attribute, holders) if name}


def number_parameters(code: Index) -> set[str]:
    """The parameters that are annotated as numbers."""
    types = {each.arg: Index(each.annotation) for each in code.nodes(ast.arg) if each.annotation}
    return {name for name, kind in types.items() if kind.has("float", "int", "bool") and kind.names <= _NUMBER_TYPES}


def loops_over_own(code: Index) -> bool:
    """Whether a loop or a comprehension goes over something that `self` holds."""
    return any(own_reads(Index(loop.iter)) for loop in code.nodes(ast.For, ast.comprehension))


@memoised
def uses_own_parts(code: Index) -> bool:
    """Whether a method may run a layer of its object, or use its weights."""
    if code.calls("super") or code.has("weight", "bias") or any(each.startswith("self.") for each in code.callees):
        return True
    given = (argument for call in code.nodes(ast.Call) for argument in call.args)
    return loops_over_own(code) or any(type(each) is ast.Name and each.id == "self" for each in given)


@memoised
def makes_weights(code: Index) -> bool:
    layers = (each.attr for each in code.nodes(ast.Attribute) if last_name(each.value) == "nn")
    has_layer = any(name[0].isupper() and name != "Module" and not name.startswith("Dropout") for name in layers)
    return has_layer or code.mentions("Parameter", "requires_grad")


def adds_hook(code: Index) -> bool:
    return any(name.endswith("_hook") for name in code.called)


def helpers(function: FunctionIndex, called: Iterable[str]) -> list[FunctionIndex]:
    """The file's other functions that have one of these names."""
    by_name = function.file.functions_by_name
    return [each for name in called if name in by_name for each in by_name[name] if each is not function]


def possible_modules(function: FunctionIndex, callees: Iterable[str]) -> list[str]:
    """The callees that are not plainly functions, classes or a tensor's methods."""
    return [callee for callee in callees if _may_be_module(function.file, callee)]


def _may_be_module(file: FileIndex, callee: str) -> bool:
    owner, dot, name = callee.rpartition(".")
    if name in frameworks.FACTORY_METHODS and frameworks.has_factory_method(libraries.imported(file), name):
        return True
    if (name in frameworks.FORWARD_METHODS and callee != "self.forward_features") or callee == "self":
        return True
    if not name.isidentifier():
        return name.endswith("]")
    if owner == "self" and names.is_model(name) and any("property" in each.decorators for each in file.named(name)):
        return True
    if name in file.defined or name in _PYTHON_NAMES or names.is_function(name) or names.is_loss(name):
        return False
    if owner == "self":  # Where the file has no class, anything may be set elsewhere.
        return names.is_model(name) or not file.classes or name in assigned_on_self(file)
    if dot or name in file.imported_names:
        return name.islower() and names.is_held_model(name)
    is_class_name = len(name) > 2 and name[0].isupper() and name[1].islower()
    return names.is_model(name) or not is_class_name or name in file.top.assigned  # `Enc1 = Encoder()`


@memoised
def assigned_on_self(file: FileIndex) -> set[str]:
    return {name for part in file.parts("self") for name in own_writes(part)}


@memoised
def model_calls(function: FunctionIndex) -> list[str]:
    """The callees that may be modules, or helpers of the same file that run one."""
    running = [each.name for each in helpers(function, function.called) if _names_model(each)]
    return [*possible_modules(function, function.callees), *running]


def runs_model(function: FunctionIndex, callees: Collection[str]) -> bool:
    """Whether one of `callees` goes by a model's name, here or in a helper of the same file."""
    if possible_modules(function, filter(_is_model_call, callees)):
        return True
    return any(map(_names_model, helpers(function, {callee.rpartition(".")[2] for callee in callees})))


@memoised
def _names_model(function: FunctionIndex) -> bool:
    return bool(possible_modules(function, filter(_is_model_call, function.callees)))


@lru_cache(maxsize=16384)
def _is_model_call(callee: str) -> bool:
    name = callee.rpartition(".")[2]
    is_named = name.isidentifier() and names.is_model(name)
    return callee == "self" or is_named or (name != callee and name in _MODEL_METHODS)


@memoised
def model_method_calls(code: Index) -> list[str]:
    """The callees that are methods of something with a model's name, as in `model.decode(x)`."""
    parts = ((callee, *callee.split(".")[-2:]) for callee in code.callees if "." in callee)
    return [
        callee
        for callee, owner, method in parts
        if owner.isidentifier() and names.is_model(owner) and method not in _CHORES
    ]


def fed_by(function: FunctionIndex, callees: Collection[str]) -> list[tuple[ast.AST, Index]]:
    """The steps that call one of `callees`, or name a variable that may hold something that came of it."""
    wanted, holders = set(callees), set[str]()
    found: dict[ast.AST, Index] = {}
    for _ in range(2 if function.has_loop else 1) if wanted else ():
        for node, step in _steps(function):
            is_fed = not (wanted.isdisjoint(step.callees) and wanted.isdisjoint(step.called))
            if node not in found and (is_fed or (holders and not holders.isdisjoint(step.names))):
                found[node] = step
                holders.update(name for target in _written(node) for name in Index(target).names)
                holders -= {"self", "print"}
    return list(found.items())


@memoised
def _steps(function: FunctionIndex) -> list[tuple[ast.AST, Index]]:
    """Its simple statements and the headings of its compound ones, in order."""
    return [(node, Index(*parts)) for node, parts in _headings(function.node.body, bool(function.name))]


def _headings(block: list[ast.stmt], enters_definitions: bool) -> Iterator[tuple[ast.AST, list[ast.AST]]]:
    for node in nodes.statements(block):
        if isinstance(node, nodes.DEFINITIONS):
            yield from _headings(node.body, True) if enters_definitions else ()
        elif isinstance(node, (ast.For, ast.AsyncFor)):
            yield node, [node.target, node.iter]
        elif isinstance(node, (ast.If, ast.While)):
            yield node, [node.test]
        elif isinstance(node, (ast.With, ast.AsyncWith)):
            yield node, [*node.items]
        elif not hasattr(node, "body") and type(node) is not ast.Match:
            yield node, [node]


def _written(node: ast.AST) -> list[ast.expr]:
    if type(node) is ast.Assign:
        return node.targets
    if isinstance(node, (ast.With, ast.AsyncWith)):
        return [item.optional_vars for item in node.items if item.optional_vars]
    if type(node) is ast.Expr and type(node.value) is ast.Call:
        return [getattr(node.value.func, "value", node.value.func)]
    return [node.target] if hasattr(node, "target") else []


@memoised
def has_global_switch(file: FileIndex) -> bool:
    """Whether a statement turns grad off for whatever runs next: at the top level, or with no way back on."""
    parts = [part for part in file.parts("set_grad_enabled") if part.calls("set_grad_enabled")]
    is_final = sum(len(part.calls_of("set_grad_enabled")) for part in parts) == 1 and not file.mentions("backward")
    return any(_switches_off(part) for part in parts if is_final or part is file.top)


def _switches_off(code: Index) -> bool:
    values = [*(node.value for node in code.nodes(ast.Expr)), *(write.value for write in code.writes)]
    calls = (call for call in code.calls_of("set_grad_enabled") if call in values)
    return any(nodes.is_constant(argument, False) for call in calls for argument in call.args)


@memoised
def shared_names(file: FileIndex) -> set[str]:
    """Variables that some function declares `global` or `nonlocal`."""
    parts = file.parts("global", "nonlocal")
    return {name for part in parts for each in part.nodes(ast.Global, ast.Nonlocal) for name in each.names}


@memoised
def indirect_attributes(file: FileIndex) -> set[str]:
    """Attributes that are read in ways that the walk does not follow: `attrgetter`, patterns, tabled lambdas."""
    found: set[str] = set()
    for part in file.parts("attrgetter", "lambda", "case"):
        found.update(name for pattern in part.nodes(ast.MatchClass) for name in pattern.kwd_attrs)
        for call in part.calls_of("attrgetter"):
            found.update(name for string in Index(call).strings for name in string.split("."))
        held = [argument for call in part.calls_of("property") for argument in call.args]
        held += [value for table in part.nodes(ast.Dict) for value in table.values]
        found.update(name for each in held if type(each) is ast.Lambda for name in Index(each).attributes)
    return found


@memoised
def looked_up_affixes(file: FileIndex) -> tuple[str, ...]:
    """The fixed parts of the names that the file puts together, as in `getattr(self, f"{split}_loss")`."""
    labels = (label for part in file.parts("getattr") for call in part.calls_of("getattr") for label in call.args[1:2])
    strings = (string for label in labels if type(label) is not ast.Constant for string in Index(label).strings)
    parts = (part for string in strings for part in string.replace("%s", "{}").replace("}", "{").split("{"))
    return tuple(part for part in parts if len(part) > 1 and part.isidentifier())


def reads_through(file: FileIndex, owners: Collection[str], attribute: str) -> bool:
    """Whether the file has `owner.attribute` for one of these owners."""
    found = (node for part in file.parts(attribute) for node in part.nodes(ast.Attribute) if node.attr == attribute)
    return any(last_name(node.value) in owners for node in found)


def takes_as_value(code: Index, name: str) -> bool:
    """Whether it reads a variable or an attribute of this name, other than to call it."""
    if not code.has(name):
        return False
    reads = [node for node in code.nodes(ast.Name) if node.id == name and type(node.ctx) is ast.Load]
    attributes = [node for node in code.nodes(ast.Attribute) if node.attr == name and type(node.ctx) is ast.Load]
    called = [call for call in code.calls_of(name) if isinstance(call.func, (ast.Name, ast.Attribute))]
    return len(reads) + len(attributes) > len(called)
