"""`volatile=True` has done nothing since PyTorch 0.4.

## Why it costs memory

It used to turn grad off for everything computed from the tensor. Today torch only warns, and the code that relied on it
builds a full graph.

## Example

```python
import torch
from torch.autograd import Variable


def predict(model, x):
    model.eval()
    x = Variable(x, volatile=True)
    return model(x).argmax(1)
```

Use instead:

```python
import torch
from torch.autograd import Variable


@torch.no_grad()
def predict(model, x):
    model.eval()
    x = Variable(x)
    return model(x).argmax(1)
```

## Stays quiet on

- Other libraries' `volatile`, `volatile=False`, and a flag that every caller leaves false.

## Fix

It removes the flag and adds `torch.no_grad()` around the forward calls that the tensor reaches. The fix is unsafe,
since a caller may have come to rely on the graph. There is none where the flag is a variable, or the model runs in
another function. Where a backward goes through the result, or grad is off already, the fix only removes the flag.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import libcst as cst

from torchlint.analysis import graphs, syntax
from torchlint.analysis.call_graph import Context
from torchlint.analysis.downstream import downstream_of
from torchlint.analysis.facts import Assignment, Backward, Usage
from torchlint.analysis.need import Need
from torchlint.analysis.subject import Subject, direct_facts, facts
from torchlint.analysis.values import Constant, Data, Foreign, Grad, Mark, Value
from torchlint.findings.finding import Finding
from torchlint.findings.fix import Fix
from torchlint.findings.impact import Impact
from torchlint.findings.safety import Gap
from torchlint.fixes.no_grad.placing import flag_for, placements
from torchlint.fixes.shared.editor import Editor
from torchlint.hints import tensors
from torchlint.hints.size import unless_small
from torchlint.project.index import FunctionIndex
from torchlint.rules.shared import inference, pass_impact, sites
from torchlint.rules.shared.wording import finding
from torchlint.source.edits import Edit
from torchlint.tables import names

APPLIES_TO_TESTS_WITH = ("volatile",)

_MAY_RELY = Gap("the program has run with grad on since PyTorch 0.4, and may rely on it")


def applies(function: FunctionIndex) -> bool:
    return function.has("volatile")


def check(subject: Subject) -> Iterator[Finding]:
    found = list(_findings(subject))
    # One block turns grad off for all the flags of a loop. The others are minor, until that is there.
    leading: dict[cst.CSTNode | None, Finding] = {}
    for loop, each in sorted(found, key=lambda pair: (pair[0] is None, pair[1].fix is None)):
        if each.impact is Impact.MAJOR and (loop or not leading):
            leading.setdefault(loop, each)
    for loop, each in found:
        if leading.get(loop) is not each:
            yield replace(each, impact=Impact.MINOR)
        else:
            yield replace(each, fix=each.fix and _with_other_flags(subject, each.fix, loop))


def _with_other_flags(subject: Subject, fix: Fix, loop: cst.CSTNode | None) -> Fix:
    """The same block makes the loop's other `volatile=True` arguments idle, so they go with it."""
    edits = list(fix.edits)
    for node, flag, _, removal in _flags(Editor(subject), subject.alone[0]):
        is_alike = type(node) is cst.Arg and syntax.is_name(flag, "True")
        is_near = loop is None or loop in subject.ancestors(node)
        if removal and is_alike and is_near and not any(_touch(removal, edit) for edit in edits):
            edits.append(removal)
    return replace(fix, edits=tuple(edits))


def _touch(one: Edit, other: Edit) -> bool:
    return one.start <= other.end and other.start <= one.end


def _findings(subject: Subject) -> Iterator[tuple[cst.CSTNode | None, Finding]]:
    """Each with the loop that it belongs to."""
    editor, seen = Editor(subject), set()
    for context in subject.alone:
        for node, flag, tensor, removal in _flags(editor, context):
            if subject.statement(node) in seen or _is_always_false(subject, flag):
                continue
            seen.add(subject.statement(node))
            is_constant = syntax.is_name(flag, "True")
            switch = "torch.no_grad()" if is_constant else f"torch.set_grad_enabled({flag_for(flag, False)})"
            problem, remedy = "`volatile` has done nothing since PyTorch 0.4", "remove it"
            removal = removal if is_constant else None
            if _is_in_training(context, tensor) or _has_grad_off(context, tensor):
                impact = Impact.MINOR
                fix = Fix("Remove `volatile`", (removal,), _MAY_RELY) if removal else None
            else:
                problem, remedy = (
                    f"{problem}, so the graph is still built",
                    f"{remedy}, and run the model under `{switch}`",
                )
                fix = _fix(subject, tensor, removal) if removal else None
                impact = _impact(subject, context, flag, tensor)
            around = subject.ancestors(node)
            loop = sites.evaluating_loop(context, [each for each in context.trace.loops if each.node in around])
            yield loop, finding(subject, "TL402", node, problem, remedy, fix=fix, impact=impact)


