"""Tests on a function's index that rule findings out, so that most functions are never walked."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchlint.analysis import libraries, traits
from torchlint.project import nodes
from torchlint.project.index import FileIndex, FunctionIndex, Index, memoised
from torchlint.project.nodes import last_name, spelling
from torchlint.tables import frameworks, names, torch_api

_ADDING = ("append", "appendleft", "extend", "insert", "add", "put", "put_nowait", "update", "setdefault", "heappush")
_ADDING_IN_PLACE = ("lerp_", "copy_", "add_", "addcmul_", "addcdiv_", "addmm_")
_TO_PYTHON = ("detach", "item", "data", "argmax", "argmin", "numpy", "tolist")
_TO_NUMBERS = (
    *("data", "argsort", "topk", "max", "min", "amax", "amin", "softmax", "log_softmax", "float", "int", "print"),
    *("multinomial", "sample", "long", "math", "no_grad"),
)
_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
_TENSOR_MAKERS = ("zeros", "empty", "ones", "full", "eye", "rand", "Tensor", "tensor", "new", "clone")


def may_handle_tensors(file: FileIndex) -> bool:
    """For a file that never imports torch: whether it may work with the project's models or losses."""
    if file.calls("backward", "eval", "item", "detach", "forward", "argmax") or file.mentions("loss", "grad"):
        return True
    return any(name.endswith("model") for part in file.parts("model") for name in part.called)


def is_switched_off(function: FunctionIndex) -> bool:
    return not function.decorators.isdisjoint(("no_grad", "inference_mode"))


def _has_loss(code: Index) -> bool:
    return code.mentions("loss") or any("loss" in key for key in code.strings if key.replace("/", "_").isidentifier())


def _folds(target: ast.expr, value: ast.expr) -> bool:
    """`x = ... x ...` with something added."""
    if not isinstance(target, (ast.Name, ast.Attribute)) or not isinstance(value, (ast.BinOp, ast.Call, ast.IfExp)):
        return False
    parts = Index(value)
    adds = any(type(each.op) is ast.Add for each in parts.nodes(ast.BinOp)) or parts.mentions("cat", "lerp", "add")
    return adds and parts.has(last_name(target))


@memoised
def _stores(code: Index) -> bool:
    if code.calls(*_ADDING, *_ADDING_IN_PLACE, "setattr") or code.nodes(ast.comprehension):
        return True
    return any(
        type(target) is ast.Subscript or isinstance(operator, (ast.Add, ast.Sub)) or _folds(target, value)
        for target, value, operator in code.writes
    )


def _is_own_state(node: ast.expr) -> bool:
    spelt = spelling(node)
    return spelt.startswith("self.") and "cache" not in spelt


@memoised
def _stores_on_self(function: FunctionIndex) -> bool:
    if "self" not in function.variables:
        return False
    for call in function.calls_of(*_ADDING, *_ADDING_IN_PLACE, "add_module"):
        counts = last_name(call) == "add_" and any(map(nodes.is_number, call.args))
        if type(call.func) is ast.Attribute and _is_own_state(call.func.value) and not counts:
            return True
    if function.calls("getattr") and function.calls("register_buffer", "setattr"):
        return True
    for target, value, operator in function.writes:
        if type(target) is not ast.Name and _is_own_state(target):
            is_added = isinstance(operator, (ast.Add, ast.Sub)) and not nodes.is_number(value)
            if is_added or (operator is None and type(target) is ast.Subscript):
                return True
        elif type(target) is ast.Subscript and nodes.own_attribute(target.value) and _is_by_sample(function, target):
            return True
    aliases = {spelling(target) for target, value, _ in function.writes if nodes.own_attribute(value)}
    if aliases and function.name == "forward" and _adds_to_any(function, aliases):
        return True
    return any(
        name in traits.own_reads(function) and "cache" not in name and any(map(_adds, values))
        for name, values in traits.own_writes(function).items()
    ) or any(_is_own_state(target) and _folds(target, value) for target, value, _ in function.writes)


def _adds_to_any(function: FunctionIndex, variables: set[str]) -> bool:
    changed = [spelling(call.func).partition(".")[0] for call in function.calls_of(*_ADDING_IN_PLACE)]
    changed += [spelling(target) for target, value, operator in function.writes if operator or _folds(target, value)]
    return not variables.isdisjoint(changed)


def _is_by_sample(function: FunctionIndex, target: ast.Subscript) -> bool:
    """A cache of attention's keys is written by position, in slices, and a bank of features by sample."""
    return function.name == "forward" and not isinstance(target.slice, (ast.Slice, ast.Tuple))


