"""What a function's decorators, or the framework that calls it, do to grad."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from torchlint.analysis import syntax, traits
from torchlint.analysis.definitions import ClassDefinition, Procedure
from torchlint.analysis.resolver import Target
from torchlint.analysis.values import (
    Foreign,
    Grad,
    Switch,
)
from torchlint.analysis.walk import (
    foreign,
)
from torchlint.project.index import Index
from torchlint.tables import frameworks, names, torch_api

if TYPE_CHECKING:
    from torchlint.analysis.walk.walker import Walker


def _code_of(target: Target | None) -> list[Index]:
    if isinstance(target, ClassDefinition):
        return [method.index for method in target.all_methods]
    return [target.index] if isinstance(target, Procedure) else []


def differentiates(walker: Walker, procedure: Procedure, decorator: cst.BaseExpression) -> bool:
    node = decorator.func if type(decorator) is cst.Call else decorator
    target, outermost = walker.resolver.expression(procedure.file, node), procedure.outermost.index
    is_local = procedure.parent is not None and syntax.last_name(node) in outermost.defined
    helpers = traits.differentiating(target.file.index) if isinstance(target, Procedure) else ()
    parts = [outermost] if is_local else _code_of(target)
    is_training = any(code.mentions("backward", "autograd") or code.calls(*helpers) for code in parts)
    return is_training or syntax.last_name(node) in torch_api.TRANSFORMS


def framework_mode(walker: Walker, procedure: Procedure) -> Grad | None:
    """The mode in which torch or a framework calls a method."""
    if procedure.owner is None:
        return None
    lineage = walker.resolver.lineage(procedure.owner)
    if lineage.is_autograd_function:
        return Grad.OFF
    if procedure.name in frameworks.GRAD_OFF_HOOKS:
        if not lineage.has_only_torch_bases:
            return Grad.OFF
        # It may be a mixin for Lightning, unless it sets the mode itself.
        return None if traits.sets_eval_mode(procedure.index) else Grad.UNSURE
    return None


def mode(walker: Walker, procedure: Procedure) -> Grad | None:
    for decorator in procedure.decorators:
        node = decorator.func if type(decorator) is cst.Call else decorator
        spelt, target = syntax.dotted(node) or "", walker.resolver.expression(procedure.file, node)
        if not walker.no_grad_decorators.isdisjoint({spelt, syntax.last_name(node), str(target)}):
            return Grad.OFF
        if isinstance(target, str) and target.startswith("torch."):
            grad = walker.grad
            switch = walker.value(decorator)
            switch = (
                foreign.switch_named(walker, switch.name, decorator) or switch if type(switch) is Foreign else switch
            )
            walker.grad = grad
            if type(switch) is Switch and switch.grad is not None:
                return Grad.DEPENDS if switch.grad is Grad.ON else switch.grad
        elif isinstance(target, (Procedure, ClassDefinition)):
            if any(code.mentions("no_grad", "inference_mode", "set_grad_enabled") for code in _code_of(target)):
                return Grad.UNSURE
        elif names.may_switch_grad(syntax.last_name(node)):
            return Grad.UNSURE
    return None
