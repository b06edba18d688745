"""A second check that nothing in a region differentiates. It goes by names, and not by what calls are taken to run.

It holds where the interpreter has missed a way in which Python or a package calls the project's code.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from torchlint.project import nodes
from torchlint.project.index import Index
from torchlint.proofs.state.variables import OwnIndex, variables_of
from torchlint.proofs.state.visit import Unproved
from torchlint.tables import effects

_PLAIN_DECORATORS = frozenset({"classmethod", "enable_grad", "no_grad", "staticmethod"})


@dataclass(eq=False)
class _Body:
    """The code of a function, without the functions inside it. That of a file or a class has no node."""

    node: ast.AST | None
    name: str
    """By which it is called."""
    owner: ast.ClassDef | None
    called: set[str]
    passed: set[str]
    """The names that it reads without calling them: outer variables, and attributes of `self` after a dot."""
    is_implicit: bool = False
    """It may run with no call that names it."""


_BODIES: WeakKeyDictionary[ast.Module, list[_Body]] = WeakKeyDictionary()


def check(
    files: dict[ast.Module, str], calls: set[ast.Call], examined: set[ast.AST], instantiated: set[ast.AST]
) -> None:
    """`files` have their texts. `calls` are made in the region, and `examined` are the functions in and around it."""
    named = {nodes.last_name(call.func) for call in calls}
    if direct := named & effects.NEEDING_GRAD:
        raise Unproved(f"it calls something named `{min(direct)}`, which may need grad")
    leading, bodies = _leading(files)
    for body in leading:
        if body.node in examined or (body.owner and body.owner not in instantiated):
            continue
        if body.owner:
            is_passed = any(f".{body.name}" in each.passed for each in bodies if each.owner is body.owner)
        else:
            is_passed = any(body.name in each.passed for each in bodies)
        if body.is_implicit or is_passed or (body.name in named and body.name not in ("train", "eval")):
            raise Unproved(f"`{body.name}` may need grad, and is not shown to stay out of it")


def _leading(files: dict[ast.Module, str]) -> tuple[list[_Body], list[_Body]]:
    """The functions from which calls by name lead to one that needs grad, and all of the files that name those."""
    names, unread = set(effects.NEEDING_GRAD), dict(files)
    leading: list[_Body] = []
    bodies: list[_Body] = []
    while True:
        for tree in [tree for tree, text in unread.items() if any(name in text for name in names)]:
            del unread[tree]
            if tree not in _BODIES:
                _BODIES[tree] = list(_bodies(tree, None))
            bodies += _BODIES[tree]
        more = [each for each in bodies if each.node and not names.isdisjoint(each.called) and each not in leading]
        if not more:
            return leading, bodies
        leading += more
        names.update(each.name for each in more if each.name not in ("train", "eval") or not each.owner)


def _bodies(node: ast.Module | nodes.Definition | ast.Lambda, owner: ast.ClassDef | None) -> Iterator[_Body]:
    block: list[ast.AST] = [node.body] if isinstance(node, ast.Lambda) else [*node.body]
    own = OwnIndex(*block)
    inner = [] if isinstance(node, ast.Lambda) else nodes.statements(node.body)
    definitions = [each for each in inner if isinstance(each, nodes.DEFINITIONS)]
    if isinstance(node, (ast.Module, ast.ClassDef)):
        yield _Body(None, "", owner, own.called, _passed(own, frozenset()))
    else:
        name, variables = getattr(node, "name", "lambda"), variables_of(node)
        decorators = set(map(nodes.last_name, getattr(node, "decorator_list", ())))
        is_implicit = name in ("lambda", "forward") or (name.startswith("__") and name != "__init__")
        is_implicit |= variables.is_generator or not decorators <= _PLAIN_DECORATORS
        passed = _passed(own, variables.local.difference(each.name for each in definitions))
        yield _Body(node, owner.name if owner and name == "__init__" else name, owner, own.called, passed, is_implicit)
    for each in definitions:
        yield from _bodies(each, node if isinstance(node, ast.ClassDef) else None)
    for function in Index(node).nodes(ast.Lambda) if isinstance(node, ast.Module) else ():
        yield from _bodies(function, None)


def _passed(own: Index, local: frozenset[str]) -> set[str]:
    callees = {call.func for call in own.nodes(ast.Call)}
    variables = {each.id for each in own.nodes(ast.Name) if each not in callees and type(each.ctx) is ast.Load}
    attributes = (each for each in own.nodes(ast.Attribute) if each not in callees and nodes.own_attribute(each))
    return (variables - local) | {f".{each.attr}" for each in attributes}
