"""The layers and the code that a call of a module may run."""

from __future__ import annotations

import libcst as cst

from torchlint.analysis import syntax
from torchlint.analysis.definitions import ClassDefinition, Procedure
from torchlint.analysis.resolver import Lineage
from torchlint.analysis.subject import Subject
from torchlint.analysis.values import Choice, Constant, Container, Data, Instance, Layer, Mark, Value
from torchlint.fixes.shared import evaluation, variables
from torchlint.tables import frameworks, torch_api

_RECURRENT = ("GRU", "LSTM", "RNN")
# These hold or copy the layers that they are given.
_HOLDERS = frozenset(
    {"Sequential", "ModuleList", "ModuleDict", "TransformerEncoder", "TransformerDecoder", "weight_norm"}
    | {"OrderedDict", "deepcopy", "dict", "list", "reversed", "tuple"}
)
_BINDING = (cst.Assign, cst.AugAssign, cst.AnnAssign, cst.For, cst.With)
_ADDING = frozenset({"append", "extend", "insert", "add_module"})
# Calls of these never run a module that they are given.
_INSPECTING = frozenset({"float", "int", "isinstance", "len", "max", "min", "print", "range", "str"})


class Anatomy:
    """It goes by values where the walk has them, and otherwise reads the constructors."""

    def __init__(self, subject: Subject, *modules: Value) -> None:
        self._resolver = subject.subjects.call_graph.resolver
        self._seen: set[object] = set()
        # The classes of torch's layers by their last names, and other libraries' models by their full names.
        self.layers: set[str] = set()
        self.procedures: list[Procedure] = []
        self.has_recurrent_dropout = False
        self.is_complete = True
        for module in modules:
            self._value(module)

    def _is_new(self, key: object) -> bool:
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _value(self, value: Value) -> None:
        if not self._is_new(value) or evaluation.is_plain(value):
            return
        held: list[Value] = []
        if type(value) is Layer and value.name:
            self.layers.add(value.name)
            given = value.made_with.values if value.made_with and value.name in _HOLDERS else []
            held = value.children or [each for each in given if not isinstance(each, Data)][:1]
            self.is_complete &= bool(held) or value.name not in _HOLDERS
            dropout = value.made_with.get(5 + (value.name == "RNN"), "dropout") if value.made_with else None
            is_off = dropout is None or (type(dropout) is Constant and not dropout.value)
            self.has_recurrent_dropout |= value.name in _RECURRENT and not is_off
        elif type(value) is Instance:
            self._class(value.lineage, value.fields)
        elif type(value) is Container:
            held = value.contents
            self.is_complete &= value.unknown_contents is None and bool(held or not value.has(Mark.MODULE))
        elif type(value) is Choice:
            held = value.options
        else:
            self.is_complete = False
        for each in held:
            self._value(each)

    def _class(self, lineage: Lineage, fields: dict[str, Value]) -> None:
        for base in lineage.unseen_bases:
            name = base.rpartition(".")[2]
            self.is_complete &= name.endswith("Module") or (base.startswith("torch.nn.") and name not in _HOLDERS)
            self.layers.add(name)
        methods = [method for cls in lineage.classes for method in cls.all_methods]
        running = [method for method in methods if method.name in ("forward", "__call__")]
        if not all(method.is_readable for method in methods):
            self.is_complete = False
            return
        for method in running:
            used = {name for name in variables.names(method.node) if name.startswith("self.")}
            running += [each for each in methods if f"self.{each.name}" in used and each not in running]
            self._run(method)
            for name in _run_attributes(method) - {each.name for each in methods}:
                if name in fields and _is_built(fields[name]):
                    self._value(fields[name])
                elif self._is_new((lineage.classes[0], name)):
                    self._attribute(lineage, methods, name)

    def _run(self, procedure: Procedure) -> None:
        """Note code that runs, with the functions that it calls and the layers that it makes on the spot."""
        if procedure in self.procedures:
            return
        self.procedures.append(procedure)
        self.is_complete &= procedure.is_readable
        for call in evaluation.calls(procedure.node) if procedure.is_readable else ():
            target = self._target(call, procedure)
            if isinstance(target, Procedure):
                self._run(target)
            elif isinstance(target, str) and target.startswith("torch.nn."):
                self.layers.add(target.rpartition(".")[2])
            elif type(call.func) is cst.Name and call.func.value in variables.parameters(procedure):
                self.is_complete = False

    def _target(self, node: cst.Call | cst.Name | cst.Attribute, procedure: Procedure) -> object:
        callee = node.func if type(node) is cst.Call else node
        first = (syntax.dotted(callee) or "").partition(".")[0]
        is_local = first in procedure.local_names | variables.parameters(procedure)
        return None if is_local else self._resolver.expression(procedure.file, callee)

    def _attribute(self, lineage: Lineage, methods: list[Procedure], name: str) -> None:
        found = [(each, method) for method in methods for each in _put_in(method, f"self.{name}")]
        self.is_complete &= bool(found)
        for expression, method in found:
            self._built(expression, method, lineage)

    def _built(self, node: cst.CSTNode, procedure: Procedure, lineage: Lineage | None) -> None:
        """Note the layers that an expression in a constructor may evaluate to."""
        parts: list[cst.CSTNode] = []
        if syntax.is_literal(node) or not self._is_new(node):
            return
        if type(node) is cst.Call:
            parts = self._made_by(node, procedure, lineage)
        elif isinstance(node, cst.List | cst.Tuple | cst.Dict):
            parts = [element.value for element in node.elements]
        elif isinstance(node, cst.ListComp | cst.GeneratorExp):
            parts = [node.elt]
        elif type(node) is cst.IfExp:
            parts = [node.body, node.orelse]
        elif type(node) is cst.BinaryOperation:
            parts = [node.left, node.right] if type(node.operator) is cst.Add else [node.left]
        elif isinstance(node, cst.Name | cst.Attribute):
            name = syntax.dotted(node) or ""
            parts = [] if name in variables.parameters(procedure) else _put_in(procedure, name)
            self.is_complete &= bool(parts) or str(self._target(node, procedure)).startswith("torch.")
        else:
            self.is_complete = False
        for part in parts:
            self._built(part, procedure, lineage)

    def _made_by(self, call: cst.Call, procedure: Procedure, lineage: Lineage | None) -> list[cst.CSTNode]:
        """Note what a call makes, and return the expressions that it takes layers from."""
        name, target = syntax.last_name(call), self._target(call, procedure)
        if lineage and syntax.dotted(call.func) == f"self.{name}":
            target = lineage.method(name)
        if isinstance(target, ClassDefinition):
            self._class(self._resolver.lineage(target), {})
        elif isinstance(target, Procedure) and target.is_readable:
            for each in syntax.walk(target.node):
                if type(each) is cst.Return and each.value:
                    self._built(each.value, target, lineage)
        elif isinstance(target, str) and name in _HOLDERS:
            self.layers.add(name)
            is_stack = name.startswith("Transformer")
            return [each.value for each in call.args[: 1 if is_stack else None]]
        elif isinstance(target, str) and target.startswith("torch.") and "load" not in name:
            self.layers.add(name)
            dropout = syntax.keyword(call, "dropout")
            is_on = dropout is not None and syntax.unparse(dropout.value) not in ("0", "0.", "0.0")
            self.has_recurrent_dropout |= name in _RECURRENT and is_on
        elif isinstance(target, str) and frameworks.is_model_factory(target):
            self.layers.add(target)
        elif type(call.func) is cst.Attribute and name in torch_api.MODULE_MOVES:
            return [call.func.value]
        else:
            self.is_complete = False
        return []


