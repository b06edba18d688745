"""Reading and binding variables: local ones, those of enclosing functions, and a module's."""

from __future__ import annotations

import ast
import builtins

from torchlint.proofs.libraries import packages
from torchlint.proofs.state.heap import is_marked
from torchlint.proofs.state.objects import NOTHING, SCALAR, Class, Function, Imported, Key, Scope, Value
from torchlint.proofs.state.variables import is_sure_to_bind
from torchlint.proofs.state.visit import Visit

_DEFINITIONS = frozenset({Function, Class, Imported, Scope})
_BUILTINS = frozenset(vars(builtins))
_SET_BY_PYTHON = frozenset({"__file__", "__doc__", "__package__", "__name__", "NotImplemented", "Ellipsis"})


def from_elsewhere(name: str) -> tuple[str, str]:
    """The cell for what other code assigns to a variable, which its own statements may see at any time."""
    return "from elsewhere", name


def is_definition(value: Value) -> bool:
    """Functions, classes and modules are taken not to be replaced by code out of sight."""
    return bool(value) and _DEFINITIONS.issuperset(map(type, value))


def load(visit: Visit, name: str) -> Value:
    value = visit.bindings.get(name)
    if name not in visit.comprehended:
        visit.memo.variables[name] = value
    if value is None:
        return _load_outer(visit, name)
    own = visit.own
    if visit.defining and name not in visit.comprehended:  # The class may not have bound it.
        return value | visit.read(_home(visit, name)[0], name)
    if (own and name not in own.captured) or name in visit.comprehended:
        return value
    scope = visit.scope
    is_a_dict_too = visit.read(scope, Key.KEYS)  # Through `globals()`.
    value |= visit.read(scope, name if is_a_dict_too else from_elsewhere(name))
    return _with_builtin(visit, name, value | visit.read(scope, Key.COMPUTED if is_definition(value) else Key.ANY))


def _with_builtin(visit: Visit, name: str, value: Value) -> Value:
    """A definition may not have been reached, and then a builtin of its name shows through."""
    if name in _BUILTINS and not _DEFINITIONS.isdisjoint(map(type, value)) and may_be_builtin(visit, name):
        return value | packages.named(visit, f"builtins.{name}")
    return value


def _is_shared(visit: Visit, name: str) -> bool:
    return visit.own is None or name in visit.own.captured


def _load_outer(visit: Visit, name: str) -> Value:
    home, passed = _home(visit, name)
    value = member(visit, home, name)
    for scope in passed:
        value |= visit.read(scope, name)
    if home.parent is not None or is_marked(home, name):
        return _with_builtin(visit, name, value)
    if name in _SET_BY_PYTHON:
        return SCALAR
    if name in _BUILTINS:
        return packages.named(visit, f"builtins.{name}")
    return value or visit.unresolved()


def member(visit: Visit, scope: Scope, name: str) -> Value:
    value = visit.read(scope, name)
    return value | visit.read(scope, Key.COMPUTED if is_definition(value) else Key.ANY)


def _home(visit: Visit, name: str) -> tuple[Scope, list[Scope]]:
    """The scope that a name belongs to, and those on the way in which a comprehension binds it too."""
    scope, passed, is_global = visit.scope, [], False
    while scope.parent is not None and scope.node is not None:
        variables = visit.program.variables_of(scope.node)
        is_global |= name in variables.declared_global
        if not is_global and name in variables.local:
            break
        if name in variables.in_comprehensions:
            passed.append(scope)
        scope = scope.parent
    return scope, passed


def bind(visit: Visit, name: str, value: Value) -> None:
    scope = visit.scope
    own = visit.own
    if not visit.defining and (own is None or name not in own.local or name in own.captured):
        home = scope if name in visit.comprehended else _home(visit, name)[0]
        if home is not scope:
            assign_member(visit, home, name, value)
            return
        if _is_shared(visit, name):
            visit.store(scope, name, value)
    visit.bindings[name] = value
    for seen in visit.handlers:
        seen[name] = seen.get(name, NOTHING) | value


def assign_member(visit: Visit, scope: Scope, name: str, value: Value) -> None:
    visit.store(scope, name, value)
    visit.write(scope, from_elsewhere(name), value)


def module_of(scope: Scope) -> Scope:
    return module_of(scope.parent) if scope.parent else scope


def is_local(visit: Visit, node: ast.AST) -> bool:
    """Whether `node` names a variable of this function that nothing else can assign."""
    return type(node) is ast.Name and visit.variable(node.id) is not None and not _is_shared(visit, node.id)


def may_be_builtin(visit: Visit, name: str) -> bool:
    """Whether the module binds the name of a builtin only on some paths."""
    home = _home(visit, name)[0]
    return isinstance(home.node, ast.Module) and is_marked(home, name) and not is_sure_to_bind(home.node, name)


def is_own(visit: Visit, name: str) -> bool:
    """Whether `name` is a variable of the function or module that is being interpreted."""
    return name.isidentifier() and not visit.defining and _home(visit, name)[0] is visit.scope
