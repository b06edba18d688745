"""Builds bare libcst statements from Python's own syntax tree, several times as fast as libcst's parser would."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any

import libcst as cst

from torchlint.analysis.trees.bare import maker
from torchlint.analysis.trees.expressions import (
    ASYNC,
    OPERATORS,
    Expressions,
    RareSyntax,
    make_attribute,
    make_element,
    make_from,
    make_name,
    make_tuple,
    source_of,
)

_AUGMENTED = {kind: getattr(cst, f"{name}Assign")() for kind, name in OPERATORS.items()}
_line, _suite, _block = maker(cst.SimpleStatementLine), maker(cst.SimpleStatementSuite), maker(cst.IndentedBlock)
_expression, _assign, _target = maker(cst.Expr), maker(cst.Assign), maker(cst.AssignTarget)
_augmented, _annotated = maker(cst.AugAssign), maker(cst.AnnAssign)
_return, _raise, _assert, _delete = maker(cst.Return), maker(cst.Raise), maker(cst.Assert), maker(cst.Del)
_import, _import_from, _alias = maker(cst.Import), maker(cst.ImportFrom), maker(cst.ImportAlias)
_everything, _dot, _as, _named = maker(cst.ImportStar), maker(cst.Dot), maker(cst.AsName), maker(cst.NameItem)
_if, _else, _for, _while = maker(cst.If), maker(cst.Else), maker(cst.For), maker(cst.While)
_with, _item = maker(cst.With), maker(cst.WithItem)
_try, _handler, _finally = maker(cst.Try), maker(cst.ExceptHandler), maker(cst.Finally)
_function, _class, _decorator = maker(cst.FunctionDef), maker(cst.ClassDef), maker(cst.Decorator)
_module = maker(cst.Module)
_KEYWORDS = {ast.Pass: maker(cst.Pass), ast.Break: maker(cst.Break), ast.Continue: maker(cst.Continue)}
_DECLARATIONS = {ast.Global: maker(cst.Global), ast.Nonlocal: maker(cst.Nonlocal)}


class Statements(Expressions):
    def module(self, body: Sequence[ast.stmt], *, is_indented: bool = False) -> cst.Module:
        """What is indented goes under an `if 1:`."""
        lines = self._lines(body)
        if is_indented:
            lines = (_if(self._owner, cst.Integer("1"), _block(self._owner, lines)),)
        return _module(self._owner, lines)  # type: ignore[no-any-return]

    def _lines(self, body: Sequence[ast.stmt]) -> tuple[Any, ...]:
        found: list[Any] = []
        for node in body:
            kind = type(node)
            if kind in _COMPOUND:
                found.append(_COMPOUND[kind](self, node))
            elif self._starts_line(node):
                found.append(_line(self._owner, (self._simple(node),)))
            else:
                found[-1] = _line(self._owner, (*found[-1].body, self._simple(node)))
        return tuple(found)

    def _starts_line(self, node: ast.stmt) -> bool:
        if node.lineno > 1 and self._rows[node.lineno - 2].endswith("\\"):
            raise RareSyntax
        return not self._rows[node.lineno - 1][: node.col_offset].strip()

    def _body(self, body: Sequence[ast.stmt]) -> Any:
        if type(body[0]) in _COMPOUND or self._starts_line(body[0]):
            return _block(self._owner, self._lines(body))
        return _suite(self._owner, tuple(map(self._simple, body)))

    def _simple(self, node: ast.stmt) -> Any:
        if type(node) not in _SIMPLE:
            raise RareSyntax
        return _SIMPLE[type(node)](self, node)

    def _expression(self, node: ast.Expr) -> Any:
        return _expression(self._owner, self.expression(node.value))

    def _assign(self, node: ast.Assign) -> Any:
        targets = [_target(self._owner, self.expression(each)) for each in node.targets]
        return _assign(self._owner, tuple(targets), self.expression(node.value))

    def _augmented(self, node: ast.AugAssign) -> Any:
        operator = _AUGMENTED[type(node.op)]
        return _augmented(self._owner, self.expression(node.target), operator, self.expression(node.value))

    def _annotated(self, node: ast.AnnAssign) -> Any:
        target, value = self.expression(node.target), self.expression(node.value)
        return _annotated(self._owner, target, self.annotation(node.annotation), value)

    def _return(self, node: ast.Return) -> Any:
        return _return(self._owner, self.expression(node.value))

    def _raise(self, node: ast.Raise) -> Any:
        cause = make_from(self._owner, self.expression(node.cause)) if node.cause else None
        return _raise(self._owner, self.expression(node.exc), cause)

    def _assert(self, node: ast.Assert) -> Any:
        return _assert(self._owner, self.expression(node.test), self.expression(node.msg))

    def _delete(self, node: ast.Delete) -> Any:
        targets = list(map(self.expression, node.targets))
        if len(targets) == 1 and not source_of(self._rows, node).endswith(","):
            return _delete(self._owner, targets[0])
        return _delete(self._owner, make_tuple(self._owner, tuple(make_element(self._owner, each) for each in targets)))

    def _keyword(self, node: ast.Pass | ast.Break | ast.Continue) -> Any:
        return _KEYWORDS[type(node)](self._owner)

    def _declaration(self, node: ast.Global | ast.Nonlocal) -> Any:
        names = [_named(self._owner, make_name(self._owner, None, name)) for name in node.names]
        return _DECLARATIONS[type(node)](self._owner, tuple(names))

    def _import(self, node: ast.Import | ast.ImportFrom) -> Any:
        owner = self._owner
        if getattr(node, "is_lazy", False):
            raise RareSyntax
        names = tuple([_alias(owner, self._dotted(each.name), self._as_name(each.asname)) for each in node.names])
        if isinstance(node, ast.Import):
            return _import(owner, names)
        module, dots = node.module and self._dotted(node.module), tuple([_dot(owner) for _ in range(node.level)])
        return _import_from(owner, module, _everything(owner) if node.names[0].name == "*" else names, dots)

    def _dotted(self, name: str) -> Any:
        result, *others = (make_name(self._owner, None, part) for part in name.split("."))
        for part in others:
            result = make_attribute(self._owner, None, result, part)
        return result

    def _as_name(self, name: str | None) -> Any:
        return _as(self._owner, make_name(self._owner, None, name)) if name else None

    def _if(self, node: ast.If) -> Any:
        first = node.orelse[0] if node.orelse else None
        is_elif = type(first) is ast.If and self._rows[first.lineno - 1].startswith("elif", first.col_offset)
        orelse = self._if(first) if is_elif else self._else(node.orelse)  # type: ignore[arg-type]
        return _if(self._owner, self.expression(node.test), self._body(node.body), orelse)

    def _else(self, body: list[ast.stmt]) -> Any:
        return _else(self._owner, self._body(body)) if body else None

    def _for(self, node: ast.For | ast.AsyncFor) -> Any:
        target, items = self.expression(node.target), self.expression(node.iter)
        asynchronous = None if type(node) is ast.For else ASYNC
        return _for(self._owner, target, items, self._body(node.body), self._else(node.orelse), asynchronous)

    def _while(self, node: ast.While) -> Any:
        return _while(self._owner, self.expression(node.test), self._body(node.body), self._else(node.orelse))

    def _with(self, node: ast.With | ast.AsyncWith) -> Any:
        owner, items = self._owner, []
        for each in node.items:
            bound = _as(owner, self.expression(each.optional_vars)) if each.optional_vars else None
            items.append(_item(owner, self.expression(each.context_expr), bound))
        return _with(owner, tuple(items), self._body(node.body), None if type(node) is ast.With else ASYNC)

    def _try(self, node: ast.Try) -> Any:
        handlers = [
            _handler(self._owner, self._body(each.body), self.expression(each.type), self._as_name(each.name))
            for each in node.handlers
        ]
        last = _finally(self._owner, self._body(node.finalbody)) if node.finalbody else None
        return _try(self._owner, self._body(node.body), tuple(handlers), self._else(node.orelse), last)

    def _function(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> Any:
        name, parameters = make_name(self._owner, None, node.name), self.parameters(node.args)
        returns, asynchronous = self.annotation(node.returns), None if type(node) is ast.FunctionDef else ASYNC
        body, decorators = self._body(node.body), self._decorators(node)
        built = _function(self._owner, name, parameters, body, decorators, returns, asynchronous)
        self.functions[built] = node
        return built

    def _class(self, node: ast.ClassDef) -> Any:
        name, bases = make_name(self._owner, None, node.name), self.arguments(node.bases, ())
        keywords = self.arguments((), node.keywords)
        return _class(self._owner, name, self._body(node.body), bases, keywords, self._decorators(node))

    def _decorators(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> tuple[Any, ...]:
        if getattr(node, "type_params", None):
            raise RareSyntax
        return tuple([_decorator(self._owner, self.expression(each)) for each in node.decorator_list])


_SIMPLE: dict[type, Callable[[Statements, Any], Any]] = {
    ast.Expr: Statements._expression,
    ast.Assign: Statements._assign,
    ast.AugAssign: Statements._augmented,
    ast.AnnAssign: Statements._annotated,
    ast.Return: Statements._return,
    ast.Raise: Statements._raise,
    ast.Assert: Statements._assert,
    ast.Delete: Statements._delete,
    ast.Import: Statements._import,
    ast.ImportFrom: Statements._import,
    **dict.fromkeys(_KEYWORDS, Statements._keyword),
    **dict.fromkeys(_DECLARATIONS, Statements._declaration),
}
_COMPOUND: dict[type, Callable[[Statements, Any], Any]] = {
    ast.If: Statements._if,
    ast.For: Statements._for,
    ast.AsyncFor: Statements._for,
    ast.While: Statements._while,
    ast.With: Statements._with,
    ast.AsyncWith: Statements._with,
    ast.Try: Statements._try,
    ast.FunctionDef: Statements._function,
    ast.AsyncFunctionDef: Statements._function,
    ast.ClassDef: Statements._class,
}
