"""Takes three costs out of libcst, without changing what it does for anyone else in the process."""

from __future__ import annotations

import threading
from abc import ABCMeta

import libcst as cst


class _State(threading.local):
    is_parsing = False


_STATE = _State()


class _NodeType(ABCMeta):
    """No class is registered as a node, so `isinstance` need not run Python code to look for one."""

    __instancecheck__ = type.__instancecheck__


def parse_module(text: str) -> cst.Module:
    """Nodes are not validated: that is a third of the time, and rejects valid code such as `assert(a if b else c)`."""
    _STATE.is_parsing = True
    try:
        return cst.parse_module(text)
    finally:
        _STATE.is_parsing = False


def _validate_unless_parsing(node: cst.CSTNode) -> None:
    if not _STATE.is_parsing:
        node._validate()


def _with_subclasses(kind: type) -> set[type]:
    return {kind}.union(*map(_with_subclasses, kind.__subclasses__()))


NODE_TYPES = frozenset(_with_subclasses(cst.CSTNode))
cst.CSTNode.__post_init__ = _validate_unless_parsing  # type: ignore[method-assign, assignment]
for _kind in NODE_TYPES:
    # Nodes are told apart by identity already, but in Python code, and the walk looks one up for each expression.
    _kind.__eq__, _kind.__hash__ = object.__eq__, object.__hash__  # type: ignore[method-assign, assignment]
    if type(_kind) is ABCMeta:
        _kind.__class__ = _NodeType
