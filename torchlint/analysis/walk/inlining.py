"""Which calls are worth walking in place. One that is not counts as unseen code, which can only silence a rule."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from torchlint.analysis import traits
from torchlint.analysis.definitions import ClassDefinition, Procedure
from torchlint.analysis.values import Arguments, Choice, Data, Function, Instance, Layer, Mark, Value
from torchlint.project import nodes
from torchlint.project.index import FunctionIndex, Index, memoised
from torchlint.tables import names

if TYPE_CHECKING:
    from torchlint.analysis.walk.walker import Walker

# In nodes of the syntax tree.
_SHORT_FUNCTION = 55
_LONG_SETUP = 700
_COLLECTIONS = ("deque", "defaultdict", "list", "dict", "set", "deepcopy")


def matters(walker: Walker, function: Function, arguments: Arguments) -> bool:
    procedure = function.procedure
    if procedure.parent is not None or function.grad is not None:
        return True
    given, frame, code = arguments.values, walker.frame, procedure.index
    if code.has_inner_function and procedure.name in traits.hooks(procedure.file.index):
        return True  # It makes a hook.
    if frame.is_setup:
        return _matters_in_setup(walker, procedure, given)
    root, is_short = walker.trace.root.procedure, code.size < _SHORT_FUNCTION
    if (
        root.name == "forward"
        and procedure.file is not root.file
        and not is_short
        and not code.mentions("grad", "backward")
    ):
        return False  # Other files compute for a `forward`, and seldom keep anything.
    if (function.receiver is not None and function.receiver.suspect) or any(value.suspect for value in given):
        return True
    is_training = traits.calls_backward(frame.procedure.index) or traits.calls_backward(root.index)
    if is_training and any(getattr(value, "computed", False) for value in given):
        return True
    has_module = any(map(is_module, given))
    if function.receiver is frame.receiver and has_module and procedure.is_placeholder:
        return True
    if procedure.owner and is_short and "property" in procedure.decorator_names and holds_module(procedure.owner):
        return True
    if not isinstance(code, FunctionIndex) or procedure.name in traits.differentiating(code.file):
        return True
    is_own_method = function.receiver is not None and function.receiver is frame.receiver
    has_module |= is_own_method and (traits.sets_eval_mode(frame.procedure.index) or (is_training and code.has_loop))
    if _runs_model(code) or (has_module and _may_run_its_argument(code)):
        return True
    if "contextmanager" in procedure.decorator_names:
        return True
    if walker.forward is not None or (frame.caller is not None and frame.caller.caller is not None):
        return walker.forward is not None and is_own_method
    if frame.procedure.file is procedure.file and is_short:
        return True
    changes_module = (has_module or function.receiver is not None) and _changes_module(code)
    return changes_module or _makes_module(procedure) or _switches_grad(code)


@memoised
def _runs_model(function: FunctionIndex) -> bool:
    return traits.runs_model(function, function.callees)


@memoised
def _may_run_its_argument(function: FunctionIndex) -> bool:
    return bool(traits.possible_modules(function, function.callees) or traits.model_method_calls(function))


@memoised
def _changes_module(code: Index) -> bool:
    return traits.adds_hook(code) or code.mentions("requires_grad") or code.calls("eval", "train", "detach_", "freeze")


@memoised
def _switches_grad(code: Index) -> bool:
    returned = (nodes.last_name(each.value) for each in code.nodes(ast.Return) if each.value)
    return code.mentions("grad_enabled", "volatile") or not {"no_grad", "inference_mode"}.isdisjoint(returned)


def _matters_in_setup(walker: Walker, procedure: Procedure, given: list[Value]) -> bool:
    if procedure.name == "__init__":
        return True
    caller = walker.frame.caller
    is_nested = caller is not None and caller.is_setup and walker.frame.procedure.name != "__init__"
    if is_nested or procedure.index.size > _LONG_SETUP:
        return False
    has_module = bool(procedure.owner) or any(map(is_module, given))
    return _makes_module(procedure) or (has_module and _changes_module(procedure.index))


def is_module(value: Value) -> bool:
    if type(value) is Choice:
        return any(map(is_module, value.options))
    if type(value) is Instance:
        return value.lineage.is_module
    return isinstance(value, (Layer, Function)) or (type(value) is Data and value.has(Mark.MODULE))


def holds_module(cls: ClassDefinition) -> bool:
    return any(_assigns_module(method.index) for method in cls.all_methods)


@memoised
def _assigns_module(method: Index) -> bool:
    return traits.builds_module(method) and any(
        traits.builds_module(Index(*values)) for values in traits.own_writes(method).values()
    )


def _makes_module(procedure: Procedure) -> bool:
    code = procedure.index
    if procedure.owner is None and not code.nodes(ast.Return):
        return False
    return traits.builds_module(code) or (names.is_about_models(procedure.name) and traits.builds_object(code))


def _is_object(value: ast.expr) -> bool:
    if isinstance(value, (ast.List, ast.Tuple, ast.Dict, ast.Set, *nodes.COMPREHENSIONS)):
        return True
    if isinstance(value, (ast.Name, ast.Constant, ast.Attribute)):
        return False
    parts = Index(value)
    is_torchs = any(callee.startswith("torch.") for callee in parts.callees)
    is_repeated_list = type(value) is ast.BinOp and type(value.left) is ast.List
    return is_torchs or is_repeated_list or traits.builds_object(parts) or parts.calls(*_COLLECTIONS)


@memoised
def _frozen_parts(method: Index) -> set[str]:
    """The attributes of `self` in a statement that sets `requires_grad`, or in the heading of a loop that does."""
    if not method.mentions("requires_grad"):
        return set()
    steps = [Index(each) for each in (*method.nodes(ast.Expr), *method.nodes(ast.Assign))]
    steps = [step for step in steps if step.mentions("requires_grad")]
    steps += [Index(loop.iter) for loop in method.nodes(ast.For) if Index(loop).mentions("requires_grad")]
    return {name for step in steps for name in traits.own_reads(step)}


def setters(owner: Instance, name: str, reader: Procedure) -> list[Procedure]:
    """The methods that say something worth knowing about an attribute, `__init__` first."""
    is_called = names.is_model(name) or not reader.index.callees.isdisjoint((f"self.{name}", f"self.{name}.forward"))
    is_called = is_called or (reader.name == name.lstrip("_") and "property" in reader.decorator_names)
    found = []
    for cls in owner.lineage.classes:
        for method in cls.setters.get(name, ()):
            is_initial = method.name == "__init__" or method.index.size < _SHORT_FUNCTION
            if is_called or (is_initial and any(map(_is_object, traits.own_writes(method.index)[name]))):
                found.append(method)
        if is_called:
            found += [method for method in cls.all_methods if name in _frozen_parts(method.index)]
    usable = [method for method in dict.fromkeys(found) if not method.index.calls("backward")]
    # An estimator builds its module in `fit`.
    usable = usable or [method for method in found[:1] if is_called and traits.builds_module(method.index)]
    return sorted(usable, key=lambda method: method.name != "__init__")