def _is_built(value: Value) -> bool:
    """Whether the walk knows what an attribute holds better than the constructor's text tells."""
    if type(value) is Layer:
        return bool(value.name) and all(map(_is_built, value.children))
    if type(value) is Container:
        return bool(value.contents) and all(map(_is_built, value.contents))
    return type(value) is Instance or type(value) is Choice


def _put_in(procedure: Procedure, name: str) -> list[cst.CSTNode]:
    """What a function assigns to a variable or an attribute, or adds to it."""
    found: list[cst.CSTNode] = []
    adders = {f"{name}.{method}" for method in _ADDING}
    for each in syntax.walk(procedure.node) if procedure.index.has(name.rpartition(".")[2]) else ():
        if type(each) is cst.Call:
            found += [argument.value for argument in each.args[-1:] if syntax.dotted(each.func) in adders]
        elif (
            isinstance(each, _BINDING)
            and (targets := syntax.targets(each))
            and (name in map(variables.root, targets) or name in variables.bound(each))
        ):
            found.append(getattr(each, "value", each))
    return found


def _run_attributes(method: Procedure) -> set[str]:
    """The attributes of `self` that a method calls, loops over, or hands to something that may call them."""
    used: list[cst.CSTNode] = []
    called = _called_variables(method)
    for node in syntax.walk(method.node):
        if type(node) is cst.Call and syntax.last_name(node) not in _INSPECTING:
            is_operation = evaluation.is_tensor_operation(syntax.last_name(node))
            is_torchs = (syntax.dotted(node.func) or "").startswith(("torch.", "F.", "nn.", "math.", "np."))
            is_own = (syntax.dotted(node.func) or "").count(".") == 1 and variables.root(node) == "self"
            if is_own or not is_operation:
                used.append(node.func)
            if not (is_operation or is_torchs or is_own) or syntax.last_name(node) == "checkpoint":
                used += [argument.value for argument in node.args]
        elif isinstance(node, cst.For | cst.CompFor):
            used.append(node.iter)
        elif type(node) is cst.Assign and not variables.bound(node).isdisjoint(called):
            used += syntax.walk(node.value)
    roots = (variables.root(each) or "" for each in used)
    found = {name.split(".")[1] for name in roots if name.startswith("self.")}
    return found | ({"*"} if "getattr" in called else set())


def _called_variables(method: Procedure) -> set[str]:
    return {call.func.value for call in evaluation.calls(method.node) if type(call.func) is cst.Name}
