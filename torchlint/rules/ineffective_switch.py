"""An attempt to turn grad off does nothing.

## Why it costs memory

The code reads as if grad were off, and builds a full graph without any warning.

| written | what it does | meant |
|---|---|---|
| `torch.no_grad()` as a statement | makes a context manager and drops it | `with torch.no_grad():` |
| `with torch.no_grad() and other():` | enters only `other()` | `with torch.no_grad(), other():` |
| `torch.no_grad = True` | only replaces the function | `torch.set_grad_enabled(False)` |
| `module.requires_grad = False` | sets an attribute that nothing reads | `module.requires_grad_(False)` |
| `p.require_grad = False` | the same | `p.requires_grad = False` |
| `x.detach()` as a statement | returns a new tensor and drops it | `x = x.detach()` |

## Example

```python
import torch


def confidence(model, x):
    model.eval()
    torch.no_grad()
    return model(x).softmax(1).max().item()
```

Use instead:

```python
import torch


def confidence(model, x):
    model.eval()
    with torch.no_grad():
        return model(x).softmax(1).max().item()
```

## Stays quiet on

- `torch.set_grad_enabled(False)`, `requires_grad = False` on a tensor, and `detach_()`, which all work.
- A misspelt flag on a tensor fresh from a factory such as `torch.zeros`, which has no gradient anyway, and a
  discarded `detach()` of a tensor that has no graph.
- Objects of other kinds with a `requires_grad` or a `detach` of their own.

## Fix

It writes the form that was meant, or `torch.set_grad_enabled(False)` where a long stretch of a script follows. The fix
is unsafe, since it changes gradients wherever the program had come to rely on the switch doing nothing. There is none
where a backward in sight goes through what the switch would cut, unless no optimizer holds that part.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

import libcst as cst

from torchlint.analysis import graphs, regions, syntax, traits
from torchlint.analysis.call_graph import Context
from torchlint.analysis.downstream import downstream_of
from torchlint.analysis.facts import Assignment, Backward, Forward, Guard, IdleSwitch
from torchlint.analysis.subject import Subject, direct_facts
from torchlint.analysis.values import (
    Choice,
    Container,
    Data,
    Foreign,
    Grad,
    Instance,
    Layer,
    Link,
    Mark,
    Value,
    ValueKind,
)
from torchlint.findings.finding import Finding
from torchlint.findings.fix import Fix
from torchlint.findings.impact import Impact
from torchlint.findings.safety import Gap
from torchlint.fixes.no_grad import blocks
from torchlint.fixes.shared.editor import Editor
from torchlint.hints import modules
from torchlint.hints.size import Size, unless_small
from torchlint.project import nodes
from torchlint.project.index import FunctionIndex
from torchlint.rules.shared import sites
from torchlint.rules.shared.wording import finding, quote
from torchlint.source.edits import Edit
from torchlint.tables import names

_MISSPELT = re.compile(r"_?requ?[ie]{1,2}re?[sd]?_?gr?a?r?d(?:s|ients?)?_?", re.IGNORECASE)
_SWITCHES = ("no_grad", "inference_mode")
_NOT_SETTINGS = {f"torch.{name}" for name in (*_SWITCHES, "set_grad_enabled", "grad_enabled", "zero_grad")}
_TENSOR_NAMES = ("p", "param", "weight", "bias", "data")

APPLIES_TO_TESTS_WITH = ("no_grad", "inference_mode", "grad_enabled", "zero_grad", "detach", "req", "Req")

_CHANGES_GRADIENTS = Gap("it changes gradients wherever the program has come to rely on the mistake")
_MAX_INDENTED = 30


def applies(function: FunctionIndex) -> bool:
    is_named = function.has(*_SWITCHES, "set_grad_enabled", "grad_enabled", "zero_grad")
    if is_named and any(nodes.spelling(write.target) in _NOT_SETTINGS for write in function.writes):
        return True
    if function.has(*_SWITCHES, "detach"):
        dropped = [statement.value for statement in function.nodes(ast.Expr)]
        operands = [operand for each in function.nodes(ast.BoolOp) for operand in each.values]
        if any(nodes.last_name(each) in _SWITCHES for each in (*dropped, *operands)):
            return True
        if any(".detach()" in nodes.spelling(each) for each in dropped):
            return True
    writes = function.writes if function.mentions("req", "Req") else ()
    flags = (write.target for write in writes if not nodes.is_constant(write.value, True))
    return any(
        flag.attr != "requires_grad"
        or nodes.last_name(flag.value) not in _TENSOR_NAMES
        or function.mentions("children", "modules")
        for flag in flags
        if type(flag) is ast.Attribute and _MISSPELT.fullmatch(flag.attr)
    )


def check(subject: Subject) -> Iterator[Finding]:
    found = {}
    for context in subject.alone:
        found.update({each.node: _idle_switch(subject, context, each) for each in direct_facts(context, IdleSwitch)})
        found.update({each.node: _assigned_switch(subject, each) for each in direct_facts(context, Assignment)})
    for context in (*subject.alone, *(subject.nearby if any(map(_depends_on_callers, subject.alone)) else ())):
        for each in _flags(context):
            found[each.node] = found.get(each.node) or _flag(subject, context, each)
        for statement, call in _discarded(context):
            found[statement] = found.get(statement) or _detach(subject, context, statement, call)
    return filter(None, found.values())


def _depends_on_callers(context: Context) -> bool:
    owners = (each.owner for each in _flags(context))
    return any(_discarded(context)) or any(isinstance(each, Value) and each.is_given for each in owners)


def _idle_switch(subject: Subject, context: Context, idle: IdleSwitch) -> Finding | None:
    editor, node, name = Editor(subject), idle.node, quote(idle.switch)
    message, edits = "Enter the context manager", list[Edit]()
    covered: list[cst.BaseStatement] = []
    if type(node) is cst.BooleanOperation:
        problem = f"`with ... {'and' if type(node.operator) is cst.And else 'or'} ...` never enters {name}"
        remedy = "separate the context managers with a comma"
        line = editor.line(node)
        operands = _operands(node)
        if line and not node.lpar and not getattr(subject.parents[node], "asname", None):
            covered, edits = [line], [editor.replace(node, ", ".join(map(editor.source, operands)))]
    else:
        problem = f"{name} on its own does nothing"
        remedy = "use it in a `with` statement or as a decorator, or call `torch.set_grad_enabled(False)`"
        line = editor.line(node)
        covered = editor.siblings(line)[editor.siblings(line).index(line) + 1 :] if line else []
        parts = [each for statement in covered for each in syntax.walk(statement)]
        leaks = (cst.Yield, cst.Await, cst.FunctionDef, cst.ClassDef)
        if _is_for_the_rest_of_a_script(editor, context, idle, covered):
            switch = editor.source(getattr(idle.switch, "func", idle.switch)).removesuffix("no_grad")
            message, edits = "Turn grad off from here on", [editor.replace(node, f"{switch}set_grad_enabled(False)")]
        elif line and covered and not any(isinstance(each, leaks) for each in parts):
            call = editor.source(idle.switch) + ("" if type(idle.switch) is cst.Call else "()")
            body = editor.nest(covered, "")[0]
            edits = [
                editor.replace(node, f"with {call}:"),
                Edit(body.start, body.end, body.replacement.partition("\n")[2]),
            ]
    is_blocked = any(regions.trains(subject, each, line) for each in subject.everywhere for line in _pieces(covered))
    is_blocked = is_blocked or bool(sites.obstacle(list(sites.sites_of(context).values())))
    fix = Fix(message, tuple(edits), _CHANGES_GRADIENTS) if edits and not is_blocked else None
    later = (each for each in direct_facts(context, Forward) if each.serial > idle.serial and graphs.is_module(each))
    impact = unless_small(modules.size_of_passes(subject, later))
    return finding(subject, "TL403", node, problem, remedy, fix=fix, impact=impact)


def _is_for_the_rest_of_a_script(
    editor: Editor, context: Context, idle: IdleSwitch, covered: list[cst.BaseStatement]
) -> bool:
    """Then one line does what a `with` would need pages of indentation for."""
    is_plain = (syntax.dotted(getattr(idle.switch, "func", idle.switch)) or "").endswith(".no_grad")
    is_long = sum(blocks.height(editor, line) for line in covered) > _MAX_INDENTED
    trains_later = any(each.serial > idle.serial for each in context.trace.all(Backward))
    return is_plain and is_long and context.frame.procedure.is_top_level and not trains_later


def _assigned_switch(subject: Subject, assignment: Assignment) -> Finding | None:
    node, owner = assignment.node, assignment.owner
    is_switch = type(owner) is Foreign and f"{owner.name}.{assignment.name}" in _NOT_SETTINGS
    if not is_switch or type(node) is not cst.Assign or not syntax.is_literal(node.value):
        return None
    problem = f"assigning to {quote(node.targets[0].target)} turns nothing off, since torch has no such setting"
    return finding(subject, "TL403", node, problem, "call `torch.set_grad_enabled(False)`, or use `torch.no_grad()`")


def _pieces(lines: list[cst.BaseStatement]) -> list[cst.CSTNode]:
    return [each for line in lines for each in (line.body if type(line) is cst.SimpleStatementLine else [line])]


def _operands(node: cst.BaseExpression) -> list[cst.BaseExpression]:
    return [*_operands(node.left), *_operands(node.right)] if type(node) is cst.BooleanOperation else [node]


def _flags(context: Context) -> Iterator[Assignment]:
    for each in direct_facts(context, Assignment):
        node = each.node
        if type(node) is cst.Assign and isinstance(each.owner, Value) and _MISSPELT.fullmatch(each.name):
            is_parameter = each.name == "requires_grad" and getattr(each.owner, "kind", None) is ValueKind.TENSOR
            is_parameter |= each.name == "requires_grad" and any(map(_tests_for_tensor, each.guards))
            if not is_parameter and not syntax.is_name(node.value, "True"):
                yield each


def _tests_for_tensor(guard: Guard) -> bool:
    """`isinstance(x, nn.Parameter)` holds, or `isinstance(x, nn.Module)` does not."""
    words = syntax.words(guard.test) if type(guard.test) is cst.Call else set()
    return bool(words & {"Parameter", "Tensor", "is_tensor"}) if guard.holds else {"isinstance", "Module"} <= words


def _is_module(context: Context, value: Value) -> bool:
    if type(value) is Choice:
        return all(_is_module(context, option) for option in value.options)
    if type(value) is Instance:
        methods = (method for cls in value.lineage.classes for method in cls.all_methods)
        return value.lineage.is_module and not any(
            method.name == "requires_grad" or "requires_grad" in traits.own_reads(method.index) for method in methods
        )
    if type(value) is Data:
        is_called = any(each.module is value.identity and graphs.is_module(each) for each in context.trace.all(Forward))
        return context.frame.procedure.file.uses_torch and (value.has(Mark.MODULE) or is_called)
    if type(value) is Layer:  # A part of a layer that is not known may be a parameter, unless the parts are children.
        parent = value.parent
        return bool(value.name) or type(parent) is not Layer or bool(parent.name)
    return type(value) is Container and value.has(Mark.MODULE)


def _is_library_part(value: Value, name: str) -> bool:
    """`resnet.layer1`: a library's model is not read, so the name has to tell a submodule from a parameter."""
    is_unknown = type(value) is Data and value.kind is ValueKind.UNKNOWN and not value.has(Mark.PARAMETER)
    return (
        is_unknown and bool(names.is_part(name)) and any("." in getattr(each, "name", "") for each in value.ancestry())
    )