def _adds(value: ast.expr) -> bool:
    return type(value) is ast.BinOp and type(value.op) is ast.Add and not nodes.is_number(value.right)


@memoised
def _trains_itself(function: FunctionIndex) -> bool:
    if function.has(*frameworks.BACKWARD_METHODS, "set_grad_enabled") or traits.calls_grad(function):
        return True
    return traits.calls_backward(function) or not frameworks.TRAINING_HOOKS.isdisjoint(function.defined)


@memoised
def _training(file: FileIndex) -> frozenset[str]:
    return traits.with_callers(file, ("backward", "grad", *frameworks.TRAINING_HOOKS), _trains_itself)


@memoised
def _runs_steps(function: FunctionIndex) -> bool:
    """Whether steps can leave something behind here. A `main` that only calls `train` once is not such a place."""
    training = _training(function.file)
    if function.name and function.name not in training:
        return False
    if _trains_itself(function):
        return True
    if not function.calls(*training):
        return False
    if _has_loss(function) or function.nodes(ast.Global) or _stores_on_self(function):
        return True
    return function.repeated.calls(*training) or traits.runs_model(function, function.repeated.callees)


def _with_helpers(function: FunctionIndex) -> list[FunctionIndex]:
    return [function, *traits.helpers(function, function.called)]


def may_store(function: FunctionIndex) -> bool:
    if (
        function.name in frameworks.TRAINING_HOOKS
        and function.file.functions_by_name.keys() & frameworks.COLLECTING_HOOKS
    ):
        return True
    if _runs_steps(function):
        return function.has_loop or _stores(function) or any(map(_stores_on_self, _with_helpers(function)))
    has_inner_hook = function.has(*torch_api.FORWARD_HOOKS) and function.has_inner_function
    if has_inner_hook or function.name in traits.hooks(function.file):
        return _stores(function)
    if function.name == "__init__" or is_switched_off(function):
        return False
    if any(name.startswith("forward") for name in function.defined):
        return any(map(_stores_on_self, _with_helpers(function)))
    if function.has_loop and _stores(function.repeated) and (_may_train(function.repeated) or _takes_forces(function)):
        return True
    return _stores_on_self(function) and (
        _has_loss(function) or function.mentions("parameters") or traits.runs_model(function, function.callees)
    )


def _takes_forces(function: FunctionIndex) -> bool:
    """A model that takes gradients as it runs cannot be put under `no_grad`, so its results may well have graphs."""
    return function.file.has("create_graph") and traits.runs_model(function, function.repeated.callees)


def _may_train(loops: Index) -> bool:
    """Whether a loop may run a training step that is in another file."""
    return _has_loss(loops) or any(map(names.is_step_call, loops.callees))


def may_carry_state(function: FunctionIndex) -> bool:
    if _runs_steps(function):
        return function.has_loop or any(map(_renews_own_state, _with_helpers(function)))
    return function.name == "forward" and _renews_own_state(function)


def _renews_own_state(function: FunctionIndex) -> bool:
    """Whether it both reads and sets an attribute, other than a cache."""
    return any("cache" not in name and name in traits.own_reads(function) for name in traits.own_writes(function))


def may_infer(function: FunctionIndex) -> bool:
    if not function.nodes(ast.Call) or (is_switched_off(function) and not _returns_inner_function(function)):
        return False
    if function.name in frameworks.CALLBACK_HOOKS or _has_target_in_loop(function) or _drops_a_pass(function):
        return bool(traits.model_calls(function))
    if _calls_in_eval_mode(function):
        return True
    if function.name in frameworks.GRAD_OFF_HOOKS:
        return False
    if not function.name:
        runs_model = traits.model_method_calls(function) or traits.model_calls(function)
        return bool(runs_model) or _has_held_out_loop(function) or _calls_kept_closure(function)
    if traits.is_forward(function):
        return _feeds_any(function, "detach", "data", "argmax", "no_grad")
    if _is_declared_inference(function):
        return _passes_model(function) or bool(traits.model_calls(function))
    if function.name == "__init__" and not traits.has_eval_mode(function.file):
        return False
    if _feeds_any(function, *_TO_PYTHON) or (function.calls("detach") and _detaches_a_part(function)):
        return True
    has_eval_mode = traits.has_eval_mode(function.file)
    may_be_numbers = has_eval_mode or function.has(*_TO_NUMBERS) or _compares(function)
    if not may_be_numbers or not traits.runs_model(function, function.callees):
        return False
    return _feeds_any(function, *_TO_NUMBERS) or any(
        _compares(step) or (has_eval_mode and _keeps_or_shows(node, step))
        for node, step in traits.fed_by(function, traits.model_calls(function))
    )