def _impact(subject: Subject, context: Context, flag: cst.BaseExpression, tensor: Value) -> Impact:
    """That of the passes which the flag was meant for. Without any in sight, it may be a label's, or never be set."""
    nodes = {site.node for site in _fed_by(context, tensor)}
    fed = [site for each in subject.everywhere for site in sites.sites_of(each).values() if site.node in nodes]
    if building := [site for site in fed if site.builds and site.context.shows_waste]:
        return pass_impact.impact_of(subject, building)
    if fed or (_is_false_by_default(subject, flag) and not any(each.frame.caller for each in subject.everywhere)):
        return Impact.MINOR
    if _meets_no_model(subject, context, tensor):
        return Impact.MINOR
    setting = [each for each in subject.everywhere if not _is_false(each.frame.values.get(flag))]
    if names.is_plotting(subject.procedure.name) or all(_is_left_to_caller(subject, each) for each in setting):
        return Impact.MINOR
    return unless_small(tensors.size_of(subject, context, tensor))


def _meets_no_model(subject: Subject, context: Context, tensor: Value) -> bool:
    """It ends as numbers in a plain function that names no model, as in a metric."""
    procedure, downstream = subject.procedure, downstream_of([tensor])
    has_none = procedure.owner is None and not any(map(names.is_model, procedure.index.names))
    return has_none and Usage.CONSUMED in downstream and context.frame not in downstream.returned_from


def _is_left_to_caller(subject: Subject, context: Context) -> bool:
    """The caller has grad off, or gets a TL401 of its own for the pass."""
    caller = context.frame.caller
    if not context.shows_waste or context.frame.grad is Grad.OFF:
        return True
    if caller is None:
        return False
    outer = subject.subjects[caller.procedure]
    return any(not sites.has_failed_switch(outer, each.site) for each in inference.wasted(outer))


def _is_false(value: Value | None) -> bool:
    return type(value) is Constant and not value.value


def _is_false_by_default(subject: Subject, flag: cst.BaseExpression) -> bool:
    parameters = getattr(subject.procedure.node, "params", cst.Parameters())
    return any(syntax.same(each.name, flag) and syntax.is_name(each.default, "False") for each in parameters.params)


def _fed_by(context: Context, tensor: Value) -> list[sites.PassSite]:
    return [site for site in sites.sites_of(context).values() if tensor in sites.input_sources(site)]


def _is_in_training(context: Context, tensor: Value) -> bool:
    """Whether it marks a training step's targets or a model's constants, where `no_grad` would do harm."""
    fed = _fed_by(context, tensor)
    if not fed:
        return context.frame.procedure.name == "__init__" or bool(facts(context, Backward))
    return bool(facts(context, Backward)) and all(site.is_trained or not site.builds for site in fed)


def _has_grad_off(context: Context, tensor: Value) -> bool:
    fed = [forward for site in _fed_by(context, tensor) for forward in site.forwards]
    return context.frame.grad is Grad.OFF or (bool(fed) and all(each.grad is not Grad.ON for each in fed))


def _is_always_false(subject: Subject, flag: cst.BaseExpression) -> bool:
    if type(flag) is not cst.Name or flag.value in ("True", "False"):
        return syntax.is_name(flag, "False")
    values = [context.frame.values.get(flag) for context in subject.everywhere if not context.is_hypothetical]
    return all(map(_is_false, values))


def _flags(editor: Editor, context: Context) -> Iterator[tuple[cst.CSTNode, cst.BaseExpression, Value, Edit | None]]:
    values = context.frame.values
    for node, value in values.items():
        if type(node) is cst.Call and (argument := syntax.keyword(node, "volatile")):
            callee = values.get(node.func)
            if type(callee) is Foreign and callee.name.startswith("torch."):
                yield argument, argument.value, value, editor.remove_argument(node, argument)
    for each in direct_facts(context, Assignment):
        node, owner = each.node, each.owner
        if each.name == "volatile" and type(node) is cst.Assign and type(owner) is Data and _is_tensor(context, owner):
            line = editor.line(node) if len(node.targets) == 1 else None
            yield node, node.value, owner, editor.delete(line) if line else None


def _is_tensor(context: Context, value: Data) -> bool:
    if not context.frame.procedure.file.uses_torch:
        return False
    is_fed = any(value in forward.inputs for site in sites.sites_of(context).values() for forward in site.forwards)
    return graphs.is_tensor(value) or value.has(Mark.TENSOR) or is_fed or bool(graphs.graph_of(value))


def _fix(subject: Subject, tensor: Value, removal: Edit) -> Fix | None:
    context = subject.alone[0]
    fed = _fed_by(context, tensor)
    message = "Remove `volatile`, and add `torch.no_grad()`"
    if not fed or sites.obstacle(fed):
        return None
    widest = next(placements(subject, [site.node for site in fed], Need.LIKELY), None)
    if widest is None:
        return None
    edits = widest.edits
    # A block that is put around the flag takes it along; the next pass then removes it.
    is_covered = any(edit.start <= removal.start < edit.end for edit in edits)
    return Fix(message, tuple(edits if is_covered else [*edits, removal]), _MAY_RELY)