def _flag(subject: Subject, context: Context, assignment: Assignment) -> Finding | None:
    node, owner, editor = assignment.node, assignment.owner, Editor(subject)
    target = node.targets[0].target if type(node) is cst.Assign else None
    if type(node) is not cst.Assign or type(target) is not cst.Attribute or not isinstance(owner, Value):
        return None
    if owner is context.frame.receiver and not syntax.is_name(node.value, "False"):
        return None  # A setting that the class keeps for itself.
    value = editor.source(node.value)
    if _is_module(context, owner) or _is_library_part(owner, syntax.last_name(target.value)):
        meant = f"{editor.source(target.value)}.requires_grad_({value})"
        problem = f"{quote(target)} is not a switch on a module, so its parameters still get gradients"
        edit, size = editor.replace(node, meant), modules.size_of(subject, owner)
    elif assignment.name != "requires_grad" and _may_get_gradient(owner):
        meant = f"{editor.source(target.value)}.requires_grad = {value}"
        problem = f"{quote(target)} is misspelt, so the tensor still gets a gradient"
        edit, size = editor.replace(target.attr, "requires_grad"), Size.UNKNOWN
    else:
        return None
    fix = Fix(f"Write `{meant}`", (edit,), _CHANGES_GRADIENTS) if len(node.targets) == 1 else None
    return finding(subject, "TL403", node, problem, f"write `{meant}`", fix=fix, impact=unless_small(size))


