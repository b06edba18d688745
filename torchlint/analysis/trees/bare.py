"""Bare nodes: libcst nodes whose whitespace, comments and brackets are filled in only if someone asks for them.

Layout is most of a libcst tree, and only a fix needs it. Until then a node's last layout field holds a weak reference
to its tree, and the others are unset. But `lpar` of the nodes that findings point at holds the node of Python's own
tree, which says where they are.
"""

from __future__ import annotations

import ast
import dataclasses
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any, Protocol

import libcst as cst

from torchlint.analysis.trees.libcst_tuning import NODE_TYPES

_LAYOUT = frozenset(
    {"lpar", "rpar", "lbracket", "rbracket", "lbrace", "rbrace", "comma", "semicolon", "dot", "equal", "colon"}
    | {"header", "footer", "leading_lines", "lines_after_decorators", "first_colon", "second_colon", "indent"}
)
# They have no children, so nothing tells one from another of its type, and bare trees share them.
_TOKENS = (cst.BaseBinaryOp, cst.BaseBooleanOp, cst.BaseCompOp, cst.BaseUnaryOp, cst.BaseAugOp, cst.Asynchronous)
PLACED = (cst.Name, cst.Attribute, cst.Call, cst.Subscript)


class Owner(Protocol):
    def lay_out(self) -> None: ...
    def source(self, node: ast.expr) -> str: ...


@cache
def code_fields(kind: type[cst.CSTNode]) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind) if field.name not in _layout_fields(kind))


@cache
def _layout_fields(kind: type[cst.CSTNode]) -> tuple[str, ...]:
    names = (each.name for each in dataclasses.fields(kind) if each.name in _LAYOUT or "whitespace" in each.name)
    return tuple(sorted(names, key=lambda name: name == "rpar"))


def maker(kind: type[cst.CSTNode]) -> Callable[..., Any]:
    """A function of the tree's reference and the node's `code_fields`. Fields that are left out are None."""
    new, layout = object.__new__, _layout_fields(kind)
    setters = [getattr(kind, name).__set__ for name in code_fields(kind)]
    set_owner = getattr(kind, layout[-1]).__set__ if layout else lambda node, owner: None
    set_first, set_last = (setters or [None])[0], (setters or [None])[-1]

    def of_one(owner: object, first: object) -> Any:
        node = new(kind)
        set_owner(node, owner)
        set_first(node, first)
        return node

    def of_two(owner: object, first: object, last: object) -> Any:
        node = new(kind)
        set_owner(node, owner)
        set_first(node, first)
        set_last(node, last)
        return node

    def of_any(owner: object, *values: object) -> Any:
        node = new(kind)
        set_owner(node, owner)
        for position, setter in enumerate(setters):
            setter(node, values[position] if position < len(values) else None)
        return node

    return {1: of_one, 2: of_two}.get(len(setters), of_any)  # type: ignore[return-value]


def placed_maker(kind: type[cst.CSTNode]) -> Callable[..., Any]:
    """The same for one of `PLACED`, with its place after the reference. These are most nodes, so it is spelt out."""
    fields = ("rpar", "lpar", *code_fields(kind))
    new, (set_owner, set_place, set_first, *others) = object.__new__, (getattr(kind, name).__set__ for name in fields)
    set_last = others[0] if others else None

    def make(owner: object, place: ast.expr | None, first: object, last: object = None) -> Any:
        node = new(kind)
        set_owner(node, owner)
        set_place(node, place)
        set_first(node, first)
        if set_last:
            set_last(node, last)
        return node

    return make


def owner_of(node: cst.CSTNode) -> Owner | None:
    """The tree of a node that is still bare."""
    layout = _layout_fields(type(node))
    held = getattr(node, layout[-1]) if layout else None
    return held() if type(held) is weakref.ref else None


def place_of(node: cst.CSTNode) -> ast.expr | None:
    held = node.lpar if isinstance(node, PLACED) else None
    return held if isinstance(held, ast.expr) else None


def fill_in(bare: cst.CSTNode, parsed: cst.CSTNode) -> None:
    """Make a bare tree equal to what libcst's parser made of the same text. Its nodes keep their identities."""
    pending = [(bare, parsed)]
    for ours, theirs in pending:
        kind = type(ours)
        if kind is not type(theirs):
            raise ValueError(f"a {kind.__name__} was built where libcst has a {type(theirs).__name__}")
        for name in _layout_fields(kind):
            object.__setattr__(ours, name, getattr(theirs, name))
        for name in code_fields(kind):
            value = getattr(theirs, name)
            if type(value) in (tuple, list):
                pending += zip(getattr(ours, name), value, strict=True)
            elif type(value) in NODE_TYPES and not isinstance(value, _TOKENS):
                pending.append((getattr(ours, name), value))
            else:
                object.__setattr__(ours, name, value)
