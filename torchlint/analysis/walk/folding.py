"""Running totals whose update is spread over temporaries, a helper or a comprehension."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from torchlint.analysis import syntax
from torchlint.analysis.values import Container, Data, Link, Value
from torchlint.analysis.walk import scopes

if TYPE_CHECKING:
    from torchlint.analysis.walk.walker import Walker

_ON_THE_WAY = frozenset({"", "add", "sub", "mul", "div", "clone", "join", "entry", "cell"})
_MAX_STEPS = 24


def earlier_total(walker: Walker, target: cst.BaseExpression, new: Value) -> Value | None:
    """What `target` held, if `new` is that with something added, by plain arithmetic."""
    old = _held(walker, target)
    if old is None or (type(new) is Container and type(target) is cst.Subscript):
        return None
    wanted = [cell.node for cell in old.cells.values()] if type(old) is Container else [old]
    pending = [(each, False) for each in (new.contents if type(new) is Container else [new])]
    for _ in range(_MAX_STEPS):
        if not pending:
            break
        value, is_added = pending.pop(0)
        if is_added and value in wanted:
            return old
        if type(value) is Data and value.operation in _ON_THE_WAY:
            is_added = is_added or value.operation == "add"
            pending += [(source, is_added) for source, link in value.inputs if link <= Link.OPERATION]
    return None


def _held(walker: Walker, target: cst.BaseExpression) -> Value | None:
    """Only what has been read already: another read would make the variable count as carried."""
    name = target.value if type(target) is cst.Subscript else target
    owner: object = None
    if type(name) is cst.Name:
        owner = scopes.owner_of(walker, name.value)
    elif type(name) is cst.Attribute and syntax.is_name(name.value, "self"):
        owner = walker.frame.receiver
    slot = (owner, syntax.last_name(name))
    if type(target) is cst.Subscript:
        bound = walker.bindings.current.get(slot)  # type: ignore[arg-type]
        return bound.value if bound and type(bound.value) is Container and bound.value.kind == "dict" else None
    heads = (loop.carried[slot].head for loop in reversed(walker.loops) if slot in loop.carried)
    return next(heads, None)