def _may_get_gradient(tensor: Value) -> bool:
    """A tensor fresh from `torch.zeros` has no gradient to turn off."""
    if tensor.has(Mark.PARAMETER):
        return True
    sources = graphs.upstream([tensor], lambda source, link: link is not Link.CUT and source.serial < tensor.serial)
    is_fresh = all(getattr(each, "kind", None) is not ValueKind.UNKNOWN and not each.suspect for each in sources)
    return graphs.is_tensor(tensor) and not is_fresh


def _discarded(context: Context) -> Iterator[tuple[cst.Expr, cst.Call]]:
    for statement in context.frame.extents:
        node = statement.value if type(statement) is cst.Expr else None
        while type(statement) is cst.Expr and type(node) is cst.Call and type(node.func) is cst.Attribute:
            if node.func.attr.value == "detach" and not node.args:
                yield statement, node
            if node.func.attr.value not in ("cpu", "clone", "numpy", "to", "cuda"):
                break
            node = node.func.value


def _detach(subject: Subject, context: Context, statement: cst.Expr, call: cst.Call) -> Finding | None:
    operand = call.func.value if type(call.func) is cst.Attribute else call
    value = context.frame.values.get(operand)
    is_cell_output = type(subject.ancestors(statement)[1]) is cst.Module and (
        subject.procedure.file.path or ""
    ).endswith(".ipynb")
    if value is None or is_cell_output or not (graphs.is_tensor(value) or graphs.graph_of(value)):
        return None
    if context.frame.grad is Grad.OFF or not _may_have_graph(value):
        return None
    editor, later = Editor(subject), range(context.frame.extents[statement].start, context.trace.clock + 1)
    problem = f"{quote(call)} returns a new tensor, which is dropped, so {quote(operand)} keeps its graph"
    is_needless = _crosses_steps(context, statement, value) or _trains_nothing(context, value)
    if downstream_of([value], later).backwards and not is_needless:
        return finding(
            subject, "TL403", statement, problem, "remove it: a backward needs that graph", impact=Impact.MINOR
        )
    size = Size.UNKNOWN if _crosses_steps(context, statement, value) else modules.size_of_graph(subject, [value])
    is_assignable = isinstance(operand, cst.Name | cst.Attribute | cst.Subscript) and statement.value is call
    meant = f"{editor.source(operand)} = {editor.source(call)}"
    fix = Fix(f"Write `{meant}`", (editor.replace(statement, meant),), _CHANGES_GRADIENTS) if is_assignable else None
    return finding(subject, "TL403", statement, problem, "assign the result", fix=fix, impact=unless_small(size))


