"""The project's functions: defining them, binding their parameters, and the summaries of their calls."""

from __future__ import annotations

import ast
from collections.abc import Hashable

from torchlint.proofs.libraries import tensors
from torchlint.proofs.python import calls, expressions, names, statements, unknown
from torchlint.proofs.state.heap import join
from torchlint.proofs.state.objects import (
    DROPPED,
    NONE,
    NOTHING,
    SCALAR,
    UNKNOWN,
    Arguments,
    Constant,
    Function,
    Iterator,
    Key,
    Scope,
    Value,
)
from torchlint.proofs.state.visit import Activation, Bindings, Visit

_MAX_VARIANTS = 3
_MAX_NEAR_VARIANTS = 8


def _default(parameter: str) -> tuple[str, str]:
    return "default", parameter


def make(visit: Visit, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.GeneratorExp) -> Value:
    if visit.defining and visit.comprehended:
        visit.gap("is made in a comprehension of a class, which is not followed")
    around = visit.activation.function
    function = visit.heap.make(Function, node, visit.scope, visit.defining or (around.owner if around else None))
    if not isinstance(node, ast.GeneratorExp):
        positional = [*node.args.posonlyargs, *node.args.args]
        defaults = [
            *zip(reversed(positional), reversed(node.args.defaults), strict=False),
            *zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True),
        ]
        for parameter, default in defaults:
            if default is not None:
                visit.write(function, _default(parameter.arg), expressions.evaluate(visit, default))
    return function.alone


def define(visit: Visit, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
    signature = (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs, node.args.vararg, node.args.kwarg)
    for annotation in (node.returns, *(each.annotation for each in signature if each)):
        expressions.annotate(visit, annotation)
    names.bind(visit, node.name, decorate(visit, node.decorator_list, make(visit, node)))


def decorate(visit: Visit, decorators: list[ast.expr], value: Value) -> Value:
    for decorator in reversed(decorators):
        visit.entered = decorator
        callee = expressions.evaluate(visit, decorator)
        visit.node = decorator
        value = calls.call(visit, callee, Arguments.of(value))
    return value


def call(visit: Visit, function: Function, arguments: Arguments) -> Value:
    node = function.node
    bound = {} if isinstance(node, ast.GeneratorExp) else _bind(visit, function, node.args, arguments)
    if bound is None:
        return NOTHING
    if isinstance(node, ast.AsyncFunctionDef):  # An event loop runs it, some time.
        return unknown.run(visit, _activate(visit, function, bound, visit.node))
    if not visit.program.variables_of(node).is_generator:
        return _activate(visit, function, bound, visit.node)
    generator = visit.heap.make(Iterator, "generator", visit.site(function))
    visit.write(generator, Key.INNER, function.alone)
    for name, value in bound.items():
        visit.store(generator, name, value)
    return generator.alone


def resume(visit: Visit, generator: Iterator) -> Value:
    """What it yields, here or wherever else it is resumed."""
    visit.obligation.on_resume(visit, generator)
    bound = visit.named(generator)
    for function in visit.read(generator, Key.INNER):
        if isinstance(function, Function):
            visit.write(generator, Key.RESULT, _activate(visit, function, bound, generator))
    return visit.read(generator, Key.RESULT)


def _bind(visit: Visit, function: Function, signature: ast.arguments, arguments: Arguments) -> Bindings | None:
    """None if the call raises."""
    positional = [each.arg for each in (*signature.posonlyargs, *signature.args)]
    bound = dict(zip(positional, arguments.positional, strict=False))
    extra, keywords = arguments.positional[len(positional) :], dict(arguments.keywords)
    if extra and signature.vararg is None:
        return None
    for name in (*positional[len(bound) :], *(each.arg for each in signature.kwonlyargs)):
        is_given = name in keywords
        value = keywords.pop(name, NOTHING)
        if not is_given or arguments.has_optional_keywords:
            value |= arguments.more_keywords | visit.read(function, _default(name))
            value |= arguments.more_positional if name in positional else NOTHING
        if not value and not is_given:
            return None
        bound[name] = value
    if signature.vararg is not None:
        rest = visit.tuple_of(*extra, part=function)
        if arguments.more_positional:
            rest = visit.collection("tuple", arguments.more_positional.union(*extra), function)
        bound[signature.vararg.arg] = rest.alone
    if signature.kwarg is not None:
        others = visit.collection("dict", arguments.more_keywords, function)
        visit.write(others, Key.KEYS, SCALAR)
        for name, value in keywords.items():
            visit.store(others, name, value)
        bound[signature.kwarg.arg] = others.alone
    return bound


def _activate(visit: Visit, function: Function, bound: Bindings, site: Hashable) -> Value:
    """Calls share a summary unless they differ in their mode, a constant, or where the dropped graph is."""
    program, mode = visit.program, visit.mode & visit.obligation.minded_modes
    key: Hashable = function, mode, visit.activation.is_outside, *(_kind(visit, each) for each in bound.values())
    variant = tuple(_constant(each) for each in bound.values()), site if _is_near(visit, function) else None
    variants = program.variants.setdefault(function.node, set())
    if variant in variants or len(variants) < (_MAX_NEAR_VARIANTS if variant[1] else _MAX_VARIANTS):
        variants.add(variant)
        key = key, variant
    activation = program.activations.get(key)
    if activation is None:
        scope = visit.heap.make(Scope, function.scope.path, function.node, function.scope, key)
        activation = program.activations[key] = Activation(_interpret, program, scope, mode, function)
        visit.heap.due.append(activation)
    if join(activation.arguments, bound):
        visit.heap.schedule(activation)
    activation.callers.setdefault(visit.activation, set()).add(visit.node)
    activation.is_guarded |= bool(visit.handlers)
    visit.functions_entered += 1
    program.run_now(activation)
    return visit.read(activation.scope, Key.RESULT)


def _is_near(visit: Visit, function: Function) -> bool:
    """Near the edit it pays to tell call sites apart too. A network's passes are many, and much alike."""
    return function.scope.path == visit.program.project.path and getattr(function.node, "name", "") != "forward"


def _constant(value: Value) -> Value | None:
    return value if len(value) == 1 and isinstance(next(iter(value)), Constant) else None


def _kind(visit: Visit, value: Value) -> Hashable:
    return tensors.graph_of(visit, value) >= DROPPED, value >= UNKNOWN


def _interpret(activation: Activation) -> None:
    visit, node = Visit(activation), activation.scope.node
    for name, value in activation.arguments.items():
        names.bind(visit, name, value)
    if node in visit.obligation.decorated:
        visit.obligation.enter(visit)
    if isinstance(node, ast.GeneratorExp):
        visit.write(visit.scope, Key.RESULT, expressions.comprehend(visit, node)[1])
    elif isinstance(node, ast.Lambda):
        visit.write(visit.scope, Key.RESULT, expressions.evaluate(visit, node.body))
    elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
        statements.block(visit, node.body)
        if visit.is_live and not visit.program.variables_of(node).is_generator:
            visit.write(visit.scope, Key.RESULT, NONE)
    visit.obligation.on_return(visit)