def _returns_inner_function(function: FunctionIndex) -> bool:
    returned = (each.value for each in function.nodes(ast.Return)) if function.has_inner_function else ()
    return any(type(each) is ast.Lambda or getattr(each, "id", None) in function.defined for each in returned)


def _has_target_in_loop(function: FunctionIndex) -> bool:
    """A target network's pass, whose result a caller may detach."""
    is_candidate = function.has_loop and function.mentions("target") and function.nodes(ast.Return)
    return bool(is_candidate) and any(map(names.is_target_model, traits.own_calls(function.repeated)))


def _drops_a_pass(function: FunctionIndex) -> bool:
    dropped = (each.value for each in function.repeated.nodes(ast.Expr)) if function.has_loop else ()
    return any(type(each) is ast.Call and names.is_model(last_name(each)) for each in dropped)


def _calls_kept_closure(top: FunctionIndex) -> bool:
    holders = (each for each in top.file.named("__init__") if each.has_inner_function)
    return any(caller.calls(*traits.own_writes(each)) for each in holders for caller in _with_helpers(top))


def _compares(code: Index) -> bool:
    return any(isinstance(operator, _ORDERINGS) for each in code.nodes(ast.Compare) for operator in each.ops)


def _keeps_or_shows(node: ast.AST, step: Index) -> bool:
    is_kept = any(type(write.target) is not ast.Name or write.operator for write in step.writes)
    is_shown = bool(step.strings or step.nodes(ast.JoinedStr)) or "np" in step.variables
    return is_kept or is_shown or isinstance(node, (ast.Expr, ast.If))


def _passes_model(function: FunctionIndex) -> bool:
    given = [argument for call in function.nodes(ast.Call) for argument in call.args]
    given += [keyword.value for keyword in function.nodes(ast.keyword)]
    spelt = [each.id for each in given if type(each) is ast.Name] + [each.arg for each in function.nodes(ast.arg)]
    return any(name.endswith(("model", "net", "network")) for name in spelt)


def _detaches_a_part(function: FunctionIndex) -> bool:
    """Whether what a model's part or method returns, as in `model.encode(x)`, may get to a `detach`."""
    return any(step.calls("detach") for _, step in traits.fed_by(function, traits.model_method_calls(function)))


def _calls_in_eval_mode(function: FunctionIndex) -> bool:
    """Whether the result of some call is used after a switch to eval mode. Setup code often ends with that switch."""
    switches = [
        call
        for call in function.calls_of("eval", "train")
        if type(call.func) is ast.Attribute
        and (any(nodes.is_constant(flag, False) for flag in call.args) if call.func.attr == "train" else not call.args)
    ]
    if not switches or function.repeated.mentions("eval"):
        return bool(switches)
    first, dropped = min(map(nodes.end_of, switches)), {each.value for each in function.nodes(ast.Expr)}
    later = (call for call in function.nodes(ast.Call) if nodes.end_of(call) > first)
    return any(call not in dropped or last_name(call).endswith(("model", "net")) for call in later)


@memoised
def _called_by_forward(file: FileIndex) -> set[str]:
    return {name for each in file.functions if traits.is_forward(each) for name in each.called}


def _is_declared_inference(function: FunctionIndex) -> bool:
    if names.is_inference(function.name):
        is_part = function.name.startswith("_") and not function.has_loop and not _has_loss(function)
        return not is_part and function.name not in _called_by_forward(function.file)
    if any(map(names.is_inference, function.defined)) or _has_held_out_loop(function):
        return True
    return not libraries.imported(function.file).isdisjoint(frameworks.SERVER_PACKAGES | frameworks.INTERFACE_PACKAGES)


def _feeds_any(function: FunctionIndex, *words: str) -> bool:
    """Whether what a model returns may get to one of `words`."""
    if not function.has(*words) or not (traits.model_calls(function) or traits.is_forward(function)):
        return False
    is_switched = "no_grad" in words and function.has("no_grad")
    if traits.model_calls(function) and (is_switched or function.has(*torch_api.FORWARD_HOOKS)):
        return True
    callees = [*traits.model_calls(function), *(f"self.{name}" for name in traits.own_calls(function))]
    return any(
        not step.attributes.isdisjoint(words) or step.calls(*words) or ("math" in words and step.has("math"))
        for _, step in traits.fed_by(function, callees)
    )


