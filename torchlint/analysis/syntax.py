"""Small questions about libcst nodes, answered by walking their fields: visitors and matchers cost far more."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import libcst as cst

from torchlint.analysis.trees.bare import PLACED, code_fields, owner_of, place_of
from torchlint.analysis.trees.libcst_tuning import NODE_TYPES

_EMPTY_MODULE = cst.Module([])


def children(node: cst.CSTNode) -> list[cst.CSTNode]:
    found: list[cst.CSTNode] = []
    for name in code_fields(type(node)):
        value = getattr(node, name)
        kind = type(value)
        if kind in NODE_TYPES:
            found.append(value)
        elif kind is tuple or kind is list:
            found += value
    return found


def walk(node: cst.CSTNode, skip: tuple[type, ...] = ()) -> list[cst.CSTNode]:
    """`node` and all below it, parents first, without entering nodes whose type is in `skip`."""
    found, pending = [node], children(node)[::-1]
    while pending:
        found.append(current := pending.pop())
        # The commonest types are spelt out.
        if type(current) is cst.Name or type(current) in skip:
            continue
        if type(current) is cst.Attribute:
            pending += (current.attr, current.value)
        elif type(current) is cst.Call:
            pending += (*current.args[::-1], current.func)
        else:
            pending += children(current)[::-1]
    return found


def parents(root: cst.CSTNode) -> dict[cst.CSTNode, cst.CSTNode]:
    found, pending = {}, [root]
    for node in pending:
        for child in children(node):
            found[child] = node
            if type(child) is not cst.Name:
                pending.append(child)
    return found


def words(node: cst.CSTNode, skip: tuple[type, ...] = ()) -> set[str]:
    """Every identifier below `node`, attribute names included."""
    return {child.value for child in walk(node, skip) if type(child) is cst.Name}


def variables(node: cst.CSTNode) -> list[cst.Name]:
    """The names below `node` that are variables, and not attributes or keywords."""
    found, labels = [], set()
    for child in walk(node):
        if type(child) is cst.Attribute:
            labels.add(child.attr)
        elif type(child) is cst.Arg and child.keyword:
            labels.add(child.keyword)
        elif type(child) is cst.Name and child not in labels:
            found.append(child)
    return found


def dotted(node: cst.CSTNode | None) -> str | None:
    """`a.b.c`, where the expression is no more than that."""
    parts = []
    while type(node) is cst.Attribute:
        parts.append(node.attr.value)
        node = node.value
    return ".".join([node.value, *reversed(parts)]) if type(node) is cst.Name else None


def last_name(node: cst.CSTNode) -> str:
    """The final identifier of a name, attribute, call or subscript: `heads` in `self.heads[i](x)`."""
    while True:
        if type(node) is cst.Call:
            node = node.func
        elif type(node) is cst.Subscript:
            node = node.value
        elif type(node) is cst.Attribute:
            return node.attr.value
        else:
            return node.value if type(node) is cst.Name else ""


def same(left: cst.CSTNode, right: cst.CSTNode) -> bool:
    """Whether two expressions are equal but for layout."""
    return type(left) is type(right) and all(
        _same_field(getattr(left, name), getattr(right, name)) for name in code_fields(type(left))
    )


def _same_field(left: object, right: object) -> bool:
    if isinstance(left, (tuple, list)) and isinstance(right, (tuple, list)):
        return len(left) == len(right) and all(map(_same_field, left, right))
    if isinstance(left, cst.CSTNode) and isinstance(right, cst.CSTNode):
        return same(left, right)
    return left == right


def lay_out(node: cst.CSTNode) -> None:
    """Call it before reading or copying the brackets, whitespace or comments in `node`."""
    for each in walk(node):
        if tree := owner_of(each):
            tree.lay_out()


def unparse(node: cst.CSTNode) -> str:
    """A name, attribute, call or subscript comes without the parentheses around it."""
    if (place := place_of(node)) and (tree := owner_of(node)):
        return tree.source(place)
    lay_out(node)
    is_enclosed = isinstance(node, PLACED) and node.lpar
    return _EMPTY_MODULE.code_for_node(node.with_changes(lpar=(), rpar=()) if is_enclosed else node)


def target_names(target: cst.CSTNode) -> Iterator[str]:
    if type(target) is cst.Name:
        yield target.value
    elif isinstance(target, (cst.Tuple, cst.List)):
        for element in target.elements:
            yield from target_names(element.value)


def blocks(statement: cst.CSTNode) -> Iterator[Sequence[cst.CSTNode]]:
    """The blocks of a compound statement that run in the same scope."""
    clause: cst.CSTNode | None = statement
    if type(statement) is cst.SimpleStatementLine:
        yield statement.body
    elif type(statement) is cst.Match:
        yield from (case.body.body for case in statement.cases)
    elif type(statement) in (cst.If, cst.For, cst.While, cst.With, cst.Try, cst.TryStar):
        for part in (*getattr(statement, "handlers", ()), getattr(statement, "finalbody", None)):
            if part is not None:
                yield part.body.body
        while clause is not None:
            yield clause.body.body  # type: ignore[attr-defined]
            clause = getattr(clause, "orelse", None)


def statements(block: Sequence[cst.CSTNode]) -> Iterator[cst.CSTNode]:
    """Every statement of a block and of the blocks inside it, in the same scope."""
    for statement in block:
        if type(statement) is not cst.SimpleStatementLine:
            yield statement
        for inner in blocks(statement):
            yield from statements(inner)


def targets(statement: cst.CSTNode) -> list[cst.BaseExpression]:
    """What one statement assigns to, without the statements inside it."""
    if type(statement) is cst.Assign:
        return [target.target for target in statement.targets]
    if type(statement) is cst.AugAssign or type(statement) is cst.For:
        return [statement.target]
    if type(statement) is cst.AnnAssign and statement.value is not None:
        return [statement.target]
    if type(statement) is cst.With:
        return [item.asname.name for item in statement.items if item.asname]
    return []


def assigned_names(block: Sequence[cst.CSTNode]) -> set[str]:
    return {name for statement in statements(block) for target in targets(statement) for name in target_names(target)}


def keyword(call: cst.Call, name: str) -> cst.Arg | None:
    return next((arg for arg in call.args if arg.keyword and arg.keyword.value == name), None)


def positional(call: cst.Call) -> list[cst.BaseExpression]:
    return [arg.value for arg in call.args if not arg.keyword and not arg.star]


def first_argument(call: cst.Call, name: str) -> cst.BaseExpression | None:
    """What is given for the first parameter, by its name or by position."""
    argument = keyword(call, name) or next((arg for arg in call.args[:1] if not arg.keyword), None)
    return argument.value if argument else None


def is_name(node: cst.CSTNode | None, name: str) -> bool:
    return type(node) is cst.Name and node.value == name


def is_literal(node: cst.CSTNode) -> bool:
    is_keyword = type(node) is cst.Name and node.value in ("True", "False", "None")
    return is_keyword or isinstance(node, (cst.Integer, cst.Float, cst.SimpleString))
