"""Which names a function binds, and which of them the functions inside it use."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from torchlint.project import nodes
from torchlint.project.index import Index, bound_by

_NESTED = (*nodes.DEFINITIONS, ast.Lambda)


@dataclass(frozen=True)
class Variables:
    local: frozenset[str]
    declared_global: frozenset[str]
    in_comprehensions: frozenset[str]
    captured: frozenset[str]
    is_generator: bool


_KNOWN: WeakKeyDictionary[ast.AST, Variables] = WeakKeyDictionary()
_SURELY_BOUND: WeakKeyDictionary[ast.AST, set[str]] = WeakKeyDictionary()


class OwnIndex(Index):
    """Without the functions and classes inside it."""

    _stop_at = _NESTED


def parameters(signature: ast.arguments) -> list[str]:
    listed = (*signature.posonlyargs, *signature.args, signature.vararg, *signature.kwonlyargs, signature.kwarg)
    return [each.arg for each in listed if each]


def is_sure_to_bind(scope: ast.Module | ast.ClassDef, name: str) -> bool:
    """By a statement that is in no branch."""
    if scope not in _SURELY_BOUND:
        _SURELY_BOUND[scope] = {name for statement in scope.body for name in _names_of(statement)}
    return not _SURELY_BOUND[scope].isdisjoint((name, "*"))


def _names_of(statement: ast.stmt) -> list[str]:
    if isinstance(statement, nodes.DEFINITIONS):
        return [statement.name]
    if isinstance(statement, (ast.Import, ast.ImportFrom)):
        return [each.asname or each.name for each in statement.names]
    return [nodes.spelling(each) for each in statement.targets] if isinstance(statement, ast.Assign) else []


def variables_of(node: ast.AST) -> Variables:
    """`node` is a function, a lambda or a generator expression."""
    if node not in _KNOWN:
        _KNOWN[node] = _variables_of(node)
    return _KNOWN[node]


def _variables_of(node: ast.AST) -> Variables:
    body: list[ast.AST] = [node]
    local: set[str] = set()
    if isinstance(node, (*nodes.FUNCTIONS, ast.Lambda)):
        body = [node.body] if isinstance(node, ast.Lambda) else [*node.body]
        local.update(parameters(node.args))
    whole = Index(*body)
    own = OwnIndex(*body) if whole.nodes(*_NESTED) else whole
    targets = {name for each in own.nodes(ast.comprehension) for name in ast.walk(each.target)}
    stored = [name for name in own.nodes(ast.Name) if type(name.ctx) is not ast.Load]
    if not isinstance(node, ast.GeneratorExp):  # Its `:=` binds in the function around it.
        local.update(name.id for name in stored if name not in targets)
    local.update(each.name or "" for each in own.nodes(ast.ExceptHandler))
    local.update(each.name or "" for each in own.nodes(ast.MatchAs))
    local.update(each.name or "" for each in own.nodes(ast.MatchStar))
    local.update(each.rest or "" for each in own.nodes(ast.MatchMapping))
    local.update(name for each in own.nodes(ast.Import) for name, _ in bound_by(each))
    local.update(name for each in own.nodes(ast.ImportFrom) for name, _ in bound_by(each))
    if isinstance(node, nodes.FUNCTIONS):
        local.update(each.name for each in nodes.statements(node.body) if isinstance(each, nodes.DEFINITIONS))
    declared_global = frozenset(name for each in own.nodes(ast.Global) for name in each.names)
    outer = declared_global.union(*(each.names for each in own.nodes(ast.Nonlocal)))
    inner = whole.nodes(*_NESTED, ast.GeneratorExp)
    return Variables(
        frozenset(local - outer),
        declared_global,
        frozenset(name.id for name in stored if name in targets),
        frozenset(Index(*inner).names),
        isinstance(node, ast.GeneratorExp) or bool(own.nodes(ast.Yield) or own.nodes(ast.YieldFrom)),
    )