def _has_held_out_loop(function: FunctionIndex) -> bool:
    return function.has_loop and any(map(names.is_held_out_data, function.repeated.names))


def may_repeat(function: FunctionIndex) -> bool:
    if function.name == "__init__" or not function.has_loop or is_switched_off(function):
        return False
    loops = function.repeated
    if not _stores(loops):
        return False
    # The module of one iteration is not that of the next.
    varying = Index(*(each.target for each in loops.nodes(ast.For, ast.comprehension))).variables
    varying |= {spelling(target) for target, value, _ in loops.writes if _is_picked(value)}
    bare = {callee: callee.removesuffix(".forward") for callee in loops.callees}
    callees = [callee for callee, name in bare.items() if name not in varying and not name.endswith("]")]
    if _runs_steps(function) or traits.runs_model(function, callees):
        return True
    is_forward_or_loss = function.name == "forward" or _has_loss(function)
    if not is_forward_or_loss and not function.calls(*torch_api.CONCATENATIONS, "stack"):
        return False
    layers = [each.rpartition(".")[2] for each in traits.possible_modules(function, callees)]
    if any(not names.is_loss(name) and (not names.is_operation(name) or _is_stack(function, name)) for name in layers):
        return True
    helpers = traits.helpers(function, {callee.rpartition(".")[2] for callee in callees}) if is_forward_or_loss else ()
    return any(traits.possible_modules(each, each.callees) for each in helpers)


def _is_picked(value: ast.expr) -> bool:
    return type(value) is ast.Subscript and nodes.own_attribute(value.value) is not None


def _is_stack(function: FunctionIndex, name: str) -> bool:
    writes = (write for part in function.file.parts("Sequential") for write in part.writes)
    return any(last_name(target) == name and last_name(value) == "Sequential" for target, value, _ in writes)


def feeds_itself(function: FunctionIndex, functions: frozenset[str]) -> bool:
    """Whether a loop has `x = function([... x ...])`, and does not plainly read `x`."""
    if not function.has_loop or not function.calls(*functions):
        return False
    loops = (Index(loop) for loop in function.nodes(*nodes.LOOPS))
    return any(not _is_read(name, loop) for loop in loops for name in _grown(loop, functions))


def _grown(loop: Index, functions: frozenset[str]) -> Iterator[str]:
    for target, value, _ in loop.writes if loop.calls(*functions) else ():
        joined = Index(*(each for call in Index(value).calls_of(*functions) for each in (*call.args, *call.keywords)))
        if joined.has(last_name(target)):
            yield spelling(target)


def _is_read(name: str, loop: Index) -> bool:
    """Whether a statement without a concatenation passes the whole tensor to a call."""
    values = [*(write.value for write in loop.writes), *(each.value for each in loop.nodes(ast.Expr))]
    parts = (part for part in map(Index, values) if not part.mentions("cat", "stack"))
    calls = (call for part in parts for call in part.nodes(ast.Call) if last_name(call) not in ("len", "print"))
    return not name.endswith("]") and any(spelling(argument) == name for call in calls for argument in call.args)


def writes_in_nested_loops(function: FunctionIndex) -> bool:
    """Whether something that may be a tensor is assigned by index inside two loops."""
    loops = function.nodes(*nodes.LOOPS)
    if len(loops) < 2 or is_switched_off(function):
        return False
    inner = Index(*(each for loop in loops for each in nodes.statements(loop.body) if type(each) in nodes.LOOPS))
    for target, _, _ in inner.writes:
        if type(target) is not ast.Subscript or type(getattr(target.slice, "value", None)) is str:
            continue
        name = spelling(nodes.without_subscripts(target))
        made = [write.value for write in function.writes if spelling(write.target) == name and not write.operator]
        is_grid = type(target.value) is ast.Subscript or not isinstance(target.slice, (ast.Name, ast.Constant))
        if any(map(_may_make_tensor, made)) if made else is_grid:
            return True
    return False


def _may_make_tensor(value: ast.expr) -> bool:
    is_collection = isinstance(value, (ast.List, ast.Dict, ast.Set, *nodes.COMPREHENSIONS))
    if is_collection or (type(value) is ast.Call and last_name(value).lower().endswith(("dict", "list"))):
        return False
    parts = Index(value)
    makers = (callee for callee in parts.callees if not callee.startswith("np."))
    return parts.has("self", "to") or any(word in callee for callee in makers for word in _TENSOR_MAKERS)