def _may_have_graph(tensor: Value) -> bool:
    sources = graphs.upstream([tensor], graphs.keeps_graph)
    return tensor.has(Mark.ARGUMENT) or any(source.suspect or getattr(source, "computed", False) for source in sources)


def _trains_nothing(context: Context, value: Value) -> bool:
    """Whether the optimizers hold other modules, and none of those that the value's graph goes through."""
    optimised = {each.module for each in context.trace.all(Forward) if _is_optimised(each)}
    forwards = [origin.forward for origin in graphs.graph_of(value).origins]
    parts = context.frame.procedure.file.index.parts("parameters")
    is_all_in_sight = sum(len(part.calls_of("parameters", "named_parameters")) for part in parts) == len(optimised) > 0
    return is_all_in_sight and all(each is not None and not _is_optimised(each) for each in forwards)


def _is_optimised(forward: Forward) -> bool:
    return any(owner.has(Mark.OPTIMIZED) for owner in forward.module.ancestry())


def _crosses_steps(context: Context, statement: cst.Expr, value: Value) -> bool:
    """Whether the only backward that the value goes on to is a later step's, which is what the detach was for."""
    extent = context.frame.extents[statement]
    later = downstream_of([value], range(extent.start, context.trace.clock + 1)).backwards
    return getattr(value, "operation", "") == "carried" or all(each.serial < extent.start for each in later)
